"""Request paths."""

from urllib.parse import quote


def path(*segments: str) -> str:
    """Join index names, endpoints and ids, keeping each a single segment whatever it holds."""
    return "".join(f"/{quote(segment, safe='')}" for segment in segments)
