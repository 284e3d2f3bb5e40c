"""Groups of copies: `candidates` finds near vectors, `judge` compares their `files`, and `grouping` gathers them."""
