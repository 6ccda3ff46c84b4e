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
from loadstone.contract import numbers
from loadstone.contract.staging import GROUP_ROWS, Staging
from loadstone.ports.arrays import trimmed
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
