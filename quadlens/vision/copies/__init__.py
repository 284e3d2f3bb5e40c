"""Whether two pictures are copies: `placement` guesses how they line up, `overlay` looks, and `compare` decides."""
