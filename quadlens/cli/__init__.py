"""The `quadlens` command."""
