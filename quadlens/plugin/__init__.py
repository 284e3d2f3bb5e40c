"""What lives in the engine or reaches it."""
