"""A document as the page shows it: a picture and some text."""

from typing import Any

from quadlens.schemas import fields
from quadlens.schemas.arrays import Json


def card(id: str, source: Json, label: str | None) -> Json:
    """Return a document's id, its thumbnail if it has one, and the value of the `label` field."""
    values = details(source)
    thumbnail = str(source.get(fields.ROOT, {}).get("thumbnail"))
    return {
        "id": id,
        "thumbnail": thumbnail if thumbnail.startswith("data:image/") else None,
        "label": values.get(label) if label else None,
    }


def details(source: Json) -> dict[str, str]:
    """Return a document's fields by their full names, the user's first."""
    values = sorted(fields.flattened(source), key=lambda pair: pair[0].startswith(f"{fields.ROOT}."))
    hidden = {fields.ID, fields.THUMBNAIL}
    return {name: as_text(value) for name, value in values if value is not None and name not in hidden}


def as_text(value: Any) -> str:
    """Spell a value out here, since JavaScript would round a long number."""
    match value:
        case bool():
            return str(value).lower()
        case list():
            return ", ".join(map(as_text, value))
    return str(value)
