"""What one part of Loadstone has decided holds in every other: the command and Python, a source and its stand-in."""

import json

import pytest
from support.api import Reply

from loadstone.spec.queries import query_facts
from loadstone.testing.deliveries import APPEND, DAILY, NEW_FILES, day, define, deliver
from loadstone.testing.project import BLOCKED, FAILED


def test_a_stand_in_for_an_api_is_read_with_the_apis_options(project):
    project.write("in.txt", "export of today\nbetrag|name\n1.234|NA\n2,5|Käse\n".encode("cp1252"))
    project.pipeline("""
        sources:
          s:
            http: https://api.invalid/export
            decimal_mark: ","
            nulls: [NA]
            encoding: cp1252
            delimiter: "|"
            header_row: 2
            columns: {betrag: {type: decimal, scale: 3}, name: text}
        outputs: {t: {sql: select * from s}}
    """)
    project.run("--source", "s=in.txt")
    assert project.rows("t", "betrag", "name") == [("1234.000", None), ("2.500", "Käse")]


@pytest.mark.parametrize(
    "value",
    [
        "transaction_timestamp()",
        "statement_timestamp()",
        "now()",
        "current_date",
        "localtimestamp",
        "get_current_timestamp()",
        "age(day)",
        "cast('today' as date)",
        "random()",
        "gen_random_uuid()",
        "our_own_rate(day)",
        "(select max(n) from read_csv('rates.csv'))",
    ],
)
def test_a_query_that_may_give_other_rows_is_not_taken_for_repeatable(value):
    assert not query_facts(f"select {value} as x from t").is_repeatable


def test_warehouse_sql_is_built_again_only_if_it_may_differ(either_project):
    project = either_project
    deliver(project, "in/a.csv", "a,2026-03-01,1")
    plain = (
        "select day, count(*) as n, round(sum(n) / 2, 1) as half, rank() over (order by day) as r from t group by day"
    )
    more = f"plain: {{warehouse_sql: '{plain}'}}\nseen: {{warehouse_sql: 'select transaction_timestamp() as x from t'}}"
    define(project, NEW_FILES, APPEND, more=more)
    project.run()
    before = project.rows("seen", "x")
    assert [each["status"] for each in project.run()["outputs"].values()][1:] == ["unchanged", "published"]
    assert project.rows("seen", "x") != before


@pytest.fixture
def ledger(project):
    """The newest version of the ledger of a pipeline that has written one file."""
    define(project, DAILY, "file: 'out/{date}.csv'")
    project.run(*day(project, 1, "a=1"))
    return max((project.root / ".loadstone/store/p/ledger").iterdir())


@pytest.mark.parametrize("name", ["{}.json.bak", "{} (copy).json", "notes.txt", "000000000099.json"])
def test_a_copy_beside_the_ledger_of_files_does_no_harm(project, ledger, name):
    ledger.with_name(name.format(ledger.stem)).write_bytes(ledger.read_bytes())
    project.run(*day(project, 2, "b=2"))
    assert sorted(each.name for each in (project.root / "out").iterdir()) == ["2026-03-01.csv", "2026-03-02.csv"]


@pytest.mark.parametrize("content", ["", "{", "[]", json.dumps({"format": 1, "editions": 3})])
def test_a_damaged_ledger_of_files_is_named_and_its_hint_works(project, ledger, content):
    ledger.write_text(content)
    project.run(*day(project, 2, "b=2"), code=FAILED, says=[ledger.name, "delete it"])
    assert not (project.root / "out/2026-03-02.csv").exists()
    ledger.unlink()
    project.run(*day(project, 2, "b=2"))
    assert (project.root / "out/2026-03-02.csv").read_text().endswith("b,2026-03-02,2\n")


def test_a_renamed_file_does_not_let_a_rewrite_lose_its_rows(project):
    define(project, NEW_FILES, "file: 'out/{date}.csv'")
    deliver(project, "in/a.csv", "a,2026-03-01,1")
    project.run("--date", "2026-03-01")
    (project.root / "in/a.csv").rename(project.root / "in/renamed.csv")
    deliver(project, "in/b.csv", "b,2026-03-01,2")
    project.run("--date", "2026-03-01", code=BLOCKED, says=["holds the rows of earlier files"])
    assert (project.root / "out/2026-03-01.csv").read_text().endswith("a,2026-03-01,1\n")


@pytest.mark.parametrize(("encoding", "word"), [("cp874", "รถ"), ("koi8_r", "её"), ("gbk", "学校")])
def test_a_short_word_in_a_declared_code_page_is_not_taken_for_utf8(project, encoding, word):
    project.write("in.csv", f"name\n{word}\n".encode(encoding))
    project.pipeline(f"sources: {{s: {{file: in.csv, encoding: {encoding}}}}}\noutputs: {{t: {{sql: from s}}}}")
    project.run(code=BLOCKED, says=["valid both as UTF-8 and in its `encoding`"])


@pytest.mark.parametrize("sent_as", ["utf-8", "shift_jis"])
def test_an_api_that_says_utf8_is_believed_if_its_text_is(project, api, sent_as):
    api.on("/a", Reply("name\n東京\n".encode(sent_as), headers={"Content-Type": "text/csv; charset=utf-8"}))
    project.pipeline(f"sources: {{s: {{http: '{api.url}/a', encoding: shift_jis}}}}\noutputs: {{t: {{sql: from s}}}}")
    project.run()
    assert project.rows("t", "name") == [("東京",)]
