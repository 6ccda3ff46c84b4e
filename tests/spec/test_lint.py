"""A wrong pipeline is told with its line, its cause and the right way."""

import json

import jsonschema
import pytest
from ruamel.yaml import YAML

from loadstone.scaffold.project import example_names
from loadstone.scaffold.schema import pipeline_schema
from loadstone.testing.deliveries import APPEND, DAILY, MERGE, NEW_FILES, SNAPSHOT, WINDOW, define
from loadstone.testing.project import INVALID

SUMS = "select id, sum(n) as n from s group by id"


def test_all_mistakes_are_told_at_once(project):
    project.pipeline("""
        timezone: Europe/Londn
        schedule: 61 * * * *
        sources:
          s:
            file: in/{dat}.csv
            max_rejcted: 1%
            columns:
              a: {type: intger, requird: true}
          other: {fiel: x.csv}
        outputs:
          t: {sql: select 1, checks: {some: {min_row: 1}}}
        retries: {delay: 5 minutes}
    """)
    lines = project.call("lint", code=INVALID).err.splitlines()
    told = " ".join(lines).split("error: pipelines/p.yaml:")[1:]
    expected = [
        (1, "`Europe/London`"),
        (2, "five cron fields"),
        (5, "`date`"),
        (6, "`max_rejected`"),
        (8, "`integer`"),
        (8, "`required`"),
        (9, "`file`"),
        (11, "`min_rows`"),
        (12, "5m"),
    ]
    assert len(told) == len(expected)
    for problem, (line, fix) in zip(told, expected, strict=True):
        assert problem.startswith(f"{line}: ")
        assert fix in problem


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("sources: [", "not valid YAML"),
        ("- a list", "no pipeline"),
        ("", "`outputs` is missing"),
        ("outputs:\n  t: {sql: select 1}\n  t: {sql: select 2}", "p.yaml:3: `t` is given twice"),
        ("outputs:\n  t: {sql: totals.sql}", "no totals.sql"),
        ("outputs:\n  t: {python: 'mine.py:rows'}", "no mine.py"),
        ("outputs:\n  t: {sql: select $data}", "`$date`"),
        ("outputs:\n  t:\n    sql: select '{date}'", "$date, with no quotes"),
        ("outputs:\n  t: {sql: select 1; select 2}", "several statements"),
        ("outputs:\n  t: {sql: selec 1}", "p.yaml:2"),
        ("outputs:\n  t: {sql: select 1, file: '{{ ds }}.csv'}", "no templating"),
        ("outputs:\n  t: {sql: select 1, file: out.xlsx}", ".parquet"),
        ("outputs:\n  t: {sql: from u}\n  u: {sql: select 1}", "above it"),
        ("outputs:\n  t: {warehouse_sql: select 1}\n  u: {sql: from t}", "only in the warehouse"),
        ("outputs:\n  t: {warehouse_sql: select * from u}\n  u: {sql: select 1}", "as it was before this run"),
        ("schedule: {after: p}\noutputs:\n  t: {sql: select 1}", "wait for each other"),
        ("schedule: {after: q}\noutputs:\n  t: {sql: select 1}", "no pipeline `q`"),
        ("description: " + "[" * 5000, "nested more than"),
        ("a: &a [*a]", "nested more than"),
        ("a0: &a0 [1, 1]\n" + "\n".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]" for n in range(40)), "aliases expand"),
        ("#" * 2_000_000, "larger than"),
    ],
    ids=lambda value: value[:30],
)
def test_a_wrong_file(project, text, says):
    project.pipeline(text)
    project.call("lint", code=INVALID, says=[says])


@pytest.mark.parametrize(
    ("shape", "alternative"),
    [
        ({"source": DAILY}, "`mode: window`"),
        ({"source": NEW_FILES, "output": "mode: replace"}, "`mode: append` or `mode: merge`"),
        ({"source": NEW_FILES, "output": WINDOW}, "`mode: append` or `mode: merge`"),
        ({"source": SNAPSHOT, "output": APPEND}, "only_new"),
        ({"source": SNAPSHOT, "output": WINDOW}, "{date}"),
        ({"source": DAILY, "output": MERGE, "sql": SUMS}, "warehouse_sql"),
        ({"source": DAILY, "output": MERGE, "sql": f"with x as ({SUMS}) select * from x"}, "warehouse_sql"),
        ({"source": DAILY, "output": MERGE, "sql": "select id, sum(n) over () as n from s"}, "warehouse_sql"),
        (
            {"source": DAILY, "output": "publish: false", "sql": SUMS, "more": f"u: {{sql: from t, {MERGE}}}"},
            "warehouse_sql",
        ),
        ({"source": DAILY, "output": "file: out.csv"}, "Put {date}"),
        ({"source": DAILY, "output": "file: 'out/{date:%Y-%m}.csv'"}, "Put {date}"),
        ({"source": DAILY, "output": APPEND, "top": "schedule: '@hourly'"}, "{start}"),
        ({"source": "file: 'in/{date:%Y-%m}.csv'", "output": APPEND}, "coarser"),
        ({"source": "file: 'in/{date:%d}.csv'", "output": "mode: merge"}, "`key`"),
        ({"source": DAILY, "output": "file: 'out/{date:%Y%M%d}.csv'"}, "Put {date}"),
        (
            {"source": "file: '{start}.csv'", "output": "file: 'o/{start:%F-%I}.csv'", "top": "schedule: '@hourly'"},
            "comes round",
        ),
        ({"output": APPEND, "sql": "from s where day = $date", "top": "schedule: '@hourly'"}, "$start and $end"),
        ({"source": "file: 'in/*.csv'", "output": "file: ./in/totals.csv"}, "another folder"),
        ({"source": "file: 'in/**/*.csv'", "output": "file: in/a/b/totals.csv"}, "another folder"),
        ({"output": "file: out.csv", "more": "u: {sql: from s, file: ./out.csv}"}, "both write"),
        ({"output": "key: [id]"}, "mode: merge"),
        ({"output": "mode: merge, key: [idd]"}, "Did you mean `id`"),
        ({"sql": "select * from ss"}, "Did you mean `s`"),
        ({"sql": "select dy from s"}, "day"),
        ({"more": "u: {sql: from s, table: t}"}, "`when`"),
        ({"more": "S: {sql: from s}"}, "table: S"),
    ],
)
def test_what_would_go_wrong_in_silence_is_refused(project, shape, alternative):
    define(project, **shape)
    project.call("lint", code=INVALID, says=["p.yaml:", alternative])


@pytest.mark.parametrize(
    "shape",
    [
        {"source": DAILY, "output": MERGE, "sql": "from s qualify row_number() over (partition by id order by n) = 1"},
        {"source": DAILY, "output": WINDOW, "sql": "select day, sum(n) as n from s group by day"},
        {"source": SNAPSHOT, "output": MERGE, "sql": SUMS},
        {"source": "file: '*.csv'", "output": "file: out/totals.csv"},
        {"source": "file: 'march/{date:%d}.csv'", "output": "file: '2026/{date:%m%d}.csv'"},
        {"source": NEW_FILES, "output": APPEND, "sql": "from s where n > 0 union all from s where n < 0"},
        {"source": SNAPSHOT, "output": WINDOW, "sql": "select * from s where day = $date; -- one day"},
        {"source": "file: 'in/{date:%Y-%m}.csv'", "output": APPEND, "top": "schedule: '@monthly'"},
        {"source": "file: '${FOLDER}/s.csv'", "sql": "with s2 as (from s) select '$5; --' as price from s2, range(2)"},
    ],
)
def test_what_is_safe_passes(project, shape):
    define(project, **shape)
    project.call("lint", says=["no problem"])


def test_two_increments_cannot_be_joined(project):
    project.pipeline("""
        sources:
          a: {file: a/*.csv, only_new: true}
          b: {query: select 1, connection: shop, cursor: changed}
        outputs:
          t: {sql: select * from a join b using (id), mode: merge, key: id}
    """)
    project.call("lint", code=INVALID, says=["joins a and b", "warehouse_sql"])


@pytest.mark.parametrize(
    ("part", "other", "mode"),
    [(NEW_FILES, SNAPSHOT, APPEND), (NEW_FILES, DAILY, MERGE), (DAILY, SNAPSHOT, APPEND)],
)
def test_a_union_cannot_repeat_or_miss_its_other_side(project, part, other, mode):
    def define_with(sql):
        outputs = f"outputs:\n  x: {{sql: {sql}, publish: false}}\n  t: {{sql: from x, {mode}}}"
        project.pipeline(f"sources:\n  a: {{{part}}}\n  b: {{{other}}}\n{outputs}")

    define_with("from a left join b using (id)")
    project.call("lint")
    define_with("from a union all from b")
    project.call("lint", code=INVALID, says=["p.yaml:6", "`union`", "warehouse_sql"])


def test_a_function_that_reads_the_window_through_another_needs_a_mode(project):
    functions = "def fetch(run):\n    return [{'day': run.window.date}]\ndef rows(run):\n    return %s\n"
    project.pipeline("sources: {s: {python: 'f.py:rows'}}\noutputs: {t: {sql: from s}}")
    project.write("pipelines/f.py", functions % "[]")
    project.call("lint")
    project.write("pipelines/f.py", functions % "fetch(run)")
    project.call("lint", code=INVALID, says=["needs a `mode`"])


def test_two_pipelines_cannot_share_a_table(project):
    define(project)
    define(project, name="q")
    project.call("lint", code=INVALID, says=["q.yaml", "`p` and `q`"])
    define(project, name="q", top="to: other")
    project.call("lint")


def test_defaults_fill_in_and_a_wrong_one_is_told(project):
    project.write("loadstone.yaml", "defaults: {timezone: Asia/Tokyo}\n")
    project.pipeline("outputs:\n  t: {sql: select 1 as n}")
    assert project.run("--date", "2026-03-02")["window"]["start"] == "2026-03-01T15:00:00Z"
    project.write("loadstone.yaml", "kep: 3d\n")
    project.call("lint", code=INVALID, says=["loadstone.yaml:1", "`keep`"])


@pytest.mark.parametrize("example", example_names())
def test_the_examples_pass_lint_and_the_editors_schema(project, example):
    project.call("init", "--example", example)
    project.call("lint")
    text = (project.root / f"pipelines/{example}.yaml").read_text()
    schema = json.loads((project.root / "pipelines" / text.splitlines()[0].partition("$schema=")[2]).read_text())
    jsonschema.validate(YAML(typ="safe").load(text), schema)


@pytest.mark.parametrize("source", [{"file": "x", "max_rejcted": 1}, {"file": "x", "columns": {"a": "intger"}}, {}])
def test_the_schema_refuses_what_lint_refuses(source):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"sources": {"s": source}, "outputs": {"t": {"sql": "from s"}}}, pipeline_schema())
