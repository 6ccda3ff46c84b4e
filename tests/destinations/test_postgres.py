"""What is particular to PostgreSQL."""

import json

import pytest
from support.postgres import execute
from support.programs import free_port, wait_until

from loadstone.connections import parse_connection
from loadstone.destinations.postgres import Postgres
from loadstone.destinations.sql.database import Access
from loadstone.testing.deliveries import DAILY, MERGE, SNAPSHOT, day, define, deliver, table
from loadstone.testing.project import BLOCKED, FAILED, INVALID


@pytest.fixture
def loaded(postgres_project):
    define(postgres_project)
    deliver(postgres_project, "s.csv", "a,2026-03-01,1")
    postgres_project.run()
    return postgres_project


def test_replace_keeps_grants_indexes_and_views(loaded, postgres_url):
    execute(postgres_url, "create index mine on t (id); create view v as select id from t; grant select on t to public")
    deliver(loaded, "s.csv", "b,2026-03-01,2")
    loaded.run()
    assert execute(postgres_url, "select id, has_table_privilege('public', 't', 'select') from v") == [("b", True)]
    assert execute(postgres_url, "select tablename from pg_indexes where indexname = 'mine'") == [("t",)]


def test_replace_does_not_cascade_into_a_users_table(loaded, postgres_url):
    execute(
        postgres_url, "alter table t add primary key (id); create table notes (id text references t on delete cascade)"
    )
    execute(postgres_url, "insert into notes values ('a')")
    loaded.run(code=BLOCKED, says=["public.notes", "merge"])
    define(loaded, SNAPSHOT, MERGE)
    loaded.run()
    assert execute(postgres_url, "select * from notes") == [("a",)]


def test_a_merge_into_a_partitioned_table_counts_its_rows(postgres_project, postgres_url):
    execute(postgres_url, "create table t (id text, day date, n bigint) partition by list (id)")
    execute(postgres_url, "create table rest partition of t default")
    define(postgres_project, DAILY, MERGE)
    postgres_project.run(*day(postgres_project, 1, "a=1"))
    report = postgres_project.run(*day(postgres_project, 2, "a=2", "b=2", "c=2"))["outputs"]["t"]
    assert (report["inserted"], report["updated"], table(postgres_project)) == (2, 1, "a=2 b=2 c=2")


@pytest.mark.parametrize(("stored", "bits"), [("bigint", 63), ("integer", 31), ("numeric", 63)])
def test_a_large_merge_finds_every_key(postgres_project, postgres_url, stored, bits):
    key = f"case range when 0 then {-(2**bits)} else (range - 50000) * {2**bits // 50001} end"
    for numbers, mark in [("0, 100000, 2", "old"), ("0, 100000, 3", "new")]:
        sql = f"select 'shop' as shop, cast({key} as bigint) as Id, '{mark}' as mark from range({numbers})"
        postgres_project.pipeline(json.dumps({"outputs": {"t": {"sql": sql, "mode": "merge", "key": ["shop", "id"]}}}))
        report = postgres_project.run()["outputs"]["t"]
        execute(postgres_url, f"alter table t alter column id type {stored}")
    assert (report["updated"], report["inserted"]) == (16_667, 16_667)
    found = execute(postgres_url, "select mark, count(*), count(distinct id) from t group by mark order by mark")
    assert found == [("new", 33_334, 33_334), ("old", 33_333, 33_333)]


def test_a_constraint_blocks(loaded, postgres_url):
    execute(postgres_url, "alter table t add constraint positive check (n > 0)")
    deliver(loaded, "s.csv", "b,2026-03-01,-2")
    loaded.run(code=BLOCKED, says=["positive"])
    assert table(loaded) == "a=1"


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("varchar(3)", "'four'"),
        ("varchar(3)", "'abc  '"),
        ("timestamp(0)", "timestamp '2026-03-01 08:00:00.5'"),
        ("real", "cast(0.1 as double)"),
        ("smallint", "70000"),
        ("integer", "'007'"),
        ("integer", "date '2026-03-01'"),
        ("text", "'a' || chr(0)"),
    ],
)
def test_a_type_that_would_change_a_value_blocks(postgres_project, postgres_url, kind, value):
    execute(postgres_url, f"create table t (v {kind})")
    postgres_project.pipeline(f'outputs:\n  t: {{sql: "select {value} as v"}}')
    postgres_project.run(code=BLOCKED)
    assert execute(postgres_url, "select * from t") == []


def test_values_go_into_the_types_that_a_user_chose(postgres_project, postgres_url):
    execute(
        postgres_url, "create type mood as enum ('calm'); create table t (id serial, m mood, x numeric, k varchar(2))"
    )
    postgres_project.pipeline("""
        outputs:
          t:
            sql: select 'calm' as m, cast(0.1 as double) + cast(0.2 as double) as x, 'ok' as k
    """)
    postgres_project.run()
    assert postgres_project.rows("t", "id", "m", "x", "k") == [("1", "calm", "0.30000000000000004", "ok")]


def test_a_view_that_hinders_widening_is_named(postgres_project, postgres_url):
    define(postgres_project, DAILY, MERGE, sql="select id, cast(n as decimal(5, 1)) as n from s")
    postgres_project.run(*day(postgres_project, 1, "a=1"))
    execute(postgres_url, "create view report as select n from t")
    define(postgres_project, DAILY, MERGE, sql="select id, n + 0.25 as n from s")
    postgres_project.run(*day(postgres_project, 2, "a=1"), code=BLOCKED, says=["view report", "numeric(5,1)"])


@pytest.mark.parametrize(("column", "name"), [("c" * 64, "t"), ("c", "t" * 64), ("é" * 32, "t")])
def test_a_name_that_would_be_cut_is_refused(postgres_project, postgres_url, column, name):
    postgres_project.pipeline(f"outputs:\n  t: {{sql: select 1 as {column}, table: {name}}}")
    postgres_project.run(code=INVALID, says=["63 bytes"])
    assert execute(postgres_url, "select tablename from pg_tables where schemaname = 'public'") == []


def test_plain_names_need_no_quotes_and_a_schema_is_made(postgres_project):
    postgres_project.pipeline("""
        outputs:
          t: {sql: 'select 1 as OrderID, 2 as "Net %"', table: Shop.Orders}
          u: {warehouse_sql: 'select OrderID % 2 as odd from Shop.Orders -- 100%', checks: {one: {min_rows: 1}}}
    """)
    postgres_project.run()
    assert postgres_project.rows("shop.orders, u", "orderid", '"Net %"', "odd") == [("1", "2", "1")]


def test_rarer_types_arrive_whole(postgres_project):
    postgres_project.pipeline(r"""
        outputs:
          t:
            sql: |
              select sum(x) as total, [1, 2] as list, {'a': 'b'} as record, cast('\xAA\x00' as blob) as bytes,
                interval '1 day 0.000001 seconds' as pause, cast('-inf' as double) as far, date '0044-03-15' as long_ago
              from (values (9223372036854775807), (9223372036854775807)) as v(x)
    """)
    postgres_project.run()
    assert postgres_project.rows("t", "total", "list", "record", "bytes", "pause", "far", "long_ago") == [
        ("18446744073709551614", "[1, 2]", '{"a": "b"}', r"\xaa00", "1 day 00:00:00.000001", "-Infinity", "0044-03-15")
    ]


def test_a_session_is_used_again_unless_it_is_lost_or_has_written(postgres_url):
    warehouse = Postgres(parse_connection("warehouse", postgres_url), "UTC")

    def process(access):
        with warehouse.transaction(access) as link:
            return next(link.query("select pg_backend_pid()").rows)[0]

    with warehouse.staying_connected():
        first = process(Access.READ)
        assert process(Access.WRITE) == first
        second = process(Access.READ)
        execute(postgres_url, f"select pg_terminate_backend({second}, 10000)")
        third = process(Access.READ)
    assert len({first, second, third}) == 3
    wait_until(lambda: not execute(postgres_url, f"select 1 from pg_stat_activity where pid = {third}"), "its end")


def test_no_session_is_held_while_a_source_is_read(postgres_project):
    others = "select pid from pg_stat_activity where datname = current_database() and application_name ~ 'loadstone'"
    source = {"query": f"select count(*) as sessions from ({others}) as found", "connection": "warehouse"}
    postgres_project.pipeline(json.dumps({"sources": {"s": source}, "outputs": {"t": {"sql": "from s"}}}))
    postgres_project.run()
    assert postgres_project.rows("t", "sessions") == [("1",)]


@pytest.mark.parametrize("value", ["date '5000-01-01 (BC)'", "timestamp '290308-01-01 (BC)'"])
def test_a_time_before_postgresqls_calendar_blocks(postgres_project, value):
    postgres_project.pipeline(json.dumps({"outputs": {"t": {"sql": f"select {value} as since"}}}))
    postgres_project.run(code=BLOCKED, says=["out of range", "column since"])


def test_a_merge_leaves_no_setting_to_the_queries_after_it(postgres_project, postgres_url):
    settings = "select current_setting('work_mem') as memory, current_setting('jit') as jit"
    define(postgres_project, SNAPSHOT, MERGE, more=f'u: {{warehouse_sql: "{settings}"}}')
    for line in ("a,2026-03-01,1", "a,2026-03-01,2"):
        deliver(postgres_project, "s.csv", line)
        postgres_project.run()
    assert execute(postgres_url, "select * from u") == execute(postgres_url, settings)


def test_a_server_that_is_down_fails_without_the_password(project):
    project.connect("warehouse", f"postgresql://me:quiet%2Fhorse@127.0.0.1:{free_port()}/shop")
    define(project)
    record = project.run(code=FAILED, says=["Cannot connect to `warehouse`"])
    assert record["status"] == "failed"
    assert "horse" not in json.dumps(record)


def test_racing_first_runs_load_once_whatever_the_servers_isolation_level(postgres_project, postgres_url):
    database = postgres_url.rpartition("/")[2]
    execute(postgres_url, f"alter database {database} set default_transaction_isolation = 'repeatable read'")
    define(postgres_project, DAILY, "mode: append")
    arguments = day(postgres_project, 1, *(f"{number}=1" for number in range(5000)))
    runs = [postgres_project.start("run", "p", *arguments) for _ in range(3)]
    for run in runs:
        _, errors = run.communicate()
        assert run.returncode == 0 or "stale" in errors
    assert postgres_project.rows("t", "count(*)") == [("5000",)]


def test_infinity_can_be_built_and_read(postgres_project):
    postgres_project.pipeline("""
        outputs:
          t:
            warehouse_sql: select date 'infinity' as day, timestamptz '-infinity' as since, date '2026-03-01' as usual
    """)
    postgres_project.run()
    found = json.loads(postgres_project.call("sql", "select * from t", "--json").out)
    assert found == [{"day": "infinity", "since": "-infinity", "usual": "2026-03-01"}]
