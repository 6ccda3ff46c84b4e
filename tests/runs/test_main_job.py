"""A file becomes a checked table, or nothing changes."""

import json
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta

import pytest

import loadstone
from loadstone.errors import Invalid
from loadstone.testing.deliveries import SNAPSHOT, define, deliver, table
from loadstone.testing.project import BLOCKED, FAILED, INVALID


@pytest.fixture
def loaded(either_project):
    define(either_project, output="checks: {small: select * from t where n > 100}")
    deliver(either_project, "s.csv", "a,2026-03-01,1")
    either_project.run()
    return either_project


@pytest.mark.parametrize(
    ("content", "told"),
    [
        ("id,day,n\nb,2026-03-01,2\nc,2026-03-01,oops\n", ["max_rejected", "s.csv", "oops", "loadstone rejects p"]),
        ("id,day,n\nb,2026-03-01,200\n", ["p.yaml:5", "`small`", "200"]),
        ("id,day,n\n", ["no rows", "allow_empty"]),
    ],
)
def test_bad_data_is_shown_and_changes_nothing(loaded, content, told):
    loaded.write("s.csv", content)
    loaded.call("run", "p", code=BLOCKED, says=[*told, "Nothing was changed"])
    assert table(loaded) == "a=1"


def test_a_missing_file_fails_and_changes_nothing(loaded):
    (loaded.root / "s.csv").unlink()
    assert loaded.run(code=FAILED, says=["s.csv"])["failed_step"] == "extract.s"
    assert table(loaded) == "a=1"


def test_a_store_that_cannot_be_written_still_gives_a_failed_record(project):
    define(project)
    project.write("blocker", "a file where the store's folder should be")
    project.write("loadstone.yaml", "store: blocker/store\n")
    record = project.run(code=FAILED, says=["blocker"])
    assert (record["status"], record["exit_code"], len(record["problems"])) == ("failed", FAILED, 1)


def test_a_source_that_loses_all_its_rows_does_not_empty_the_table(project):
    deliver(project, "s.csv", "a,2026-03-01,1")
    define(project)
    project.run()
    define(project, SNAPSHOT + ", where: n > 5")
    project.run(code=BLOCKED, says=["1 filtered"])
    define(project, SNAPSHOT + ", where: n > 5, allow_empty: true")
    project.run()
    assert table(project) == ""


@pytest.mark.parametrize(("budget", "code"), [("2", 0), ("1", BLOCKED), ("2%", 0), ("1.9%", BLOCKED)])
def test_the_reject_budget_is_exact(project, budget, code):
    define(project, f"{SNAPSHOT}, max_rejected: {budget}")
    deliver(project, "s.csv", *(f"{number},2026-03-01,{number if number > 1 else 'x'}" for number in range(100)))
    assert project.run(code=code)["sources"]["s"]["rejected"] == 2


def test_repeats_in_a_unique_column_are_shown_with_their_lines(project):
    project.pipeline("""
        sources:
          s: {file: '*.csv', columns: {id: {unique: true}}}
        outputs:
          t: {sql: from s}
    """)
    project.write("a.csv", "id,x\n1,x\n,x\n2,x\n")
    project.write("b.csv", "id,x\n,x\n3,x\n1,x\n")
    [problem] = project.run(code=BLOCKED)["problems"]
    assert [(row["file"], row["line"], row["value"]) for row in problem["rows"]] == [
        ("a.csv", 2, "1"),
        ("b.csv", 4, "1"),
    ]


@pytest.mark.parametrize("source", ["file: s.csv", "query: select 1, connection: shop"])
def test_source_reads_another_file_under_the_same_contract(project, source):
    define(project, source)
    deliver(project, "fixed/{copy} [1].csv", "z,2026-03-01,9")
    project.run("--source", "s=fixed/{copy} [1].csv")
    assert table(project) == "z=9"
    project.call("run", "p", "--source", "ss=x.csv", code=INVALID, says=["`s`"])


def test_a_setting_names_the_table(project):
    project.pipeline("outputs:\n  t: {sql: \"select 'a' as id, 1 as n\", table: '${STAGE}.t'}")
    project.run(code=INVALID, says=["STAGE", ".env"])
    project.write(".env", "STAGE=dev\n")
    project.run()
    assert table(project, "dev.t") == "a=1"


def test_data_cannot_steer_the_terminal(project):
    define(project)
    deliver(project, "s.csv", "[red]\x1b[2Jx,2026-03-01,1")
    assert "[red]\\x1b[2Jx" in project.call("run", "p")


def test_a_pipeline_built_in_python(project):
    deliver(project, "s.csv", "a,2026-03-01,1")
    source = loadstone.FileSource(file="s.csv", columns={"id": "text", "n": loadstone.Column(type="integer", min=1)})
    pipeline = loadstone.Pipeline(name="built", sources={"s": source}, outputs={"t": loadstone.Output(sql="from s")})
    record = loadstone.run(pipeline, project=project.root, date=date(2026, 3, 1))
    assert (record.status, record.published, table(project)) == ("published", 1, "a=1")
    wrong = {"t": loadstone.Output(sql="from s", mode="append")}
    with pytest.raises(Invalid, match="only_new"):
        loadstone.run(loadstone.Pipeline(name="built", sources={"s": source}, outputs=wrong), project=project.root)


@pytest.mark.parametrize("command", [["lint"], ["run", "p"], ["sql", "select 1"], ["status"]])
def test_everyday_commands_import_neither_airflow_nor_what_only_posix_has(project, command):
    define(project)
    deliver(project, "s.csv", "a,2026-03-01,1")
    script = (
        "import os, sys; sys.modules.update(dict.fromkeys(['airflow', 'fcntl', 'pwd', 'grp', 'resource', 'termios']));"
        "del os.fork, os.killpg, os.setsid, os.getuid; from loadstone.cli import main; main()"
    )
    done = subprocess.run([sys.executable, "-c", script, *command], cwd=project.root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_order_totals_example(project):
    project.call("init", "--example", "order_totals")
    project.call("run", "order_totals", says=["2031.05"])
    written = json.loads((project.root / "output/results.json").read_text())
    assert written == {"total_order_value": 2031.05, "average_order_value": 406.21, "order_count": 5}


def test_the_daily_sales_example_corrects_earlier_days(either_project):
    project, today = either_project, datetime.now(UTC).date()
    project.call("init", "--example", "daily_sales")
    assert project.run(name="daily_sales")["sources"]["sales"]["rejected"] == 3
    project.call("backfill", "daily_sales", "--from", today - timedelta(3), "--to", today - timedelta(2))
    assert loadstone.run("daily_sales", project=project.root).published == 7
    assert [row[1:] for row in project.rows("daily_sales", "sale_date", "orders", "total_amount")] == [
        ("5", "109.50"),
        ("5", "123.25"),
        ("4", "140.10"),
    ]


def test_init_overwrites_nothing(project):
    mine = project.write("pipelines/order_totals.yaml", "outputs:\n  t: {sql: select 1 as n}\n")
    project.call("init", "--example", "order_totals")
    assert "select 1" in mine.read_text()
    project.call("init", "--example", "order_total", code=INVALID, says=["`order_totals`"])
