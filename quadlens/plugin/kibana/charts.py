"""Lens bar charts that cross looks with the user's own fields."""

from quadlens.plugin.columns import Columns
from quadlens.plugin.generation import Generation
from quadlens.schemas import fields
from quadlens.schemas.arrays import Json

_LOOK_DEPTH = 2
_CATEGORY_TYPES = {"keyword": "string", "boolean": "boolean"}
_NUMBER_TYPES = {"byte", "short", "integer", "long", "half_float", "float", "scaled_float", "double"}
_MAX_CATEGORY_CHARTS, _MAX_NUMBER_CHARTS = 4, 2
_SHOWN_VALUES = 12
_MAX_COMPARED_FIELDS = 100
_SAMPLE = 10_000


def by_look(generation: Generation, view: str) -> list[Json]:
    """Return charts over the data view with this id: counts split by a category, then medians of a number."""
    columns = Columns(generation.mappings)
    whole = {name: columns.for_grouping(name, "chart") for name in columns.groupable}
    kinds = {name: columns.kind(field) for name, field in whole.items()}
    categories = _repeating(generation, {name: whole[name] for name in whole if kinds[name] in _CATEGORY_TYPES})
    numbers = [name for name in whole if kinds[name] in _NUMBER_TYPES]

    count = _column("Count", "count", "___records___", "number")
    charts = []
    for name in categories[:_MAX_CATEGORY_CHARTS]:
        split = _terms(name, whole[name], _CATEGORY_TYPES[kinds[name]], _SHOWN_VALUES, otherBucket=True)
        charts.append(_bars(f"{name} by look", view, count, split))
    for name in numbers[:_MAX_NUMBER_CHARTS]:
        charts.append(_bars(f"Median {name} by look", view, _column(name, "median", whole[name], "number")))
    return charts or [_bars("Count by look", view, count)]


def _repeating(generation: Generation, candidates: dict[str, str]) -> list[str]:
    """Return the names of the fields whose values divide a sample of the collection into groups, fewest first."""
    names = list(candidates)[:_MAX_COMPARED_FIELDS]
    if not names:
        return []
    distinct = {str(place): {"cardinality": {"field": candidates[name]}} for place, name in enumerate(names)}
    # In index order, a sample would come from one corner of the map.
    shuffled = {"function_score": {"query": generation.searchable, "random_score": {"seed": 0, "field": "_seq_no"}}}
    sampled = {"sample": {"sampler": {"shard_size": _SAMPLE}, "aggs": distinct}}
    sample = generation.search({"size": 0, "query": shuffled, "aggs": sampled})["aggregations"]["sample"]
    values = {name: sample[str(place)]["value"] for place, name in enumerate(names)}
    return sorted((name for name in names if 1 < values[name] <= sample["doc_count"] / 4), key=values.__getitem__)


def _bars(title: str, view: str, height: Json, split: Json | None = None) -> Json:
    looks = _terms(
        "Look",
        fields.TAGS,
        "string",
        4**_LOOK_DEPTH,
        include=[f"0[0-3]{{{_LOOK_DEPTH}}}"],
        includeIsRegex=True,
        orderBy={"type": "alphabetical"},
        orderDirection="asc",
    )
    columns = {"look": looks, **({"split": split} if split else {}), "height": height}
    layer = {
        "layerId": "bars",
        "layerType": "data",
        "seriesType": "bar_stacked",
        "xAccessor": "look",
        "accessors": ["height"],
        **({"splitAccessor": "split"} if split else {}),
    }
    return {
        "title": title,
        "type": "lens",
        "visualizationType": "lnsXY",
        "references": [{"type": "index-pattern", "id": view, "name": "indexpattern-datasource-layer-bars"}],
        "state": {
            "query": {"language": "kuery", "query": ""},
            "filters": [],
            "visualization": {
                "preferredSeriesType": "bar_stacked",
                "legend": {"isVisible": True, "position": "right"},
                "valueLabels": "hide",
                "layers": [layer],
            },
            "datasourceStates": {"formBased": {"layers": {"bars": {"columns": columns, "columnOrder": list(columns)}}}},
        },
    }


def _terms(label: str, field: str, kind: str, size: int, **params: object) -> Json:
    most_first = {"orderBy": {"type": "column", "columnId": "height"}, "orderDirection": "desc"}
    defaults = {"size": size, "otherBucket": False, "missingBucket": False, "parentFormat": {"id": "terms"}}
    bucketed = {"isBucketed": True, "scale": "ordinal", "params": defaults | most_first | params}
    return _column(label, "terms", field, kind) | bucketed


def _column(label: str, operation: str, field: str, kind: str) -> Json:
    return {
        "label": label,
        "customLabel": True,
        "operationType": operation,
        "sourceField": field,
        "dataType": kind,
        "isBucketed": False,
        "scale": "ratio",
    }
