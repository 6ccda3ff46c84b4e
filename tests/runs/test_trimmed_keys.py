"""Text with a type of its own stays as it is, and a key that was stored trimmed does not come in a second time."""

import json

import pytest

from loadstone.testing.project import BLOCKED

DECLARED = ", columns: {code: text, note: text}"


def load(project, codes, *options, columns="", sql="select * from s", **expected):
    project.write("in.json", json.dumps([{"code": code, "note": " "} for code in codes]))
    project.pipeline(f"""
        sources: {{s: {{file: in.json{columns}}}}}
        outputs: {{t: {{sql: "{sql}", mode: merge, key: [code]}}}}
    """)
    project.run(*options, **expected)
    return [code for (code,) in project.rows("t", "code")]


def test_keys_that_differ_in_space_stay_apart(either_project):
    load(either_project, ["A", ""])
    assert load(either_project, ["A ", "  B"]) == ["", "  B", "A", "A "]


@pytest.mark.parametrize("columns", ["", ", columns: {code: {trim: false}}"])
def test_a_key_that_was_stored_trimmed_blocks_until_the_table_is_rebuilt(either_project, columns):
    project = either_project
    load(project, ["A\t", "B"], columns=DECLARED)
    assert load(project, ["B", "B ", " C"], columns=columns) == [" C", "A", "B", "B "]
    assert len(load(project, ["A\t"], columns=columns, code=BLOCKED, says=["trimmed", "--full-refresh"])) == 4
    assert load(project, ["A\t", "B"], "--full-refresh", columns=columns) == ["A\t", "B"]
    assert load(project, ["B "], columns=columns) == ["A\t", "B", "B "]


@pytest.mark.parametrize(
    ("sql", "code"),
    [
        ("select md5(c) as code from (select code as c from s)", "A "),
        ("select coalesce(code, 'none') as code from s", ""),
        ("select * from s", "A\u3000"),
    ],
)
def test_a_key_that_hides_its_space_blocks_too(project, sql, code):
    load(project, [code], columns=DECLARED, sql=sql)
    assert len(load(project, ["B"], sql=sql)) == 2
    assert len(load(project, [code], sql=sql, code=BLOCKED, says=["trimmed"])) == 2
    assert len(load(project, [code], columns=DECLARED, sql=sql)) == 2


def test_an_adopted_row_is_known_by_its_trimmed_text(either_project):
    project = either_project
    project.write("in/a.json", '[{"code": "A ", "note": ""}]')
    project.pipeline(f"sources: {{s: {{file: in/a.json{DECLARED}}}}}\noutputs: {{t: {{sql: from s}}}}", name="old")
    project.run(name="old")
    (project.root / "pipelines/old.yaml").unlink()
    project.pipeline("sources: {s: {file: in/*, only_new: true}}\noutputs: {t: {sql: from s, mode: append}}")
    project.run("--adopt", code=BLOCKED, says=["doubled"])
