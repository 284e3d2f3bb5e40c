"""A property: whatever other clients do, the cache answers as the engine's exact search does."""

import random
import time

from quadlens import Collection
from tests.samples import clustered

VECTORS = clustered(400, 16)[0]
QUESTIONS = [{"vector": VECTORS[399], "k": 25}, {"vector": VECTORS[398], "k": 25, "filter": "shelf:1"}]


def answers(collection, **options):
    results = [collection.search(**question, **options, explain=True) for question in QUESTIONS]
    return [[(hit.id, hit.source) for hit in one.hits] for one in results], {one.explain.scored_by for one in results}


def check_freshness(name, engine, steps, mishaps=()):
    """Change a new collection at random, with each of the `mishaps` once along the way."""
    chance, writer, reader = random.Random(0), Collection(name, engine, cache=False), Collection(name, engine)
    writer.add_vectors(VECTORS[:50], ids=range(50), metadata=[{"shelf": row % 2} for row in range(50)], shards=3)
    reader.preload()

    def some_id():
        return chance.choice(writer.select(filter="shelf:*"))

    def write():
        rows = chance.sample(range(398), 4)
        writer.add_vectors(VECTORS[rows], ids=chance.sample(range(60), 4), metadata=[{"shelf": 1}] * 4)

    def update():
        engine.request("POST", f"/{name}/_update/{some_id()}?refresh=true", {"doc": {"shelf": chance.randrange(3)}})

    def delete():
        engine.request("DELETE", f"/{name}/_doc/{some_id()}?refresh=wait_for")

    def rename():
        source = engine.request("GET", f"/{name}/_source/{(id := some_id())}")
        engine.request("DELETE", f"/{name}/_doc/{id}")
        engine.request("PUT", f"/{name}/_doc/{id}x", source)
        engine.request("POST", f"/{name}/_refresh")

    changes = [*chance.choices([write, update, delete, rename], k=steps), writer.refit, *mishaps]
    chance.shuffle(changes)
    for change in changes:
        change()
        deadline, scorers, truth = time.monotonic() + 60, set(), None
        while scorers != {"memory"}:
            found, scorers = answers(reader, effort=100)
            truth = truth or answers(writer, strategy="exact")[0]
            assert found == truth, change
            assert time.monotonic() < deadline
            time.sleep(0.02)
