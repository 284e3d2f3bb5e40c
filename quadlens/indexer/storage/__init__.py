"""The one way in which documents and records are read from an index and written back."""
