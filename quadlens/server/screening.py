"""What a search may ask for. Anything that could reach beyond its one collection is refused by name."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from quadlens.errors import InputError
from quadlens.plugin.generation import Generation
from quadlens.schemas.arrays import Json

_ANYWHERE = {
    *("_source", "docvalue_fields", "explain", "from", "seq_no_primary_term", "size", "sort", "stats"),
    *("stored_fields", "terminate_after", "timeout", "track_scores", "track_total_hits", "version"),
}
_IN_BODY = {
    *_ANYWHERE,
    *("aggregations", "aggs", "collapse", "fields", "highlight", "min_score", "post_filter", "profile", "query"),
    *("rescore", "runtime_mappings", "script_fields", "search_after", "suggest"),
}
MSEARCH_HEADER = {
    *("allow_no_indices", "allow_partial_search_results", "ccs_minimize_roundtrips", "expand_wildcards"),
    *("ignore_unavailable", "preference", "request_cache", "search_type"),
}
_FORMATTING = {"error_trace", "human", "pretty", "rest_total_hits_as_int", "typed_keys"}
MSEARCH_PARAMETERS = {*MSEARCH_HEADER, *_FORMATTING, "max_concurrent_searches"}
_IN_URL = {
    *_ANYWHERE,
    *MSEARCH_HEADER,
    *_FORMATTING,
    *("_source_excludes", "_source_includes", "batched_reduce_size", "filter_path", "max_concurrent_shard_requests"),
    *("q", "analyze_wildcard", "analyzer", "default_operator", "df", "lenient"),
}
_ADVICE = dict.fromkeys(("pit", "scroll", "slice"), "Page with from and size, or with sort and search_after.")

# Each of these, holding one of those keys, reads another index or hides a query from this check.
_REACHING = {
    "collate": {"query"},
    "indexed_shape": {"id"},
    "percolate": {"field"},
    "query_vector_builder": {"lookup", "text_embedding"},
    "rule": {"organic"},
    "rule_query": {"organic"},
    "wrapper": {"query"},
}
# In these, a key is the name of a user's field, which may well be "wrapper".
_KEYED_BY_FIELD = {"match", "match_bool_prefix", "match_phrase", "match_phrase_prefix"}
# Each of these, holding one of those keys, reads documents that an alias's filter hides.
_UNFILTERED = {
    "children": {"type"},
    "has_child": {"type"},
    "has_parent": {"parent_type"},
    "parent": {"type"},
    "significant_terms": {"field"},
    "significant_text": {"field"},
}


def screen(body: Json, parameters: Mapping[str, Any], generation: Generation) -> None:
    """Refuse a search unless it is known to stay inside its collection."""
    check_names(parameters, _IN_URL, "parameter")
    check_names(body, _IN_BODY, "search option")
    _inspect(body, "", "")
    if generation.name in generation.manifest.aliases:
        _inspect_for_alias(body)


def _inspect_for_alias(body: Json) -> None:
    """Refuse the parts of a search to which engines do not apply an alias's filter."""
    if form := "suggest" if "suggest" in body else next(_unfiltered_forms(body, ""), None):
        raise InputError(
            f"Here the gateway does not support [{form}], which can show what this alias's filter hides. "
            "Leave it out, or ask the cluster directly."
        )


def _unfiltered_forms(node: Any, name: str) -> Iterator[str]:
    if isinstance(node, list):
        for item in node:
            yield from _unfiltered_forms(item, name)
    elif isinstance(node, dict):
        if not _UNFILTERED.get(name, set()).isdisjoint(node):
            yield name
        least = node.get("min_doc_count", 1)
        if name in {"terms", "multi_terms"} and not (isinstance(least, int) and least > 0):
            yield "min_doc_count"
        for key, child in node.items():
            yield from _unfiltered_forms(child, key)


def check_names(given: Iterable[str], known: set[str], kind: str) -> None:
    """Refuse the first name that is not known."""
    for name in given:
        if name not in known:
            advice = _ADVICE.get(name, "Leave it out, or ask the cluster directly.")
            raise InputError(f"The gateway does not support the {kind} [{name}]. {advice}")


def _inspect(node: Any, name: str, parent: str) -> None:
    if isinstance(node, list):
        for item in node:
            _inspect(item, name, parent)
    elif isinstance(node, dict):
        if form := _reaching_form(node, name, parent):
            raise InputError(
                f"The gateway does not support {form}, which can read other indices. "
                "Write the values or the query into the request itself."
            )
        for key, child in node.items():
            # The keys of an aggregation's `filters` are labels, and could pose as a match query.
            _inspect(child, key, "" if parent == "filters" and name in _KEYED_BY_FIELD else name)


def _reaching_form(node: Json, name: str, parent: str) -> str | None:
    if parent == "terms" and "index" in node and "path" in node:
        return "a [terms] lookup"
    if parent == "more_like_this" and "_index" in node:
        return "[more_like_this] with [_index]"
    if node.get("type") == "lookup" and "target_index" in node:
        return "a [lookup] runtime field"
    if parent not in _KEYED_BY_FIELD and not _REACHING.get(name, set()).isdisjoint(node):
        return f"[{name}]"
    return None
