"""What is particular to Redshift, on PostgreSQL with COPY read back from moto."""

import threading
from decimal import Decimal

import psycopg
import pytest
from support.programs import wait_until

from loadstone.steps.load import load
from loadstone.testing.deliveries import APPEND, NEW_FILES, define, deliver, table
from loadstone.testing.project import BLOCKED, INVALID
from loadstone.testing.staging import staged_run


def output(project, sql, more=""):
    project.write("pipelines/rows.sql", sql)
    project.pipeline(f"outputs:\n  t: {{sql: rows.sql, {more}}}")


def test_rows_are_copied_by_manifest_inside_the_locked_transaction(project, redshift):
    role = "arn:aws:iam::123456789012:role/copy"
    project.connect("warehouse", redshift.connection(iam_role=role))
    output(project, 'select 1 as "Order ID"')
    project.run()
    [[entry]] = [manifest["entries"] for manifest in redshift.manifests]
    folder = entry["url"].rpartition("/")[0]
    assert folder.startswith(f"{redshift.bucket.url}/staging/")
    begun = redshift.statements.index("begin isolation level repeatable read")
    _, _, lock, *rest = redshift.statements[begun:]
    assert (lock, rest.count("commit"), rest[-1]) == ('lock "public"."_loadstone_lock"', 1, "commit")
    assert any(it.endswith(f"'{folder}/manifest.json' iam_role '{role}' format as parquet manifest") for it in rest)
    assert redshift.bucket.keys() == []
    assert redshift.execute('select "order id" from t') == [(1,)]


def test_decimals_of_every_precision_go_in_the_form_that_copy_takes(project, redshift):
    values = {digits: f"-{'9' * (digits - 1)}.9" for digits in range(1, 39)}
    output(
        project, "select " + ", ".join(f"'{it}'::decimal({digits}, 1) as d{digits}" for digits, it in values.items())
    )
    project.run()
    assert redshift.execute("select * from t") == [tuple(map(Decimal, values.values()))]


def test_many_rows_go_in_several_files(project, redshift, monkeypatch):
    monkeypatch.setattr("loadstone.destinations.redshift._BATCH_ROWS", 500)
    monkeypatch.setattr("loadstone.destinations.redshift._FILE_BYTES", 6000)
    output(project, "select range as n from range(5000)")
    project.run()
    assert 1 < len(redshift.manifests[0]["entries"]) < 10
    assert redshift.execute("select count(*), count(distinct n) from t") == [(5000, 5000)]


def test_loads_that_waited_for_the_lock_see_each_other(project, redshift):
    define(project, NEW_FILES, APPEND)
    deliver(project, "in/one.csv", "a,2026-03-01,1")
    project.run()
    deliver(project, "in/back\\slash.csv", "b,2026-03-01,2")
    statuses = []
    runs = [staged_run(project), staged_run(project)]
    loads = [threading.Thread(target=lambda run=run: statuses.append(load(run).status)) for run in runs]
    with psycopg.connect(redshift.url) as holder:
        holder.execute("lock _loadstone_lock")
        for each in loads:
            each.start()
        waiting = "select count(*) from pg_locks where not granted"
        wait_until(lambda: redshift.execute(waiting) == [(2,)], "both loads to wait")
    for each in loads:
        each.join()
    assert (sorted(statuses), table(project)) == (["published", "unchanged"], "a=1 b=2")


@pytest.mark.parametrize(("value", "says"), [("repeat('é', 32768)", "65,536 bytes"), ("'a' || chr(0)", "NUL")])
def test_text_that_redshift_would_cut_blocks(project, redshift, value, says):
    output(project, f"select {value} as v")
    project.run(code=BLOCKED, says=["`v`", says])


@pytest.mark.parametrize("misfit", ["'éé'", "'abc '"])
def test_a_users_varchar_is_measured_in_bytes(project, redshift, misfit):
    redshift.execute("create table t (v varchar(3))")
    output(project, "select 'aé' as v")
    project.run()
    output(project, f"select {misfit} as v")
    project.run(code=BLOCKED, says=["character varying(3)"])


def test_a_derived_text_column_has_room_for_later_values(project, redshift):
    for text in ("a", "longer"):
        project.pipeline(f"outputs:\n  t:\n    warehouse_sql: select cast('{text}' as varchar({len(text)})) as v")
        project.run()
    assert redshift.execute("select v from t") == [("longer",)]


def test_a_connection_needs_a_place_in_s3(project):
    project.connect("warehouse", "redshift://user:password@127.0.0.1:1/db")
    project.call("sql", "select 1", code=INVALID, says=["s3_staging"])
