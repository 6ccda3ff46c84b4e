"""A query may give the window a name of its own, and pick its rows by that name."""

from datetime import timedelta

import pytest

from loadstone.sources.query.spec import QuerySource
from loadstone.spec import window_aliases
from loadstone.spec.present_only import records_the_past, shows_only_the_present
from loadstone.spec.project import Project
from loadstone.spec.window_picks import Picks, asks_by_window, filters_by_window, picks_of, selects_by_window
from loadstone.testing.deliveries import APPEND, COLUMNS, MERGE, SNAPSHOT, define, deliver, table
from loadstone.testing.project import BLOCKED, INVALID

SPAN = "with span as (select $date as d) "
NAMINGS = [
    SPAN + "select {} from s, span where {}",
    "with span(d) as (select $date) select {} from s cross join span where {}",
    "with a as (select $date as x), b as (select x as d from a) select {} from s, b where {}",
    "with a as (select $date as d), b as (select * from a) select {} from s, b where {}",
    "with a as (select $date as x), b as (select (select x from a) as d) select {} from s, b where {}",
    "select {} from s, (select $date as d) where {}",
    "select {} from s, (select $date) as span(d) where {}",
    "select {} from s, (values ($date)) as span(d) where {}",
    "select {} from s, lateral (select $date as d) where {}",
    "select {} from (select * from s), (select 1 as one), (select $date as d) where {}",
]
LABELLINGS = [
    "select {} from (select $date as d, * from s) where {}",
    "with t as (select * replace ($date as d) from s) select {} from t where {}",
]
CONDITIONS = ["day = {0}", "day <= {0}", "day >= {0} and day < {0} + 1", "day > {0} - 7", "n > 0", "dayofweek({0}) = 1"]


def judged(sql):
    return asks_by_window(sql, {}), selects_by_window(sql, {}), picks_of(sql, {}, timedelta(1), {})


@pytest.mark.parametrize("naming", NAMINGS + LABELLINGS)
def test_a_name_is_judged_as_the_window_written_in_its_place(naming):
    for condition in CONDITIONS:
        written = f"select $date as d, sum(n) from s where {condition.format('$date')}"
        named = naming.format("d, sum(n)", condition.format("d"))
        assert filters_by_window(named, {}) == filters_by_window(written, {}), condition
        stays_a_label = naming in LABELLINGS and condition.startswith(("day <=", "dayofweek"))
        assert judged(named) == ((False, False, Picks()) if stays_a_label else judged(written)), condition


def test_a_subquery_for_the_window_is_a_pick():
    assert judged(SPAN + "select day from s where day = (select d from span)") == (True, True, Picks({"day"}))
    assert judged(SPAN + "select day from s where day <= (select d from span)") == (True, False, Picks())


@pytest.mark.parametrize(
    "query",
    [
        SPAN + "select s.* from s join span on day = d",
        SPAN + "select s.* from s join span using (d)",
        SPAN + "select s.* from span join s using (d)",
        SPAN + "select s.* from s natural join span",
        SPAN + "select d, (select sum(n) from s where day = d) as n from span",
        SPAN + "select (select sum(n) from s where s.d = span.d) as n from span",
        SPAN + "select * from s where day = (select max(d) from span)",
        SPAN + "select * from s where exists (select 1 from span where d = day)",
        "with days as (select date '2026-01-01' as d union select $date) select * from s where day in (from days)",
        "select s.* from generate_series($start, $end, interval 1 hour) as hours(h) join s on hour = h",
        "select s.* from unnest([$date, $date - 1]) as days(d) join s on day = d",
        "select $date as d, * from s where day = d",
        "select $date as day, sum(n) from s where day = $date",
        "select *, day = $date as is_today from s where is_today",
        "with t as (select *, $date - day as age from s) select * from t where age = 0",
        "with t as (select $date as d, * from s) select * from t join u using (id) where t.day = d",
        "with t as (select $date as d, * from s) select * from t where day between d - 6 and d",
        "select * from (select day, n from t union all select $date, n from s) where day = $date",
        "select * from s where case when dayofweek($date) = 1 then is_weekly else is_daily end",
        "select $date as d, count(*) filter (where day = $date) from s",
        "select $date as d, count(*) filter (where day = $date), count(*) from s",
        "select $date as d, count(*) filter (where at >= $start and at < $end), count(*) from s",
        "select id, sum(n) from s group by id having count(*) filter (where day > $date) > 0",
        "select * from s where day = any(array[$date, $date - 1])",
        "select * from s where len(list_filter(days, it -> it = $date)) > 0",
        SPAN + "select * from s, span where day = any(array[d, d - 1])",
        SPAN + "select * from span left join lateral (select sum(n) from s where day = span.d) as x on true",
        SPAN + "select * from span, (select sum(n) from s where day = d)",
        SPAN + "select (select sum(n) from s where id in (select id from t where day = span.d)) from span",
        SPAN + "select (select sum(n) from s where day between d - 6 and d) from span",
        "select n * rate from s, (select $date as d, rate from fx) where day = d",
        "select s.* from s join (values (date '2026-01-01'), ($date)) as days(d) on day = d",
    ],
)
def test_other_ways_to_filter_by_a_name(query):
    assert judged(query)[:2] == (True, True)


@pytest.mark.parametrize(
    ("totals", "is_picked"),
    [
        ("sum(case when day = $date then n end)", True),
        ("count_if(day = d), sum(case when day >= date_trunc('month', d) and day <= d then n end)", True),
        ("sum(case when day = $date then n end), sum(n)", False),
        ("sum(case when due between $date - 30 and $date then n end), sum(case when due < $date then n end)", False),
        ("n, sum(case when day = $date then n end) over ()", False),
        ("avg($date - day)", False),
    ],
)
def test_totals_pick_rows_if_each_takes_only_those_near_the_window(totals, is_picked):
    assert judged(f"{SPAN}select d, {totals} from s, span group by all")[:2] == (is_picked, is_picked)


def test_a_name_may_be_a_table_functions_argument():
    assert asks_by_window(SPAN + "select (select sum(n) from sales_on(d)) from span", {})


LABELLED = "with a as (select $date as day, * from s), b as (select $date as day, * from t) "


@pytest.mark.parametrize(
    "query",
    [
        SPAN + "select span.d, s.n from s, span where s.d > 0",
        SPAN + "select d, (select sum(n) from s where d > 0) from span",
        "select $date as day, n from s where day > '2020-01-01'",
        "select coalesce(day, $date) as day from s where day > opened",
        LABELLED + "select * from a where day is not null",
        LABELLED + "select * from a join b on a.day = b.day and a.id = b.id",
        LABELLED + "select * from a join b using (day, id)",
        LABELLED + "select * from a natural join b",
        LABELLED + "select * from a qualify row_number() over (partition by day, id order by day, n) = 1",
        LABELLED
        + "select * from (select *, rank() over (partition by day order by n) as place from a) where place = 1",
        LABELLED + "select * from (select * exclude (day) from a) join t using (id) where day > opened",
        LABELLED + "select * from a join prices p on a.id = p.id and a.day between p.since and p.until",
        LABELLED + "select * from (from a join prices using (id)) where day >= since and day < until",
        LABELLED + "select * from a asof join prices p on a.id = p.id and a.day >= p.since",
        LABELLED + "select * from calendar join a using (day)",
        LABELLED + "select id, sum(n) from a, calendar where date = day group by all",
        LABELLED + "select * from a where day not in (select date from holidays)",
        LABELLED + "select * from a where not exists (select 1 from holidays where date = day)",
        LABELLED + "select *, (select rate from rates where rates.date = a.day) from a",
        LABELLED + "select * from a where day = (select max(day) from a)",
        LABELLED + "select * from a where expires >= day",
        LABELLED + "select * from (select *, day - received as age from a) where age > 30",
        LABELLED + "select * from a qualify rank() over (partition by month(day) order by n) = 1",
        LABELLED + "select * from a, generate_series(day, day + 6, interval 1 day)",
        LABELLED + "select id, sum(n) from a where dayofweek(day) = 1 group by all",
        LABELLED + "select * from a, lateral (select rate from rates where rates.date = a.day)",
        LABELLED + "select * from a, (select * from t where day > opened)",
        LABELLED + "select day, count(*) filter (where received = day), count(*) from a group by all",
        "select $date as day, count(*) filter (where due > $date), count(*) from s",
        "select d, n * rate from s, (select $date as d, rate from fx)",
    ],
)
def test_a_label_stays_a_label(query):
    assert judged(query) == (False, False, Picks())


def test_names_that_each_use_the_last_one_twice_stay_small():
    steps = ", ".join(f"t{n + 1} as (select greatest(d, d) as d from t{n})" for n in range(40))
    assert filters_by_window(f"with t0 as (select $date as d), {steps} select * from s, t40 where day = d", {})


def backfill(project, first):
    deliver(project, "s.csv", f"a,2026-03-01,{first}", "b,2026-03-02,2")
    project.call("backfill", "p", "--from", "2026-03-01", "--to", "2026-03-02")


def test_a_refresh_loads_a_corrected_window_again(project):
    define(project, SNAPSHOT, APPEND, sql=NAMINGS[2].format("s.*", "day = d"))
    backfill(project, 1)
    deliver(project, "s.csv", "a,2026-03-01,5", "b,2026-03-02,2")
    project.run("--full-refresh")
    assert table(project) == "a=5 b=2"


def test_a_name_is_followed_from_one_output_to_the_next(project):
    outputs = """
      span: {sql: select $date as d from s limit 1, publish: false}
      t: {sql: "select s.* from s, span where day = d", mode: append}"""
    project.write("pipelines/p.yaml", f"sources:\n  s: {{{SNAPSHOT}}}\noutputs:{outputs}\n")
    backfill(project, 1)
    deliver(project, "s.csv", "a,2026-03-01,5", "b,2026-03-02,2")
    project.run("--full-refresh")
    assert table(project) == "a=5 b=2"


def test_a_refresh_keeps_the_past_of_rows_that_a_joined_query_labels(project):
    define(project, SNAPSHOT, APPEND, sql="select id, d as day, n from s, (select $date as d)")
    backfill(project, 1)
    project.run("--full-refresh", code=BLOCKED, says=["past windows"])


@pytest.mark.parametrize(
    ("sql", "more"),
    [
        ("select stock.* from stock join s on stock.id = s.id and stock.day >= s.day", ""),
        ("select stock.* from stock where day in (select day from s)", ""),
        ("select * from stock where day = $date", ""),
        ("select * from stock", ", when: select count(*) >= 0 from picked"),
    ],
)
def test_a_refresh_keeps_the_past_of_rows_that_an_earlier_output_labels(project, sql, more):
    outputs = f"""
      stock: {{sql: "select id, $date as day, n from s", publish: false}}
      picked: {{sql: select * from s where day = $date, publish: false}}
      t: {{sql: "{sql}", mode: append{more}}}"""
    project.write("pipelines/p.yaml", f"sources:\n  s: {{{SNAPSHOT}, columns: {COLUMNS}}}\noutputs:{outputs}\n")
    backfill(project, 1)
    before = table(project)
    deliver(project, "s.csv", "a,2026-03-01,5", "b,2026-03-02,2")
    project.run("--full-refresh", code=BLOCKED, says=["past windows"])
    assert "a=1" in before
    assert table(project) == before


def test_a_chain_of_outputs_is_parsed_a_few_times_each(project, monkeypatch):
    more = "\n".join(f"t{n + 1}: {{sql: select * from t{n or ''}, mode: append}}" for n in range(30))
    define(project, SNAPSHOT, APPEND, sql="select id, $date as day, n from s", more=more)
    parsed, parse = [], window_aliases.scopes_of
    monkeypatch.setattr(window_aliases, "scopes_of", lambda sql: parsed.append(sql) or parse(sql))
    job = Project.find(project.root).job("p")
    assert all(records_the_past(job, it) for it in job.flows.values())
    assert len(parsed) < 5 * len(job.flows)


def test_totals_may_read_several_subqueries_without_names(project):
    sql = "select id, sum(n * k) as n, d from (select * from s), (select 2 as k), (select $date as d) group by all"
    define(project, SNAPSHOT, APPEND, sql=sql)
    backfill(project, 1)
    assert table(project) == "a=2 a=2 b=4 b=4"


def test_one_windows_totals_do_not_overwrite_whole_ones(project):
    define(project, SNAPSHOT, MERGE, sql=SPAN + "select id, sum(n) as n from s, span where day = d group by 1")
    project.call("lint", code=INVALID, says=["would overwrite whole totals"])


def test_each_query_of_a_plugins_source_is_judged(project, monkeypatch):
    monkeypatch.setattr(QuerySource, "sql_keys", ("connection", "query"))  # the first names no window
    project.connect("shop", {"conn_type": "sqlite", "host": "shop.db"})
    define(project, "query: select * from s where day = $date, connection: shop", APPEND)
    job = Project.find(project.root).job("p")
    assert not shows_only_the_present(job, job.flows["t"])
