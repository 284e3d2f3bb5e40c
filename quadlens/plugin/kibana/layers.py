"""The map's layers. There is no basemap, since a point's coordinates say how it looks and not where it is."""

from quadlens.schemas import fields
from quadlens.schemas.arrays import Json


def stack(tooltip_fields: list[str]) -> list[Json]:
    """Return the layers, lowest first: the quadtree's nodes, shaded by count, and the pictures."""
    nodes = {"type": "ES_GEO_GRID", "requestType": "grid", "resolution": "FINE", "metrics": [{"type": "count"}]}
    by_count = {
        "color": "Blues",
        "type": "ORDINAL",
        "field": {"name": "doc_count", "origin": "source"},
        "fieldMetaOptions": {"isEnabled": False, "sigma": 3},
    }
    shaded = {"fillColor": {"type": "DYNAMIC", "options": by_count}, "lineColor": _static(color="#FFFFFF")}
    # With more than 10,000 documents in view, CLUSTERS counts them where LIMIT would show only some.
    points = {
        "type": "ES_SEARCH",
        "scalingType": "CLUSTERS",
        "filterByMapBounds": True,
        "tooltipProperties": tooltip_fields,
    }
    dotted = {"fillColor": _static(color="#E7664C"), "lineColor": _static(color="#FFFFFF"), "iconSize": _static(size=4)}
    return [
        _layer(0, "Looks", "GEOJSON_VECTOR", nodes, shaded, alpha=0.5),
        _layer(1, "Pictures", "BLENDED_VECTOR", points, dotted, alpha=0.9),
    ]


def _layer(position: int, label: str, kind: str, source: Json, style: Json, *, alpha: float) -> Json:
    return {
        "id": f"layer-{position}",
        "type": kind,
        "label": label,
        "visible": True,
        "alpha": alpha,
        "minZoom": 0,
        "maxZoom": 24,
        "sourceDescriptor": {
            **source,
            "id": f"source-{position}",
            "geoField": fields.POINT,
            "indexPatternRefName": f"layer_{position}_source_index_pattern",
            "applyGlobalQuery": True,
            "applyGlobalTime": False,
        },
        "style": {"type": "VECTOR", "properties": style | {"lineWidth": _static(size=1)}},
    }


def _static(**options: object) -> Json:
    return {"type": "STATIC", "options": options}
