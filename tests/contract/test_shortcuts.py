"""What is done only for speed gives the same result as the long way."""

import itertools
import random
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from loadstone.contract import numbers, rules, times
from loadstone.contract.column import _without_nul
from loadstone.contract.days import ISO
from loadstone.contract.staging import Staging
from loadstone.rows import engine
from loadstone.rows.arrays import trimmed
from loadstone.rows.staged import GROUP_ROWS
from loadstone.sources.formats import delimited
from loadstone.sources.formats.quotes import Quoting, Records, regular_lines
from loadstone.sources.formats.text import line_count
from loadstone.spec.columns import Column


def outcome(converted):
    """The value or the fault of one text, and the spellings that it speaks for."""
    votes = {fit for fit, rows in converted.votes if rows.true_count}
    return None if converted.faults else converted.values[0].as_py(), votes


@pytest.mark.parametrize("mark", ".,")
@pytest.mark.parametrize(
    "column",
    [
        Column(type="integer"),
        Column(type="float"),
        Column(type="decimal", precision=18, scale=2),
        Column(type="decimal", precision=4, scale=3),
        Column(type="decimal", precision=3, scale=0),
    ],
)
def test_bare_digits_are_read_as_any_other_number(mark, column):
    short = ["".join(each) for size in range(1, 4) for each in itertools.product("-.,07", repeat=size)]
    long = [sign + "9" * digits for sign in ("", "-") for digits in (7, 8, 16, 17, 18, 19)]
    for value in [*short, *long, "7.000", "7,000", "0.707", "-7.07", "7,00", "0x7", "٧"]:
        values = pa.array([value])
        assert outcome(numbers.read_numbers(values, column, mark)) == outcome(numbers._read_any(values, column, mark))


@pytest.mark.parametrize("kind", ["date", "timestamp", "timestamptz"])
def test_iso_times_and_dates_alone_are_read_as_any_other(monkeypatch, kind):
    days = ["2026-03-25", "2026-02-30", "2026-3-5"]
    clocks = ["", " 09", "T09Z", " 09:30", "T09:30:15", " 09:30:15.25", " 09:30:15Z", " 09:30:15+01:00", " 24:00:00"]
    values = [pa.array([day + clock]) for day in days for clock in clocks]
    assert any(times._cast_iso(each, kind) is not None for each in values)

    def read():
        return [
            outcome(times.read_times(each, Column(type=kind), ISO, "Europe/London", pinned=False)) for each in values
        ]

    quick = read()
    monkeypatch.setattr(times, "_cast_iso", lambda *_: None)
    monkeypatch.setattr(times, "all_between", lambda *_: False)
    assert quick == read()


@pytest.mark.parametrize("kind", ["integer", "decimal"])
@pytest.mark.parametrize(("value", "rejected"), [("0", 1), ("1", 0), ("9", 0), ("10", 1), ("", 0)])
def test_the_query_for_a_range_is_skipped_only_where_it_would_find_nothing(load, monkeypatch, kind, value, rejected):
    content, columns = f"id,n\n1,5\n2,{value}\n", {"id": "text", "n": {"type": kind, "min": 1, "max": 9}}
    assert load(content, columns).report.rejected == rejected
    monkeypatch.setattr(rules, "_surely_in_range", lambda *_: False)
    assert load(content, columns).report.rejected == rejected


@pytest.mark.parametrize(("value", "rejected"), [("é", 0), ("7", 0), ("A", 1), ("07", 1), ("e", 1), ("", 0)])
def test_the_query_for_allowed_texts_is_skipped_only_where_it_would_find_nothing(load, monkeypatch, value, rejected):
    content, columns = f"id,s\n1,a\n2,{value}\n", {"id": "text", "s": {"allowed": ["a", "é", 7]}}
    assert load(content, columns).report.rejected == rejected
    monkeypatch.setattr(rules, "_surely_in_range", lambda *_: False)
    assert load(content, columns).report.rejected == rejected


@pytest.mark.parametrize("place", [0, 1, 3, 4])
def test_the_search_for_nul_is_skipped_only_where_there_is_none(place):
    values = ["é", "a", None, "", "b"]
    values[place] = "a\0"
    for array in (pa.array(values), pa.array(values)[1:4]):
        faults = _without_nul(array).faults
        found = [False] * len(array) if faults is None else faults.is_valid().to_pylist()
        assert found == [each == "a\0" for each in array.to_pylist()]


@pytest.mark.parametrize("row", ['2,"a, ""b"""', '2,"a\r\nb"', '2,5" disk', "2,", '2, "a"', "2,a\\", "2", "\n2,a\r3,b"])
def test_a_small_file_is_split_as_arrow_splits_it(load, monkeypatch, row):
    def read():
        loaded = load(f"id,name\n1,first\n{row}\n9,last\n", {"id": "text", "name": "text"})
        return loaded.rows, loaded.lines, loaded.report.rejected

    quick = read()
    monkeypatch.setattr(delimited, "_SMALL", 0)
    assert quick == read()


@pytest.mark.parametrize("seed", range(40))
def test_trimming_is_skipped_only_where_nothing_would_change(seed):
    dice = random.Random(seed)
    values = dice.choices(dice.sample(["a", "Mug, blue", "é", "x\ty", "", None, "7"], 3), k=600)
    space = dice.choice([" ", "\t", "\u00a0", "\u2003", "\x1f", "\x85", ""])
    values[dice.choice([0, 49, 50, 300, 549, 550, 599])] = dice.choice([f"{space}a", f"a{space}", space])
    for array in (pa.array(values, pa.string()), pa.array(values, pa.string())[50:550]):
        assert trimmed(array) == pc.utf8_trim_whitespace(array)


def test_staged_rows_are_whole_and_in_duckdbs_groups(tmp_path):
    dice = random.Random(1)
    extremes = {
        "long": (pa.int64(), [-(2**63), 2**63 - 1, 0]),
        "short": (pa.int32(), [-(2**31), 2**31 - 1, 0]),
        "day": (pa.date32(), [date.min, date.max]),
        "moment": (pa.timestamp("us"), [datetime.min, datetime.max]),
        "amount": (pa.decimal128(18, 2), [Decimal("-9999999999999999.99"), Decimal("9999999999999999.99")]),
        "rate": (pa.decimal128(9, 9), [Decimal("-0.999999999"), Decimal("0.999999999")]),
    }
    some = pa.table(
        {name: pa.array(dice.choices([*ends, None], k=999), kind) for name, (kind, ends) in extremes.items()}
    )
    with Staging(tmp_path / "rows.parquet", some.schema) as staging:
        for _ in range(250):
            staging.add(some)
    groups = pq.read_metadata(tmp_path / "rows.parquet")
    assert [groups.row_group(at).num_rows for at in range(groups.num_row_groups)] == [GROUP_ROWS, GROUP_ROWS, 3990]
    with engine.session() as session:
        found = session.sql(f"from {engine.parquet([tmp_path / 'rows.parquet'])}").to_arrow_table()
    assert found == pa.concat_tables([some] * 250)


def test_rows_that_are_mostly_text_are_staged_compressed(load):
    content = "status,country\n" + "dispatched,Germany\n" * 50_000
    assert load(content).typed.accepted.stat().st_size < len(content) / 4


@pytest.mark.parametrize("kind", ["date", "timestamp", "timestamptz"])
def test_times_to_the_second_are_read_as_any_other(monkeypatch, kind):
    days = ["25/03/2026", "03/04/2026", "31/02/2026", "29/03/2026", "25/03/2026 at", "25/03/2026,", "1:2/2026", "é", ""]
    clocks = [" 01:30:00", "T00:00:00", " 24:00:00", " 23:59:60", " 12:30+01", " 1:30:00Z", " 123000.5", "é12:30:00"]
    values = [pa.array([day + clock]) for day in days for clock in clocks]
    assert (
        sum(times._to_the_second(each, Column(type=kind), "%d/%m/%Y", pinned=False) is not None for each in values) == 8
    )

    def read():
        return [
            outcome(times.read_times(each, Column(type=kind), "%d/%m/%Y", "Europe/London", pinned=False))
            for each in values
        ]

    quick = read()
    monkeypatch.setattr(times, "_to_the_second", lambda *_, **__: None)
    assert quick == read()


def test_a_large_file_is_read_as_a_small_one(load):
    """Its blocks are split, and its columns converted, by several threads."""
    columns = {
        "id": {"type": "integer", "min": 0},
        "amount": {"type": "decimal", "max": 900},
        "size": {"allowed": ["S", "M"]},
        "note": {"parse": "upper(value)"},
    }
    faulty = {5: "x,1.50,S,a", 70_001: "1,901.00,S,a", 150_002: "1,1.50,L,a", 250_003: "1,1.50", 299_999: "-1,1,M,a"}
    note = "n" * 40
    lines = (faulty.get(row, f' {row},{row % 900}.25,M,"{note}, {row}"') for row in range(300_000))
    loaded = load("\n".join([",".join(columns), *lines]), columns)
    good = [row for row in range(300_000) if row not in faulty]
    assert loaded.rows == [(row, row % 900 + Decimal("0.25"), "M", f"{note.upper()}, {row}") for row in good]
    assert loaded.lines == [row + 2 for row in good]
    assert [each["line"] for each in loaded.rejects] == [row + 2 for row in faulty]


def test_the_quick_look_at_quotes_agrees_with_the_careful_one():
    dice, answers = random.Random(1), []
    for _ in range(5000):
        pieces = dice.choices(
            ["a", ",", ",", "\n", "\r", "\r\n", " ", '"', '""', '"b"', '"c,""d"'], k=dice.randint(0, 8)
        )
        data = f"{''.join(pieces)}\n".encode()
        answers.append(count := regular_lines(data, b","))
        if count is not None:
            assert count == line_count(data), data
            assert Quoting(b",", 2, False).records(data, 1, final=True) == Records(data, len(data)), data
    assert 1000 < answers.count(None) < 4000
    assert regular_lines(b'"a","b""c"\r\n"",d\r\n', b",") == 2
