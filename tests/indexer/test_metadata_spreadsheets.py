"""Tables as spreadsheets and chats hand them over."""

import datetime
import json

import pytest
import xlsxwriter

from quadlens.errors import InputError
from quadlens.indexer.metadata.table import read_table

TEXT = "path,added,price\na.jpg,2024-01-25,1299.5\nb.jpg,2024-02-01,3\n"
ROWS = [{"path": "a.jpg", "added": "2024-01-25", "price": 1299.5}, {"path": "b.jpg", "added": "2024-02-01", "price": 3}]
CELLS = [list(ROWS[0]), ["a.jpg", datetime.date(2024, 1, 25), 1299.5], ["b.jpg", datetime.date(2024, 2, 1), 3]]


@pytest.fixture
def read(tmp_path):
    def read(text, name="t.csv", **options):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return read_table(tmp_path / name, **options)

    return read


@pytest.fixture
def book(tmp_path):
    def book(*sheets, finish=lambda sheet: None, **options):
        with xlsxwriter.Workbook(tmp_path / "t.xlsx", {"default_date_format": "d/m/yy"}) as workbook:
            for rows in sheets:
                sheet = workbook.add_worksheet()
                for number, row in enumerate(rows):
                    sheet.write_row(number, 0, row)
            finish(sheet)
        return read_table(tmp_path / "t.xlsx", **options)

    return book


def rows(table):
    return table.rows(0, len(table))


def test_a_workbook_gives_the_same_table_as_text(read, book, caplog):
    table = book([["Read me"]], [[], ["Spring catalog"], *CELLS, [], ["Total", None, 1302.5]])
    assert (rows(table), table.properties) == (ROWS, read(TEXT).properties)
    assert table.where(1) == "t.xlsx row 5"
    assert "only 'Sheet2' is read" in caplog.text


def test_a_workbooks_cells_keep_their_types(book):
    table = book(
        [
            ["id", "code", "sold", "weight", "size", "at"],
            [7, "00123", True, 1.234, "1,5", datetime.datetime(2024, 1, 2, 10, 30)],
            [8, "456", None, "N/A", "2,25", datetime.date(2024, 1, 3)],
        ]
    )
    assert rows(table) == [
        {"id": "7", "code": "00123", "sold": True, "weight": 1.234, "size": 1.5, "at": "2024-01-02T10:30:00"},
        {"id": "8", "code": "456", "size": 2.25, "at": "2024-01-03"},
    ]


def test_numbers_stored_as_text_are_read_with_their_own_decimal_mark(book):
    table = book([["price", "stock"], ["0,5", "1.200"], ["2,25", 3]])
    assert [row["stock"] for row in rows(table)] == [1200, 3]
    table = book([["price", "weight"], ["0,5", 1.234], ["2,25", "3"]])
    assert [row["weight"] for row in rows(table)] == [1.234, 3]
    with pytest.raises(InputError, match=r"row 2, column 'stock': '1\.200' may have a thousands separator"):
        book([["stock"], ["1.200"], [3]])


def test_a_cell_merged_down_a_column_belongs_to_each_row(book):
    table = book([["path", "brand"], ["a.jpg"], ["b.jpg"]], finish=lambda sheet: sheet.merge_range("B2:B3", "Acme"))
    assert [row["brand"] for row in rows(table)] == ["Acme", "Acme"]


def test_an_empty_workbook_is_refused(book):
    with pytest.raises(InputError, match="is empty"):
        book([])


@pytest.mark.parametrize(
    "footer",
    [
        "Total,,1302.5",
        ",TOTAL:,1302.5",
        ',,"1,302.50"',
        "Grand total,2,999",
        "Sum,,1302.5\nAverage,,651.25",
        "Shoes Total,,1302.5",
    ],
)
def test_totals_are_left_out_and_reported(read, footer, caplog):
    table = read(f"{TEXT}{footer}\n")
    assert (rows(table), table.properties) == (ROWS, read(TEXT).properties)
    assert "Left out as totals: t.csv line 4" in caplog.text


def test_subtotals_are_left_out_and_the_rest_keep_their_lines(read):
    table = read("name,n\na,1\nb,2\nSubtotal,3\nc,4\nSubtotal,4\nTotal,7\n")
    assert ([row["name"] for row in rows(table)], table.where(2)) == (["a", "b", "c"], "t.csv line 5")


@pytest.mark.parametrize(
    "text",
    [
        "name,n\na,1\nb,2\nColgate Total,4\n",
        "name,n\na,1\nTotal,9\nb,2\n",
        "name,n\na,1\nb,2\nc,3\n",
        "m,n\n1,1\n2,2\n3,3\n",
        "path,brand,n\na.jpg,Esso,1\nb.jpg,Shell,2\nc.jpg,Total,3\n",
    ],
)
def test_a_row_that_only_resembles_totals_stays(read, text):
    assert len(read(text)) == 3


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", f"```csv\n{TEXT}```\n"),
        ("t.csv", f"Here it is, as asked, in full:\n\n~~~\n{TEXT}~~~\n\nAnything else, today?\n"),
        ("t.json", f"```json\n{json.dumps(ROWS, indent=1)}\n```"),
        ("t.jsonl", "```\n" + "\n".join(map(json.dumps, ROWS)) + "\n```\n"),
        (
            "t.md",
            "| path | added | price |\n|---|:--|--:|\n| a.jpg | 2024-01-25 | 1299.5 |\n| b.jpg | 2024-02-01 | 3 |\n",
        ),
    ],
)
def test_markdown_around_a_table_is_no_part_of_it(read, name, text):
    table = read(text, name)
    assert (rows(table), table.properties) == (ROWS, read(TEXT).properties)


@pytest.mark.parametrize("wrap", ["{}", "```\n{}```\n"])
def test_a_fence_inside_a_cell_is_text(read, wrap):
    note = "Run:\n```\nmake\n```\nthen wait"
    assert rows(read(wrap.format(f'path,note\na.jpg,"{note}"\n'))) == [{"path": "a.jpg", "note": note}]


@pytest.mark.parametrize("field", [{}, {"format": "yyyy-MM-dd||epoch_millis"}, {"format": "epoch_second"}])
@pytest.mark.parametrize("day", [45292, 45292.5])
def test_a_day_number_never_becomes_1970(read, book, field, day):
    known = {"added": {"type": "date", **field}}
    for reading in (
        lambda: read(f"path,added\na.jpg,{day}\n", known=known),
        lambda: book([["path", "added"], ["a.jpg", day]], known=known),
        lambda: read_table([{"added": day}], known=known),
    ):
        with pytest.raises(InputError, match="day number"):
            reading()
