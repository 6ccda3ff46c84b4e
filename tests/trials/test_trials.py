"""`loadstone test`, and the same from pytest."""

import os
import re
from datetime import date
from decimal import Decimal
from textwrap import dedent

import psycopg
import pytest

from loadstone.scaffold.project import example_names, make_project
from loadstone.testing import trial, written_tests
from loadstone.testing.project import FAILED, INVALID

MERGED = """
    sources: {s: {file: "in/{date}.csv", columns: {id: integer, n: {type: decimal, precision: 38, scale: 20}}}}
    outputs: {t: {sql: select * from s, mode: merge, key: [id]}}
"""


def check(project, pipeline, tests, *arguments, **wanted):
    project.pipeline(pipeline)
    project.write("tests/p.yaml", dedent(tests).lstrip("\n"))
    return project.call("test", *arguments, **wanted)


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("example", example_names())
def test_each_example_passes_its_tests_without_settings(project, example):
    make_project(project.root, example)
    (project.root / ".env").unlink()
    assert "With no file" not in project.call("test", says=["passed"])


def test_a_new_project_passes_its_workflow(project):
    make_project(project.root, None)
    commands = re.findall(r"run: loadstone (\w+)", (project.root / ".github/workflows/loadstone.yml").read_text())
    assert commands == ["lint", "test"]
    for command in commands:
        project.call(command)


def test_a_failure_shows_the_rows_to_the_last_digit_and_the_other_tests_go_on(project):
    tests = """
        off by a digit:
          - given: {s: [{id: 1, n: 12345678.00000000000000000001}, {id: 2, n: 5}, {id: 3, n: 5}]}
            expect: {t: [{n: 12345678.00000000000000000002}, {n: 5}]}
        starts empty:
          - {given: {s: [{id: 4}]}, expect: {t: [{id: 4, n: null}]}}
    """
    says = ["tests/p.yaml:3", "1 row missing, 2 unexpected", "00000000000000000001", "1 test passed, 1 failed"]
    check(project, MERGED, tests, code=FAILED, says=says)


@pytest.mark.parametrize(
    ("run", "said"),
    [
        ("given: {s: [{id: x}]}, expect: {t: []}", "status is blocked"),
        ("given: {s: [{id: 1}]}, status: blocked", "status is published"),
        ("given: {s: [{id: 1}]}, rejected: {s: 1}", "rejected 0 rows"),
        ("given: {s: [{id: x}]}, status: blocked, says: shrink", "No error or warning"),
        ("given: {s: [{id: 1}]}, expect: {t: [{idd: 1}]}", "Did you mean `id`"),
        ("given: {s: [{id: 1}]}, expect: {t: [{id: true}]}", "1 row missing"),
    ],
)
def test_each_expectation_can_fail(project, run, said):
    check(project, MERGED, f"x: [{{{run}}}]", code=FAILED, says=[said])


def test_lint_and_test_tell_each_wrong_line(project):
    tests = """
        nothing:
          - {given: {s: []}, expect: {}}
        wrong:
          - expcet: {}
          - given: {ss: []}
          - given: {s: nowhere.csv}
          - date: 2999-01-01
          - expect: {u: []}
          - tables: {t: []}
          - tables: {o: {columns: {id: int}}}
          - given: {s: [1]}
        no runs: 5
    """
    project.write("tests/q.yaml", "x: []")
    says = [*(f"tests/p.yaml:{line}:" for line in (1, *range(4, 13))), "asserts nothing", "no pipeline `q`"]
    check(project, MERGED, tests, code=INVALID, says=says)
    project.call("lint", code=INVALID, says=says)


def test_new_files_are_loaded_once_and_corrected(project):
    pipeline = """
        sources:
          s:
            file: "s3://${BUCKET}/{partner}/*.csv"
            only_new: true
            on_change: correction
            decimal_mark: ","
            columns: {partner: text, n: {type: decimal, from: Net Amount}}
        outputs: {t: {sql: select * from s, mode: append}}
    """
    project.write("tests/fixed.csv", "Net Amount;other\n1.200,50;x\n")
    tests = """
        x:
          - given: {s: {a/1.csv: [{net_amount: 1.25}]}}
          - given: {s: [{partner: b, n: 2}]}
          - status: unchanged
          - given: {s: {a/1.csv: tests/fixed.csv}}
            expect: {t: [{partner: a, n: 1200.50}, {partner: b, n: 2}]}
    """
    check(project, pipeline, tests)


def test_a_csv_file_with_no_contract_gives_text(project):
    pipeline = "{sources: {s: {file: in.csv}}, outputs: {t: {sql: 'select typeof(id) as kind, id from s'}}}"
    check(
        project,
        pipeline,
        "x: [{given: {s: [{id: 007}, {id: 1.50}]}, expect: {t: [&a {kind: VARCHAR, id: 007}, {<<: *a, id: 1.50}]}}]",
    )


@pytest.mark.parametrize("columns", ["{}", "{id: integer, n: decimal, at: timestamp}"])
def test_a_querys_cursor_picks_from_the_rows_and_sees_deletes(project, columns):
    pipeline = f"""
        sources: {{s: {{query: "select * from ${{APP}}.c", connection: app, cursor: at, columns: {columns}}}}}
        outputs: {{t: {{sql: select * from s, mode: merge, key: [id], delete_missing: true}}}}
    """
    project.write(
        "tests/c.csv", "id,n,at\n1,1.50,2025-01-01 00:00:00\n2,2,2025-01-01 00:00:00\n3,3,2025-01-02 00:00:00\n"
    )
    tests = """
        x:
          - given: {s: tests/c.csv}
          - given: {s: [{id: 1, n: 9, at: 2025-01-01T00:00}, {id: 3, n: 4, at: 2025-01-03T00:00}]}
            expect: {t: [{id: 1, n: 1.5}, {id: 3, n: 4}]}
    """
    check(project, pipeline, tests)


def test_records_within_others_and_hashes_with_no_key(project):
    pipeline = """
        sources:
          orders:
            http: /orders
            connection: shop
            params: {since: "{cursor}"}
            cursor: version
            records: data
            columns: {id: integer, version: integer, email: {hash: true}, tags: json}
          lines: {within: orders, records: items, columns: {order_id: {type: integer, from: parent.id}, sku: text}}
          refunds:
            within: orders
            http: /orders/{parent.id}/refunds
            columns: {order_id: {type: integer, from: parent.id}, amount: decimal}
        outputs:
          o: {sql: "select *, length(email) as digits from orders", mode: merge, key: [id]}
          l: {sql: select * from lines, mode: children, parent: o, parent_key: [order_id]}
          r: {sql: select * from refunds, mode: children, parent: o, parent_key: [order_id]}
    """
    project.write(
        "tests/answer.json", '{"data": [{"id": 1, "version": 3, "email": "a@b", "tags": {"x": 1, "y": [2]}}]}'
    )
    tests = """
        x:
          - given:
              orders: [{id: 1, version: 1, items: [{sku: a}, {sku: b}]}, {id: 2, version: 2, items: [{sku: c}]}]
              refunds: [{parent.id: 1, amount: 1}, {order_id: 2, amount: 2}]
          - given: {orders: tests/answer.json, lines: [{order_id: 1, sku: d}]}
            expect:
              o: [{id: 1, email: a@b, digits: 64, tags: {y: [2], x: 1}}, {id: 2}]
              l: [{order_id: 1, sku: d}, {order_id: 2, sku: c}]
              r: [{order_id: 2, amount: 2}]
    """
    check(project, pipeline, tests)
    stray = "x: [{given: {orders: [{id: 1, version: 1}], refunds: [{amount: 1}]}, rejected: 0}]"
    check(project, pipeline, stray, code=INVALID, says=["Add `parent.id`"])


@pytest.mark.parametrize("on", [[], ["--on", "warehouse"]], ids=["duckdb", "postgres"])
def test_nothing_real_is_read_or_written(project, postgres_url, tmp_path, on):
    def catalog():
        tables = "select relnamespace::regnamespace::text, relname from pg_class order by 1, 2"
        queries = [tables, "select nspname from pg_namespace order by 1", "table raw.t", "table rates", "table u"]
        return [[it for it in real.execute(sql) if "pg_t" not in str(it[0])] for sql in queries]

    project.connect("warehouse", postgres_url)
    project.write("loadstone.yaml", f"store: {tmp_path}/store")
    project.write("pipelines/f.py", "def rows():\n    return [{'id': 100}]\n")
    project.pipeline("outputs: {rates: {sql: select 1000 as rate}}", name="up")
    pipeline = f"""
        schedule: {{after: up}}
        sources: {{s: {{python: "f.py:rows", columns: {{id: integer}}}}}}
        outputs:
          t: {{sql: select * from s, table: "${{SCHEMA}}.t"}}
          u: {{sql: select * from s, table: public.u}}
          total:
            warehouse_sql: >
              with w as (select id from U) select ${{SCHEMA}}.t.id * rates.rate as n
              from ${{SCHEMA}}.t join w using (id), public.rates
            checks: {{small: "select * from total, rates where n < rate"}}
          here: {{sql: select * from s, file: "{tmp_path}/out.csv"}}
        then: [{{shell: echo >> ran}}]
    """
    project.pipeline(pipeline)
    os.environ["SCHEMA"] = "raw"
    project.run("--downstream", name="up")
    assert project.rows("${SCHEMA}.t", "id") == [("100",)]
    tests = """
        x:
          - given: {s: [{id: 2}]}
            tables: {rates: [{rate: 1.5}]}
            expect: {t: [{id: 2}], total: [{n: 3}], here: [{id: 2}]}
          - {tables: {rates: []}, expect: {total: []}}
        a table that is not given is not there:
          - {given: {s: [{id: 2}]}, status: failed, says: rates}
    """
    project.write("tests/p.yaml", dedent(tests).lstrip("\n"))
    with psycopg.connect(postgres_url, autocommit=True) as real:
        before = catalog(), files_in(tmp_path), files_in(project.root)
        project.call("test", "p", *on, says=["2 tests passed"])
        del os.environ["SCHEMA"]
        project.call("test", "p", *on, says=["2 tests passed"])
        assert (catalog(), files_in(tmp_path), files_in(project.root)) == before
        assert real.execute("select n from total").fetchall() == [(100_000,)]


def test_on_redshift_with_a_recursive_query(project, redshift):
    pipeline = """
        sources: {s: {file: in.csv, columns: {n: integer}}}
        outputs:
          t: {sql: select * from s, table: raw.t}
          up_to:
            warehouse_sql: >
              with recursive r(n) as (select n from raw.t union all select n + 1 from r, ends where n < last)
              select n from r
    """
    tests = "x: [{given: {s: [{n: 1}]}, tables: {ends: [{last: 2}]}, expect: {up_to: [{n: 1}, {n: 2}]}}]"
    check(project, pipeline, tests, "--on", "warehouse")


@pytest.mark.parametrize("on", [[], ["--on", "warehouse"]], ids=["duckdb", "postgres"])
def test_a_mirror_copies_the_given_tables(project, postgres_url, on):
    project.connect("warehouse", postgres_url)
    project.connect("app", postgres_url)
    pipeline = """
        mirror:
          connection: app
          tables: [shop.people, shop.orders, shop.other]
          into: ${SCHEMA}
          rules: {people: {hash: [email], drop: [phone], where: id > 0, table: persons}, other: {drop: [x]}}
        outputs: {total: {warehouse_sql: "select sum(n) as n from ${SCHEMA}.orders"}}
    """
    tests = """
        x:
          - given: {people: [{id: 0}, {id: 1, email: a@b}], orders: [{id: 1, n: 1.5}, {id: 2, n: 2}]}
          - given: {orders: [{id: 2, n: 2.25}]}
            expect: {people: [{id: 1, email: a@b}], "${SCHEMA}.orders": [{id: 2}], total: [{n: 2.25}]}
          - {given: {orders: []}, expect: {orders: []}}
    """
    check(project, pipeline, tests, *on)
    misspelt = "x: [{given: {orders: [{n: 1}]}, expect: {ordres: []}}]"
    check(project, pipeline, misspelt, code=INVALID, says=["tests/p.yaml:1", "Did you mean `orders`"])
    with psycopg.connect(postgres_url) as real:
        assert not real.execute("select 1 from pg_tables where schemaname !~ '^(pg_|information_)'").fetchall()


def test_a_function_gets_no_connection(project):
    project.connect("app", "sqlite:///app.db")
    project.write("pipelines/f.py", "def rows(run):\n    return [{'at': run.connections['app'].id}]\n")
    check(project, "outputs: {t: {python: 'f.py:rows'}}", "x: [status: failed]", code=INVALID, says=["cannot use"])


def test_from_pytest(project):
    project.pipeline("""
        sources: {s: {file: "in/{date}.csv", columns: {day: date, n: decimal}}}
        outputs: {t: {sql: "select day, n * ${RATE} as n from s", mode: append}}
    """)
    day = date(2025, 3, 1)
    with trial("p", project=project.root) as p:
        assert p.run(date=day, settings={"RATE": 1.5}, given={"s": [{"day": day, "n": 0.1}]}).published == 1
        assert p.rows("t") == [{"day": day, "n": Decimal("0.15")}]
        with pytest.raises(AssertionError, match=r"unexpected.*0\.15"):
            p.run(date=day, expect={"t": []})
    assert "RATE" not in os.environ
    project.write("tests/p.yaml", "x: [{settings: {RATE: 2}, given: {s: [{n: 1}]}, expect: {t: [{n: 3}]}}]")
    [test] = written_tests(project=project.root)
    with pytest.raises(AssertionError, match=r"tests/p\.yaml:1"):
        test.run()


@pytest.mark.parametrize(
    ("last", "option", "outcome"),
    [
        ("{id: Total, n: 70.50}", "", "expect: {t: [{id: A1}, {id: A2}, {id: A3}]}"),
        ("{id: Total, n: 70.50}", "totals: none,", "expect: {t: [{id: A1}, {id: A2}, {id: A3}, {id: Total}]}"),
        ("{n: 70.50}", "", "status: blocked, says: looks like a total"),
        ("{id: Exported by the shop}", "", "status: blocked, says: looks like a note"),
    ],
)
def test_given_rows_are_checked_for_totals_and_notes_as_a_file_is(project, last, option, outcome):
    pipeline = f"""
        sources: {{s: {{file: s.csv, {option} columns: {{id: text, n: decimal}}}}}}
        outputs: {{t: {{sql: select * from s}}}}
    """
    rows = [("A1", "10.25"), ("A2", "20.25"), ("A3", "40")]
    inline = ", ".join([*(f"{{id: {key}, n: {n}}}" for key, n in rows), last])
    fields = dict(it.split(": ") for it in last.strip("{}").split(", "))
    project.write(
        "tests/s.csv", "\n".join(map(",".join, [("id", "n"), *rows, (fields.get("id", ""), fields.get("n", ""))]))
    )
    tests = f"""
        inline: [{{given: {{s: [{inline}]}}, {outcome}}}]
        file: [{{given: {{s: tests/s.csv}}, {outcome}}}]
    """
    check(project, pipeline, tests, says=["2 tests passed"])
