"""An index as its user reads and writes it."""

import json

from quadlens import Collection


class Index:
    """The user's side: plain requests, which owe nothing to quadlens's own writer."""

    def __init__(self, engine, name):
        self.engine, self.name = engine, name

    def call(self, method, endpoint, body=None, **options):
        return self.engine.request(method, f"/{self.name}/{endpoint}", body, **options)

    def put(self, documents, routing=lambda id: None):
        lines = (
            json.dumps({"index": {"_id": id} | ({"routing": routing(id)} if routing(id) else {})}) + "\n"
            + (source if isinstance(source, str) else json.dumps(source)) + "\n"
            for id, source in documents.items()
        )  # fmt: skip
        assert not self.call("POST", "_bulk?refresh", "".join(lines).encode())["errors"]

    def hits(self):
        self.call("POST", "_refresh")
        found = self.call("POST", "_search", {"size": 1000, "seq_no_primary_term": True})
        return {hit["_id"]: hit for hit in found["hits"]["hits"]}

    def sources(self):
        return {id: hit["_source"] for id, hit in self.hits().items()}

    def mappings(self):
        return self.call("GET", "_mapping")[self.name]["mappings"]

    def collection(self, **options):
        return Collection(self.name, self.engine, **options)
