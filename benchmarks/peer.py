"""The peer: OpenSearch's own HNSW (the k-NN plugin's Lucene engine), set up for speed."""

import numpy as np
import orjson

from quadlens.indexer import bulk
from quadlens.plugin.connection import Engine


class Hnsw:
    """One shard with the plugin's default graph, reached through the same client as quadlens."""

    def __init__(self, engine: Engine, name: str, dimension: int, metric: str):
        self._engine = engine
        self.name = name
        self._is_cosine = metric == "cosine"  # Unit vectors under inner product are quicker than cosine.
        method = {"name": "hnsw", "engine": "lucene", "space_type": "innerproduct" if self._is_cosine else "l2"}
        vector = {"type": "knn_vector", "dimension": dimension, "method": method}
        settings = {"index.knn": True, "number_of_shards": 1, "number_of_replicas": 0, "refresh_interval": -1}
        properties = {"vector": vector, "label": {"type": "double"}, "row": {"type": "double"}}
        engine.request("PUT", f"/{name}", {"settings": settings, "mappings": {"properties": properties}})

    def add(self, vectors: np.ndarray, rows: list[dict]) -> None:
        """Write the vectors with concurrent bulk requests, and make them searchable."""

        def send(start: int) -> None:
            pairs = zip(self._prepared(vectors[start : start + 2000]), rows[start : start + 2000], strict=True)
            lines = [
                (bulk.action("index", {"_id": str(row["row"])}), row | {"vector": vector}) for vector, row in pairs
            ]
            if refusals := bulk.send(
                self._engine, self.name, [head + _line(body) for head, body in lines], is_alias=False
            ):
                raise next(iter(refusals.values()))

        list(bulk.concurrently(send, range(0, len(vectors), 2000)))
        self._engine.request("POST", f"/{self.name}/_refresh", timeout=3600)

    def search(self, query: np.ndarray, candidates: int, filter: dict | None = None) -> list[str]:
        """Return the ids of the top 10."""
        return _ids(self._engine.request("POST", f"/{self.name}/_search", self._body(query, candidates, filter)))

    def search_many(self, queries: np.ndarray, candidates: int) -> list[list[str]]:
        """Return each query's top 10, through concurrent `_msearch` requests."""

        def send(some: np.ndarray) -> list[dict]:
            body = b"".join(b"{}\n" + _line(self._body(query, candidates, None)) for query in some)
            trimmed = {"filter_path": "responses.hits.hits._id"}
            return self._engine.request("POST", f"/{self.name}/_msearch", body, params=trimmed)["responses"]

        batches = np.array_split(queries, len(queries) // 200 + 1)
        return [_ids(reply) for replies in bulk.concurrently(send, batches) for reply in replies]

    def _body(self, query: np.ndarray, candidates: int, filter: dict | None) -> dict:
        knn = {"vector": self._prepared(query), "k": 10, "method_parameters": {"ef_search": candidates}}
        return {
            "size": 10,
            "_source": False,
            "query": {"knn": {"vector": knn | ({"filter": filter} if filter else {})}},
        }

    def _prepared(self, vectors: np.ndarray) -> np.ndarray:
        return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True) if self._is_cosine else vectors


def _line(body: dict) -> bytes:
    return orjson.dumps(body, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE)


def _ids(reply: dict) -> list[str]:
    return [hit["_id"] for hit in reply["hits"]["hits"]]
