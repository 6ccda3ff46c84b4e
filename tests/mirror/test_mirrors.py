"""What holds for a mirror of any database, into any destination."""

import json

import duckdb
import pytest
from support.mirrors import MIRROR, copied
from support.warehouses import WAREHOUSES

from loadstone.ledger.origin import Stale
from loadstone.testing.project import BLOCKED, INVALID
from loadstone.testing.staging import staged_run, status_of_load

SMALL = "create table t(id integer primary key, n integer); insert into t values (1, 1), (2, 2), (3, 3)"
MANY = "with recursive s(i) as (select 1 union all select i + 1 from s where i < %d) select i from s"


def in_warehouse(project, sql):
    with duckdb.connect(project.root / "warehouse.duckdb", config={"autoinstall_known_extensions": False}) as session:
        return session.execute(sql).fetchall()


def changes(record, table="t"):
    return tuple(record["outputs"][table][it] for it in ("inserted", "updated", "deleted"))


@pytest.mark.parametrize("kind", ["bigquery", "redshift"])
def test_a_cloud_warehouse_takes_a_mirror_with_an_infinity(kind, app, request):
    project = WAREHOUSES[kind](request).project
    app(f"{SMALL}; create table u(id int primary key, day date); insert into u values (1, '2026-01-02')")
    project.run()
    app("update t set n = 9 where id = 1; delete from t where id = 2; insert into u values (2, 'infinity')")
    assert changes(project.run()) == (0, 1, 1)
    assert [it["n"] for it in sorted(copied(project, "t"), key=str)] == [9, 3]
    assert {it["day_text" if kind == "bigquery" else "day"] for it in copied(project, "u")} == {
        "2026-01-02",
        "infinity",
    }


def test_only_differences_are_written(postgres_project, lite):
    lite(f"{SMALL}; create table links(a integer, b integer, primary key (a, b)); insert into links values (1, 1)")
    postgres_project.run()
    before = postgres_project.rows("raw.t where id = 3", "xmin")
    lite("update t set n = null where id = 1; delete from t where id = 2; insert into links values (1, 2)")
    record = postgres_project.run()
    assert (changes(record), changes(record, "links")) == ((0, 1, 1), (1, 0, 0))
    assert postgres_project.rows("raw.t where id = 3", "xmin") == before
    assert postgres_project.run()["status"] == "unchanged"


def test_a_cursor_reads_changed_rows_and_the_keys_of_the_others(project, lite):
    lite(SMALL)
    project.pipeline(MIRROR % ", rules: {t: {cursor: n}}")
    project.run()
    lite("update t set n = 4 where id = 2; delete from t where id = 1")
    record = project.run()
    assert (record["sources"]["t"]["read"], changes(record)) == (2, (0, 1, 1))
    assert project.run()["status"] == "unchanged"
    lite("insert into t values (7, 0), (8, 0)")  # behind the cursor
    assert changes(project.run()) == (2, 0, 0)


def test_a_key_that_returns_behind_the_cursor_is_found_though_another_has_left(project, lite):
    lite(f"{SMALL}; insert into t values (4, 4)")
    project.pipeline(MIRROR % ", rules: {t: {cursor: n, mode: history}}")
    project.run()
    lite("delete from t where id = 1")
    assert project.run()["sources"]["t"]["read"] == 1
    lite("update t set id = 1 where id = 2")
    project.run()
    assert sorted(it["id"] for it in copied(project, "t") if not it["_valid_to"]) == [1, 3, 4]


def test_mysql_is_mirrored_and_a_table_outside_its_snapshot_is_refused(project, mariadb_server):
    name, connection = mariadb_server.database()
    project.connect("app", connection)
    project.pipeline(MIRROR % ", rules: {odd one: {cursor: changed}}")
    mariadb_server.execute(
        """set sql_mode = ''; create table old(id int) engine = MyISAM;
        create table `odd one`(b int, a varchar(9), day date, price decimal(6,2), raw blob,
            changed timestamp null, primary key (a, b));
        insert into `odd one` values (1, 'x ', '0000-00-00', 1.5, x'00ff', '2026-01-01'),
            (2, 'y', '2026-01-02', null, null, '2026-01-03');
        create view v as select b from `odd one`""",
        name,
    )
    project.run(code=BLOCKED, says=["`old` is a MyISAM table"])
    mariadb_server.execute("drop table old", name)
    project.run()
    assert project.rows('raw."odd one" where b = 1', "a", "day", "price", "hex(raw)") == [
        ("x ", "0000-00-00", "1.50", "00FF")
    ]
    mariadb_server.execute("delete from `odd one` where b = 1", name)
    assert changes(project.run(), "odd one") == (0, 0, 1)
    assert copied(project, "v") == [{"b": 2}]
    mariadb_server.execute("alter table `odd one` add cents int as (price * 100)", name)
    joined = "create view w(x, y) as select p.b, p.price from `odd one` as p join v using (b) left join v as z on true"
    mariadb_server.execute(joined, name)
    project.pipeline(MIRROR % ", rules: {odd one: {drop: [price]}}")
    said = ["computes `cents`", "`w` computes `y` from `price`", '`allow: ["odd one.price"]`']
    assert len(project.run(code=BLOCKED, says=said)["problems"]) == 2


def test_a_mysql_view_of_a_table_outside_the_snapshot_is_refused(project, mariadb_server):
    (name, connection), (other, _) = mariadb_server.database(), mariadb_server.database()
    mariadb_server.execute(
        f"""create table old(id int) engine = MyISAM; create table {other}.far(id int) engine = MyISAM;
        create table t(id int primary key, old int); insert into t values (1, 2);
        create function oldest() returns int reads sql data return (select min(id) from old);
        create view direct as select id from old; create view above as select id from direct;
        create view called as select oldest() as id; create view outside as select id from {other}.far;
        create view namesake as select old from t; create view {other}.t as select id from {other}.far;
        create user {name[:30]} identified by '{connection["password"]}'; grant select on {name}.* to {name[:30]}""",
        name,
    )
    project.connect("app", connection)
    project.pipeline(MIRROR % ", except: [old]")
    problems = project.run(code=BLOCKED, says=[f"`direct` reads the MyISAM table `{name}.old`"])["problems"]
    assert [it["message"].split("`")[1] for it in problems] == ["above", "called", "direct", "outside"]
    project.connect("app", connection | {"login": name[:30]})
    project.pipeline(MIRROR % ", tables: [namesake]")
    project.run(code=BLOCKED, says=["`namesake` may read", "SHOW VIEW"])
    mariadb_server.execute(f"grant show view on {name}.* to {name[:30]}")
    project.run()
    assert copied(project, "namesake") == [{"old": 2}]


def test_duckdb_is_mirrored(project):
    project.connect("app", {"conn_type": "duckdb", "host": "app.duckdb"})
    project.pipeline(MIRROR % "")
    columns = "id uuid primary key, tags varchar[], big hugeint, day date, doc json, stamp timestamptz"
    values = "uuid(), ['a'], 170141183460469231731687303715884105727, 'infinity', '{\"a\": 1}', '2026-01-02 03:04:05Z'"
    for sql, inserted in (
        (f"create table t({columns}); insert into t values ({values})", 1),
        ("insert into t(id) values (uuid())", 1),
    ):
        with duckdb.connect(project.root / "app.duckdb", config={"autoinstall_known_extensions": False}) as session:
            session.execute(sql)
        assert changes(project.run()) == (inserted, 0, 0)
    assert project.rows("raw.t where big is not null", "typeof(id)", "tags", "big", "day", "doc", "stamp") == [
        ("UUID", '["a"]', "170141183460469231731687303715884105727", "infinity", '{"a": 1}', "2026-01-02 03:04:05+00")
    ]
    assert in_warehouse(
        project,
        "select constraint_text from duckdb_constraints() where table_name = 't' and constraint_type = 'PRIMARY KEY'",
    ) == [("PRIMARY KEY(id)",)]


def test_rules_that_do_not_fit_block_by_name(project, lite):
    lite(f"{SMALL}; create view v as select n % 2 as odd from t")
    lite("create table loose(k text primary key); insert into loose values (null), (null)")
    for rules, said in {
        "tt: {drop: [n]}": "Did you mean `t`?",
        "t: {drop: [nn]}": "`drop` names `nn`",
        "v: {key: odd}": "is null or repeated",
        "v: {mode: history}": "`v` has no key",
    }.items():
        project.pipeline(MIRROR % f", rules: {{{rules}}}")
        project.run(code=BLOCKED, says=[said, "p.yaml:1"])
    project.pipeline(MIRROR % ", rules: {v: {key: odd, where: odd = 0}}")
    project.run()
    assert (copied(project, "v"), len(copied(project, "loose"))) == ([{"odd": 0}], 2)


@pytest.mark.parametrize(
    ("pipeline", "said"),
    [
        (MIRROR % "" + "\nsources: {s: {file: a.csv}}", "no other sources"),
        (MIRROR % "" + "\noutputs: {o: {sql: select 1}}", "Use `warehouse_sql`"),
        (MIRROR % ", rules: {t: {hash: [a], cursor: a}}", "Do not drop or hash it"),
        (MIRROR % ", rules: {t: {where: day = $date}}", "no windows"),
        (MIRROR % ", rules: {t: {dropp: [a]}}", "Did you mean `drop`?"),
        ("description: nothing", "`outputs` is missing"),
    ],
)
def test_lint_refuses(project, pipeline, said):
    project.pipeline(pipeline)
    project.call("lint", code=INVALID, says=[said])


def test_a_column_that_is_dropped_later_leaves_the_copy(project, lite):
    lite(SMALL)
    project.run()
    project.pipeline(MIRROR % ", rules: {t: {drop: [n]}}")
    project.run()
    assert project.rows("raw.t", "count(*)", "count(n)") == [("3", "0")]


def test_the_guard_measures_all_tables_together_and_one_by_its_rule(project, lite):
    lite(f"create table big as {MANY % 1000}; create table small as {MANY % 300}")
    project.pipeline(MIRROR % ", rules: {small: {max_shrink: 50%}}")
    project.run()
    lite("delete from small")
    project.run(code=BLOCKED, says=["raw.small would shrink from 300 rows to 0"])
    project.pipeline(MIRROR % "")
    project.run()
    lite("delete from big where i > 400")
    project.run(code=BLOCKED, says=["The mirror would shrink from 1,000 rows to 400"])


def test_a_table_that_is_gone_stays_and_one_of_others_is_not_touched(project, lite):
    lite(f"{SMALL}; create table u(id integer primary key); insert into u values (1)")
    in_warehouse(project, "create schema raw; create table raw.u(id bigint primary key); insert into raw.u values (9)")
    project.run(code=BLOCKED, says=["raw.u has rows that the ledger does not know", "--adopt"])
    project.run("--adopt")
    lite("drop table u")
    assert "rows stay in raw.u" in project.run()["warnings"][0]["message"]
    project.pipeline(MIRROR % ", except: [u]")
    assert (project.run()["warnings"], copied(project, "u")) == ([], [{"id": 1}])


def test_a_copy_that_has_lost_rows_is_noticed_and_refilled(project, app):
    app(SMALL)
    project.run()
    for damage in ("delete from raw.t where id = 1", "delete from raw.t", "drop table raw.t"):
        in_warehouse(project, damage)
        if "where" not in damage:
            project.call("status", says=["raw.t lacks"])
        project.run()
        assert len(copied(project, "t")) == 3
    project.call("status", says=["published"])


def test_an_earlier_snapshot_never_follows_a_later_one(project, lite):
    lite(SMALL)
    earlier = staged_run(project)
    lite("delete from t where id = 1")
    project.run()
    with pytest.raises(Stale):
        status_of_load(earlier)
    assert len(copied(project, "t")) == 2


def test_outputs_and_copies_are_one_commit(project, lite):
    lite(SMALL)
    total = "{warehouse_sql: select sum(n) as n from raw.t, checks: {small: select * from total where n > 9}}"
    project.pipeline(f"{MIRROR % ''}\noutputs: {{total: {total}}}")
    project.run()
    assert project.run()["status"] == "unchanged"
    lite("update t set n = 50 where id = 1")
    project.run(code=BLOCKED)
    lite("update t set n = 2 where id = 1")
    assert project.run("--dry-run")["outputs"]["t"]["diff"]["changed"] == 1
    assert project.rows("raw.t", "sum(n)") == project.rows("total", "n") == [("6",)]


def test_many_tables_are_told_in_short(postgres_project, app):
    app(";".join(f"create table t{n}(id int)" for n in range(20)))
    first = postgres_project.call("run", "p", says=["20 tables, 0 rows read: 20 changed (5 not listed), 0 unchanged."])
    assert len(first.out.splitlines()) < 20
    app("insert into t7 values (1)")
    printed = postgres_project.call("run", "p", says=["t7 -> raw.t7: 1 row published", "1 changed, 19 unchanged"])
    assert "t8" not in printed
    postgres_project.call("report", "--output", "report.html")
    assert "1 changed, 19 unchanged" in (postgres_project.root / "report.html").read_text()
    latest = max((postgres_project.root / ".loadstone/store/p/runs").iterdir())
    assert [*json.loads((latest / "record.json").read_text())["outputs"]] == ["t7"]
    assert not [*latest.rglob("*.pgcopy")]


def test_add_writes_the_pipeline_and_points_out_personal_columns(project, lite, monkeypatch):
    lite('create table people(id integer primary key, "eMail" text, phone_number text, title text)')
    (project.root / "pipelines/p.yaml").unlink()
    project.call("add", "--connection", "app", "--name", "p", says=["people: eMail, phone_number"])
    file = project.root / "pipelines/p.yaml"
    file.write_text(file.read_text().replace("  # rules", "  rules").replace("  #   ", "    "))
    monkeypatch.setenv("LOADSTONE_HASH_KEY", "a-long-key-for-the-test")
    project.run()
    assert [name for name, *_ in in_warehouse(project, "describe raw.people")] == ["id", "eMail", "title"]


def test_the_example_runs(project):
    project.call("init", ".", "--example", "app_mirror")
    assert sorted(project.run(name="app_mirror")["outputs"]) == ["customers", "orders", "prices", "refunds", "revenue"]
    assert project.rows("revenue", "country", "cents") == [("DE", "5100"), ("FR", "2450")]


def test_undo_takes_back_all_copies_and_keeps_the_same_changes_out(either_project, app):
    project, execute = either_project, app
    execute(f"{SMALL}; create table bare as select * from t; create table kept(id integer primary key, n integer)")
    execute("create table other(id integer primary key); insert into kept select * from t")
    total = "outputs: {total: {warehouse_sql: select sum(n) as n from raw.t}}"
    project.pipeline(MIRROR % ", rules: {kept: {mode: history}}" + f"\n{total}")

    def everything():
        return [project.rows(table, "n") for table in ("raw.t", "raw.bare", "raw.kept", "total")]

    project.run()
    before = everything()
    for table in ("t", "bare", "kept"):
        execute(f"update {table} set n = 9 where id = 1; delete from {table} where id = 2")
        execute(f"insert into {table} values (4, 4)")
    bad, after = project.run(), everything()
    project.call("undo", "p")
    assert everything() == before
    execute("insert into other values (1)")
    project.run(code=BLOCKED, says=["was undone"])
    project.run("--redo", bad["id"])
    assert everything() == after
    execute("drop table t; create table t(id integer, n integer primary key); insert into t values (1, 5), (1, 6)")
    project.run()
    project.call("undo", "p")
    assert everything() == after
    execute("insert into t values (1, 7)")
    project.run()
    assert project.rows("total", "n") == [("18",)]
