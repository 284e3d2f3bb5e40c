"""What a collection holds and what it can be asked, so that the page offers only what works."""

from quadlens.collection import Collection
from quadlens.errors import InputError
from quadlens.query.examples import Embeddings
from quadlens.query.session import Reader
from quadlens.schemas import fields
from quadlens.schemas.arrays import Json
from quadlens.server.explorer.view import MAX_FACETS
from quadlens.vision.stored import encoder_for

_EXAMINED_FIELDS = 40
_DOCUMENTS_PER_VALUE = 3  # With fewer, a field names documents more than it groups them.
_MAX_NUMBERS = 24  # With more values, a number or a date is a measurement, which wants a range.


def contents(reader: Reader) -> Json:
    """Return the collection's size, the fields worth counting, and the field that best names a document."""
    generation, columns = reader.generation, reader.columns
    names = [*columns.groupable[:_EXAMINED_FIELDS], fields.FOLDER]
    aggregations = {
        str(number): {"cardinality": {"field": columns.for_grouping(name, "count")}}
        for number, name in enumerate(names)
    }
    reply = generation.search(
        {"size": 0, "track_total_hits": True, "query": generation.searchable, "aggs": aggregations}
    )
    count = int(reply["hits"]["total"]["value"])
    distinct = {name: int(reply["aggregations"][str(number)]["value"]) for number, name in enumerate(names)}
    worded = [name for name in names if columns.kind(name) in {"keyword", "text"}]

    def groups(name: str) -> bool:
        few = name in worded or distinct[name] <= _MAX_NUMBERS
        return few and 1 < distinct[name] <= count / _DOCUMENTS_PER_VALUE

    facets = sorted(filter(groups, names), key=lambda name: (name not in worded, distinct[name]))[:MAX_FACETS]
    titles = [name for name in worded if distinct[name] > 1 and name not in {*facets, fields.FOLDER, "id", "path"}]
    return {
        "count": count,
        "facets": facets,
        "title": max(titles, key=lambda name: distinct[name], default=None),
        "words": bool(columns.text),
    }


def abilities(collection: Collection, embeddings: Embeddings) -> Json:
    """Return whether the collection's model reads pictures and descriptions. The first call may be slow."""
    manifest = collection.read(lambda reader: reader.generation.manifest)
    try:
        return {"pictures": True, "descriptions": encoder_for(manifest, embeddings.custom).reads_text}
    except InputError as error:
        return {"pictures": False, "descriptions": False, "reason": str(error)}
