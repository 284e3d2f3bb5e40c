"""The `quadlens` command."""

from quadlens.cli.root import main

__all__ = ["main"]
