"""The map's tiles: a quadtree node, as the cells three levels below it. A larger collection makes none larger."""

import numpy as np

from quadlens.errors import InputError
from quadlens.model import quadtree
from quadlens.plugin.columns import blaming
from quadlens.query.results import Match
from quadlens.query.session import Reader, restrict
from quadlens.schemas import fields
from quadlens.schemas.arrays import Json
from quadlens.schemas.manifest import Manifest
from quadlens.server.explorer.cards import card
from quadlens.server.explorer.view import View

LEVELS = 3
MAX_PICTURES = 96
_MAX_PER_CELL = 9  # One for the cell, and one for each neighbour that may be empty
# In one fixed order, the picture that stands for a cell also stands for one of its quarters, so zooming keeps it.
_ORDER = [{fields.CONTENT: "asc"}, {fields.ID: "asc"}]


def tile(view: View, reader: Reader, zoom: int, column: int, row: int) -> Json:
    """Return a tile's occupied cells under the view's filters, each with its place, count and first pictures."""
    deepest = quadtree.DEPTH - LEVELS
    if zoom > deepest or max(column, row) >= 2**zoom:
        raise InputError(f"There is no tile {zoom}/{column}/{row}. Zoom runs to {deepest}, the others to 2^zoom - 1.")
    generation, filters = reader.generation, view.filters(reader)
    (node,) = quadtree.tile_tags(np.array([[column, row]]), zoom)
    tags = [node]
    for _ in range(LEVELS):
        tags = [child for tag in tags for child in quadtree.children(tag)]

    def buckets(aggregations: Json) -> list[Json]:
        cells = {"terms": {"field": fields.TAGS, "include": tags, "size": len(tags)}, "aggs": aggregations}
        query = restrict([{"term": {fields.TAGS: node}}, *filters])
        with blaming(filters):
            reply = generation.search({"size": 0, "query": query, "aggs": {"cells": cells}})
        return list(reply["aggregations"]["cells"]["buckets"])

    occupied = len(buckets({}))
    if not occupied:
        return {"edition": edition(generation.manifest), "cells": []}
    pictured = generation.manifest.embedder is not None and generation.manifest.thumbnails
    first = {
        "size": min(_MAX_PER_CELL, MAX_PICTURES // occupied) if pictured else 1,
        "sort": _ORDER,
        "_source": {"includes": [fields.THUMBNAIL, view.label or fields.ID]},
    }
    cells = [_cell(reader, bucket, view.label) for bucket in buckets({"first": {"top_hits": first}})]
    return {"edition": edition(generation.manifest), "cells": cells}


def edition(manifest: Manifest) -> str:
    """Name the map as it is now. In an attached index, pictures go on moving until the last fit is retired."""
    return manifest.generation + manifest.retiring


def _cell(reader: Reader, bucket: Json, label: str | None) -> Json:
    hits = reader.hits([Match(document, 0.0) for document in bucket["first"]["hits"]["hits"]])
    return {
        "place": quadtree.tile(bucket["key"]),
        "count": bucket["doc_count"],
        "pictures": [card(hit.id, hit.source, label) for hit in hits],
    }
