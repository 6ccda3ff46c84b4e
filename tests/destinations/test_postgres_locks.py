"""Loads into PostgreSQL wait for those of the same tables, for no others, and not for ever."""

from contextlib import contextmanager

import psycopg
import pytest
from support.postgres import execute
from support.programs import wait_until

from loadstone.testing.deliveries import define, deliver, table
from loadstone.testing.project import FAILED, INVALID

FIRST_RELEASES_LOCK = int.from_bytes(b"loadston")
WAITING = "select pid from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'"


@pytest.fixture
def loaded(postgres_project):
    define(postgres_project)
    deliver(postgres_project, "s.csv", "a,2026-03-01,1")
    postgres_project.run()
    deliver(postgres_project, "s.csv", "b,2026-03-01,2")
    return postgres_project


@contextmanager
def held_up(project, url):
    """A load of `t` that has its locks and waits for a user's transaction. Gives its process on the server."""
    with psycopg.connect(url) as user:
        user.execute("update t set n = n")
        with project.start("run", "p") as run:
            try:
                wait_until(lambda: execute(url, WAITING), "the load")
                yield execute(url, WAITING)[0][0]
            finally:
                user.rollback()
            assert run.wait() == 0, run.stderr.read()


def test_pipelines_with_other_tables_load_meanwhile(loaded, postgres_url, monkeypatch):
    loaded.pipeline("outputs: {u: {sql: select 1 as id}, v: {warehouse_sql: select * from u}}", "other")
    loaded.pipeline("outputs: {t: {sql: select 1 as id, table: elsewhere.t}}", "namesake")
    with held_up(loaded, postgres_url):
        monkeypatch.setenv("LOADSTONE_LOCK_WAIT", "1")
        loaded.run(name="other")
        loaded.run(name="namesake")
    assert (table(loaded), loaded.rows("v", "id")) == ("b=2", [("1",)])


@pytest.mark.parametrize("read", ["t", "public.T", "over_t", "rows_of_t()"])
def test_warehouse_sql_waits_for_what_it_reads(loaded, postgres_url, monkeypatch, read):
    execute(postgres_url, "create view inner_view as select * from t; create view over_t as select * from inner_view")
    execute(postgres_url, "create function rows_of_t() returns setof t stable language sql as 'select * from t'")
    loaded.pipeline(f"outputs: {{copy: {{warehouse_sql: 'select id, n from {read}'}}}}", "mart")
    with held_up(loaded, postgres_url) as holder:
        monkeypatch.setenv("LOADSTONE_LOCK_WAIT", "0.3")
        loaded.run(name="mart", code=FAILED, says=[f"process {holder} (postgres, loadstone p,", "LOADSTONE_LOCK_WAIT"])
    loaded.run(name="mart")
    assert table(loaded, "copy") == "b=2"


def test_a_worker_of_the_first_release_and_a_load_exclude_each_other(loaded, postgres_url, monkeypatch):
    with held_up(loaded, postgres_url):
        assert execute(postgres_url, f"select pg_try_advisory_xact_lock({FIRST_RELEASES_LOCK})") == [(False,)]
    monkeypatch.setenv("LOADSTONE_LOCK_WAIT", "0.3")
    with psycopg.connect(postgres_url) as worker:
        worker.execute(f"select pg_advisory_xact_lock({FIRST_RELEASES_LOCK})")
        loaded.run(code=FAILED, says=[f"process {worker.info.backend_pid} "])


@pytest.mark.parametrize("statement", ["update t set n = n", "lock t"])
def test_a_users_lock_is_named(loaded, postgres_url, monkeypatch, statement):
    monkeypatch.setenv("LOADSTONE_LOCK_WAIT", "0.3")
    with psycopg.connect(postgres_url) as user, psycopg.connect(postgres_url) as bystander:
        bystander.execute("select * from _loadstone_ledger")
        user.execute(statement)
        said = loaded.call("run", "p", code=FAILED, says=[f"process {user.info.backend_pid} "])
        assert f"process {bystander.info.backend_pid} " not in said
    assert table(loaded) == "a=1"


def test_readers_get_through_while_a_load_waits_to_alter_their_table(loaded, postgres_url):
    define(loaded, sql="select *, 7 as extra from s")
    with psycopg.connect(postgres_url) as reader:
        reader.execute("select * from t")
        with loaded.start("run", "p") as run:
            wait_until(lambda: execute(postgres_url, WAITING), "the load", pause=0.02)
            assert execute(f"{postgres_url}?options=-clock_timeout%3D60s", "select id from t") == [("a",)]
            assert run.poll() is None
            reader.rollback()
            assert run.wait() == 0
    assert loaded.rows("t", "id", "extra") == [("b", "7")]


def test_first_loads_of_different_pipelines_make_the_ledger_and_a_schema_once(postgres_project):
    names = [f"p{number}" for number in range(4)]
    for name in names:
        postgres_project.pipeline(f"outputs: {{t: {{sql: select 1 as id, table: fresh.{name}}}}}", name)
    runs = [postgres_project.start("run", name) for name in names]
    assert [(run.communicate()[1], run.returncode) for run in runs] == [("", 0)] * 4
    assert postgres_project.rows("_loadstone_ledger", "target") == [(f"fresh.{name}",) for name in names]


def test_a_wait_that_is_no_number_is_refused(loaded, monkeypatch):
    monkeypatch.setenv("LOADSTONE_LOCK_WAIT", "2m")
    loaded.run(code=INVALID, says=["LOADSTONE_LOCK_WAIT is `2m`"])
