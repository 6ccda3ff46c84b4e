import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.programs import free_port, wait_until

from loadstone.testing.project import FAILED, INVALID

IN_WINDOW = "select id from u where t >= $start and t < $end"


def test_users_sql_stays_as_it_is(shop, load, project):
    shop.execute("create table u (id int, `a %s` text)".replace("`", "`" if shop.clock.startswith("datetime") else '"'))
    shop.execute("insert into u values (1, '50% :off'), (2, 'x')")
    query = "with v as (select * from u) select v.*, '$date {0} ?;' as said, $date as d from v where id % 2 = 1; -- odd"
    load("", "--date", "2026-03-01", query=query)
    assert project.rows("t", "a_s", "said", "d") == [("50% :off", "$date {0} ?;", "2026-03-01")]


def test_a_setting_arrives_as_it_is(shop, load, project, monkeypatch):
    value = "\\' or 1 -- é; %s \\"
    monkeypatch.setenv("SAID", value)
    monkeypatch.setenv("ENV", "live")
    shop.execute("create table u_live (id int); insert into u_live values (1)")
    load("", query="select id, ${SAID} as said from u_${ENV}")
    assert project.rows("t", "said") == [(value,)]


def test_a_window_of_clock_times(shop, load, ids):
    shop.execute(f"create table u (id int, t {shop.clock})")
    times = ["2026-03-07 23:59:59", "2026-03-08 00:00:00", "2026-03-08 23:59:59.5", "2026-03-09 00:00:00"]
    shop.execute(f"insert into u values {', '.join(map(str, enumerate(times)))}")
    load("", "--date", "2026-03-08", query=IN_WINDOW, top="timezone: Europe/London")
    assert ids() == [1, 2]


@pytest.mark.parametrize("day", ["2026-03-29", "2026-07-01"])
def test_a_window_of_instants_is_in_the_pipelines_zone(shop, day, load, ids):
    """The first day has 23 hours."""
    shop.execute(f"create table u (id int, t {shop.instant})")
    times = ["03-28 23:59", "03-29 00:00", "03-29 22:59", "03-29 23:00", "06-30 22:59", "06-30 23:00", "07-01 23:00"]
    offset = "" if shop.clock.startswith("datetime") else ":00Z"
    shop.execute(f"insert into u values {', '.join(str((n, f'2026-{t}{offset}')) for n, t in enumerate(times))}")
    load("", "--date", day, query=IN_WINDOW, top="timezone: Europe/London")
    assert ids() == ([1, 2] if day == "2026-03-29" else [5])


def test_sqlites_hours_in_any_spelling(sqlite, load, ids):
    times = ["2026-03-01T09:59", "2026-03-01T10:00:00", "2026-03-01 10:30", "2026-03-01T05:30:00-05:00", "2026-03-01"]
    sqlite.execute(f"create table u (id int, t text); insert into u values {', '.join(map(str, enumerate(times)))}")
    load("", "--date", "2026-03-01T10:00Z", query=IN_WINDOW, top='schedule: "@hourly"')
    assert ids() == [1, 2, 3]


def test_a_day_is_too_coarse_for_an_hourly_schedule(load):
    load(query="select * from u where day = $date", top='schedule: "@hourly"', code=INVALID, says=["coarser"])


def test_a_server_without_time_zone_tables(mariadb, load, ids):
    mariadb.execute("create table u (id int, t timestamp null, wall datetime)")
    mariadb.execute(
        "insert into u values (1, '2026-03-08 04:59', '2026-03-08 23:30'), (2, '2026-03-08 05:00', '2026-03-09')"
    )
    zone = "timezone: America/New_York"
    load("", "--date", "2026-03-07", query=IN_WINDOW, top=zone)
    assert ids() == [1]
    load("", "--date", "2026-03-08", query=IN_WINDOW, top=zone, code=FAILED, says=["mariadb-tzinfo-to-sql"])
    load("", "--date", "2026-03-08", query="select id from u where wall >= $start and wall < $end", top=zone)
    assert ids() == [1]


@pytest.mark.parametrize(
    ("shop", "function"),
    [
        ("postgres", "create function f() returns int language sql as 'insert into u values (2) returning 2'"),
        ("mariadb", "create function f() returns int begin insert into u values (2); return 2; end"),
        ("duck", "create sequence n; create macro f() as nextval('n')"),
    ],
    indirect=["shop"],
)
def test_a_query_cannot_write(shop, function, load):
    shop.execute("create table u (id int); insert into u values (1)")
    shop.execute(function)
    load(query="select f() as id", code=FAILED, says=["failed"])
    load(query="delete from u returning id", code=FAILED)
    assert load()["read"] == 1


def test_errors_name_the_connection_and_the_cause(shop, load):
    shop.execute("create table u (id int)")
    load(query="select * from missing_table", code=FAILED, says=["`shop`", "missing_table"])


@pytest.fixture
def numbers(mariadb):
    """The table `u`, with `seq` from 1 to 50,000."""
    values = ", ".join(f"({number})" for number in range(1, 50_001))
    mariadb.execute(f"create table u (seq int primary key); insert into u values {values}")


def test_an_error_after_many_rows_publishes_nothing(numbers, load, ids):
    load(query="select 7 as id")
    failing = "select seq as id, if(seq = 45000, (select 1 union select seq), 1) as x from u"
    load(query=failing, code=FAILED, says=["more than 1 row"])
    assert ids() == [7]


def test_a_connection_that_mariadb_drops_publishes_nothing(mariadb, numbers, load):
    def drop():
        asleep = "select id from information_schema.processlist where state = 'User sleep'"
        [(session,)] = wait_until(lambda: mariadb.execute(asleep), "the query")
        mariadb.execute(f"kill {session}")

    with ThreadPoolExecutor() as threads:
        dropping = threads.submit(drop)
        slow = "select seq as id, if(seq = 45000, sleep(120), 0) as x from u"
        load(query=slow, code=FAILED, says=["The query on `shop` failed"])
        dropping.result()


def test_two_columns_of_one_name(postgres, load):
    load(query="select 1 as id, 2 as id", code=INVALID, says=["2 columns named `id`"])


def test_no_rows_keep_their_columns(shop, load, project):
    shop.execute("create table u (id int, name text)")
    load("allow_empty: true")
    assert project.rows("t", "count(id + 1)", "count(name)") == [("0", "0")]


@pytest.mark.parametrize("shop", ["sqlite", "duck"], indirect=True)
def test_a_missing_file_is_no_empty_database(shop, load, project):
    load("allow_empty: true", query="select 1 as id", code=FAILED, says=["no such file"])
    assert not list(project.root.glob("shop.*"))


def test_the_warehouse_can_be_its_own_source(project):
    project.pipeline("outputs:\n  u: {sql: select 1 as id}\n", name="first")
    project.run(name="first")
    project.pipeline("sources:\n  s: {query: from u, connection: warehouse}\noutputs:\n  t: {sql: from s}\n")
    project.run()
    assert project.rows("t", "id") == [("1",)]


@pytest.mark.parametrize("kind", ["postgresql", "mysql"])
def test_no_server_and_no_password(project, load, kind):
    project.connect("shop", f"{kind}://me:quiet%2Fhorse42@127.0.0.1:{free_port()}/shop")
    load(code=FAILED, says=["Cannot connect to `shop`"])
    assert "horse42" not in project.call("run", "p", code=FAILED)


def test_another_kind_of_connection(project, load):
    project.connect("shop", "oracle://127.0.0.1/shop")
    load(code=INVALID, says=["oracle", "`python` source"])


def test_a_missing_extra_is_named(project, load, monkeypatch):
    monkeypatch.setitem(sys.modules, "pymysql", None)
    monkeypatch.delitem(sys.modules, "loadstone.sources.query.mysql", raising=False)
    project.connect("shop", f"mysql://127.0.0.1:{free_port()}/shop")
    load(code=INVALID, says=["`mysql` extra", "install"])
