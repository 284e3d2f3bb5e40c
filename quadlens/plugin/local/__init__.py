"""The local engine: an OpenSearch that quadlens installs and runs for users who have no cluster."""
