"""A mirror of PostgreSQL: only changed rows travel, and whatever hides a change from xmin has the table read again."""

import os
import signal
import threading
import uuid

import psycopg
import pytest
from support.mirrors import MIRROR, copied
from support.postgres import PostgresServer, execute
from support.programs import wait_until

from loadstone.databases.postgres import connect
from loadstone.destinations.postgres import Postgres
from loadstone.testing.project import BLOCKED

ODD_VALUES = r"""
    create type mood as enum ('glad', 'sad'); create domain age as smallint; create type pair as (a int, b text);
    create table t(id int primary key, n numeric, d numeric(5,2), at timestamptz, day date, span interval, clock time,
        tags text[], doc json, raw bytea, place point, m mood, moods mood[], a age, f float8, "Net Price" money,
        u uuid);
    insert into t values (1, 1.50, 1.5, 'infinity', '2026-01-02', '1 day', '24:00', '{"a,b",NULL}', '{"b":1,  "a":2}',
        '\x00ff', '(1,2)', 'glad', '{sad}', 7, 'NaN', 3.5, gen_random_uuid());
    create table pairs(id int primary key, p pair); insert into pairs values (1, (1, 'x'))
"""


def counts(record, table="t"):
    output = record["outputs"][table]
    return record["sources"][table]["read"], output["inserted"], output["updated"], output["deleted"]


@pytest.mark.parametrize(
    ("key", "limit"),
    [("i", None), ("i * 1000", "_MOST_PLACES"), ("md5(i::text)::uuid", "_LARGEST_WITH_PLACES")],
    ids=["dense", "sparse, with many changes", "uuid, in a large table"],
)
def test_only_changed_rows_travel(postgres_project, app, key, limit, monkeypatch):
    if limit:
        monkeypatch.setattr(f"loadstone.mirror.postgres.{limit}", 1)
    app(f"create table t as select {key} as id, i as n, 1 as number from generate_series(-200, 299) as i")
    app("alter table t add primary key (id)")
    postgres_project.run()
    app(f"""
        update t set n = n where n = 5; update t set n = 1000 where n = 6; delete from t where n in (-200, 7, 299);
        delete from t where n between 64 and 127; insert into t select {key}, i from generate_series(300, 301) as i""")
    assert counts(postgres_project.run()) == (4, 2, 1, 67)
    assert sorted(it["n"] for it in copied(postgres_project, "t")) == [n for (n,) in app("select n from t order by n")]
    record = postgres_project.run()
    assert (record["status"], counts(record)) == ("unchanged", (0, 0, 0, 0))


def test_a_changed_row_is_told_from_those_at_its_place_in_other_partitions(postgres_project, app):
    app("""
        create table t(id int primary key, n int) partition by list (id);
        create table one partition of t for values in (1);
        create table rest partition of t default; insert into t values (1, 0), (2, 0), (3, 0)""")
    postgres_project.run()
    app("update t set n = 1 where id = 1")
    assert counts(postgres_project.run()) == (1, 0, 1, 0)


def test_a_user_with_one_connection_for_both_databases_waits_for_the_count(
    project, app, app_url, postgres_url, monkeypatch
):
    role, sizes, refused = f"only_{uuid.uuid4().hex}", Postgres.sizes, threading.Event()
    app(f"create role {role} login superuser; create table t(id int primary key); insert into t values (1)")
    for name, url in (("app", app_url), ("warehouse", postgres_url)):
        project.connect(name, url.replace("postgres@", f"{role}@"))
    project.run()
    app(f"alter role {role} nosuperuser connection limit 1")

    def noting_refusals(connection):
        if refused.is_set():  # the server frees a connection's place a moment after it was closed
            wait_until(lambda: not app(f"select 1 from pg_stat_activity where usename = '{role}'"), "the count's end")
        try:
            return connect(connection)
        finally:
            refused.set()

    app(f"grant select on t to {role}")
    monkeypatch.setattr("loadstone.sources.query.postgres.connect", noting_refusals)
    monkeypatch.setattr(Postgres, "sizes", lambda *given: refused.wait(30) and sizes(*given))
    assert project.run()["status"] == "unchanged"


def test_types_values_and_the_key_are_kept_in_postgresql(postgres_project, postgres_url, app):
    app(ODD_VALUES)
    postgres_project.run()
    app("update t set n = 1.5, span = '24 hours'; alter type pair add attribute c int")
    assert counts(postgres_project.run()) == (1, 0, 1, 0)
    for table in ("t", "pairs"):
        assert execute(postgres_url, f"select r::text from raw.{table} as r") == app(
            f"select r::text from {table} as r"
        )
    types = "select attname, format_type(atttypid, atttypmod) from pg_attribute where attrelid = '%s'::regclass"
    assert dict(execute(postgres_url, types % "raw.t")) == dict(app(types % "t")) | {
        "m": "text",
        "moods": "text[]",
        "a": "smallint",
    }
    key = "select pg_get_constraintdef(oid) from pg_constraint where conrelid = 'raw.t'::regclass and contype = 'p'"
    assert execute(postgres_url, key) == [("PRIMARY KEY (id)",)]
    app("alter table t drop column id; alter table t add primary key (a, u)")
    postgres_project.run()
    assert execute(postgres_url, key) == [("PRIMARY KEY (a, u)",)]


def test_a_value_that_duckdb_cannot_hold_makes_its_column_text(project, app):
    app(ODD_VALUES)
    assert not project.run()["warnings"]
    assert project.rows("raw.t", "n", '"at"', "clock", "hex(raw)", "tags", "f") == [
        ("1.500000000", "infinity", "24:00:00", "00FF", '["a,b",null]', "nan")
    ]
    app("insert into t(id, n, d, day) values (2, 0.1234567890123456789012345678901234567890, 'NaN', '0044-03-15 BC')")
    assert len(project.run()["warnings"]) == 3
    app("update t set d = 2 where id = 1")
    assert counts(project.run()) == (1, 0, 1, 0)
    assert project.rows("raw.t", "n", "d", "day") == [
        ("0.1234567890123456789012345678901234567890", "NaN", "0044-03-15 BC"),
        ("1.50", "2.00", "2026-01-02"),
    ]


def test_changes_that_leave_xmin_alone_are_seen(postgres_project, postgres_url, app):
    app("""
        create type mood as enum ('glad'); create table moods(id int primary key, m mood);
        insert into moods values (1, 'glad');
        create table parted(id int primary key, n int) partition by range (id);
        create table low partition of parted for values from (0) to (10); insert into parted values (1, 1);
        create schema spare; create table spare.high(id int primary key, n int); insert into spare.high values (11, 2);
        create table swapped(id int primary key, n int); insert into swapped values (1, 1);
        create table spare.swapped(id int primary key, n int); insert into spare.swapped values (1, 2);
        create view seen as select 1 as n; create materialized view kept as select n from parted;
        create table parent(id int primary key); create table spare.child(id int not null);
        insert into parent values (1); insert into spare.child values (1)""")
    postgres_project.pipeline(MIRROR % ", tables: [public.*]")
    tables = [*postgres_project.run()["outputs"]]
    assert tables == ["kept", "moods", "parent", "parted", "seen", "swapped"]
    app("""
        alter type mood rename value 'glad' to 'happy'; alter table parted detach partition low; drop table low;
        alter table parted attach partition spare.high for values from (10) to (20);
        drop table swapped; alter table spare.swapped set schema public; alter table spare.child inherit parent;
        create or replace view seen as select 2 as n; refresh materialized view kept""")
    postgres_project.run()
    for table in tables:
        assert execute(postgres_url, f"select * from raw.{table}") == app(f"select * from {table}"), table
    assert postgres_project.run()["status"] == "unchanged"


def test_a_server_that_was_restarted_or_has_run_far_ahead_is_read_again(project, monkeypatch):
    project.pipeline(MIRROR % "")
    with PostgresServer() as server:
        project.connect("app", server.url())
        execute(server.url(), "create table t(id int primary key); insert into t values (1), (2); checkpoint")
        project.run()
        execute(server.url(), "checkpoint")
        server.stop()
        server.start()
        record = project.run()
        assert (record["status"], counts(record)) == ("unchanged", (2, 0, 0, 0))
        assert counts(project.run()) == (0, 0, 0, 0)
        with psycopg.connect(server.url()) as crashing:  # the server recovers, and may have lost commits
            os.kill(crashing.info.backend_pid, signal.SIGKILL)
            crashing.close()
        wait_until(lambda: (server.folder / "log").read_text().count("ready to accept") == 3, "the recovery")
        assert counts(project.run()) == (2, 0, 0, 0)
        monkeypatch.setattr("loadstone.mirror.postgres._OLDEST_POSITION", 2)
        for _ in range(3):
            execute(server.url(), "select txid_current()")
        assert counts(project.run()) == (2, 0, 0, 0)


def test_a_standby_is_followed_through_its_promotion(project):
    project.pipeline(MIRROR % "")
    with PostgresServer() as primary:
        execute(primary.url(), "create table t(id int primary key, n int); insert into t values (1), (2), (3), (4)")
        execute(primary.url(), "create unlogged table cache(id int)")
        with primary.standby() as standby:
            project.connect("app", standby.url())
            project.run(code=BLOCKED, says=["`cache` is unlogged"])
            project.pipeline(MIRROR % ", except: [cache]")
            project.run()
            execute(primary.url(), "set synchronous_commit = on; delete from t where id = 1")
            wait_until(lambda: len(execute(standby.url(), "table t")) == 3, "the replay")
            assert counts(project.run()) == (0, 0, 0, 1)
            execute(standby.url(), "select pg_promote()")
            execute(standby.url(), "update t set n = 1 where id = 2")
            assert counts(project.run()) == (1, 0, 1, 0)
        project.connect("app", primary.url())  # as after a restore: the same ids have written other rows, or none
        assert counts(project.run()) == (3, 0, 1, 0)


@pytest.mark.parametrize("taken", ["t", "v"], ids=["a table", "a view of it"])
def test_a_table_that_is_refilled_as_the_snapshot_begins_is_not_taken_for_empty(project, app, app_url, taken):
    app("create table t(id int primary key); insert into t values (1); create view v as table t")
    project.pipeline(MIRROR % f", tables: [{taken}]")

    def commit_once_awaited():
        wait_until(lambda: app("select 1 from pg_locks where not granted and relation = 't'::regclass"), "the reader")
        writer.commit()

    with psycopg.connect(app_url) as writer:
        writer.execute("truncate t; insert into t values (2)")
        committing = threading.Thread(target=commit_once_awaited)
        committing.start()
        project.run()
        committing.join()
    assert copied(project, taken) == [{"id": 2}]


def test_a_reader_needs_no_other_right_and_what_it_may_not_read_is_named(project, app, app_url):
    role = f"reader_{uuid.uuid4().hex}"
    app(f"""
        create role {role} login; create table open(id int primary key); create table shut(id int);
        create table partly(id int primary key, secret text); create table guarded(id int);
        insert into partly values (1, 's');
        alter table guarded enable row level security; grant select on open, guarded to {role};
        grant select (id) on partly to {role}""")
    project.write(".env", f"AIRFLOW_CONN_APP={app_url.replace('postgres@', f'{role}@')}\n")
    said = ["`shut` may not be read", "`partly` has `secret`", "`guarded` has row security"]
    project.call("doctor", code=1, says=said)
    project.run(code=BLOCKED, says=said)
    project.call("add", "--connection", "app", says=["1 table to copy", "shut is left out"])
    project.pipeline(MIRROR % ', except: [shut], rules: {partly: {drop: [secret]}, guarded: {where: "true"}}')
    (project.root / "pipelines/app.yaml").unlink()
    project.call("doctor", says=["3 tables to copy, 1 with no key"])
    project.run()
    assert copied(project, "partly") == [{"id": 1}]


def test_names_work_or_are_refused(either_project, app):
    app("""
        create schema sales; create table sales.orders(id int); create table orders(id int);
        create table "Orders"(id int);
        create table "Order ""{Items}"" 100%"("select" int primary key, "Unit.Price" int);
        insert into "Order ""{Items}"" 100%" values (1, 2)""")
    either_project.run(code=BLOCKED, says=["`public.Orders`, `public.orders` and `sales.orders`", "{table: NAME}"])
    app('drop table "Orders"')
    either_project.pipeline(MIRROR % ", rules: {sales.orders: {table: sales_orders}}")
    assert either_project.run()["outputs"]["sales.orders"]["target"] == "raw.sales_orders"
    app('update "Order ""{Items}"" 100%" set "Unit.Price" = 3; insert into "Order ""{Items}"" 100%" values (2, 4)')
    either_project.run()
    assert either_project.rows('raw."Order ""{Items}"" 100%"', '"Unit.Price"') == [("3",), ("4",)]


def test_hashes_are_those_of_any_source_and_the_clear_values_are_stored_nowhere(either_project, app, monkeypatch):
    monkeypatch.setenv("LOADSTONE_HASH_KEY", "a-long-key-for-the-test")
    app("""
        create table t(mail text primary key, plain int, n numeric(9,3), at timestamptz, ok boolean, phone text);
        insert into t values ('a@example.com', 1, 1.50, '2026-01-02 03:04:05.60Z', true, '555-0101'),
            ('b@example.com', 2, null, null, null, null), ('c@example.com', 3, 3, null, false, null)""")
    either_project.pipeline(MIRROR % ", rules: {t: {hash: [mail, n, at, ok], drop: [phone]}}")
    either_project.run("--dry-run")  # which leaves its staged files
    either_project.run()
    app("delete from t where plain = 3; update t set n = 2 where plain = 2")
    assert counts(either_project.run()) == (1, 0, 1, 1)
    for path in (it for it in either_project.root.rglob("*") if it.is_file()):
        assert not any(clear in path.read_bytes() for clear in (b"@example.com", b"555-0101")), path
    kinds = {"mail": "text", "n": "decimal", "at": "timestamptz", "ok": "boolean"}
    columns = ", ".join(f"{name}: {{type: {kind}, hash: true}}" for name, kind in kinds.items())
    source = f"{{query: select * from t, connection: app, columns: {{{columns}}}}}"
    either_project.pipeline(f"{{sources: {{s: {source}}}, outputs: {{usual: {{sql: from s}}}}}}", name="usual")
    either_project.run(name="usual")
    quoted = [f'"{name}"' for name in kinds]
    assert either_project.rows("raw.t", *quoted) == either_project.rows("usual", *quoted)


def test_a_history_keeps_versions_and_a_refresh_can_be_limited(either_project, app):
    app("""
        create table t(id int primary key, n int, doc json);
        insert into t select i, 0, '{}' from generate_series(1, 4) as i;
        create table u(id int primary key); insert into u values (1)""")
    either_project.pipeline(MIRROR % ", rules: {t: {mode: history}}")
    either_project.run()
    app("insert into t values (5, 0, null)")
    either_project.run()
    app("update t set n = 1 where id = 1; update t set n = 0 where id = 2; delete from t where id = 3")
    assert either_project.run()["sources"]["t"]["read"] == 2
    versions = [("1", "0", "false"), ("1", "1", "true"), ("2", "0", "true"), ("3", "0", "false")]
    assert either_project.rows("raw.t where id < 4", "id", "n", "_valid_to is null") == versions
    either_project.run("--full-refresh", code=BLOCKED, says=["erase versions"])
    record = either_project.run("--full-refresh", "--only", "u")
    assert (counts(record, "u"), counts(record)) == ((1, 1, 0, 1), (0, 0, 0, 0))
    either_project.pipeline(MIRROR % ", rules: {t: {mode: history, drop: [n]}}")
    either_project.run(code=BLOCKED, says=["--full-refresh --only t --allow-shrink"])
    either_project.run("--full-refresh", "--only", "t", "--allow-shrink")
    assert either_project.rows("raw.t", "count(*)", "count(n)") == [("4", "0")]


def test_a_key_that_is_only_spelt_otherwise_is_copied(postgres_project, app):
    app("create table t(id numeric primary key); insert into t values (1.0), (2)")
    postgres_project.run()
    app("update t set id = 1.00 where id = 1")
    postgres_project.run()
    assert postgres_project.rows("raw.t", "id") == [("1.00",), ("2",)]
