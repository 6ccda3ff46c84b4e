"""Edits of a mirror and of its source that must neither show what a rule keeps back nor lose a history's versions."""

import pytest
from support.differences import by_hand
from support.mirrors import MIRROR, copied

from loadstone.testing.project import BLOCKED

PEOPLE = """
    create table t(id integer primary key, phone varchar(8)); insert into t values (1, '555-0101'), (2, '555-0102');
    create table u(id integer primary key)"""
CALLS = "\noutputs: {calls: {warehouse_sql: select phone as number from raw.t}}"
REFRESH = ("--full-refresh", "--only", "t", "--allow-shrink")


def rule(project, keys, outputs=""):
    project.pipeline(MIRROR % f", rules: {{t: {{{keys}}}}}" + outputs)


@pytest.mark.parametrize(
    ("before", "after", "options"),
    [
        ("", "hash: [phone]", ()),
        ("mode: history", "mode: history, drop: [phone]", REFRESH),
        ("mode: history", "drop: [phone]", REFRESH),
    ],
)
def test_the_run_that_first_keeps_a_column_back_saves_it_nowhere(project, lite, monkeypatch, before, after, options):
    monkeypatch.setenv("LOADSTONE_HASH_KEY", "a-long-key-for-the-test")
    lite(PEOPLE)
    rule(project, before, CALLS)
    project.run()
    rule(project, after, CALLS)
    assert "555-01" not in project.call("run", "p", "--dry-run", *options)
    run = project.root / ".loadstone/store/p/runs" / project.run(*options)["id"]
    assert [it.suffix for it in (run / "undo").iterdir()] == [".json"]
    project.call("undo", "p", code=BLOCKED, says=["`drop` or `hash`"])
    for table in ("raw.t", "raw._loadstone_seen_t") if before else ("raw.t",):
        assert project.rows(f"{table} where phone like '555-%'", "id") == []


def test_a_column_does_not_slip_past_its_rule_in_a_view_or_a_renamed_table(project, lite):
    lite(f"{PEOPLE}; create view v as select phone from u, t; create table shops(phone text)")
    rule(project, "drop: [phone]")
    assert len(project.run(code=BLOCKED, says=["`v` has `phone`", "`allow: [t.phone]`"])["problems"]) == 1
    project.pipeline(MIRROR % ", rules: {t: {drop: [phone]}, v: {allow: [t.phone]}}")
    project.run()
    lite("alter table t rename to former")
    project.run(code=BLOCKED, says=["`former` has `phone`"])
    lite("create table t(id integer primary key, phone text); drop table u")
    project.run(code=BLOCKED, says=["`former` has `phone`", "`v` cannot be read: no such table"])
    rules = ", except: [v], rules: {t: {drop: [%s]}, former: {allow: [t.phone]}}"
    project.pipeline(MIRROR % rules % "phone")
    project.run()
    project.pipeline(MIRROR % rules % "phone, id")
    project.run(code=BLOCKED, says=["`former` has `id`"])


@pytest.mark.parametrize("kind", ["sqlite", "duckdb"])
def test_what_is_made_from_a_dropped_column_blocks(project, lite, kind):
    made = """
        create table t(id integer primary key, phone text, word text default 'phone',
            area text generated always as (substr("phone", 1, 3)) virtual, twice integer generated always as (2 * id));
        create table u(id integer primary key); create view harmless as select id from u;
        create view inner_one as select phone as tel from "t"; create view v as select tel as x from inner_one"""
    if kind == "duckdb":
        project.connect("app", {"conn_type": "duckdb", "host": "warehouse.duckdb"})
        by_hand(project, made)
    else:
        lite(made)
    project.pipeline(MIRROR % ", except: [inner_one], rules: {t: {drop: [phone]}}")
    said = ["`t` computes `area` from", "`v` computes `x` from `phone`"]
    assert len(project.run(code=BLOCKED, says=said)["problems"]) == 2
    project.pipeline(MIRROR % ", except: [inner_one], rules: {t: {drop: [phone, area]}, v: {allow: [t.phone]}}")
    project.run()


def test_only_a_generated_columns_own_formula_counts_in_sqlite(project, lite):
    lite("""
        create table t(id integer primary key on conflict replace, phone unsigned big int check (phone > 0),
            twice generated always as (2 * (id)), -- not from phone,
            [the area] decimal(3, 0) as (substr(cast(phone as text), 1, 3)), 'tail' as (phone % 10)) without rowid""")
    project.pipeline(MIRROR % ", rules: {t: {drop: [phone]}}")
    project.run(code=BLOCKED, says=["`t` computes `the area` and `tail` from"])


def test_postgresql_tells_which_views_read_a_dropped_column(project, app):
    app("""
        create table t(id int, phone text, area text generated always as (left(phone, 3)) stored)
            partition by list (id);
        create table part partition of t default;
        create view harmless as select id, count(*) over () from t; create view above_harmless as table harmless;
        create view renamed as select phone as tel from t;
        create materialized view above as select upper(tel) as x from renamed;
        create view whole as select id, to_json(t) as doc from t; create view of_area as select area as x from t;
        create view of_part as select phone as tel from part;
        create function tel() returns text language sql stable as 'select min(phone) from t';
        create view called as select tel()""")
    project.pipeline(MIRROR % ", except: [renamed], rules: {t: {drop: [phone]}}")
    blocked = [it["message"].split("`")[1] for it in project.run(code=BLOCKED)["problems"]]
    assert blocked == ["above", "called", "of_area", "of_part", "t", "whole"]


def test_a_copy_never_overwrites_its_source(project):
    project.connect("app", {"conn_type": "duckdb", "host": "warehouse.duckdb"})
    project.pipeline(MIRROR % ", into: main, rules: {t: {drop: [phone]}}")
    by_hand(project, PEOPLE)
    project.run("--adopt", code=BLOCKED, says=["main.t would overwrite a table of the source"])
    assert project.rows("t", "count(phone)") == [("2",)]


def test_a_lost_history_is_rebuilt_from_its_companion(project, lite):
    lite(PEOPLE)
    rule(project, "mode: history")
    project.run()
    lite("update t set phone = null where id = 1")
    project.run()
    versions = project.rows("raw.t", "id", "phone", "_valid_from", "_valid_to")
    for damage, command in (("drop table", ("verify", "p", "--repair")), ("delete from", ("run", "p"))):
        by_hand(project, f"{damage} raw.t")
        project.call(*command)
        assert project.rows("raw.t", "id", "phone", "_valid_from", "_valid_to") == versions
    by_hand(project, "drop table raw.t", "drop table raw._loadstone_seen_t")
    project.run(code=BLOCKED, says=["companion"])
    project.run("--full-refresh")
    assert len(copied(project, "t")) == 2


def test_a_copy_becomes_a_history_that_takes_longer_texts(postgres_project, app):
    project = postgres_project
    app(PEOPLE)
    project.run()
    project.pipeline(MIRROR % ", rules: {t: {mode: history}, u: {mode: history}}")
    project.run("--full-refresh", "--only", "u", code=BLOCKED, says=[" ".join(REFRESH)])
    project.run(*REFRESH)
    app("alter table t alter phone type varchar(20); update t set phone = '+1 555-0101'; insert into u values (1)")
    project.run()
    assert len(copied(project, "t")) == 4
    assert project.rows("pg_index where indisprimary and indrelid = 'raw.u'::regclass", "1") == []


def test_undo_gives_a_history_its_versions_back(project, lite):
    lite(PEOPLE)
    rule(project, "mode: history")
    project.run()
    lite("update t set phone = null")
    project.run()
    rule(project, "")
    project.run(*REFRESH)
    project.call("undo", "p")
    assert len(copied(project, "t")) == 4
