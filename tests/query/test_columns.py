import pytest

from quadlens import InputError
from quadlens.plugin.columns import Columns

COLUMNS = Columns(
    {
        "properties": {
            "caption": {"type": "text"},
            "shot at": {"type": "date"},
            "title": {"type": "search_as_you_type"},
            "parts": {"type": "nested", "include_in_root": True, "properties": {"name": {"type": "keyword"}}},
        }
    }
)


@pytest.mark.parametrize(
    "valid",
    [
        r'caption:"\"Hello\" said: bob"',
        r'caption:"C:\\My Files: x"',
        r"caption:a\:b\ c\:d",
        r"shot\ at:[2020-01-01T10:00:00 TO now}",
        'caption:["a]" TO "b c:d"]',
        "caption:/a b:c/ || *:*",
        r"cap\*:(a OR -b)^2",
        "NOT _exists_:deleted AND !_id:1",
        "title._2gram:a AND parts.name:b",
    ],
)
def test_a_valid_filter_is_let_through_and_a_misspelling_beside_it_is_not(valid):
    assert COLUMNS.filters(valid)[0]["query_string"]["query"] == valid
    for wrong in ("captoin:x", "-captoin :x"):
        with pytest.raises(InputError, match="no field 'captoin'"):
            COLUMNS.filters(f"({valid}) AND ({wrong})")


def test_query_dsl_is_checked_likewise():
    bitmap = {"terms": {"caption": ["x"], "value_type": "bitmap"}}
    assert COLUMNS.filters({"query": bitmap}) == [bitmap]
    with pytest.raises(InputError, match="no field 'captoin'"):
        COLUMNS.filters({"bool": {"must_not": {"term": {"captoin": "x"}}}})
    with pytest.raises(InputError, match="one Query DSL clause"):
        COLUMNS.filters('{"query": "caption:x"}')
