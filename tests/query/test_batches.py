import shutil

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.distance import pdist, squareform

from quadlens.plugin.generation import Generation
from quadlens.query.evaluation import quality
from tests.samples import PICTURES, Palette, clustered, cosines, recall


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


def test_search_many_reads_each_document_at_most_once(shop, monkeypatch):
    def counted(*arguments):
        for block in blocks(*arguments):
            read.extend(block.ids)
            yield block

    read, blocks = [], Generation.blocks
    monkeypatch.setattr(Generation, "blocks", counted)
    shop.collection.search_many(shop.queries)
    assert 1000 < len(read) == len(set(read))


def test_duplicates_are_the_pairs_that_brute_force_finds(new_collection):
    vectors = clustered(1500)[0]
    vectors[1200:] = vectors[:300] + 0.1 * np.random.default_rng(0).normal(size=(300, 64))
    collection = new_collection()
    collection.add_vectors(vectors)
    pairs = np.argwhere(np.triu(1 - squareform(pdist(vectors, "cosine")) >= 0.99, k=1))
    groups = collection.duplicates(min_score=0.99)
    assert len(pairs) >= 300
    assert sorted(sorted(int(hit.id) for hit in group) for group in groups) == pairs.tolist()


def test_pixels_keep_real_copies_and_drop_look_alikes(new_collection, tmp_path):
    for name in ("tiger", "zebra", "cow", "horse", "lion", "fox"):
        shutil.copy(PICTURES / f"mammals/{name}.webp", tmp_path)
    shutil.copy(tmp_path / "zebra.webp", tmp_path / "zebra copy.webp")
    tiger = Image.open(tmp_path / "tiger.webp")
    tiger.resize((tiger.width * 2 // 3, tiger.height * 2 // 3)).save(tmp_path / "tiger small.png")
    tiger.save(tmp_path / "tiger rough.jpg", quality=30)
    collection = new_collection(embedder=Palette())
    collection.add_images(tmp_path)

    copies = [["tiger rough.jpg", "tiger small.png", "tiger.webp"], ["zebra copy.webp", "zebra.webp"]]
    assert [[hit.id for hit in group] for group in collection.duplicates(min_score=0.995)] == copies
    assert [[hit.id for hit in group] for group in collection.duplicates()] == copies
    assert len(collection.duplicates(min_score=0.88)[0]) > 3, "the embedding alone confuses them"
    assert len(collection.duplicates(min_score=0.5)[0]) == 9
    assert [[hit.id for hit in group] for group in collection.duplicates(min_score=0.5, verify=True)] == copies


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
