"""File outputs are written whole, exactly and once."""

import csv
import json
from decimal import Decimal

import pyarrow.parquet as pq
import pytest

from loadstone.errors import Refused
from loadstone.steps.load import load
from loadstone.testing.deliveries import DAILY, NEW_FILES, SNAPSHOT, day, define, deliver, table
from loadstone.testing.project import BLOCKED, FAILED
from loadstone.testing.staging import staged_run

QUERY = """select * from (values (2, 'say "é", twice', cast('12345678901234567.89' as decimal(20, 2))),
  (3, null, -0.5), (1, '', null)) as v(id, note, amount) order by id desc"""
ROWS = [
    {"id": 3, "note": None, "amount": Decimal("-0.50")},
    {"id": 2, "note": 'say "é", twice', "amount": Decimal("12345678901234567.89")},
    {"id": 1, "note": "", "amount": None},
]
READERS = {
    "json": lambda path: json.loads(path.read_bytes(), parse_float=Decimal),
    "jsonl": lambda path: [json.loads(line, parse_float=Decimal) for line in path.read_bytes().splitlines()],
    "parquet": lambda path: pq.read_table(path).to_pylist(),
}


def write(project, file, sql=QUERY, more=""):
    project.write("pipelines/rows.sql", sql)
    project.pipeline(f"outputs:\n  t: {{sql: rows.sql, file: {file}, {more}}}")
    return project.root / file


def ids(path):
    return [row["id"] for row in csv.DictReader(path.read_text().splitlines())]


@pytest.mark.parametrize("extension", READERS)
def test_values_and_order_are_kept(project, extension):
    path = write(project, f"out/rows.{extension}")
    project.run()
    assert READERS[extension](path) == ROWS
    write(project, f"out/rows.{extension}", f"select * from ({QUERY}) where false")
    project.run()
    assert READERS[extension](path) == []


def test_csv_tells_null_from_empty_text(project):
    path = write(project, "rows.csv")
    project.run()
    assert path.read_text() == 'id,note,amount\n3,,-0.50\n2,"say ""é"", twice",12345678901234567.89\n1,"",\n'


def test_a_sum_of_integers_stays_exact_in_parquet(project):
    path = write(project, "sum.parquet", "select sum(x) as total from (values (9007199254740992), (1)) as v(x)")
    project.run()
    assert pq.read_table(path).to_pylist() == [{"total": 9007199254740993}]


@pytest.mark.parametrize(("sql", "cause"), [(QUERY, "3 rows"), ("select cast('nan' as double) as x", "NaN")])
def test_what_json_cannot_hold_blocks_and_leaves_the_file(project, sql, cause):
    path = write(project, "one.json", "select 1 as x", "single: true")
    project.run()
    write(project, "one.json", sql, "single: true")
    project.run(code=BLOCKED, says=[cause])
    assert json.loads(path.read_text()) == {"x": 1}


def test_each_window_has_its_own_file_and_missing_ones_are_backfilled(project):
    define(project, DAILY, "file: 'out/{date}.csv'")
    project.run(*day(project, 2, "b=2"))
    day(project, 1, "a=1")
    day(project, 2, "changed=2")
    project.call("backfill", "p", "--from", "2026-03-01", "--to", "2026-03-02", "--missing")
    assert [ids(path) for path in sorted((project.root / "out").iterdir())] == [["a"], ["b"]]


def test_a_stale_batch_does_not_overwrite_a_file(project):
    define(project, SNAPSHOT, "file: out.csv")
    deliver(project, "s.csv", "old,2026-03-01,1")
    slow = staged_run(project)
    deliver(project, "s.csv", "new,2026-03-01,1")
    project.run()
    with pytest.raises(Refused):
        load(slow)
    assert ids(project.root / "out.csv") == ["new"]


def test_new_files_reach_exactly_one_output_file_despite_a_failed_write(project):
    define(project, NEW_FILES, "mode: append", more="copy: {sql: select * from s, file: 'out/{date}.csv'}")
    deliver(project, "in/one.csv", "a,2026-03-01,1")
    obstacle = project.write("out", "a file where the folder should be")
    assert project.run("--date", "2026-03-01", code=FAILED, says=["out/2026-03-01.csv"])["committed"]
    obstacle.unlink()
    deliver(project, "in/two.csv", "b,2026-03-01,2")
    project.run("--date", "2026-03-01", code=BLOCKED, says=["earlier files"])
    assert table(project) == "a=1"
    project.run("--date", "2026-03-02")
    assert project.run("--date", "2026-03-03")["status"] == "unchanged"
    assert [ids(path) for path in sorted((project.root / "out").iterdir())] == [["a"], ["b"]]
    assert table(project) == "a=1 b=2"


def test_a_fixed_path_gets_the_rows_that_never_reached_the_wrong_one(project):
    project.write("wrong", "a file where the folder should be")
    define(project, NEW_FILES, "file: 'wrong/{date}.csv'")
    project.run(*day(project, 1, "a=1"), code=FAILED)
    define(project, NEW_FILES, "file: 'out/{date}.csv'")
    project.run("--date", "2026-03-01")
    assert project.run("--date", "2026-03-02")["status"] == "unchanged"
    assert [ids(path) for path in (project.root / "out").iterdir()] == [["a"]]


def test_redo_rewrites_only_the_file_that_holds_the_rows(project):
    define(project, NEW_FILES, "file: 'out/{date}.csv'")
    blocked = project.run(*day(project, 1, "a=oops"), code=BLOCKED)
    day(project, 1, "a=1")
    published = project.run("--date", "2026-03-02")
    project.run("--redo", blocked["id"], code=BLOCKED, says=["another file"])
    day(project, 1, "fixed=1")
    project.run("--redo", published["id"])
    assert [ids(path) for path in (project.root / "out").iterdir()] == [["fixed"]]


def test_a_secret_in_a_path_stays_out_of_the_record(project):
    project.write(".env", "SHARE_TOKEN=s3cr3t-folder\n")
    project.pipeline("outputs: {t: {sql: select 1 as id, file: 'out/${SHARE_TOKEN}/t.csv'}}")
    assert "s3cr3t" not in json.dumps(project.run())
    assert ids(project.root / "out/s3cr3t-folder/t.csv") == ["1"]
