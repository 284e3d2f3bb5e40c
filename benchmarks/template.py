"""Recall of the stored search template against brute force, asked with two plain calls."""

import numpy as np

from benchmarks import datasets
from benchmarks.report import PAGE, publish
from benchmarks.truth import Truth, recall
from quadlens import Collection
from quadlens.plugin.connection import Engine
from quadlens.plugin.paths import path

EFFORTS = (0.25, 0.5, 1, 2)
EXAMPLES = 200


def run(engine: Engine) -> None:
    """Publish a row for each effort."""
    data, collection = datasets.fashion(), Collection("templated", engine)
    collection.add_vectors(data.vectors)
    examples = np.random.default_rng(0).choice(len(data.vectors), EXAMPLES, replace=False)
    with_own = Truth(data.vectors, data.metric).top(data.vectors[examples], k=11)
    tops = [top[top != example] for top, example in zip(with_own, examples, strict=True)]

    rows = []
    for effort in EFFORTS:
        template = collection.store_template(effort=effort)
        found, scored = zip(*(_more_like(collection, template, str(row)) for row in examples), strict=True)
        shares = np.array([recall([ids], [top]) for ids, top in zip(found, tops, strict=True)])
        rows.append([effort, f"{shares.mean():.3f}", f"{(shares == 1).mean():.0%}", f"{np.median(scored):,.0f}"])
    headings = ["`--effort`", "Recall@10", "Queries with all 10", "Median documents scored"]
    publish("template", headings, rows, PAGE.with_name("bare-cluster.md"))
    collection.drop()


def _more_like(collection: Collection, template: str, id: str) -> tuple[list[str], int]:
    """Return the ids that the template finds for a document, and how many it scored, up to 10,000."""
    send, name = collection.engine.request, collection.name
    like = send("GET", path(name, "_source", id), params={"_source_includes": "quadlens"})["quadlens"]
    hits = send("POST", path(name, "_search", "template"), {"id": template, "params": {"like": like, "k": 10}})["hits"]
    return [hit["_id"] for hit in hits["hits"]], hits["total"]["value"]
