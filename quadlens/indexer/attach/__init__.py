"""Image search added in place to an index that is the user's."""
