"""A query may give the window a name of its own, and pick its rows by that name."""

from datetime import timedelta

import pytest

from loadstone.spec.window_picks import Picks, asks_by_window, filters_by_window, picks_of
from loadstone.testing.deliveries import APPEND, MERGE, SNAPSHOT, define, deliver, table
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
    "select {} from (select $date as d, * from s) where {}",
    "with t as (select * replace ($date as d) from s) select {} from t where {}",
]
CONDITIONS = ["day = {0}", "day <= {0}", "day >= {0} and day < {0} + 1", "day > {0} - 7", "n > 0", "dayofweek({0}) = 1"]


def judged(sql):
    return asks_by_window(sql, {}), filters_by_window(sql, {}), picks_of(sql, {}, timedelta(1), {})


@pytest.mark.parametrize("naming", NAMINGS)
def test_a_name_is_judged_as_the_window_written_in_its_place(naming):
    for condition in CONDITIONS:
        written = f"select $date as d, sum(n) from s where {condition.format('$date')}"
        assert judged(naming.format("d, sum(n)", condition.format("d"))) == judged(written), condition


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
    ],
)
def test_other_ways_to_filter_by_a_name(query):
    assert judged(query)[:2] == (True, True)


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


def test_one_windows_totals_do_not_overwrite_whole_ones(project):
    define(project, SNAPSHOT, MERGE, sql=SPAN + "select id, sum(n) as n from s, span where day = d group by 1")
    project.call("lint", code=INVALID, says=["would overwrite whole totals"])
