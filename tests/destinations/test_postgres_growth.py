"""A small load into a large PostgreSQL table reads what it changes, by indexes that never get in its way."""

import hashlib
import uuid

import psycopg
import pytest
from support.postgres import execute

from loadstone.destinations.postgres.link import PostgresLink
from loadstone.testing.deliveries import (
    APPEND,
    DAILY,
    HISTORY,
    MERGE,
    NEW_FILES,
    SNAPSHOT,
    WINDOW,
    day,
    define,
    deliver,
)
from loadstone.testing.project import BLOCKED, FAILED

LARGE = [f"k{number}=1" for number in range(12_000)]
DELETING = f"{MERGE}, delete_when: n = 0"
CHILDREN = "c: {sql: select * from s where n > 0, mode: children, parent: t, parent_key: id}"
LONG_KEY = "".join(hashlib.sha256(bytes([it])).hexdigest() for it in range(200))


@pytest.fixture
def rows_read(monkeypatch):
    """For each commit, how many rows it has read of tables that are not temporary."""
    found, finish = [], PostgresLink.finish

    def noting(link):
        read = "select sum(seq_tup_read + coalesce(idx_tup_fetch, 0)) from pg_stat_xact_user_tables"
        found.extend(count for (count,) in link.query(f"{read} where schemaname = 'public'").rows)
        return finish(link)

    monkeypatch.setattr(PostgresLink, "finish", noting)
    return found


@pytest.fixture
def large(postgres_project, monkeypatch):
    monkeypatch.setattr("loadstone.destinations.postgres.indexes._LARGE_TABLE", 100)
    define(postgres_project, DAILY, MERGE)
    postgres_project.run(*day(postgres_project, 1, *LARGE[:1000]))
    return postgres_project


def indexes(url):
    found = execute(url, "select indexdef from pg_indexes where tablename = 't' order by 1")
    return [it.partition("btree ")[2] for (it,) in found]


def size_in_ledger(url, table):
    heads = f"select body::json ->> 'size' from _loadstone_ledger where target = 'public.{table}' "
    [size] = (int(it) for (it,) in execute(url, heads) if it)
    return size


@pytest.mark.parametrize(
    ("source", "output", "more", "counted"),
    [
        (DAILY, MERGE, "", {}),
        ("file: in/latest.csv", MERGE, "", {}),
        (DAILY, APPEND, "", {}),
        (DAILY, WINDOW, "", {}),
        (DAILY, DELETING, CHILDREN, {"t": "true", "c": "true"}),
        (DAILY, f"{HISTORY}, delete_when: n = 0", "", {"t": "_valid_to is null"}),
        (NEW_FILES, HISTORY, "", {"t": "_valid_to is null"}),
    ],
    ids=["merge", "merged snapshot", "append", "window", "children", "history of windows", "history of files"],
)
def test_a_small_load_reads_few_rows(postgres_project, postgres_url, rows_read, source, output, more, counted):
    project = postgres_project
    define(project, source, output, more=more)
    for number, rows in enumerate([LARGE, ["k1=2"], ["k2=3", "k3=0", "new=3", "newer=3"]], 1):
        arguments = day(project, number, *rows)
        if "latest" in source:
            (project.root / f"in/{arguments[1]}.csv").replace(project.root / "in/latest.csv")
        project.run(*arguments)
        execute(postgres_url, "analyze")
    assert rows_read[-1] < 300
    for table, condition in counted.items():
        [(size,)] = execute(postgres_url, f"select count(*) from {table} where {condition}")
        assert size_in_ledger(postgres_url, table) == size == len(LARGE) + 2 - ("delete_when" in output)


@pytest.mark.parametrize("rule", ["", "create rule noting as on insert to t do also notify loaded"])
def test_a_merged_snapshot_counts_the_unmarked_rows_that_it_marks(postgres_project, postgres_url, rule):
    project, counted = postgres_project, "select body::json ->> 'loaded_rows' from _loadstone_ledger"
    define(project, SNAPSHOT, MERGE)
    deliver(project, "s.csv", "a,,1", "b,,1", "c,,1")
    project.run()
    execute(postgres_url, f"update t set _delivery = null where id <> 'c'; {rule}")
    for key, count in (("c", "3"), ("a", "4"), ("d", "5")):
        deliver(project, "s.csv", f"{key},,2")
        project.run()
        assert execute(postgres_url, f"{counted} where item = 'head'") == [(count,)]


def test_the_guard_counts_a_table_that_has_lost_rows_by_hand(postgres_project, postgres_url):
    project = postgres_project
    define(project, DAILY, f"{DELETING}, max_shrink: 0%")
    project.run(*day(project, 1, *LARGE))
    execute(postgres_url, "analyze t")
    execute(postgres_url, "delete from t where id like 'k11__'")
    deletions = [f"k{number}=0" for number in range(110)]
    project.run(*day(project, 2, *deletions), code=BLOCKED, says=["from 11,900 rows to 11,790"])


def test_the_guard_sees_what_a_foreign_key_to_the_same_table_deletes(large, postgres_url):
    define(large, DAILY, DELETING)
    large.run("--full-refresh")
    execute(postgres_url, "alter table t add unique (id), add boss text references t (id) on delete cascade")
    execute(postgres_url, "update t set boss = 'k0'; analyze t")
    large.run(*day(large, 2, "k0=0"), code=BLOCKED, says=["from 1,000 rows to 0"])


def test_only_a_small_load_builds_an_index_and_a_refresh_drops_it(large, postgres_url):
    large.run(*day(large, 2, *LARGE[:200]))
    large.run(*day(large, 3, "k1=3"), "--dry-run")
    assert indexes(postgres_url) == []
    with psycopg.connect(postgres_url) as reader:
        reader.execute("select count(*) from t")
        large.run(*day(large, 3, "k1=3"))
    assert indexes(postgres_url) == ["(id)"]
    execute(postgres_url, "create index on t (n)")
    define(large, "file: in/2026-03-03.csv", MERGE)
    large.run("--full-refresh", "--allow-shrink")
    assert indexes(postgres_url) == ["(n)"]


def test_a_users_index_is_enough(large, postgres_url):
    execute(postgres_url, "create index on t (id, n)")
    large.run(*day(large, 2, "k1=2"))
    assert indexes(postgres_url) == ["(id, n)"]


def test_a_users_table_gets_no_index(postgres_project, postgres_url):
    execute(postgres_url, "create table t (id text, day date, n bigint)")
    define(postgres_project, DAILY, MERGE)
    postgres_project.run(*day(postgres_project, 1, *LARGE))
    execute(postgres_url, "analyze t")
    postgres_project.run(*day(postgres_project, 2, "k1=2"))
    assert indexes(postgres_url) == []


def test_a_user_who_does_not_own_the_table_loads_without_an_index(large, postgres_url):
    role = f"loader_{uuid.uuid4().hex}"
    execute(postgres_url, f"create role {role} login; grant all on all tables in schema public to {role}")
    large.connect("warehouse", postgres_url.replace("postgres@", f"{role}@"))
    assert large.run(*day(large, 2, "k1=2"))["outputs"]["t"]["updated"] == 1
    assert indexes(postgres_url) == []


def test_a_user_who_may_not_drop_the_index_for_a_long_key_is_told_how(large, postgres_url):
    large.run(*day(large, 2, "k1=2"))
    role = f"loader_{uuid.uuid4().hex}"
    execute(postgres_url, f"create role {role} login; grant all on all tables in schema public to {role}")
    large.connect("warehouse", postgres_url.replace("postgres@", f"{role}@"))
    arguments = day(large, 3, f"{LONG_KEY}=3")
    [problem] = large.run(*arguments, code=FAILED)["problems"]
    execute(postgres_url, problem["hint"].split("`")[1])
    assert large.run(*arguments)["outputs"]["t"]["inserted"] == 1


def test_a_writer_only_puts_off_the_index(large, postgres_url):
    with psycopg.connect(postgres_url) as writer:
        writer.execute("update t set n = 5 where id = 'k5'")
        large.run(*day(large, 2, "k1=2"))
        assert indexes(postgres_url) == []
    large.run(*day(large, 3, "k1=3"))
    assert indexes(postgres_url) == ["(id)"]


def test_a_key_that_is_too_long_for_an_index_is_loaded(large, postgres_url):
    large.run(*day(large, 2, "k1=2"))
    for number, outcome in ((3, "inserted"), (4, "updated")):
        assert large.run(*day(large, number, f"{LONG_KEY}={number}"))["outputs"]["t"][outcome] == 1
    assert indexes(postgres_url) == ["(id) WHERE false"]
    large.call("undo", "p")
    assert execute(postgres_url, "select n from t where length(id) > 100") == [(3,)]
