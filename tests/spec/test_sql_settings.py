"""`${NAME}` in SQL."""

import hashlib
import json
import os
import sqlite3
from contextlib import closing

import pytest

from loadstone import sql_settings
from loadstone.destinations.bigquery import dialect as bigquery
from loadstone.destinations.redshift import dialect as redshift
from loadstone.spec.project import Project
from loadstone.spec.queries import query_facts

AWKWARD = "it's \\'; $date ${X} -- %s"


@pytest.mark.parametrize(
    ("written", "wanted"),
    [
        ("select ${A}, ${B:-x;'y}::text -- ${C}", "select 'v', 'x;''y'::text -- ${C}"),
        ("from ${A}.t join t_${A} on a = ${A}, ${A} x", "from v.t join t_v on a = 'v', v x"),
        ("select 1 from ${A} order by 1, ${A}", "select 1 from v order by 1, 'v'"),
        ("from ${A}${A} where a in (1, ${A})", "from vv where a in (1, 'v')"),
        ("from t join u on a is distinct from ${A}", "from t join u on a is distinct from 'v'"),
        ("select trim(both from ${A}) from f(1, ${A})", "select trim(both from 'v') from f(1, 'v')"),
    ],
)
def test_a_setting_is_a_value_or_part_of_a_name(written, wanted):
    os.environ["A"] = "v"
    assert sql_settings.bind(written, {}).strip() == wanted


def test_each_dialect_escapes_in_its_own_way():
    os.environ["A"] = "a\\'b;"
    assert sql_settings.bind("${A}", {}, bigquery.literal).strip() == r"'a\\\'b;'"
    assert sql_settings.bind("${A}", {}, redshift.literal).strip() == r"'a\\''b;'"


@pytest.mark.parametrize(
    "pipeline",
    [
        """outputs: {t: {sql: "select 'a${SALT}' as x"}}""",
        """outputs: {t: {warehouse_sql: 'select * from "${SALT}".x'}}""",
        """outputs: {t: {sql: select 1, when: "select '${SALT:-a}' = 'a'"}}""",
        """outputs: {t: {sql: select 1, checks: {c: "from t where '${SALT}' = ''"}}}""",
        """sources: {s: {file: a.csv, where: "a = '${SALT}'"}}\noutputs: {t: {sql: from s}}""",
        """sources: {s: {file: a.csv, columns: {a: {parse: "'${SALT}'"}}}}\noutputs: {t: {sql: from s}}""",
        """sources: {s: {connection: c, query: "select '${SALT}'"}}\noutputs: {t: {sql: from s}}""",
    ],
)
def test_lint_refuses_a_setting_inside_quotes(project, pipeline):
    project.pipeline(pipeline)
    project.call("lint", code=2, says=["${SALT} is inside quotes"])


def test_settings_work_in_every_piece_of_sql(either_project):
    project = either_project
    with closing(sqlite3.connect(project.root / "shop.db")) as shop:
        shop.executescript("create table items_eu as select 'a' as name")
    project.connect("shop", {"conn_type": "sqlite", "host": "shop.db"})
    project.write("pipelines/t.sql", "select md5(name || ${SALT}) as hashed, salt from s_${REGION}")
    project.pipeline("""
        sources:
          s_eu:
            connection: shop
            query: select name, ${SALT} as salt from items_${REGION}
            columns: {name: {parse: "value || ${SUFFIX:-!}"}, salt: text}
            where: salt = ${SALT}
        outputs:
          t:
            sql: t.sql
            table: ${REGION}.t
            when: select length(${SALT}) > 3
            checks: {salted: "from t where salt <> ${SALT}"}
          w:
            warehouse_sql: select hashed, cast(${SALT} as text) as salt from ${REGION}.t
            checks: {salted: "select * from w where salt <> ${SALT}"}
    """)
    project.call("lint")
    os.environ.update(SALT=AWKWARD, REGION="eu")
    project.run()
    assert project.rows("w", "hashed", "salt") == [(hashlib.md5(f"a!{AWKWARD}".encode()).hexdigest(), AWKWARD)]
    os.environ["REGION"] = "eu; drop table w"
    project.call("run", "p", code=2)


def test_locks_and_lineage_see_the_real_tables():
    os.environ["SCHEMA"] = "Raw"
    assert query_facts("select ${UNSET} from ${SCHEMA}.orders").tables == {"raw.orders"}


def test_a_value_that_is_no_name_is_refused(project):
    os.environ["SCHEMA"] = "a b"
    project.pipeline("outputs: {t: {warehouse_sql: 'select * from ${SCHEMA}.x'}}")
    project.run(code=2, says=["${SCHEMA}", "no plain name"])


@pytest.mark.parametrize("key", ["sql", "warehouse_sql"])
def test_a_value_does_not_become_the_name_of_a_column(project, key):
    os.environ["SALT"] = "pepper"
    project.pipeline("outputs: {t: {%s: 'select md5(${SALT})'}}" % key)  # noqa: UP031
    assert "pepper" not in json.dumps(project.run(code=2, says=["Name it with `as`"]))


def test_another_salt_is_an_edit_and_a_missing_one_is_not(project):
    project.write("2026-03-01.csv", "id\n1\n")
    project.pipeline("""
        sources: {s: {file: "{date}.csv"}}
        outputs: {t: {sql: "select md5(id || ${SALT}) as id from s", mode: append}}
    """)
    os.environ["SALT"] = "one"
    project.run("--date", "2026-03-01")
    before = Project.find(project.root).job("p").recipes()
    os.environ["SALT"] = "two"
    assert Project.find(project.root).job("p").recipes() != before
    assert "--stale" in project.call("status", "p")
    del os.environ["SALT"]
    assert "--stale" not in project.call("status", "p")
    project.run("--date", "2026-03-01", code=2, says=["${SALT} has no value"])


def test_a_setting_that_is_a_number_compares_as_one(project):
    with closing(sqlite3.connect(project.root / "shop.db")) as shop:
        shop.executescript("create table s (id, n); insert into s values (1, 5), (2, 5), (3, 500)")
    project.connect("shop", {"conn_type": "sqlite", "host": "shop.db"})
    project.pipeline("""
        sources: {s: {connection: shop, query: "select id from s group by id having sum(n) < ${MOST:-100}"}}
        outputs:
          t: {sql: "select id, id * ${RATE:-1.195} as x, ${ZIP:-00501} as zip from s where id >= ${LEAST:-1.4}"}
    """)
    project.run()
    assert project.rows("t", "id", "x", "zip") == [("2", "2.390", "00501")]
