"""What is done only for speed gives the same result as the long way."""

import itertools
import random
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from loadstone import engine
from loadstone.contract import numbers, times
from loadstone.contract.staging import Staging
from loadstone.ports.arrays import trimmed
from loadstone.ports.staged import GROUP_ROWS
from loadstone.spec.columns import Column


def outcome(converted):
    """The value or the fault of one text, and the spellings that it speaks for."""
    votes = {fit for fit, rows in converted.votes if rows.true_count}
    return None if converted.faults else converted.values[0].as_py(), votes


@pytest.mark.parametrize("mark", ".,")
@pytest.mark.parametrize(("precision", "scale"), [(18, 2), (4, 1), (3, 0)])
def test_money_is_read_as_any_other_number(mark, precision, scale):
    column = Column(type="decimal", precision=precision, scale=scale)
    short = ("".join(each) for size in range(1, 6) for each in itertools.product("-.,/07", repeat=size))
    taken = 0
    for value in [*short, "9" * 16, "9" * 17, "-" + "9" * 16, "1" + "0" * 45, f"1{mark}{'0' * 45}"]:
        if quick := numbers._read_money(pa.array([value]), column, mark):
            taken += 1
            assert outcome(quick) == outcome(numbers._read_any(pa.array([value]), column, mark)), value
    assert taken > 20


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
    assert sum(times._to_the_second(each, "%d/%m/%Y", pinned=False) is not None for each in values) == 8

    def read():
        return [outcome(times.read_times(each, kind, "%d/%m/%Y", "Europe/London", pinned=False)) for each in values]

    quick = read()
    monkeypatch.setattr(times, "_to_the_second", lambda *_, **__: None)
    assert quick == read()


def test_a_large_file_is_sorted_as_a_small_one(load):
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
