"""`rejects` shows and exports what a run left out."""

import csv

import pytest

from loadstone.testing.project import INVALID

PIPELINE = """
    sources:
      s: {file: "*.csv", only_new: true, max_rejected: 9, columns: {id: text, n: integer}}
    outputs:
      t: {sql: select * from s, mode: append}
"""


@pytest.fixture
def loaded(project):
    project.pipeline(PIPELINE)
    project.write("a.csv", 'id,n\nok,1\n"=HYPERLINK(""x"")",-2.5\n@me,+1+1\nZoë,many\n=1,2,3\n')
    project.run()
    return project


def test_they_are_grouped_by_reason_with_the_commonest_first(loaded):
    out = loaded.call("rejects", "p", says=["rejected 4 rows", "many"]).out
    assert out.index("s.n is not a number: 2 rows") < out.index("has 3 fields, but the header has 2: 1 row")


def test_the_export_keeps_formulas_as_text(loaded):
    loaded.call("rejects", "p", "--csv", "fix.txt")
    with (loaded.root / "fix.txt").open(encoding="utf-8-sig", newline="") as file:
        rows = [(row["id"], row["n"], row["reject_line"], row["reject_text"]) for row in csv.DictReader(file)]
    assert rows == [
        ('\'=HYPERLINK("x")', "-2.5", "3", ""),
        ("'@me", "'+1+1", "4", ""),
        ("Zoë", "many", "5", ""),
        ("", "", "6", "'=1,2,3"),
    ]


def test_the_default_run_is_the_latest_that_read_rows(loaded):
    idle = loaded.run()["id"]
    assert [each["line"] for each in loaded.rejects()] == [3, 4, 5, 6]
    assert loaded.call("rejects", "p", "--run", idle, "--json").out == "[]\n"
    loaded.call("rejects", "q", code=INVALID, says=["no pipeline `q`"])
