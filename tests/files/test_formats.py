"""Sheets, JSON, Parquet and archives."""

import bz2
import gzip
import io
import lzma
import zipfile
from datetime import date, datetime, time
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from loadstone.errors import Blocked
from loadstone.sources.files import unpack
from loadstone.sources.formats import json_text, text

CSV = b"id,n\na,1\nb,2\n"
COLUMNS = {"id": "text", "n": "integer"}
ROWS = [("a", 1), ("b", 2)]


def workbook(cells=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for place in cells:
            sheet[place] = "stray"
    book.save(saved := io.BytesIO())
    return saved.getvalue()


def zipped(members):
    with zipfile.ZipFile(saved := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return saved.getvalue()


def parquet():
    pq.write_table(pa.table({"ID": ["a", "b"], "n": [1, 2]}), saved := io.BytesIO())
    return saved.getvalue()


def ods():
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    number = '<table:table-cell office:value-type="float" office:value="{}"/>'
    rows = [cell.format("id") + cell.format("n"), *(cell.format(name) + number.format(n) for name, n in ROWS)]
    table = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    content = f'<office:document-content><table:table table:name="s">{table}</table:table></office:document-content>'
    kind = "application/vnd.oasis.opendocument.spreadsheet"
    return zipped({"mimetype": kind, "META-INF/manifest.xml": "<manifest/>", "content.xml": content})


JSON = b'[{"id": "a", "n": 1}, {"n": 2.0, "id": "b"}]'
FILES = {
    "in.CSV.GZ": gzip.compress(CSV),
    "in.csv.bz2": bz2.compress(CSV),
    "in.csv.xz": lzma.compress(CSV),
    "in.zip": zipped({"x/in.csv": CSV, "README.txt": "hello", "__MACOSX/._in.csv": "fork"}),
    "in.json": JSON,
    "in.json.gz": gzip.compress(JSON),
    "in.parquet": parquet(),
    "in.XLSX": workbook(data=[["id", "n"], *ROWS]),
    "in.ods": ods(),
}
OTHERS = {
    "array.jsonl": JSON,
    "lines.json": b'{"id": "a", "n": 1}\n{"id": "b", "n": 2}\n',
    "arrays.json": b'{"id": ["a", "b"], "n": [1, 2]}',
    "no-extension": parquet(),
    "xlsx.xls": FILES["in.XLSX"],
    "book.zip": zipped({"in.xlsx": FILES["in.XLSX"]}),
}


@pytest.mark.parametrize("name", FILES | OTHERS)
def test_every_format_gives_the_same_table(load, name):
    assert load((FILES | OTHERS)[name], COLUMNS, file=name).rows == ROWS


@pytest.mark.parametrize("name", FILES)
def test_a_cut_off_file_blocks(load, name):
    with pytest.raises(Blocked, match=rf"{name}.*cut off"):
        load(FILES[name][:-9], COLUMNS, file=name)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("in.csv", FILES["in.XLSX"], "format: excel"),
        ("in.csv", JSON, "format: json"),
        ("in.csv", b"<!DOCTYPE html><p>Log in", "web page"),
        ("in.csv", b"%PDF-1.7", "PDF"),
        ("in.xls", CSV, "format: csv"),
        ("in.json", CSV, "not JSON"),
        ("in.zip", zipped({"a.csv": CSV, "b.csv": CSV}), "a.csv, b.csv.*member"),
    ],
    ids=range(7),
)
def test_a_file_of_another_format_blocks_with_the_cause(load, name, content, cause):
    with pytest.raises(Blocked, match=cause):
        load(content, file=name)


def test_member_chooses_from_an_archive(load):
    assert load(zipped({"a.csv": "x\n1\n", "b.csv": CSV}), COLUMNS, file="in.zip", member="b.*").rows == ROWS


@pytest.mark.parametrize("pack", [gzip.compress, lambda data: zipped({"xl/workbook.xml": data})])
def test_a_file_that_unpacks_beyond_the_limit_is_refused(load, monkeypatch, pack):
    monkeypatch.setattr(unpack, "ALWAYS_UNPACKED", 1 << 20)
    with pytest.raises(Blocked, match="unpacks to more"):
        load(pack(bytes(3 << 20)), file="in")


def test_cells_keep_their_own_values(load):
    rows = [
        ["Sales"],
        [],
        [None, "n", "day", "note"],
        [None, 0.1 + 0.2, date(2026, 3, 2), "2026-03-02 00:00:00"],
        [],
        [None, 1e-12, "02/03/2026", time(8, 30)],
        [None, "1.234", datetime(2026, 3, 2), 1001],
        [None, 100.07 - 100, None, True],
    ]
    columns = {"n": {"type": "decimal", "scale": 12}, "day": {"type": "date", "format": "%d/%m/%Y"}, "note": "text"}
    loaded = load(workbook(data=rows), columns, file="in.xlsx", decimal_mark=",")
    assert loaded["n"] == [Decimal("0.3"), Decimal("1e-12"), 1234, Decimal("0.07")]
    assert loaded["day"] == [date(2026, 3, 2)] * 3 + [None]
    assert (loaded["note"], loaded.lines) == (["2026-03-02 00:00:00", "08:30:00", "1001", "true"], [4, 6, 7, 8])


def test_error_cells_and_numbers_that_the_sheet_has_cut_are_rejects(load):
    content = workbook(data=[["id", "n"], ["a", "#DIV/0!"], ["b", 4111111111111111], ["c", "#N/A"], ["d", 5]])
    loaded = load(content, {"id": "text", "n": "text"}, file="in.xlsx", nulls=["#N/A"])
    assert [(each["line"], each["value"]) for each in loaded.rejects] == [(2, "#DIV/0!"), (3, "4111111111111111")]
    assert loaded["n"] == [None, "5"]


def test_a_sheet_is_chosen_by_name_or_number(load):
    content = workbook(Notes=[["Read me"]], Data=[["id", "n"], *ROWS, ["Total", 3]])
    with pytest.raises(Blocked, match=r"`sheet`.*Data"):
        load(content, COLUMNS, file="in.xlsx")
    assert [load(content, file="in.xlsx", sheet=sheet).rows for sheet in ("data", 2)] == [ROWS, ROWS]


def test_sheets_that_cannot_be_read_truly_are_refused(load):
    with pytest.raises(Blocked, match="B2 was never calculated"):
        load(workbook(data=[["id", "n"], ["a", "=1+1"]]), file="in.xlsx")
    with pytest.raises(Blocked, match="XFD1048576"):
        load(workbook(["XFD1048576"], data=[["id", "n"]]), file="in.xlsx")


@pytest.mark.parametrize("block", [text.BLOCK, 7])
def test_records_are_found_by_their_path_and_keep_every_digit(load, monkeypatch, block):
    monkeypatch.setattr(text, "BLOCK", block)
    content = '{"count": 1234567.25e1, "data": {"items": [{"n": 12345678901234567.89, "é": "ü"}, {"n": 1}]}, "z": []}'
    loaded = load(content, {"n": {"type": "decimal", "precision": 20}}, file="in.json", records="data.items")
    assert (loaded["n"], loaded.lines) == ([Decimal("12345678901234567.89"), 1], [1, 2])
    for options in ({}, {"records": "data.item"}):
        with pytest.raises(Blocked, match=r"data\.items"):
            load(content, file="in.json", **options)


def test_bad_json_lines_and_keys_with_two_values_are_rejects(load):
    lines = ['{"n": 1, "n": 1}', "", '{"n": 1, "n": 2}', '{"n": ', "7", '{"n": NaN}', '{"n": 2, "x": 1, "x": 2}']
    loaded = load("\n".join(lines), {"n": "integer"}, file="in.jsonl")
    assert (loaded.lines, [each["line"] for each in loaded.rejects]) == ([1, 7], [3, 4, 5, 6])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"a": [1, 2], "b": [1]}', "differ in length"),
        ('[{"a": 1},\n]', "Line 2"),
        ('[{"a": ' + "[" * 300 + "]" * 300 + "}]", "200 levels"),
        ("[" * 100_000, "200 levels"),
        ('[{"a": ' + "1" * 5000 + "}]", "too long"),
        ('[{"a": "' + "x" * (4 << 20) + '"}]', "limit"),
    ],
    ids=range(6),
)
def test_json_that_cannot_be_read_blocks(load, monkeypatch, content, cause):
    monkeypatch.setattr(json_text, "LONGEST_VALUE", 1 << 20)
    with pytest.raises(Blocked, match=cause):
        load(content, file="in.json")


def test_dates_that_a_spreadsheet_has_swapped_block(load):
    rows = [["id", "day"], ["a", date(2026, 2, 3)], ["b", "25/03/2026"]]
    with pytest.raises(Blocked, match="swapped day and month"):
        load(workbook(data=rows), {"day": "date"}, file="in.xlsx")
    assert load(workbook(data=[*rows, ["c", date(2026, 3, 13)]]), {"day": "date"}, file="in.xlsx").report.accepted == 3
