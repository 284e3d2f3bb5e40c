"""Run benchmarks on an engine of their own, and write their tables into docs/."""

import os
import subprocess
import sys
from importlib import import_module

import click

from benchmarks import (
    asdpq_paper,
    datasets,
    descriptions,
    duplicates,
    gateway,
    pictures,
    quadtree_paper,
    scale,
    search,
    template,
)
from tests import engines

BENCHMARKS = {
    "fashion": lambda engine: search.run(engine, datasets.fashion()),
    "sift": lambda engine: search.run(engine, datasets.sift()),
    "patches": lambda engine: search.run(engine, datasets.patches()),
    "elasticsearch": lambda _: search.run_on_elasticsearch(datasets.fashion()),
    "descriptions": descriptions.run,
    "sizes": scale.sizes,
    "growth": scale.growth,
    "commands": scale.commands,
    "gateway": gateway.run,
    "template": template.run,
    "pictures": pictures.run,
    "duplicates": duplicates.run,
    "gpu": lambda _: import_module("benchmarks.gpu").run(),  # It loads torch, which most others do without.
    "quadtree-paper": quadtree_paper.run,
    "asdpq-paper": asdpq_paper.run,
}
# In a process of its own, so that the first fit still pays for what every new process does.
_COMPILE_UMAP = "import numpy; from quadlens.model.layout import lay_out; lay_out(numpy.eye(64, dtype='float32'), 0)"


@click.command(help=__doc__)
@click.argument("names", nargs=-1, required=True, type=click.Choice(["all", *BENCHMARKS]))
def main(names: tuple[str, ...]) -> None:
    """Run the named benchmarks."""
    os.environ["QUADLENS_HOME"] = str(datasets.CACHE / "home")
    subprocess.run([sys.executable, "-c", _COMPILE_UMAP], check=True)
    with engines.opensearch(knn=True, heap="4g") as node:
        for name in BENCHMARKS if "all" in names else names:
            BENCHMARKS[name](node.connect())


if __name__ == "__main__":
    main()
