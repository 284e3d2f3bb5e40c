"""Recall, NDCG and latency against exact search, on a collection's own entries."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from quadlens.errors import InputError
from quadlens.model.landmarks import squared_norms
from quadlens.plugin.columns import blaming
from quadlens.plugin.generation import Generation, id_of, values_only
from quadlens.progress import progress
from quadlens.query import batch
from quadlens.query.examples import stored_vectors
from quadlens.query.question import MAX_DEPTH, Filters, Strategy, check_whole
from quadlens.query.results import Result
from quadlens.query.session import Reader
from quadlens.schemas import fields
from quadlens.schemas.arrays import Floats
from quadlens.schemas.vectors import origin_of

_WARM_UP = 10
_TIE = 1e-4


@dataclass(frozen=True)
class Measurement:
    """One strategy at one effort."""

    strategy: str
    effort: float
    recall: float
    ndcg: float
    median_ms: float
    p95_ms: float


def evaluate(
    reader: Reader,
    search: Callable[..., Result],
    k: int,
    count: int,
    strategies: Sequence[Strategy],
    efforts: Sequence[float],
    filter: Filters,
) -> list[Measurement]:
    """Ask with `count` entries, each left out of its own results, and compare with a full scan in the client."""
    check_whole("k", k, 1, MAX_DEPTH - 1)
    check_whole("queries", count, 1, 10_000)
    generation, filters = reader.generation, reader.columns.filters(filter)
    queries = stored_vectors(generation, _sample(generation, count))
    if not queries:
        raise InputError(f"{generation.name!r} is empty, so there is nothing to measure.")
    with blaming(filters):
        leaders = batch.exact(generation.named_vectors(filters), np.array(list(queries.values())), k + 1)
    names, distances = leaders.standings()
    true_ids = [
        row[(row != id) & np.isfinite(far)][:k].tolist() for id, row, far in zip(queries, names, distances, strict=True)
    ]
    if not all(true_ids):
        raise InputError("Too few entries match to measure anything. Index more, or widen the filter.")

    def distances_to(found: list[list[str]]) -> list[Floats]:
        vectors = stored_vectors(generation, list({id for ids in found for id in ids}))
        return [
            np.array([squared_norms(vectors[id] - query) for id in ids])
            for query, ids in zip(queries.values(), found, strict=True)
        ]

    truth = distances_to(true_ids)
    settings = [(strategy, effort) for strategy in strategies for effort in ([1.0] if strategy == "exact" else efforts)]
    measurements, origin = [], origin_of(generation.manifest.origin)
    with progress("Searching", len(settings) * len(queries), "queries") as advance:
        for strategy, effort in settings:
            found, times = [], []
            for id in [*list(queries)[:_WARM_UP], *queries]:
                start = time.perf_counter()
                result = search(
                    vector=queries[id] + origin,
                    k=k,
                    filter=filter,
                    strategy=strategy,
                    effort=effort,
                    fields=[],
                    exclude=id,
                )
                times.append(1000 * (time.perf_counter() - start))
                found.append([hit.id for hit in result.hits])
            advance(len(queries))
            scores = [quality(*pair) for pair in zip(distances_to(found[-len(queries) :]), truth, strict=True)]
            figures = *np.mean(scores, axis=0), *np.percentile(times[-len(queries) :], [50, 95])
            measurements.append(Measurement(strategy, effort, *(round(float(figure), 4) for figure in figures)))
    return measurements


def quality(found: Floats, truth: Floats) -> tuple[float, float]:
    """Return recall and NDCG, given the distances of the hits in their order and those of the true top k.

    A hit that ties with a true neighbour counts as one. The true i-th neighbour, from 0, has the gain k - i.
    """
    gains = len(truth) - np.searchsorted(np.sort(truth) * (1 + _TIE), found)
    ideal = len(truth) - np.searchsorted(np.sort(truth) * (1 + _TIE), np.sort(truth))
    discounts = 1 / np.log2(np.arange(len(truth)) + 2)
    return float((gains > 0).sum() / len(truth)), float(gains @ discounts[: len(gains)] / (ideal @ discounts))


def plot(measurements: Sequence[Measurement], k: int, file: Path) -> None:
    """Draw recall against latency, with a line for each strategy."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    for strategy in dict.fromkeys(one.strategy for one in measurements):
        points = [one for one in measurements if one.strategy == strategy]
        axes.plot([one.median_ms for one in points], [one.recall for one in points], "o-", label=strategy)
        for one in points if len(points) > 1 else ():
            axes.annotate(f"{one.effort:g}", (one.median_ms, one.recall), (4, -11), textcoords="offset points", size=8)
    axes.set(
        xscale="log", xlabel="Median time, ms", ylabel=f"Recall@{k}", title="Points are labelled with their effort"
    )
    axes.grid(alpha=0.3, which="both")
    axes.legend()
    figure.savefig(file, dpi=130)


def _sample(generation: Generation, count: int) -> list[str]:
    shuffled = {"function_score": {"query": generation.searchable, "random_score": {"seed": 0, "field": fields.ID}}}
    body = {"size": count, "query": shuffled, **values_only()}
    return [id_of(hit) for hit in generation.search(body)["hits"]["hits"]]
