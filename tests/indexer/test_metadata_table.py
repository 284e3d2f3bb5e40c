import csv
import datetime
import json
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quadlens.errors import InputError
from quadlens.indexer.metadata import cells
from quadlens.indexer.metadata.table import read_table

CLEAN = "path,price,brand\na.jpg,1299.5,Café\nb.jpg,3,Acme\n"
ROWS = [{"path": "a.jpg", "price": 1299.5, "brand": "Café"}, {"path": "b.jpg", "price": 3, "brand": "Acme"}]


@pytest.fixture
def read(tmp_path):
    def read(text, name="catalog.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_table(tmp_path / name, **options)

    return read


def column(texts):
    return "path,x\n" + "".join(f'{i}.jpg,"{text}"\n' for i, text in enumerate(texts))


def values(table):
    return [row.get("x") for row in table.rows(0, len(table))]


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("é", "e\u0301"),
        CLEAN.replace("\n", ",,\n"),
        "sep=;\npath;price;brand\na.jpg;1.299,50;Café\nb.jpg;3;Acme\n",
        "Spring catalog,,\nExported,2024-01-01,\n,,\n" + CLEAN + "\n,,\n",
        CLEAN.replace("b.jpg", "path,price,brand\nb.jpg"),
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, text):
    assert read(text).rows(0, 9) == ROWS


def test_every_format_gives_the_same_table(read, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "t.parquet")
    tables = [
        read(CLEAN),
        read("\n\n".join(map(json.dumps, ROWS)), "t.JSONL"),
        read(json.dumps(ROWS, indent=1), "t.json"),
        read_table("~/t.parquet"),
        read_table(ROWS),
        read_table(pa.Table.from_pylist(ROWS)),
    ]
    for table in tables:
        assert (table.rows(0, 2), table.paths, table.ids) == (ROWS, ["a.jpg", "b.jpg"], None)
        assert table.properties == tables[0].properties
    places = ["catalog.csv line 3", "t.JSONL line 3", "t.json item 2", "t.parquet row 2", "metadata[1]", "metadata[1]"]
    assert [table.where(1) for table in tables] == places


def test_a_quotation_mark_in_plain_tsv_is_a_character(read):
    assert values(read('path\tx\na.jpg\t"Big" bag\nb.jpg\t12" disc\n', "t.tsv")) == ['"Big" bag', '12" disc']


@pytest.mark.parametrize(
    ("texts", "kind", "expected"),
    [
        (["10", "N/A", "", "-3"], "double", [10, None, None, -3]),
        (["$1,299.50", "($5.25)", "-$3", "$-4"], "double", [1299.5, -5.25, -3, -4]),
        (["1 299,5 €", "0,25 €"], "double", [1299.5, 0.25]),
        (["1.5E+03", "2e-3", "\N{MINUS SIGN}1", "2.5-"], "double", [1500, 0.002, -1, -2.5]),
        (["1.234", "2.500"], "double", [1.234, 2.5]),
        (["TRUE", "false"], "boolean", [True, False]),
        (["25/12/2024", "01/02/2024"], "date", ["2024-12-25", "2024-02-01"]),
        (["12/25/24 1:05 PM", "1/2/99"], "date", ["2024-12-25T13:05:00", "1999-01-02"]),
        (["01.02.2024", "3 Feb 2024", "March 4th, 2024"], "date", ["2024-02-01", "2024-02-03", "2024-03-04"]),
        (["2024-02-01 10:30:00+02:00", "2024/2/3"], "date", ["2024-02-01T10:30:00+02:00", "2024-02-03"]),
        *(
            (texts, "keyword", texts)
            for texts in (
                ["00123", "456"],
                ["12345678901234567890"],
                ["NA", "US"],
                ["$5", "€5"],
                ["(1999)"],
                ["1.2.10"],
            )
        ),
    ],
)
def test_inferred_types(read, texts, kind, expected):
    table = read(column(texts))
    assert (table.properties["x"]["type"], values(table)) == (kind, expected)


def test_another_column_settles_the_decimal_mark(read):
    assert values(read("x;y\n1.234;0,5\n")) == [1234]
    assert values(read('x,y\n"1,234",0.5\n')) == [1234]
    assert values(read('x,y\n"8,10",0.5\n')) == ["8,10"]


def test_a_stray_word_among_numbers_is_kept_and_reported(read, caplog):
    assert values(read(column(["1", "2", "ask"]))) == ["1", "2", "ask"]
    assert "catalog.csv line 4 holds 'ask'" in caplog.text


def test_an_empty_column_leaves_its_type_to_a_later_file(read):
    assert "x" not in read(column(["", "N/A"])).properties


def test_ids_and_paths_stay_as_written(read):
    table = read("ID,Path\n007,1.50\n,NA\nnull,\n")
    assert (table.ids, table.paths) == (["007", None, "null"], ["1.50", "NA", None])
    assert table.row(0) == {"ID": "007", "Path": "1.50"}
    assert read_table([{"id": 7}, {"id": 8.0}, {"id": np.nan}, {"id": 2**70}]).ids == ["7", "8", None, str(2**70)]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (["123", "true", "1/2/2024"], ["123", "true", "1/2/2024"]),
        ([np.float32(19.99), np.int8(3), Decimal("0.5"), np.nan, None], [19.99, 3, 0.5, None, None]),
        ([np.bool_(True), False], [True, False]),
        ([datetime.date(2024, 1, 2), np.datetime64("NaT", "D"), "2024-01-03"], ["2024-01-02", None, "2024-01-03"]),
        ([1, "two", 3.5, True, {"a": np.int64(1)}], ["1", "two", "3.5", "true", '{"a": 1}']),
        ([1, "", "n/a"], [1, None, None]),
        ([2**62 + 1, 1], [2**62 + 1, 1]),
        ([2**62 + 1, 0.5], [str(2**62 + 1), "0.5"]),
        ([np.array([1, 2]), 3, [], (4, None)], [[1, 2], [3], None, [4]]),
        ([[{"a": 1}, {"b": {"c": "d"}}]], [[{"a": 1}, {"b": {"c": "d"}}]]),
    ],
)
def test_python_values(given, expected):
    assert values(read_table([{"x": value} for value in given])) == expected


def test_parquet_types(tmp_path):
    columns = {
        "price": pa.array([19.99, None], pa.float32()),
        "brand": pa.array(["a", None]).dictionary_encode(),
        "taken": pa.array([1_000_000_001, None], pa.timestamp("ns", "UTC")),
        "day": pa.array([datetime.date(2024, 1, 2), None]),
        "sold": pa.array([True, None]),
        "sizes": pa.array([[1, 2], None]),
        "extra": pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.uint8())),
        "nothing": pa.nulls(2),
    }
    pq.write_table(pa.table(columns), tmp_path / "t.parquet")
    first = {"price": 19.99, "brand": "a", "taken": "1970-01-01T00:00:01+00:00", "day": "2024-01-02", "sold": True}
    assert read_table(tmp_path / "t.parquet").rows(0, 2) == [{**first, "sizes": [1, 2], "extra": {"k": 1}}, {}]


@pytest.mark.parametrize(
    ("kind", "value", "text", "expected"),
    [
        ("text", 123, "123", "123"),
        ("keyword", "2024-01-02 10:00", "2024-01-02 10:00", "2024-01-02 10:00"),
        ("long", 3.0, "3.0", 3),
        ("long", 2**59 + 1, str(2**59 + 1), 2**59 + 1),
        ("double", "2.5", "2,5", 2.5),
        ("boolean", 1, "Yes", True),
        ("date", "2 Jan 2024", "2024-01-02", "2024-01-02"),
        ("geo_point", "48.8,2.3", "48.8,2.3", "48.8,2.3"),
    ],
)
def test_a_mapped_column_is_converted(read, kind, value, text, expected):
    known = {"x": {"type": kind}}
    for table in read_table([{"x": value}], known=known), read(column([text]), known=known):
        assert json.dumps(values(table)) == json.dumps([expected])
        assert "x" not in table.properties


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        ("long", "1", "1.5"),
        ("byte", "1", "128"),
        ("float", "1", "1.0e39"),
        ("double", "1", "ask"),
        ("double", "1", "00123"),
        ("double", "1", str(2**53 + 1)),
        ("boolean", "true", "maybe"),
        ("date", "2024-02-28", "2024-02-30"),
        pytest.param("keyword", "a", "é" * 20_000, id="long keyword"),
    ],
)
def test_a_value_that_the_mapping_would_refuse_or_alter(read, kind, good, bad):
    with pytest.raises(InputError, match=rf"catalog\.csv line 3, column 'x': .* the collection's {kind} field"):
        read(column([good, bad]), known={"x": {"type": kind}})


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", 'id,x\n1,"a\nb"\n\n1,c\n', "line 5, column 'id': '1' is also the id at t.csv line 2"),
        ("t.csv", "x,x\n1,2\n", "2 columns named 'x'"),
        ("t.csv", "id,ID\n1,2\n", "both 'id' and 'ID'"),
        ("t.csv", "path,x\na,1\nb,2,3\n", "line 3 has 3 cells"),
        ("t.csv", 'path,x\na,"open\nb,2\n', "line 2: unexpected end of data"),
        ("t.csv", column(["01/02/2024"]), "'01/02/2024' .* day or the month"),
        ("t.csv", column(["25/12/2024", "12/25/2024"]), "day or the month"),
        ("t.csv", column(["5", "1,234"]), "line 3, column 'x': '1,234' may have a thousands separator"),
        ("t.csv", "path;x\na;1.234\n", "thousands separator"),
        ("t.csv", CLEAN.encode("cp1252"), "not UTF-8"),
        ("t.csv", "", "is empty"),
        ("t.jsonl", "\n", "is empty"),
        ("t.jsonl", '{"x": 1}\n{"x": \n', "line 2 is not valid JSON"),
        ("t.jsonl", '{"x": 1, "x": 2}', "'x' is repeated"),
        ("t.jsonl", "{}\n3\n", "line 2 is not an object"),
        ("t.parquet", "nonsense", "not a readable Parquet file"),
        ("t.xlsx", "PK", "not a readable workbook"),
    ],
)
def test_bad_files(read, name, text, message):
    with pytest.raises(InputError, match=message):
        read(text, name)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"quadlens": 1}, "keeps for itself"),
        ({"quadlens.cell": 1}, "keeps for itself"),
        ({"_id": 1}, "keeps for itself"),
        ({"No.": 1}, "no dot at either end"),
        ({"a": 1, "a.b": 2}, "inside 'a'"),
        ({"a.b": 2, "a": 1}, "clashes"),
        ({"price.net": 1}, "inside 'price'"),
        ({"price": {"net": 1}}, "double field"),
        ({"size": 1}, "not an object"),
        ({"size": {"w": "wide"}}, "column 'size.w': 'wide'"),
        ({"id": [1]}, "not a single"),
        ({"x": float("inf")}, "infinite"),
        ({"x": b"raw"}, "type bytes"),
        ({"x": "\udc80"}, "not valid Unicode"),
        (nested(30), "levels deep"),
        ({f"c{i}": "a" for i in range(301)}, "more than 900 fields"),
    ],
)
def test_bad_rows(row, message):
    known = {"price": {"type": "double"}, "size": {"properties": {"w": {"type": "double"}}}}
    with pytest.raises(InputError, match=rf"metadata\[1\].*{message}"):
        read_table([{}, row], known=known)


def test_types_are_decided_across_batches():
    rows = [{"x": i} for i in range(cells.BATCH_ROWS)] + [{"x": "last", "y": 0.5}]
    table = read_table(rows)
    assert table.rows(len(rows) - 2, len(rows)) == [{"x": str(cells.BATCH_ROWS - 1)}, rows[-1]]


WORDS = st.text('ab é,;"\n', max_size=8).map("w{}w".format)
NUMBERS = st.floats(-1e9, 1e9) | st.integers(-(10**14), 10**14)


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(st.lists(st.fixed_dictionaries({"path": WORDS}, optional={"n": NUMBERS, "t": WORDS}), min_size=1), st.data())
def test_what_a_csv_writer_wrote_comes_back(tmp_path_factory, rows, data):
    path = tmp_path_factory.mktemp("csv") / "t.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, ["path", "n", "t"], delimiter=data.draw(st.sampled_from(",\t|")))
        writer.writeheader()
        writer.writerows(rows)
    assert read_table(path).rows(0, len(rows)) == rows


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(st.data())
def test_nested_rows_come_back_from_any_slice(data):
    part = st.fixed_dictionaries({"n": NUMBERS}, optional={"tags": st.lists(WORDS, min_size=1, max_size=3)})
    row = st.fixed_dictionaries({}, optional={"main": part, "parts": st.lists(part, min_size=1, max_size=3)})
    rows = data.draw(st.lists(row, max_size=6))
    start = data.draw(st.integers(0, len(rows)))
    table = read_table(rows)
    assert table.rows(start, len(rows)) == [table.row(i) for i in range(start, len(rows))] == rows[start:]
