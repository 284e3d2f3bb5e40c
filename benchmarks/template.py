"""Recall of the stored search template against brute force, asked with two plain calls.

    python -m benchmarks.template --index fashion

The collection holds `datasets.fashion().vectors`, with row numbers for ids. It is made if it does not exist.
"""

import argparse

import numpy as np

from benchmarks import datasets
from quadlens import Collection, NotFound
from quadlens.plugin.paths import path

EFFORTS = (0.25, 0.5, 2, 1)  # The default goes last, so that it is the one left stored.
K = 10


def more_like(collection: Collection, template: str, id: str) -> tuple[set[int], int]:
    """Return the rows that the template finds for a document, and how many it scored, up to 10,000."""
    send, name = collection.engine.request, collection.name
    like = send("GET", path(name, "_source", id), params={"_source_includes": "quadlens"})["quadlens"]
    hits = send("POST", path(name, "_search", "template"), {"id": template, "params": {"like": like, "k": K}})["hits"]
    return {int(hit["_id"]) for hit in hits["hits"]}, hits["total"]["value"]


def true_neighbours(vectors: np.ndarray, rows: np.ndarray) -> list[set[int]]:
    """Return each row's nearest others by cosine."""
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    cosines = unit[rows] @ unit.T
    cosines[np.arange(len(rows)), rows] = -np.inf
    return [set(best.tolist()) for best in np.argpartition(-cosines, K, axis=1)[:, :K]]


def main() -> None:
    """Print a Markdown table with a row for each effort."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--index", default="fashion")
    parser.add_argument("--queries", type=int, default=200)
    options = parser.parse_args()

    vectors, collection = datasets.fashion().vectors.astype(np.float32), Collection(options.index)
    try:
        collection.status()
    except NotFound:
        collection.add_vectors(vectors)
    rows = np.random.default_rng(0).choice(len(vectors), options.queries, replace=False)
    truth = true_neighbours(vectors, rows)

    print(f"| Effort | Recall@{K} | Queries with all {K} | Median documents scored |\n|---|---|---|---|")
    for effort in EFFORTS:
        template = collection.store_template(effort=effort)
        found, scored = zip(*(more_like(collection, template, str(row)) for row in rows), strict=True)
        shares = np.array([len(hits & nearest) / K for hits, nearest in zip(found, truth, strict=True)])
        print(f"| {effort} | {shares.mean():.3f} | {(shares == 1).mean():.0%} | {np.median(scored):,.0f} |")


if __name__ == "__main__":
    main()
