"""A query may give the window a name of its own, and pick its rows by that name."""

import pytest

from loadstone.spec.window_picks import asks_by_window, filters_by_window
from loadstone.testing.deliveries import APPEND, SNAPSHOT, define, deliver, table

SPAN = "with span as (select $date as d) "


@pytest.mark.parametrize(
    ("query", "asks", "filters"),
    [
        ("select s.* from s, span where s.day = span.d", True, True),
        ("select s.* from s join span on day = d", True, True),
        ("select * from s where day = (select d from span)", True, True),
        ("select d, (select sum(n) from s where day = d) as n from span", True, True),
        ("select * from s where day <= (select d from span)", True, False),
        ("select span.d, s.* from s, span", False, False),
        ("select span.d, s.n from s, span where s.d is not null", False, False),
    ],
)
def test_the_name_counts_as_the_window_itself(query, asks, filters):
    assert (asks_by_window(SPAN + query), filters_by_window(SPAN + query)) == (asks, filters)


def test_a_backfill_loads_a_corrected_window_again(project):
    define(project, SNAPSHOT, APPEND, sql=f"{SPAN}select s.* from s, span where s.day = span.d")
    for first in (1, 5):
        deliver(project, "s.csv", f"a,2026-03-01,{first}", "b,2026-03-02,2")
        project.call("backfill", "p", "--from", "2026-03-01", "--to", "2026-03-02")
    assert table(project) == "a=5 b=2"
