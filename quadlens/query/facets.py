"""Counting a set of documents by field and by looks."""

from collections.abc import Sequence

from quadlens.query.results import Bucket, Look, Match
from quadlens.query.session import Session
from quadlens.schemas import fields
from quadlens.schemas.arrays import Json

MAX_BUCKETS = 100
MAX_LOOKS = 16


def count_facets(session: Session, selection: Json, names: Sequence[str]) -> tuple[dict[str, list[Bucket]], int]:
    """Return the commonest values of each field among the selected documents, and the number of those."""
    columns = session.reader.columns
    # Aggregation names cannot hold every character that a field's can.
    aggregations = {
        str(number): {"terms": {"field": columns.for_grouping(name, "count"), "size": MAX_BUCKETS, "shard_size": 1000}}
        for number, name in enumerate(names)
    }
    reply = session.search({"size": 0, "track_total_hits": True, "query": selection, "aggs": aggregations})
    facets = {
        name: [_bucket(bucket, columns.kind(name)) for bucket in reply["aggregations"][str(number)]["buckets"]]
        for number, name in enumerate(names)
    }
    return facets, reply["hits"]["total"]["value"]


def count_looks(session: Session, selection: Json, depth: int | None) -> list[Look]:
    """Return the fullest nodes at `depth`, or at the deepest level that splits the documents into a few groups."""
    depth = depth or _telling_depth(session.reader.generation.cell_counts(selection))
    terms = {"field": fields.TAGS, "include": f"0[0-3]{{{depth}}}", "size": MAX_BUCKETS, "shard_size": 1000}
    sample = {"top_hits": {"size": 1, "_source": {"excludes": fields.INTERNAL}}}
    reply = session.search(
        {"size": 0, "query": selection, "aggs": {"looks": {"terms": terms, "aggs": {"one": sample}}}}
    )
    buckets = reply["aggregations"]["looks"]["buckets"]
    samples = session.reader.hits([Match(bucket["one"]["hits"]["hits"][0], 0.0) for bucket in buckets])
    return [Look(bucket["key"], bucket["doc_count"], hit) for bucket, hit in zip(buckets, samples, strict=True)]


def _telling_depth(cells: dict[str, int]) -> int:
    depth = max(map(len, cells), default=2) - 1
    while len({tag[: depth + 1] for tag in cells}) > MAX_LOOKS:
        depth -= 1
    return depth


def _bucket(bucket: Json, kind: str) -> Bucket:
    value = bool(bucket["key"]) if kind == "boolean" else bucket.get("key_as_string", bucket["key"])
    # Columns of whole numbers are mapped as doubles, so that a later fraction fits.
    return Bucket(int(value) if isinstance(value, float) and value.is_integer() else value, bucket["doc_count"])
