"""The stored search template that gives "more like this" to clients that do no maths.

A document's cell names a row in a table of neighbouring cells, and its stored vector scores their documents exactly.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import batched

import numpy as np

from quadlens.errors import EngineError, InputError, QuadlensError
from quadlens.indexer.storage import bulk
from quadlens.indexer.storage.ledger import Ledger
from quadlens.model.fitted import Model
from quadlens.plugin import scripts
from quadlens.plugin.generation import Generation
from quadlens.plugin.paths import path
from quadlens.progress import log
from quadlens.schemas import fields
from quadlens.schemas.manifest import model_index

_RECORD = "template"
_ROW = "near-"
_K = 10
# Cells are ranked from the example's landmark and not from the example, so more are needed than a search takes.
_WIDENING = 3
_MIN_CANDIDATES = 1000
_ROWS_AT_ONCE = 256

# The cell field is named after the fit. An example from another fit lacks it, and so do documents that a refit has
# rewritten. Either way every document is scored: a template that is out of date is slow, and never wrong.
_SOURCE = """{
  "size": "{{k}}{{^k}}%(k)d{{/k}}",
  "_source": {"excludes": %(hidden)s},
  "query": {"script_score": {
    "query": {"bool": {
      "must_not": {"term": {"%(id)s": "{{like.id}}"}},
      "filter": [
        {{#filter}} {{#toJson}}filter{{/toJson}}, {{/filter}}
        {{#nearby_filter}} {{#toJson}}nearby_filter{{/toJson}}, {{/nearby_filter}}
        {{^filter}}{{#like.%(cell_key)s}}
        {"bool": {"should": [
          {"terms": {"%(cell)s": {"index": %(table)s, "id": "%(row)s{{like.%(cell_key)s}}", "path": "%(cell_key)s"}}},
          {"bool": {"must_not": {"exists": {"field": "%(cell)s"}}}}
        ]}},
        {{/like.%(cell_key)s}}{{/filter}}
        {"exists": {"field": "%(tags)s"}}
      ]
    }},
    "script": %(script)s
  }}
}"""


def install(generation: Generation, effort: float) -> str:
    """Store the template and its table, and return its id. This takes the cluster privilege `manage`."""
    if not 0 < effort < np.inf:
        raise InputError(f"effort is {effort}. Give a number above 0.")
    engine, collection = generation.engine, generation.manifest.collection
    id, key = f"quadlens-{collection}", fields.leaf(generation.cell_field)
    rows = (bulk.action("index", {"_id": _ROW + tag}, {key: near}) for tag, near in _table(generation.model, effort))
    # The table goes first, since the engine takes a missing row for an empty one.
    for batch in batched(rows, _ROWS_AT_ONCE):
        bulk.send_all(engine, model_index(collection), batch, is_alias=False)
    engine.request("PUT", path("_scripts", id), {"script": {"lang": "mustache", "source": _source(generation)}})
    Ledger(engine, collection).change(_RECORD, lambda _: {"id": id, "effort": effort})
    return id


def renew(generation: Generation) -> None:
    """Bring the template up to date after a refit, if the collection has one."""
    try:
        if record := Ledger(generation.engine, generation.manifest.collection).read(_RECORD):
            install(generation, record["effort"])
    except QuadlensError as error:
        log.warning("The search template scores every document until you run `quadlens template` again. %s", error)


def remove(ledger: Ledger) -> bool:
    """Delete a collection's template, and return whether it had one."""
    record = ledger.read(_RECORD)
    if record:
        ledger.engine.request_if_exists("DELETE", path("_scripts", record["id"]))
        ledger.change(_RECORD, lambda _: {})
    return bool(record)


def discard(ledger: Ledger) -> None:
    """Delete the template of a collection that is going. Without the cluster privilege it stays, and holds no data."""
    with suppress(EngineError):
        remove(ledger)


def _table(model: Model, effort: float) -> Iterator[tuple[str, list[str]]]:
    """Yield each cell's tag with the tags of the cells near it, its own among them."""
    codec, tags = model.codec, np.array(model.tags)
    effort *= max(_WIDENING, _MIN_CANDIDATES / (model.near.share(_K) * model.size))
    for start in range(0, len(tags), _ROWS_AT_ONCE):
        chunk = slice(start, start + _ROWS_AT_ONCE)
        probes = codec.probes(codec.landmarks[chunk] * codec.scale + codec.mean)
        limits = model.holding(probes.cell_terms, effort * model.shares(probes, _K))
        for tag, terms, limit in zip(model.tags[chunk], probes.cell_terms, limits, strict=True):
            yield tag, tags[terms <= limit].tolist()


def _source(generation: Generation) -> str:
    return _SOURCE % {
        "k": _K,
        "hidden": json.dumps([*fields.INTERNAL, fields.THUMBNAIL]),
        "id": fields.ID,
        "tags": fields.TAGS,
        "cell": generation.cell_field,
        "cell_key": fields.leaf(generation.cell_field),
        # Braces in a collection's name must not open a Mustache tag.
        "table": json.dumps(model_index(generation.manifest.collection)).replace("{", r"\u007b"),
        "row": _ROW,
        "script": json.dumps(scripts.exact_to_stored("{{like.vector}}", generation.model.codec)),
    }
