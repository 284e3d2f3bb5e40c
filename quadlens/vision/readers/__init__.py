"""A reader for each family of formats. `base` says what they all do."""
