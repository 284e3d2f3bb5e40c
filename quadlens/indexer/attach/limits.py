"""Limits on a download. They stand apart so that `--help` can show them without loading the rest."""

DEFAULT_DOWNLOAD_BYTES = 100_000_000
DEFAULT_DOWNLOAD_SECONDS = 30.0
MAX_REDIRECTS = 5
