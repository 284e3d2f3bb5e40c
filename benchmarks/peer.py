"""The peers: the engines' own HNSW, set up for speed."""

from abc import ABC, abstractmethod

import numpy as np
import orjson

from quadlens.indexer.storage import bulk
from quadlens.plugin.connection import Engine

# Stored fields are compressed in blocks, so an id is quicker to get from doc values.
_IDS_ONLY = {"size": 10, "stored_fields": "_none_", "docvalue_fields": ["row"]}
_WITH_SOURCES = {"size": 10, "_source": {"excludes": ["vector"]}}


class Peer(ABC):
    """One shard with the engine's default graph, reached through the same client as quadlens."""

    label = "HNSW"
    settings = (10, 16, 25, 40, 70, 120, 220, 400)  # The candidates kept while walking the graph

    def __init__(self, engine: Engine, name: str, dimension: int, metric: str):
        self._engine = engine
        self.name = name
        self._is_cosine = metric == "cosine"  # Unit vectors under inner product are quicker than cosine.
        self._dimension = dimension

    def create(self) -> None:
        """Make the index."""
        vector, settings = self._definition(self._dimension)
        settings |= {"number_of_shards": 1, "number_of_replicas": 0, "refresh_interval": -1}
        properties = {"vector": vector, "label": {"type": "double"}, "row": {"type": "double"}}
        self._engine.request("PUT", f"/{self.name}", {"settings": settings, "mappings": {"properties": properties}})

    @abstractmethod
    def _definition(self, dimension: int) -> tuple[dict, dict]:
        """Return the vector's mapping and the index's settings."""

    @abstractmethod
    def _query(self, vector: np.ndarray, candidates: int, filtering: dict) -> dict:
        """Return the part of a search that finds the top 10."""

    def add(self, vectors: np.ndarray, rows: list[dict]) -> None:
        """Write the vectors with concurrent bulk requests, and make them searchable."""

        def send(start: int) -> None:
            pairs = zip(self._prepared(vectors[start : start + 2000]), rows[start : start + 2000], strict=True)
            items = (
                bulk.action("index", {"_id": str(row["row"])}) + _line(row | {"vector": one}) for one, row in pairs
            )
            bulk.send_all(self._engine, self.name, items, is_alias=False)

        list(bulk.concurrently(send, range(0, len(vectors), 2000)))
        self._engine.request("POST", f"/{self.name}/_refresh", timeout=3600)

    def search(self, query: np.ndarray, candidates: int, filter: dict | None = None) -> list[str]:
        """Return the ids of the top 10, having fetched their sources."""
        reply = self._engine.request("POST", f"/{self.name}/_search", self.body(query, candidates, filter))
        return [hit["_id"] for hit in reply["hits"]["hits"]]

    def body(self, query: np.ndarray, candidates: int, filter: dict | None = None, hits: dict = _WITH_SOURCES) -> dict:
        """Return the request for the top 10."""
        return hits | self._query(self._prepared(query), candidates, {"filter": filter} if filter else {})

    def search_many(self, queries: np.ndarray, candidates: int) -> list[list[str]]:
        """Return each query's top 10, through concurrent `_msearch` requests."""

        def send(some: np.ndarray) -> list[dict]:
            body = b"".join(b"{}\n" + _line(self.body(query, candidates, hits=_IDS_ONLY)) for query in some)
            trimmed = {"filter_path": "responses.hits.hits.fields"}
            return self._engine.request("POST", f"/{self.name}/_msearch", body, params=trimmed)["responses"]

        batches = np.array_split(queries, len(queries) // 200 + 1)
        return [_ids(reply) for replies in bulk.concurrently(send, batches) for reply in replies]

    def _prepared(self, vectors: np.ndarray) -> np.ndarray:
        return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True) if self._is_cosine else vectors


class LuceneHnsw(Peer):
    """OpenSearch's k-NN plugin, with its Lucene engine."""

    def _definition(self, dimension: int) -> tuple[dict, dict]:
        method = {"name": "hnsw", "engine": "lucene", "space_type": "innerproduct" if self._is_cosine else "l2"}
        return {"type": "knn_vector", "dimension": dimension, "method": method}, {"index.knn": True}

    def _query(self, vector: np.ndarray, candidates: int, filtering: dict) -> dict:
        knn = {"vector": vector, "k": 10, "method_parameters": {"ef_search": candidates}}
        return {"query": {"knn": {"vector": knn | filtering}}}


class DenseHnsw(Peer):
    """Elasticsearch's `dense_vector`."""

    label = "hnsw"

    def _definition(self, dimension: int) -> tuple[dict, dict]:
        similarity = "dot_product" if self._is_cosine else "l2_norm"
        vector = {"type": "dense_vector", "dims": dimension, "similarity": similarity}
        return vector | {"index_options": {"type": self.label}}, {}

    def _query(self, vector: np.ndarray, candidates: int, filtering: dict) -> dict:
        knn = {"field": "vector", "query_vector": vector, "k": 10, "num_candidates": candidates}
        return {"query": {"knn": knn | filtering}}


class DenseBbq(DenseHnsw):
    """The same with one bit a dimension. It rescores all of its candidates, and needs more of them."""

    label = "bbq_hnsw"
    settings = (30, 60, 120, 250, 500, 1000, 2000)

    def _query(self, vector: np.ndarray, candidates: int, filtering: dict) -> dict:
        rescoring = {"k": candidates // 2, "rescore_vector": {"oversample": 2}}
        return super()._query(vector, candidates, filtering | rescoring)


def _line(body: dict) -> bytes:
    return orjson.dumps(body, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE)


def _ids(reply: dict) -> list[str]:
    return [str(int(hit["fields"]["row"][0])) for hit in reply["hits"]["hits"]]
