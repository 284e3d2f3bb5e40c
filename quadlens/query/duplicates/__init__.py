"""Groups of copies: `candidates` finds near vectors, `files` judges their pictures, and `grouping` gathers them."""
