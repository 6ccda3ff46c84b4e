"""A run's rejects in pages, and as a download."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from loadstone.connections import Connections
from loadstone.errors import Invalid
from loadstone.report.links import Links
from loadstone.report.reject_pages import RejectPages
from loadstone.report.rejects import rows_of
from loadstone.spec.project import Project

PEOPLE = """
    sources:
      s:
        file: s.csv
        max_rejected: 9
        columns: {mail: {type: text, personal: true}, born: {type: date, personal: true}, n: integer}
    outputs: {t: {sql: from s}}
"""


@pytest.mark.parametrize("skip", [0, 1, 1024, 1499, 1500, 2600, 4000, 7999, 8000, 9000])
def test_skipping_passes_over_batches_groups_and_files(tmp_path, skip):
    files = [tmp_path / "a.parquet", tmp_path / "b.parquet"]
    for place, file in enumerate(files):
        lines = range(4000 * place, 4000 * (place + 1))
        table = pa.table({"line": lines, "record": [json.dumps({"n": "x"})] * len(lines)})
        pq.write_table(table, file, row_group_size=1500)
    assert [row["line"] for row in rows_of(files, skip=skip)] == [*range(skip, 8000)]


@pytest.fixture
def pages(project):
    project.pipeline(PEOPLE)
    rows = ["a@private,2000-01-01,1", "b@private,2000-01-01,many", "c@private,private,3", "d@private,1,2,3,4"]
    project.write("s.csv", "\n".join(["mail,born,n", *rows, "e@private,2000-01-01,5"]))
    run = project.run()["id"]
    return lambda: RejectPages.of(Project.find(project.root), Connections(), "p", run)


def test_pages_and_the_download_hide_personal_values(project, pages):
    for shown in (pages().render(99, Links("")), b"".join(pages().download()).decode()):
        assert ("is not a number" in shown, "private" in shown, "2000-01-01" in shown) == (True, False, False)
        assert shown.count("(hidden)") >= 5
    project.call("rejects", "p", "--json", says=["b@private"])


@pytest.mark.parametrize(
    "edited", [PEOPLE.replace("sql:", "sqll:"), "outputs: {t: {sql: select 1}}"], ids=["broken", "gone"]
)
def test_they_are_refused_when_nothing_says_what_is_personal(project, pages, edited):
    project.pipeline(edited)
    with pytest.raises(Invalid, match="which values are personal"):
        pages()
