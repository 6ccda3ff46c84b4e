"""On PostgreSQL a cursor misses no transaction that was open during a read."""

import uuid
from contextlib import ExitStack
from decimal import Decimal

import psycopg
import pytest
from support.postgres import execute
from support.programs import wait_until

from loadstone.ledger.bookmark import Bookmark
from loadstone.sources.query.pending import Floors, OpenTransactions

INSERT = "insert into u default values"


@pytest.fixture
def app(postgres, project):
    """A table with two rows, which the pipeline reads with no other right."""
    role = f"reader_{uuid.uuid4().hex}"
    postgres.execute(
        "create table u (id serial, changed timestamptz default now());"
        f"create role {role} login; grant select on u to {role}"
    )
    postgres.reader = postgres.url.replace("//postgres@", f"//{role}@")
    project.connect("shop", postgres.reader)
    add(postgres, 2)
    return postgres


@pytest.fixture
def begin(app):
    with ExitStack() as sessions:

        def begun(sql=INSERT, url=app.url, **options):
            session = psycopg.connect(url, **options)
            sessions.callback(session.close)
            session.execute(sql)
            return session

        yield begun


def add(shop, count=1):
    for _ in range(count):
        shop.execute(INSERT)


@pytest.mark.parametrize(
    ("keys", "query"),
    [("cursor: id", "select * from u"), ("cursor: n", "select id, id::text as n from u")],
)
def test_a_slow_transaction_is_read_once_it_has_ended(app, begin, load, ids, keys, query):
    load(keys, query=query)
    slow = begin()
    for _ in range(3):
        add(app)
        assert load(keys, query=query)["read"] == 2
    slow.commit()
    report = load(keys, query=query)
    assert (report["since"]["value"], report["read"]) == ("2", 5)
    assert ids() == [1, 2, 3, 4, 5, 6]
    assert load(keys, query=query)["read"] == 1


def test_one_that_had_not_written_at_the_first_read(app, begin, load, ids):
    slow = begin("select 1")
    for _ in range(2):
        add(app)
        load("cursor: changed, lookback: 0")
    slow.execute(INSERT)
    slow.commit()
    load("cursor: changed, lookback: 0")
    assert ids() == [1, 2, 3, 4, 5]
    assert load("cursor: changed, lookback: 0")["read"] == 1


def test_a_transaction_keeps_its_floor_when_it_is_prepared(app, begin, load, ids):
    load("cursor: id")
    slow, name = begin(), uuid.uuid4().hex
    add(app)
    load("cursor: id")
    slow.execute(f"prepare transaction '{name}'")
    try:
        for _ in range(2):
            add(app)
            load("cursor: id")
    finally:
        execute(app.url, f"commit prepared '{name}'")
    load("cursor: id")
    assert ids() == [1, 2, 3, 4, 5, 6]
    assert load("cursor: id")["read"] == 1


def test_other_databases_and_other_runs_cause_no_reading(app, begin, load, postgres_server):
    others = [
        begin("select txid_current()", postgres_server.url()),
        begin("select 1", application_name="loadstone (read only)"),
    ]
    load("cursor: id")
    for each in others:
        each.commit()
    assert load("cursor: id")["read"] == 1


def test_tables_at_different_positions_and_a_redo(app, begin, project):
    def run(*arguments, when="true"):
        project.pipeline(
            "sources: {s: {query: select * from u, connection: shop, cursor: id}}\noutputs:\n"
            "  a: {sql: select * from s, mode: merge, key: [id]}\n"
            f"  b: {{sql: select * from s, mode: merge, key: [id], when: select {when}}}\n"
        )
        return project.run(*arguments)

    run()
    slow = begin()
    add(app)
    run()
    slow.commit()
    add(app)
    read_back = run(when="false")
    assert [len(project.rows(table, "id")) for table in "ab"] == [5, 3]
    run()
    assert [len(project.rows(table, "id")) for table in "ab"] == [5, 5]
    slow = begin()
    add(app)
    run()
    assert run("--redo", read_back["id"])["sources"]["s"]["since"]["value"] == "2"
    slow.commit()
    run()
    assert [len(project.rows(table, "id")) for table in "ab"] == [7, 7]


def test_a_role_that_may_see_neither_locks_nor_the_servers_identity(app, begin, load, ids):
    load("cursor: id")
    app.execute("revoke select on pg_locks from public; revoke execute on function pg_control_system from public")
    slow = begin()
    for _ in range(2):
        add(app)
        assert load("cursor: id")["warnings"] == []
    slow.commit()
    load("cursor: id")
    assert ids() == [1, 2, 3, 4, 5]
    app.execute("revoke execute on function txid_current_snapshot from public")
    assert "only `lookback` covers them" in load("cursor: id")["warnings"][0]


def test_a_standby(app, begin, load, ids, project, postgres_server):
    load("cursor: id")
    with postgres_server.standby() as standby:
        url = app.reader.replace(f":{postgres_server.port}/", f":{standby.port}/")

        def run():
            committed = execute(app.url, "select count(*) from u")
            wait_until(lambda: execute(url, "select count(*) from u") == committed, "the standby")
            return load("cursor: id")

        seen_on_the_primary = begin()
        add(app)
        run()
        project.connect("shop", url)
        for _ in range(2):
            add(app)
            run()
        seen_on_the_primary.commit()
        run()
        assert ids() == [1, 2, 3, 4, 5, 6]
        # Its transaction id is above all that have ended, where a snapshot does not show it.
        earlier, slow = begin("select txid_current()"), begin()
        earlier.execute(INSERT)
        earlier.commit()
        run()
        run()
        slow.commit()
        run()
        assert ids() == [1, 2, 3, 4, 5, 6, 7, 8]
        assert run()["read"] == 1


def test_the_list_stays_small_and_empties():
    bookmark = Bookmark(column="id", kind="number", value="0")
    for run in range(1, 200):
        now = OpenTransactions(frozenset("abc"), oldest_xid=5, unlisted_below=10 + run)
        pending = Floors([bookmark], now, Decimal).pending()
        bookmark = bookmark.model_copy(update={"value": str(run), "pending": pending})
    assert len(pending) == 20
    assert (pending[0].floor, pending[0].transactions, pending[-1].below_xid) == ("0", ["a", "b", "c"], 209)
    ended = Floors([bookmark], OpenTransactions(oldest_xid=209), Decimal)
    assert (ended.start(), ended.pending()) == ("0", [])
