"""No view shows a column that a rule keeps back, whatever rule the view has itself."""

import pytest
from support.mirrors import MIRROR, copied

from loadstone.mirror.view_columns import columns_from
from loadstone.testing.project import BLOCKED

PEOPLE = """
    create table t(id integer primary key, phone text, mail text); insert into t values (1, '555', 'a@example.com');
    create view below as select id, phone as tel, mail as address from t;
    create view v(n, a, b) as select id, tel, upper(address) from below"""


@pytest.fixture(params=["app", "lite", "duckdb"])
def source(request, project):
    if request.param != "duckdb":
        return request.getfixturevalue(request.param)
    import duckdb

    project.connect("app", {"conn_type": "duckdb", "host": "app.duckdb"})

    def execute(sql):
        with duckdb.connect(project.root / "app.duckdb") as session:
            session.execute(sql)

    return execute


def test_a_views_own_rule_does_not_cover_a_column_that_is_kept_back_later(project, source, monkeypatch):
    def rules(of_t, of_v):
        project.pipeline(MIRROR % f", except: [below], rules: {{t: {{{of_t}}}, v: {{{of_v}}}}}")

    monkeypatch.setenv("LOADSTONE_HASH_KEY", "a-long-key-for-the-test")
    source(PEOPLE)
    rules("drop: [phone]", "drop: [a]")
    project.run()
    assert copied(project, "v") == [{"n": 1, "b": "A@EXAMPLE.COM"}]
    for of_t in ("drop: [phone, mail]", "drop: [phone], hash: [mail]"):
        rules(of_t, "drop: [a]")
        project.run(code=BLOCKED, says=["`v` computes `b` from `mail`", "`allow: [t.mail]`"])
    rules(of_t, "allow: [t.phone]")
    project.run(code=BLOCKED, says=["`allow: [t.phone, t.mail]`"])
    rules(of_t, "drop: [a], hash: [b]")
    project.run()
    assert len(copied(project, "v")[0]["b"]) == 64


@pytest.mark.parametrize("source", ["lite", "duckdb"], indirect=True)
def test_a_column_that_came_after_a_view_is_traced_through_its_star(project, source):
    source("create table t(id integer primary key); create view below as select * from t; alter table t add phone text")
    source("create view v as select phone as tel from below")
    project.pipeline(MIRROR % ", except: [below], rules: {t: {drop: [phone]}}")
    project.run(code=BLOCKED, says=["`v` computes `tel` from `phone`"])


@pytest.mark.parametrize("source", ["lite", "duckdb"], indirect=True)
def test_a_generated_column_is_traced_though_its_table_is_left_out(project, source):
    source("""
        create table t(id integer primary key, phone text, area text generated always as (substr(phone, 1, 3)) virtual);
        create view v as select id, area from t""")
    project.pipeline(MIRROR % ", except: [t], rules: {t: {drop: [phone]}}")
    project.run(code=BLOCKED, says=["`v` computes `area` from `phone`"])


def test_an_immutable_function_reads_a_table_only_if_it_names_one_or_builds_its_query(project, app):
    app("""
        create table t(id int primary key, phone text); create table "all days"(day date);
        create function year_of(date) returns int language sql immutable as 'select extract(year from $1)::int';
        create view years as select year_of(day) from "all days";
        create function whole() returns t language sql immutable as 'table t';
        create view named as select whole()::text;
        create function top(name text, out found text) language plpgsql immutable
            as $$ begin execute 'select max(phone) from ' || name into found; end $$;
        create view built as select top('t')""")
    project.pipeline(MIRROR % ", rules: {t: {drop: [phone]}}")
    assert [it["message"].split("`")[1] for it in project.run(code=BLOCKED)["problems"]] == ["built", "named"]


def test_only_duckdb_numbers_a_repeated_name():
    assert columns_from("phone", "select * from t", ["phone", "phone_2"], "sqlite") == {"phone"}


def test_what_cannot_be_traced_in_postgresql_is_allowed_column_by_column(project, app):
    app(f"""{PEOPLE};
        create function fixed() returns text language sql immutable as 'select min(phone) from t';
        create function twice(int) returns int language sql immutable as 'select 2 * $1';
        create view called as select fixed(); create view above as table called;
        create view as_text as select query_to_xml('table t', true, true, '')::text as doc;
        create view chosen as select id from t where phone like '5%';
        create view plain as select twice(id), id::text || 1 as word from t;
        create view joined as select a.id, (select max(tel) from below) as top from t a join t b using (id)""")
    unsure = ["above", "as_text", "called", "chosen"]

    def blocked(dropped):
        allowing = ", ".join(f"{it}: {{allow: [t.phone, joined.top]}}" for it in unsure)
        rules = f"t: {{drop: [{dropped}]}}, joined: {{drop: [top]}}, {allowing}"
        project.pipeline(MIRROR % f", except: [below, v], rules: {{{rules}}}")
        return [it["message"].split("`")[1] for it in project.run(code=BLOCKED)["problems"]]

    project.pipeline(MIRROR % ", except: [below, v], rules: {t: {drop: [phone]}}")
    problems = project.run(code=BLOCKED, says=["`joined` computes `top`", "`chosen` may show `phone`"])["problems"]
    assert [it["message"].split("`")[1] for it in problems] == [*unsure, "joined"]
    assert blocked("phone, mail") == unsure[:3]


def test_a_partitioned_table_and_its_partition_are_traced_by_column(project, app):
    app("""
        create table t(id int, phone text, mail text) partition by list (id);
        create table part partition of t default""")
    rules = ", tables: [t, part], rules: {part: {drop: [%s]}, t: {drop: [phone]}}"
    project.pipeline(MIRROR % rules % "phone")
    project.run()
    project.pipeline(MIRROR % rules % "phone, mail")
    project.run(code=BLOCKED, says=["`t` has `mail`"])


@pytest.mark.parametrize(
    ("sql", "columns", "made"),
    [
        ("select id, count(*) from t group by id", "a b", ""),
        ("select t.id, phone from t where phone <> ''", "a b", "b"),
        ("select * from t", "id phone", "phone"),
        ("select * from u, t", "phone id phone_1", "phone phone_1"),
        ("select *, phone[:3] as area from t", "id phone area", "phone area"),
        ("select phone_1, id from (select * from u, t)", "a b", "a"),
        ("select phone, phone_1, id from (select u.phone, t.phone, id from u, t)", "a b c", "a b"),
        ("select to_json(unnamed_subquery), id from (select * from t)", "a b", "a"),
        ("select phone as x, x || 1, id from t", "a b c", "a b"),
        ("with c as (select phone as x, id from t), d as (select x as y, id from c) select y, id from d", "a b", "a"),
        ("select x, y from (select 1 as x, 2 as y union all select id, phone from t)", "a b", "b"),
        ("select x, y from (u join (select 1 as x, 2 as y union select id, phone from t) as s on true)", "a b", "b"),
        ("select 1, 2 union select phone, id from t", "a b", "a"),
        ("select to_json(p), p.id, p.to_json(), struct_pack(*), rowid from t as p", "a b c d e", "a c d e"),
        ("select id from t order by phone limit 1", "a", None),
        ("create view v(a, b) as select * from t", "a b", None),
        ("select * from (select upper(phone) from t)", "a", None),
        ("select * from u union select * from t", "a b", None),
        ("select 1 as x, 2 as phone union by name select phone, id from t", "a b c", None),
        ("select b from t as p(a, b)", "b", None),
        ("with c(a, b) as (from t) select b from c", "b", None),
        ("select * replace (phone as id) from t", "id phone", None),
        ("select columns('ph.*') from t", "a", None),
        ("select phone, phone.* from t", "phone area line", None),
        ("select * from (select phone, unnest(phone) as x from t)", "phone area line", None),
        ("select #2 from t", "a", None),
        ("select phone, value from t, json_each(phone)", "a b", None),
        ("select phone, x from t, lateral (select 1 as x union select phone)", "a b", None),
        ("select value from (unpivot t on phone)", "a", None),
        ("select from from", "a", None),
    ],
)
def test_a_views_sql_tells_which_columns_are_made_from_one(sql, columns, made):
    assert columns_from("phone", sql, columns.split(), "duckdb") == (made if made is None else {*made.split()})
