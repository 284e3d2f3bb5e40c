"""Pictures to vectors: decoding and embedders."""
