"""A position holds only for the pipeline, the columns and the database that it was read with."""

import shutil

import pytest
from support.postgres import PostgresServer, execute

from loadstone.ledger.bookmark import Database
from loadstone.sources.query.identity import in_file
from loadstone.sources.query.mysql import MySql
from loadstone.testing.project import BLOCKED

FOUR = "create table u (id int, land varchar(9)); insert into u values (1, 'FR'), (2, 'DE'), (3, 'FR'), (4, 'DE')"
OTHER = "create table u (id int, land varchar(9)); insert into u values (0, 'XX'), (9, 'XX')"
STAY = "Rows that no longer come stay until --full-refresh."


def read_again_once(load, keys, rows, why, *arguments, **options):
    report = load(keys, *arguments, **options)
    [warning] = (each for each in report["warnings"] if "read again" in each)
    assert (report["read"], report["since"]) == (rows, None)
    assert why in warning
    assert STAY in warning
    after = load(keys, **options)
    assert not any("read again" in each for each in after["warnings"])
    return after


def test_an_edit(sqlite, load, ids):
    sqlite.execute(FOUR)
    load("cursor: id", query="select * from u where land = 'DE'")
    after = read_again_once(load, "cursor: id", 4, "the pipeline was edited")
    assert after["since"] == {"column": "id", "kind": "number", "value": "4"}
    assert ids() == [1, 2, 3, 4]


def test_a_column_comes_and_goes(shop, load, project):
    shop.execute(FOUR)
    load("cursor: id")
    shop.execute("alter table u add active int default 7")
    assert read_again_once(load, "cursor: id", 4, "gained the column `active`")["read"] == 1
    assert [int(value) for (value,) in project.rows("t", "active")] == [7] * 4
    shop.execute("alter table u drop column active")
    read_again_once(load, "cursor: id", 4, "lost the column `active`")


def test_the_position_moves_though_no_row_is_kept(sqlite, load):
    sqlite.execute(FOUR)
    keys = "cursor: id, where: id > 3"
    load(keys)
    sqlite.execute("delete from u where id = 4")
    assert read_again_once(load, keys, 3, "fell from 4 to 3")["read"] == 1


def test_a_column_changes_its_type(postgres, load, project):
    postgres.execute("create table u (id int, n int); insert into u values (1, 1), (2, 2)")
    load("cursor: id")
    postgres.execute("alter table u alter n type bigint using n * 100")
    read_again_once(load, "cursor: id", 2, "`n` has another type")
    assert sorted(int(value) for (value,) in project.rows("t", "n")) == [100, 200]


def test_a_new_kind_of_value_in_sqlite_is_no_new_type(sqlite, load):
    sqlite.execute("create table u (id int, n); insert into u values (1, null), (2, null)")
    load("cursor: id")
    sqlite.execute("insert into u values (3, 5)")
    report = load("cursor: id")
    assert (report["read"], report["warnings"]) == (2, [])


@pytest.mark.parametrize("kind", ["clock", "instant", "text"])
def test_a_restore_shows_despite_nulls_the_future_and_lookback(shop, kind, load, project):
    shop.execute(
        f"create table u (id int, changed {getattr(shop, kind, 'varchar(30)')}); insert into u values (1, null), "
        "(2, '2037-01-01 00:00:00'), (3, '2020-01-01 00:00:00'), (4, '2026-03-01 09:00:00'), (5, '2026-03-01 09:01:00')"
    )
    load("cursor: changed")
    assert load("cursor: changed")["warnings"] == []
    shop.execute("delete from u where id = 5")
    assert read_again_once(load, "cursor: changed", 4, "fell from 2026-03-01T09:01:00")["read"] == 3
    shop.execute("delete from u where id > 2")
    read_again_once(load, "cursor: changed", 2, "to none")


def test_a_restore_of_numbers(shop, load, project):
    shop.execute(FOUR)
    load("cursor: id, lookback: 1")
    shop.execute("delete from u where id > 0; insert into u values (0, 'NEW')")
    assert read_again_once(load, "cursor: id, lookback: 1", 1, "fell from 4 to 0")["since"]["value"] == "0"
    shop.execute("insert into u values (1, 'NEW')")
    load("cursor: id, lookback: 1")
    assert [land for _, land in sorted(project.rows("t", "id", "land"))] == ["NEW", "NEW", "DE", "FR", "DE"]


def test_many_rows_in_the_future_hide_no_position(postgres, load):
    postgres.execute(
        "create table u as select n as id, timestamp '2999-01-01' as changed from generate_series(1, 1500) as n;"
        "insert into u values (0, '2026-01-01')"
    )
    load("cursor: changed")
    report = load("cursor: changed")
    assert (report["since"]["value"], report["warnings"]) == ("2026-01-01T00:00:00", [])


def test_an_emptied_source_takes_its_position_back(sqlite, load, ids):
    sqlite.execute(FOUR)
    load("cursor: id")
    sqlite.execute("delete from u")
    assert load("cursor: id")["warnings"] == []
    sqlite.execute("insert into u values (0, 'NEW')")
    assert load("cursor: id")["read"] == 1
    assert ids() == [0, 1, 2, 3, 4]


@pytest.fixture(params=["postgres", "mariadb", "sqlite", "duck"])
def move(request, project):
    """Fills the database behind `shop`, and gives a function that points the connection at another one."""
    kind = request.param
    shop = request.getfixturevalue(kind)
    shop.execute(FOUR)

    def to_another():
        if kind == "postgres":
            url = request.getfixturevalue("postgres_url")
            execute(url, OTHER)
            project.connect("shop", url)
        elif kind == "mariadb":
            server = request.getfixturevalue("mariadb_server")
            name, connection = server.database()
            server.execute(OTHER, name)
            project.connect("shop", connection)
        else:
            shop.execute(f"drop table u; {OTHER}")
            next(project.root.glob("shop.*")).rename(project.root / "live.db")
            project.connect("shop", {"conn_type": "duckdb" if kind == "duck" else kind, "host": "live.db"})

    return to_another


def test_another_database_blocks_until_it_is_adopted(move, load, ids):
    load("cursor: id")
    move()
    load("cursor: id", code=BLOCKED, says=["`shop` names another database", "--full-refresh", "--adopt"])
    load("cursor: land", query="select * from missing", code=BLOCKED, says=["another database"])
    assert ids() == [1, 2, 3, 4]
    read_again_once(load, "cursor: id", 2, "another database", "--adopt")
    assert ids() == [0, 1, 2, 3, 4, 9]


@pytest.mark.parametrize("move", ["sqlite"], indirect=True)
def test_a_refresh_takes_the_other_database(move, load, ids):
    nulls = "select id, cast(null as int) as version from u"
    load("cursor: version", query=nulls)
    move()
    load("cursor: version", query=nulls, code=BLOCKED)
    load("cursor: version", "--full-refresh", query=nulls)
    load("cursor: version", query=nulls)
    assert ids() == [0, 9]


def test_another_host_name_is_the_same_database(postgres, load, project):
    postgres.execute(FOUR)
    load("cursor: id")
    project.connect("shop", postgres.url.replace("127.0.0.1", "localhost") + "?hostaddr=127.0.0.1")
    assert load("cursor: id")["read"] == 1


def test_the_same_name_on_another_server_is_another_database(postgres, load, project):
    postgres.execute(FOUR)
    load("cursor: id")
    name = postgres.url.rpartition("/")[2]
    with PostgresServer() as other:
        execute(other.url(), f"create database {name}")
        project.connect("shop", other.url(name))
        load("cursor: id", code=BLOCKED, says=["another database"])


def test_a_mysql_replica_is_known_by_the_servers_that_it_followed():
    first, second, third = (f"{digit * 8}-71ca-11e1-9e33-c80aa9429562" for digit in "abc")

    def database(host, name="shop", **variables) -> Database:
        class Server:
            unix_socket, port = None, 3306

            def cursor(self):
                return self

            def execute(self, sql):
                self.answer = variables.get(sql.partition("global.")[2]) if "@@" in sql else name

            def fetchone(self):
                return (self.answer,)

        session = MySql.__new__(MySql)
        session._session = Server()
        session._session.host = host
        return session.database()

    primary = database("a", server_uuid=first)
    followed = f"{first.upper()}:1-5,\n{second}:1"
    assert primary.is_same_as(database("b", server_uuid=second, gtid_executed=followed))
    assert primary.is_same_as(database("a", server_uuid=second))
    assert not primary.is_same_as(database("c", server_uuid=third, gtid_executed=f"{third}:1-9"))
    assert not primary.is_same_as(database("a", "test", server_uuid=first))


def test_a_file_moves_with_its_project(tmp_path):
    here, there, outside = tmp_path / "here", tmp_path / "there", tmp_path / "shop.db"
    assert in_file(here / "data/../shop.db", here).is_same_as(in_file(there / "shop.db", there))
    assert in_file(outside, here).is_same_as(in_file(outside, there))
    assert not in_file(outside, here).is_same_as(in_file(here / "shop.db", here))


def test_a_stand_in_keeps_all_that_is_known_of_the_position(sqlite, load, project):
    sqlite.execute(FOUR)
    load("cursor: id")
    project.write("fixed.csv", "id,land\n50,XX\n")
    load("cursor: id", "--source", f"s={project.root / 'fixed.csv'}")
    assert load("cursor: id")["since"]["value"] == "4"
    shutil.copy(project.root / "shop.db", project.root / "live.db")
    project.connect("shop", {"conn_type": "sqlite", "host": "live.db"})
    load("cursor: id", code=BLOCKED, says=["another database"])
