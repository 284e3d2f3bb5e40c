"""A copy of a collection's vectors and sources on this machine, used only while the engine vouches for it."""
