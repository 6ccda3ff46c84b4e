from textwrap import dedent, indent

import pytest

from loadstone.testing.project import BLOCKED, FAILED

ROWS = "[{'id': 1, 'name': 'a'}, {'id': 2, 'name': None}]"


@pytest.fixture
def load(project):
    def run(body, keys="", *arguments, parameters="", **expected):
        project.write("pipelines/mine.py", f"def rows({parameters}):\n{indent(dedent(body).strip(), '    ')}\n")
        project.pipeline(
            f"sources:\n  s: {{python: 'mine.py:rows', {keys}}}\noutputs:\n  t: {{sql: from s, mode: replace}}\n"
        )
        return project.run(*arguments, **expected)

    return run


@pytest.mark.parametrize(
    "body",
    [
        f"return {ROWS}",
        f"yield from {ROWS}",
        f"yield []; yield {ROWS}",
        "return {'id': [1, 2], 'name': ['a', None]}",
        f"import pyarrow; return pyarrow.Table.from_pylist({ROWS})",
        f"import pyarrow; return pyarrow.Table.from_pylist({ROWS}).to_reader(1)",
        f"import pandas; return pandas.DataFrame({ROWS}).set_index('id')",
        f"import polars; return polars.LazyFrame({ROWS})",
        "import pandas; yield pandas.DataFrame([{'id': 1, 'name': 'a'}]); yield {'id': 2}",
        "import collections; Row = collections.namedtuple('Row', 'id name'); return [Row(1, 'a'), Row(2, None)]",
        "import dataclasses as d; Row = d.make_dataclass('Row', ['id', 'name']); return [Row(1, 'a'), Row(2, None)]",
        f"row = {{}}\nfor each in {ROWS}:\n    row.update(each)\n    yield row",
    ],
)
def test_every_kind_of_rows(load, project, body):
    load(body)
    assert project.rows("t", "id + 0", "name") == [("1", "a"), ("2", None)]


def test_values_keep_their_types(load, project):
    load("""
        import datetime, decimal
        yield {"price": decimal.Decimal("1234567890123456.78"), "day": datetime.date(2026, 3, 1), "on": True}
    """)
    assert project.rows("t", "price + 0", "day + 1", 'not "on"') == [("1234567890123456.78", "2026-03-02", "false")]


@pytest.mark.parametrize(
    "body",
    [
        "return [{'id': 1}, {'id': 'x'}, {'id': 2.5}]",
        "return [{'id': 1}, (2,), None]",
        "import pandas; return pandas.DataFrame({'id': [1, 'x', 2.5]})",
        "import polars; yield polars.DataFrame({'id': [1.0, 1.5]}); yield polars.DataFrame({'id': ['x']})",
    ],
)
def test_rows_meet_the_contract(load, project, body):
    load(body, "columns: {id: integer}, max_rejected: 2")
    assert project.rows("t", "id") == [("1",)]
    assert [each["line"] for each in project.rejects()] == [2, 3]


def test_it_is_given_the_run(load, project):
    project.connect("shop", "http://me@shop.example.com")
    body = "print('hello'); run.warn('slow'); yield {'day': run.window.date, 'login': run.connections['shop'].login}"
    record = load(body, "", "--date", "2026-03-01", parameters="run")
    assert project.rows("t", "day", "login") == [("2026-03-01", "me")]
    assert [each["message"] for each in record["warnings"]] == ["slow"]


@pytest.mark.parametrize(
    ("body", "code", "says"),
    [
        ("yield from ({'id': n} for n in range(15000))\nraise OSError('lost')", FAILED, "pipelines/mine.py:3"),
        ("yield {'id': 1}\nraise SystemExit(0)", FAILED, "SystemExit"),
        ("pass", FAILED, "returned nothing"),
        ("return 'id'", FAILED, "of type str"),
        ("return []", BLOCKED, "allow_empty"),
    ],
)
def test_a_function_that_fails_publishes_nothing(load, project, body, code, says):
    load("return [{'id': 7}]")
    load(body, code=code, says=[says])
    assert project.rows("t", "id") == [("7",)]


@pytest.mark.parametrize(("said", "code"), [("", 2), (", windowed: true", 0), (", windowed: false", 0)])
def test_a_window_that_is_read_in_another_file_must_be_declared(project, said, code):
    project.write("pipelines/days_client.py", "def get(run):\n    yield {'day': run.window.date}\n")
    project.write("pipelines/f.py", "import days_client\ndef fetch(run):\n    return days_client.get(run)\n")
    project.pipeline(f"sources: {{s: {{python: 'f.py:fetch'{said}}}}}\noutputs: {{t: {{sql: from s, mode: replace}}}}")
    project.run(code=code, says=["`windowed: true`"] if code else [])
