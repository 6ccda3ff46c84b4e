"""DuckDB's share of the machine, and the first rows that are read without it."""

import os
import sys
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from loadstone.rows import engine
from loadstone.rows.relation import Relation, visible
from loadstone.rows.staged import LINE


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux binds a process to cores")
def test_a_process_that_is_bound_to_one_core_uses_one():
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(before)])
    try:
        assert engine.cores.__wrapped__() == 1
    finally:
        os.sched_setaffinity(0, before)


def both_ways(folder, values, group=100):
    file = folder / "rows.parquet"
    pq.write_table(pa.table({"v": values, LINE: [*range(len(values))]}), file, group, store_decimal_as_integer=True)
    rows = Relation(files=[str(file)], columns=visible(engine.columns_in(file)), count=len(values), hidden=[LINE])
    with engine.reading("Asia/Tokyo") as session:
        return rows.first_rows(Path, 4), engine.sample(session, rows.sql(Path), 4)


@pytest.mark.parametrize(
    "values",
    [
        [-(2**63), None, 2**63 - 1, 0, 5],
        [0.1, float("nan"), float("-inf"), -0.0],
        [True, None],
        ["", "é\n", "x" * 300, None],
        [date.min, date.max, None],
        [datetime.min, datetime.max, datetime(1969, 12, 31, 23, 59, 59, 5)],
        [Decimal("0.00"), Decimal("-0.01"), Decimal("100.10")],
        [Decimal("1E-10"), Decimal(10**27)],
    ],
)
@pytest.mark.parametrize("group", [1, 100])
def test_arrow_gives_the_first_rows_as_duckdb_does(tmp_path, values, group):
    quick, long = both_ways(tmp_path, pa.array(values), group)
    assert repr(quick) == repr(long)


@pytest.mark.parametrize(
    "values", [pa.array([2**31 - 1], pa.date32()), pa.array([0], pa.timestamp("us", "UTC")), pa.array([[1]])]
)
def test_other_values_are_left_to_duckdb(tmp_path, values):
    assert both_ways(tmp_path, values)[0] is None
