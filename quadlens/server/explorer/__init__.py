"""The explorer: one page for searching a collection and seeing it as a map."""
