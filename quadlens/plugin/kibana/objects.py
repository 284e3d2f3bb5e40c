"""A collection's data view, picture table, map and dashboard.

Objects have the shape and version stamps of Kibana 8.8, which later releases upgrade as they import.
None names a field of one fit, so they outlast a refit.
"""

import json
import uuid
from urllib.parse import quote, urlsplit

from quadlens.errors import InputError
from quadlens.plugin.columns import Columns
from quadlens.plugin.generation import Generation
from quadlens.plugin.kibana import charts, layers
from quadlens.schemas import fields
from quadlens.schemas.arrays import Json

_KIBANA = "8.8.0"
_TYPE_VERSIONS = {"index-pattern": "8.0.0", "search": "8.0.0", "map": "8.4.0", "dashboard": "8.7.0"}
_SEARCH_VIEW = "kibanaSavedObjectMeta.searchSourceJSON.index"
_OWN_COLUMNS = 6
_PICTURE_PIXELS = 112
_PICTURE_LINES = 6
_PANEL_WIDTH, _TALL, _SHORT = 24, 24, 13  # A dashboard is 48 units wide.


def saved_objects(generation: Generation, explorer_url: str) -> list[Json]:
    """Return the objects, each after those that it refers to. Ids link to the explorer at `explorer_url`."""
    name, manifest, columns = generation.name, generation.manifest, Columns(generation.mappings)
    pictures = [fields.THUMBNAIL] if manifest.thumbnails and manifest.embedder else []
    shown = [*pictures, fields.ID, *columns.groupable[:_OWN_COLUMNS]]
    view = _data_view(name, explorer_url)
    table, map = _picture_table(name, view, shown), _map(name, view, shown)
    return [view, table, map, _dashboard(name, view, [map, table], charts.by_look(generation, view["id"]))]


def to_ndjson(objects: list[Json]) -> str:
    """Return the file that Kibana imports."""
    return "".join(f"{json.dumps(one)}\n" for one in objects)


def _data_view(name: str, explorer_url: str) -> Json:
    picture = {"type": "img", "labelTemplate": "picture", "width": _PICTURE_PIXELS, "height": _PICTURE_PIXELS}
    # Kibana percent-encodes {{value}} in an address, and leaves it as it is in a label.
    address = f"{_checked(explorer_url)}/?index={quote(name, safe='')}&like={{{{value}}}}"
    link = {"type": "a", "urlTemplate": address, "labelTemplate": "{{value}}"}
    labels = {fields.THUMBNAIL: "Picture", fields.ID: "More like this", fields.TAGS: "Look"}
    # Looks are for filtering on, and the map needs the point.
    hidden = [field for field in fields.INTERNAL if field not in {fields.TAGS, fields.POINT}]
    attributes = {
        "title": name,
        "name": name,
        "fieldFormatMap": json.dumps(
            {fields.THUMBNAIL: {"id": "url", "params": picture}, fields.ID: {"id": "url", "params": link}}
        ),
        "fieldAttrs": json.dumps({field: {"customLabel": label} for field, label in labels.items()}),
        "sourceFilters": json.dumps([{"value": field} for field in hidden]),
    }
    return _saved("index-pattern", name, attributes, [])


def _picture_table(name: str, view: Json, shown: list[str]) -> Json:
    attributes = {
        "title": f"{name}: pictures",
        "description": "Click an id for more like it.",
        "columns": shown,
        "sort": [],
        "hideChart": True,
        # An attached index may hold documents with no picture.
        "kibanaSavedObjectMeta": _search_source(f"{fields.ID}: *", indexRefName=_SEARCH_VIEW),
    }
    if fields.THUMBNAIL in shown:
        grid = {"columns": {fields.THUMBNAIL: {"width": _PICTURE_PIXELS + 24}}}
        attributes |= {"rowHeight": _PICTURE_LINES, "grid": grid}
    return _saved("search", name, attributes, [_reference(_SEARCH_VIEW, view)])


def _map(name: str, view: Json, shown: list[str]) -> Json:
    stack = layers.stack(shown)
    state = {
        "zoom": 0,
        "center": {"lon": 0, "lat": 0},
        "query": _kql(""),
        "filters": [],
        # The map is no place on Earth: it has no scale, and must not be drawn as a globe.
        "settings": {"projection": "mercator", "showScaleControl": False, "autoFitToDataBounds": False},
    }
    attributes = {
        "title": f"{name}: map",
        "description": "Pictures that look alike lie together. Each square is a quadtree tag.",
        "layerListJSON": json.dumps(stack),
        "mapStateJSON": json.dumps(state),
        "uiStateJSON": json.dumps({"isLayerTOCOpen": False, "openTOCDetails": []}),
    }
    references = [_reference(layer["sourceDescriptor"]["indexPatternRefName"], view) for layer in stack]
    return _saved("map", name, attributes, references)


def _dashboard(name: str, view: Json, linked: list[Json], embedded: list[Json]) -> Json:
    """Lay out the two `linked` objects side by side, and under them the `embedded` charts, two to a row."""
    panels, references = [], []
    for place, one in enumerate(linked):
        panels.append(_panel(place, one["type"], {}) | {"panelRefName": f"panel_{place}"})
        references.append(_reference(f"{place}:panel_{place}", one))
    for place, chart in enumerate(embedded, len(linked)):
        panels.append(_panel(place, "lens", {"attributes": chart}) | {"title": chart["title"]})
        references += [_reference(f"{place}:{reference['name']}", view) for reference in chart["references"]]
    attributes = {
        "title": f"{name}: looks",
        "description": "Click a bar to narrow every panel to that look or value.",
        "timeRestore": False,
        "optionsJSON": json.dumps({"useMargins": True, "hidePanelTitles": False}),
        "panelsJSON": json.dumps(panels),
        "kibanaSavedObjectMeta": _search_source(""),
    }
    return _saved("dashboard", name, attributes, references)


def _panel(place: int, kind: str, config: Json) -> Json:
    row, column = divmod(place, 2)
    top, height = (_TALL + (row - 1) * _SHORT, _SHORT) if row else (0, _TALL)
    return {
        "version": _KIBANA,
        "type": kind,
        "panelIndex": str(place),
        "gridData": {"i": str(place), "x": column * _PANEL_WIDTH, "y": top, "w": _PANEL_WIDTH, "h": height},
        "embeddableConfig": {**config, "enhancements": {}},
    }


def _saved(kind: str, name: str, attributes: Json, references: list[Json]) -> Json:
    return {
        "type": kind,
        "id": str(uuid.uuid5(uuid.NAMESPACE_URL, f"quadlens:{kind}:{name}")),  # A second import makes no copies.
        "attributes": attributes,
        "references": references,
        "coreMigrationVersion": _KIBANA,
        "typeMigrationVersion": _TYPE_VERSIONS[kind],
    }


def _reference(name: str, target: Json) -> Json:
    return {"name": name, "type": target["type"], "id": target["id"]}


def _search_source(query: str, **more: str) -> Json:
    return {"searchSourceJSON": json.dumps({"query": _kql(query), "filter": [], **more})}


def _kql(query: str) -> Json:
    return {"language": "kuery", "query": query}


def _checked(explorer_url: str) -> str:
    """Refuse what Kibana would take for a path of its own, and credentials, which every reader would see."""
    try:
        parts = urlsplit(explorer_url)
        if parts.scheme in {"http", "https"} and parts.hostname and set(explorer_url).isdisjoint("@?#{}"):
            return parts.geturl().rstrip("/")
    except ValueError:
        pass
    raise InputError("The explorer's URL is not valid. Write http://HOST:PORT, with no password and no query.")
