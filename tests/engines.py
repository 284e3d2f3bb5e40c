"""Real engines for tests and benchmarks."""

import tempfile
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def scratch_folder():
    """Yield a temporary folder that, unlike pytest's, the engine's account can enter when tests run as root."""
    with tempfile.TemporaryDirectory(prefix="quadlens-test-") as name:
        Path(name).chmod(0o755)
        yield Path(name).resolve()
