"""Checks, conditions, Python outputs and `then` steps."""

import pytest

from loadstone.testing.deliveries import APPEND, DAILY, NEW_FILES, SNAPSHOT, day, define, deliver, table
from loadstone.testing.project import BLOCKED, FAILED, INVALID

FUNCTIONS = """
import pandas as pd
import polars as pl
import pyarrow.compute as pc

def with_arrow(s):
    return s.select(["id"]).append_column("n", pc.add(s["n"], 1))

def with_pandas(s: pd.DataFrame):
    print("printing does not spoil --json")
    return s.assign(n=s["n"] + 1).set_index("id")[["n"]]

def with_polars(s: pl.DataFrame):
    return s.lazy().select("id", pl.col("n") + 1)

def with_records(s):
    return [{"id": row["id"]} | ({"n": row["n"] + 1} if row["n"] else {}) for row in reversed(s.to_pylist())]

def broken(s):
    return 1 / 0

def note(run):
    run.warn("look at this")
    (run.root / "note.txt").write_text(f"{run.window.date} {run.record.status} {run.rows('total').to_pylist()}")
"""


@pytest.mark.parametrize("body", ["mode: replace, sql: select * from t", "warehouse_sql: select * from t"])
@pytest.mark.parametrize(
    ("check", "passing", "failing"),
    [
        ("min_rows: 2", ["a=1", "b=1"], ["a=1"]),
        ("max_rows: 2", ["a=1", "b=1"], ["a=1", "b=1", "c=1"]),
        ("max_change: 50%", ["a=1", "b=1"], ["a=1", "b=1", "c=1", "d=1"]),
        ("sql: select * from u where n > 1", ["a=1"], ["a=2"]),
    ],
)
def test_a_check_blocks_or_warns(either_project, body, check, passing, failing):
    project = either_project
    define(project, DAILY, "mode: replace", more=f"u: {{{body}, table: other, checks: {{mine: {{{check}}}}}}}")
    assert project.run(*day(project, 1, *passing))["outputs"]["u"]["checks"][0]["outcome"] == "passed"
    project.run(*day(project, 2, *failing), code=BLOCKED, says=["`mine`"])
    assert table(project) == " ".join(passing)
    define(
        project, DAILY, "mode: replace", more=f"u: {{{body}, table: other, checks: {{mine: {{{check}, warn: true}}}}}}"
    )
    assert "`mine`" in project.run("--date", "2026-03-02")["warnings"][0]["message"]
    assert table(project, "other") == " ".join(failing)


def test_freshness_is_measured_from_the_windows_end(project):
    define(project, SNAPSHOT, "checks: {fresh: {column: day, max_age: 2d}}")
    deliver(project, "s.csv", "a,2026-03-01,1")
    project.run("--date", "2026-03-02")
    project.run("--date", "2026-03-03", code=BLOCKED, says=["no value from 2026-03-02"])


def test_an_intermediate_result_is_checked_but_not_published(project):
    define(project, SNAPSHOT, "publish: false, checks: {few: {max_rows: 1}}", more="u: {sql: select * from t}")
    deliver(project, "s.csv", "a,2026-03-01,1")
    project.run()
    project.call("sql", "select * from t", code=FAILED)
    deliver(project, "s.csv", "a,2026-03-01,1", "b,2026-03-01,1")
    project.run(code=BLOCKED, says=["`few`"])
    assert table(project, "u") == "a=1"


def test_a_false_condition_skips_what_reads_it_too(project):
    more = "u: {sql: from t}\nv: {sql: from s, when: select count(*) = 0 from t}"
    define(project, SNAPSHOT, "when: select max(n) > 1 from s", more=more)
    deliver(project, "s.csv", "a,2026-03-01,1")
    assert [each["status"] for each in project.run()["outputs"].values()] == ["skipped", "skipped", "published"]
    define(project, SNAPSHOT, "when: select n from s")
    project.run(code=FAILED, says=["true or false"])


def test_warehouse_sql_is_rebuilt_when_its_query_or_its_tables_change(project):
    deliver(project, "in/one.csv", "a,2026-03-01,1")
    define(project, NEW_FILES, APPEND, more="u: {warehouse_sql: 'select id, n from t'}")
    project.run()
    assert project.run()["status"] == "unchanged"
    define(project, NEW_FILES, APPEND, more="u: {warehouse_sql: 'select id, 2 * n as n from t'}")
    project.run()
    assert table(project, "u") == "a=2"
    define(project, NEW_FILES, APPEND, more="u: {warehouse_sql: 'select id, n from t where day < current_date'}")
    project.run()
    assert project.run()["outputs"]["u"]["status"] == "published"


@pytest.mark.parametrize("function", ["with_arrow", "with_pandas", "with_polars", "with_records"])
def test_a_python_output_keeps_large_integers_and_nulls(project, function):
    project.write("pipelines/mine.py", FUNCTIONS)
    define(project, NEW_FILES, APPEND, more=f"u: {{python: 'mine.py:{function}', {APPEND}}}")
    deliver(project, "in/one.csv", "a,2026-03-01,9007199254740992", "b,2026-03-01,")
    deliver(project, "in/two.csv", "c,2026-03-01,1")
    project.run()
    assert table(project, "u") == "a=9007199254740993 b=None c=2"


def test_an_error_in_python_or_sql_fails_with_its_line(project):
    project.write("pipelines/mine.py", FUNCTIONS)
    deliver(project, "s.csv", "a,2026-03-01,1")
    define(project, more="u: {python: 'mine.py:broken'}")
    project.run(code=FAILED, says=["pipelines/mine.py:20", "ZeroDivisionError"])
    define(project, sql="select cast(id as integer) from s")
    project.run(code=FAILED, says=["pipelines/p.yaml:5", "'a'"])


def test_then_steps_get_the_run_and_a_failed_one_keeps_the_data(project):
    project.write("pipelines/mine.py", FUNCTIONS)
    steps = """then:
      - python: mine.py:note
      - shell: 'echo "$LOADSTONE_DATE $LOADSTONE_STATUS {date}" > shell.txt'
      - shell: echo no luck; exit 7"""
    define(project, DAILY, APPEND, top=steps, more="total: {warehouse_sql: select count(*) as n from t}")
    project.run(*day(project, 1, "a=1"), "--dry-run")
    assert not (project.root / "note.txt").exists()
    record = project.run("--date", "2026-03-01", code=FAILED, says=["exited with 7: no luck"])
    assert (record["committed"], record["failed_step"], table(project)) == (True, "then.3", "a=1")
    assert record["warnings"][0]["message"] == "look at this"
    assert (project.root / "note.txt").read_text() == "2026-03-01 published [{'n': 1}]"
    assert (project.root / "shell.txt").read_text() == "2026-03-01 published {date}\n"


@pytest.mark.parametrize(("source", "mode"), [("file: 'in/*.csv'", ""), (NEW_FILES, APPEND)])
def test_a_pivot_keeps_each_value_under_its_own_column(project, source, mode):
    define(project, source, mode, sql="pivot s on id using sum(n) group by day")
    day(project, 1, "a=1")
    day(project, 2, "b=2")
    assert project.run()["outputs"]["t"]["published"] == 2
    assert project.rows("t", "a", "b") == [("1", None), (None, "2")]


def test_a_warehouse_table_is_checked_for_freshness_when_nothing_is_new(project):
    fresh = "w: {warehouse_sql: select day from t, checks: {fresh: {column: day, max_age: 2d}}}"
    define(project, NEW_FILES, APPEND, more=fresh)
    project.run(*day(project, 1, "a=1"))
    assert project.run("--date", "2026-03-01")["status"] == "unchanged"
    project.run("--date", "2026-03-09", code=BLOCKED, says=["`fresh`"])


def test_a_source_with_neither_rows_nor_columns_takes_back_its_rows(project):
    project.pipeline(
        f"sources: {{s: {{file: '{{date}}.json', allow_empty: true}}}}\noutputs: {{t: {{sql: from s, {APPEND}}}}}"
    )
    for number, records in [(1, '{"id": "a", "n": 1}'), (2, '{"id": "b", "n": 2}'), (3, ""), (1, "")]:
        project.write(f"2026-03-0{number}.json", f"[{records}]")
        project.run("--date", f"2026-03-0{number}")
    assert table(project) == "b=2"


def test_two_names_for_one_table_are_refused(project):
    define(project, more="u: {sql: from s limit 0, table: main.t}")
    deliver(project, "s.csv", "a,2026-03-01,1")
    project.run(code=INVALID, says=["both write main.t"])


@pytest.mark.parametrize(
    "values", ["date(2026, 3, 1), datetime(2026, 3, 1, 9)", "datetime(2026, 3, 1), datetime.now(UTC)", "1.5, True"]
)
def test_records_whose_values_would_be_cut_to_one_type_fail(project, values):
    project.write("pipelines/f.py", f"from datetime import *\ndef rows():\n    return [{{'v': v}} for v in ({values})]")
    project.pipeline("outputs: {t: {python: 'f.py:rows'}}")
    project.run(code=FAILED, says=["`v` holds both"])


def test_times_in_nanoseconds_stay_times_and_exact(postgres_project):
    columns = "{'whole': pa.array([1000], pa.timestamp('ns')), 'finer': pa.array([1001], pa.timestamp('ns'))}"
    postgres_project.write("pipelines/f.py", f"import pyarrow as pa\ndef rows():\n    return pa.table({columns})")
    postgres_project.pipeline("outputs: {t: {python: 'f.py:rows'}}")
    postgres_project.run()
    assert postgres_project.rows("t", "pg_typeof(whole)", "whole", "finer") == [
        ("timestamp without time zone", "1970-01-01 00:00:00.000001", "1970-01-01 00:00:00.000001001")
    ]
