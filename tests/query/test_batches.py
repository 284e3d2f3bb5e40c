import numpy as np
import pytest

from quadlens.plugin.generation import Generation
from quadlens.query.evaluation import quality
from tests.samples import cosines, recall


@pytest.mark.parametrize("count", [0, 2, 200])
@pytest.mark.parametrize("filter", [None, "kind:bag", "product:p7"])
def test_search_many_gives_each_row_its_neighbours(store, count, filter):
    where = {None: bool, "kind:bag": lambda row: row["kind"] == "Bag", "product:p7": lambda row: row["product"] == "p7"}
    results = store.collection.search_many(store.queries[:count], filter=filter)
    truths = [store.nearest(query, where=where[filter]) for query in store.queries[:count]]
    assert [len(result.hits) for result in results] == [len(truth) for truth in truths]
    assert sum(map(recall, results, truths, strict=False)) >= 0.97 * count
    for query, result in zip(store.queries[:5], results, strict=False):
        for hit in result.hits:
            assert hit.score == pytest.approx(cosines(store.vectors, query)[int(hit.id)], abs=5e-5)
            assert hit.source["row"] == int(hit.id)


def test_search_many_reads_each_document_once_and_with_no_cache_keeps_none(shop, monkeypatch):
    def counted(*arguments, **options):
        for hits in scan(*arguments, **options):
            read.extend(hit["_id"] for hit in hits)
            yield hits

    read, scan = [], Generation.scan
    monkeypatch.setattr(Generation, "scan", counted)
    shop.collection.search_many(shop.queries)
    assert 1000 < len(read) == len(set(read))
    assert shop.collection.status()["cache"] == "off"


def test_quality_on_a_worked_case():
    # The hits are the true 1st, the true 3rd and a stranger, with gains 3, 1 and 0.
    expected = (3 + 1 / np.log2(3)) / (3 + 2 / np.log2(3) + 1 / 2)
    assert quality(np.array([1.0, 3.0, 9.0]), np.array([1.0, 2.0, 3.0])) == pytest.approx((2 / 3, expected))
    assert quality(np.zeros(3), np.zeros(3)) == (1, 1)


def test_evaluate_reports_each_strategy_and_effort(store):
    low, normal, exact = store.collection.evaluate(queries=25, strategies=["landmark", "exact"], efforts=[0.1, 1])
    assert [(one.strategy, one.effort) for one in (low, normal, exact)] == [
        ("landmark", 0.1),
        ("landmark", 1),
        ("exact", 1),
    ]
    assert low.recall < 0.9 < normal.recall <= exact.recall == 1
    assert low.ndcg < normal.ndcg <= exact.ndcg == 1
