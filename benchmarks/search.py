"""quadlens at its defaults against exact search, then side by side with the engine's HNSW."""

from dataclasses import replace

import numpy as np

from benchmarks.contest import Contest, Row
from benchmarks.datasets import Dataset
from benchmarks.peer import DenseBbq, DenseHnsw, LuceneHnsw
from benchmarks.report import publish
from quadlens.plugin.connection import Engine
from tests import engines


def run(engine: Engine, data: Dataset) -> None:
    """Publish a data set's table."""
    contest = Contest(engine, data, [LuceneHnsw])
    steps = [contest.load, contest.merge, contest.warm, contest.single, contest.other_clients, contest.concurrent]
    steps += [contest.filtered, contest.batch, contest.duplicates, contest.extend, contest.while_indexing]
    _finish(data.name, contest, [row for step in steps for row in step()])


def run_on_elasticsearch(data: Dataset) -> None:
    """Compare with `dense_vector`. This Elasticsearch has no Painless, so quadlens scores in the client, slowly."""
    with engines.elasticsearch(heap="4g") as node:
        data = replace(data, queries=data.queries[:300])
        contest = Contest(node.connect(), data, [DenseHnsw, DenseBbq])
        rows = [*contest.load(), *contest.merge(), *contest.memory(), *contest.warm(), *contest.single()]
        _finish("elasticsearch", contest, [*rows, *contest.batch(), *contest.extend()])


def _finish(name: str, contest: Contest, rows: list[Row]) -> None:
    peers, ours = ([one.label for one in side] for side in (contest.peers, contest.ours))

    def cell(row: Row, label: str) -> str:
        if label not in row.figures:
            return ""
        figure, rivals = row.figures[label], [row.figures[peer] for peer in peers if peer in row.figures]
        text = f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"
        if label in peers or not rivals:
            return text
        return f"{text} (**{figure / max(rivals) if row.is_rate else np.nanmin(rivals) / figure:.2f}**)"

    table = [[row.work, *(cell(row, label) for label in peers + ours)] for row in rows]
    publish(f"{name} versus", ["Work", *peers, *ours], table)
    contest.close()
