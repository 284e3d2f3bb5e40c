"""Files and metadata to documents."""
