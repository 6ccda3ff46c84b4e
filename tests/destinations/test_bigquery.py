"""What is particular to BigQuery's one script, against the emulator."""

import json
from decimal import Decimal

import pytest

from loadstone.destinations.bigquery.link import BigQueryLink
from loadstone.destinations.bigquery.service import Service
from loadstone.steps.load import load
from loadstone.testing.deliveries import APPEND, DAILY, NEW_FILES, day, define, deliver, table
from loadstone.testing.project import BLOCKED, FAILED
from loadstone.testing.staging import staged_run


@pytest.fixture
def dataset(project, bigquery_dataset):
    project.connect("warehouse", bigquery_dataset.connection)
    return bigquery_dataset


def test_the_script_itself_notices_a_first_load_that_came_between(project, dataset, monkeypatch):
    define(project, NEW_FILES, APPEND)
    deliver(project, "in/one.csv", "a,2026-03-01,1")
    loser, winners = staged_run(project), [staged_run(project)]
    finish, scripts = BigQueryLink.finish, []

    def overtaken(link):
        if winners:
            load(winners.pop())
        scripts.append(link.script.text())
        return finish(link)

    monkeypatch.setattr(BigQueryLink, "finish", overtaken)
    assert load(loser).status == "unchanged"
    assert (len(scripts), table(project)) == (2, "a=1")
    # Only a transaction that changes a stored row conflicts with another that runs at the same time.
    assert all(script.index("update `p`") < script.index("insert into") for script in scripts)
    assert dataset.execute("select length(body) from _loadstone_ledger where item = 'lock'") == [(32,)]
    assert dataset.tables() == ["_loadstone_ledger", "t"]


def test_checks_warn_and_block_with_their_rows_and_know_the_last_count(project, dataset):
    checks = "{odd: {sql: select id from ids where id = 'a', warn: true}, steady: {max_change: 1}}"
    define(project, DAILY, APPEND, more=f"ids: {{warehouse_sql: select id from t, checks: {checks}}}")
    record = project.run(*day(project, 1, "a=1", "b=2"))
    assert [(each["name"], each["outcome"]) for each in record["outputs"]["ids"]["checks"]] == [
        ("odd", "warned"),
        ("steady", "passed"),
    ]
    assert [each["rows"] for each in record["warnings"]] == [[{"id": "a"}]]
    assert sorted(row["id"] for row in record["outputs"]["ids"]["preview"]) == ["a", "b"]
    project.run(*day(project, 2, "c=3", "d=4"), code=BLOCKED, says=["last published run had 2"])
    assert table(project) == "a=1 b=2"


def test_the_age_of_a_date_is_checked(project, dataset):
    fresh = "{fresh: {column: day, max_age: 2d}}"
    define(project, DAILY, APPEND, more=f"first_day: {{warehouse_sql: select min(day) as day from t, checks: {fresh}}}")
    project.run(*day(project, 1, "a=1"))
    project.run(*day(project, 5, "b=2"), code=BLOCKED, says=["fresh", "2026-03-04"])


def test_wide_decimals_bytes_and_lists_arrive(project, dataset):
    project.write("pipelines/rows.sql", "select 0.123456789012 as fine, 'ab'::blob as raw, [1, 2] as many")
    project.pipeline("outputs:\n  t: {sql: rows.sql}")
    project.run()
    assert dataset.execute("select fine, raw, many from t") == [(Decimal("0.123456789012"), b"ab", "[1,2]")]


def test_a_column_of_its_own_becomes_bignumeric(project, dataset):
    for value in ("0.5", "0.123456789012"):
        project.pipeline(f"outputs:\n  t: {{sql: select {value} as v}}")
        project.run()
        assert dataset.execute("select v from t") == [(Decimal(value),)]


def test_a_first_dry_run_derives_from_its_own_rows_and_leaves_nothing(project, dataset):
    query = f"with t as (select id from t) select t.id from t join {dataset.name}.t as again using (id)"
    define(project, DAILY, APPEND, more=f"ids: {{warehouse_sql: {query}, checks: {{some: {{min_rows: 2}}}}}}")
    assert project.run(*day(project, 1, "a=1", "b=2"), "--dry-run")["outputs"]["ids"]["inserted"] == 2
    assert dataset.tables() == []


def test_many_deliveries_reach_the_ledger_by_a_load_job(project, dataset, monkeypatch):
    monkeypatch.setattr("loadstone.destinations.bigquery.ledger._MOST_INLINE_DELIVERIES", 1)
    define(project, NEW_FILES, APPEND)
    deliver(project, "in/one.csv", "a,2026-03-01,1")
    deliver(project, "in/two.csv", "b,2026-03-01,2")
    project.run()
    bodies = dataset.execute("select body from _loadstone_ledger where item not in ('head', 'lock')")
    assert sorted(json.loads(body)["path"] for (body,) in bodies) == ["in/one.csv", "in/two.csv"]
    assert project.run()["status"] == "unchanged"


def test_a_column_of_limited_scale_never_rounds(project, dataset, monkeypatch):
    dataset.execute("create table t (v NUMERIC)")
    columns = Service.columns
    # The emulator forgets a column's sizes.
    monkeypatch.setattr(Service, "columns", lambda s, it: {"v": "NUMERIC(10,2)"} if it.name == "t" else columns(s, it))
    project.pipeline("outputs:\n  t: {sql: select 1.005 as v}")
    project.run(code=BLOCKED, says=["NUMERIC(10,2)", "round"])
    project.pipeline("outputs:\n  t: {sql: select 1.500 as v}")
    assert project.run()["status"] == "published"


def test_a_type_that_cannot_be_changed_in_place_blocks_a_refresh(project, dataset):
    project.pipeline("outputs:\n  t: {sql: select 'x' as v}")
    project.run()
    project.pipeline("outputs:\n  t: {sql: select 1 as v}")
    project.run("--full-refresh", code=BLOCKED, says=["is STRING", "Drop that column"])
    assert dataset.execute("select v from t") == [("x",)]


def test_an_empty_output_makes_its_table_with_the_case_of_its_name(project, dataset):
    project.pipeline("outputs:\n  t: {sql: select 1 as v where false, table: Mixed}")
    project.run()
    [(head,)] = dataset.execute("select body from _loadstone_ledger where item = 'head'")
    assert (json.loads(head)["has_rows"], dataset.tables()) == (False, ["Mixed", "_loadstone_ledger"])


def test_a_missing_dataset_is_named(project, bigquery_dataset):
    project.connect("warehouse", bigquery_dataset.connection | {"schema": "typo"})
    project.pipeline("outputs:\n  t: {sql: select 1 as v}")
    project.run(code=FAILED, says=["The dataset typo", "does not exist"])
