"""What is stored: document fields, mappings and the manifest."""
