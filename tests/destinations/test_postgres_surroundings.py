"""What a database's owner may put around a table: triggers, rules, policies, publications and other schemas."""

import uuid

import pytest
from support.postgres import execute

from loadstone.testing.deliveries import APPEND, DAILY, MERGE, SNAPSHOT, WINDOW, day, define, deliver, table
from loadstone.testing.project import FAILED


def trigger(when, body):
    return (
        f"create function hook() returns trigger language plpgsql as $$begin {body}; end$$;"
        f"create trigger hook {when} on t for each row execute function hook()"
    )


def load_twice(project, url, mode, between, **options):
    define(project, DAILY, mode)
    project.run(*day(project, 1, "a=1", "b=1"))
    execute(url, between)
    return project.run(*day(project, 1, "a=2", "b=1", "c=2"), **options)


@pytest.mark.parametrize(
    ("mode", "hook"),
    [
        *((mode, trigger("before delete", "return null")) for mode in ("mode: replace", APPEND, WINDOW)),
        *((mode, trigger("before insert", "return null")) for mode in ("mode: replace", MERGE)),
        (APPEND, "create rule hook as on delete to t do instead nothing"),
        (APPEND, trigger("after delete", "insert into t values (old.*); return null")),
        (APPEND, trigger("after insert", "delete from t where id = 'c'; return null")),
        (
            APPEND,
            trigger("after insert", "delete from t where id = 'c'; return null").replace(
                "trigger hook after insert on t", "constraint trigger hook after insert on t initially deferred"
            ),
        ),
        (MERGE, trigger("before update", "return null")),
        (MERGE, trigger("before update", "return old")),
        (MERGE, "create rule hook as on update to t do instead nothing"),
    ],
)
def test_a_change_that_is_swallowed_fails_the_load(postgres_project, postgres_url, mode, hook):
    load_twice(postgres_project, postgres_url, mode, hook, code=FAILED, says=[" hook"])
    assert table(postgres_project) == "a=1 b=1"


@pytest.mark.parametrize("mode", ["mode: replace", MERGE])
@pytest.mark.parametrize(
    "hook",
    [
        trigger("before insert or update", "new.day = '2000-01-01'; return new"),
        "create table log (id text);" + trigger("after insert or delete", "insert into log values (''); return null"),
        "create trigger hook before update on t for each row execute function suppress_redundant_updates_trigger()",
    ],
)
def test_a_trigger_that_keeps_and_drops_no_row_may_stay(postgres_project, postgres_url, mode, hook):
    load_twice(postgres_project, postgres_url, mode, hook)
    postgres_project.run("--date", "2026-03-01")
    assert table(postgres_project) == "a=2 b=1 c=2"


def test_a_snapshot_needs_no_new_delivery_on_an_unchanged_row(postgres_project, postgres_url):
    define(postgres_project, SNAPSHOT, MERGE)
    deliver(postgres_project, "s.csv", "a,2026-03-01,1")
    postgres_project.run("--date", "2026-03-01")
    execute(postgres_url, trigger("before update", "if new.n = old.n then return null; end if; return new"))
    assert postgres_project.run("--date", "2026-03-02")["outputs"]["t"]["unchanged"] == 1


def test_a_trigger_on_a_warehouse_sql_table_is_noticed(postgres_project, postgres_url):
    postgres_project.pipeline("outputs: {t: {warehouse_sql: 'select random() as n'}}")
    postgres_project.run()
    execute(postgres_url, trigger("before insert", "return null"))
    postgres_project.run(code=FAILED, says=["the trigger hook"])
    assert postgres_project.rows("t", "count(*)") == [("1",)]


@pytest.fixture
def plain_user(project, postgres_url):
    name = f"loader_{uuid.uuid4().hex}"
    execute(postgres_url, f"create user {name}; grant all on schema public to {name}")
    project.connect("warehouse", postgres_url.replace("postgres@", f"{name}@"))
    return name


@pytest.mark.parametrize("mode", ["mode: replace", MERGE])
@pytest.mark.parametrize(
    ("policies", "hides_rows"),
    [
        (["for select using (true)", "for insert with check (true)"], True),
        (["using (n > 1 or id = 'b') with check (true)"], True),
        (["using (true)", "as restrictive using (id <> 'a') with check (true)"], True),
        (["using (true) with check (n > 0)"], False),
        (["using (current_user like 'loader%')", "to postgres using (false)"], False),
    ],
)
def test_a_policy_must_let_every_row_through(project, postgres_url, plain_user, mode, policies, hides_rows):
    secure = "alter table t enable row level security, force row level security;"
    secure += ";".join(f"create policy p{number} on t {text}" for number, text in enumerate(policies))
    load_twice(project, postgres_url, mode, secure, **({"code": FAILED, "says": ["policy"]} if hides_rows else {}))
    expected = [("a", 1), ("b", 1)] if hides_rows else [("a", 2), ("b", 1), ("c", 2)]
    assert execute(postgres_url, "select id, n from t order by id") == expected


@pytest.mark.parametrize("mode", ["mode: replace", APPEND, MERGE])
def test_a_database_that_publishes_all_its_tables_can_be_loaded(postgres_project, postgres_url, mode):
    load_twice(postgres_project, postgres_url, mode, "create publication everything for all tables")
    assert table(postgres_project) == "a=2 b=1 c=2"


def test_a_users_own_published_table_is_not_altered(postgres_project, postgres_url):
    execute(postgres_url, "create table t (id text); create publication everything for all tables")
    define(postgres_project)
    deliver(postgres_project, "s.csv", "a,2026-03-01,1")
    postgres_project.run(code=FAILED, says=["replica identity"])


def test_a_schema_that_comes_to_the_front_moves_nothing(postgres_project, postgres_url):
    project = postgres_project
    define(project, DAILY, APPEND, more="total: {warehouse_sql: select sum(n) as n from t}")
    project.run(*day(project, 1, "a=1"))
    execute(postgres_url, "create schema authorization current_user; create table t (n integer)")
    define(project, SNAPSHOT, "table: newer", name="newer")
    deliver(project, "s.csv", "x,2026-03-01,9")
    project.run(name="newer")
    project.run(*day(project, 2, "b=2"))
    assert (table(project, "public.t"), table(project, "postgres.newer")) == ("a=1 b=2", "x=9")
    assert project.rows("public.total", "n") == [("3",)]


def test_a_column_without_equality_can_be_merged_into(postgres_project, postgres_url):
    execute(postgres_url, "create table t (id text, details json)")
    define(postgres_project, DAILY, MERGE, sql="select id, {n: n} as details from s")
    postgres_project.run(*day(postgres_project, 1, "a=1", "b=1"))
    report = postgres_project.run(*day(postgres_project, 2, "a=1", "b=2"))["outputs"]["t"]
    assert (report["unchanged"], report["updated"]) == (1, 1)


def test_new_tables_grant_nothing_to_supabases_web_roles(postgres_project, postgres_url):
    roles = "anon, authenticated, service_role"
    execute(postgres_url, "; ".join(f"create role {role}" for role in roles.split(",")))
    execute(postgres_url, f"alter default privileges in schema public grant all on tables to {roles}")
    grants = (
        "select distinct table_name::text, grantee::text from information_schema.table_privileges "
        "where table_schema = 'public' and grantee <> 'postgres'"
    )
    postgres_project.pipeline(
        "outputs:\n  t: {sql: select 1 as n}\n  total: {warehouse_sql: select sum(n) as n from t}"
    )
    postgres_project.run()
    kept = {(name, "service_role") for name in ("t", "total", "_loadstone_ledger")}
    assert set(execute(postgres_url, grants)) == kept
    execute(postgres_url, "grant select on t to anon")
    postgres_project.pipeline("outputs:\n  t: {sql: 'select 2 as n, 3 as added'}")
    postgres_project.run("--full-refresh")
    assert set(execute(postgres_url, grants)) == {*kept, ("t", "anon")}
