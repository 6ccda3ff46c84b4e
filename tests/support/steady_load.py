"""Pipelines that run every minute, and a check that each of their windows was published once."""

from collections import Counter
from datetime import UTC, date, datetime, timedelta

from support.airflow_pipelines import GOOD, daily
from support.programs import wait_until

MINUTE = timedelta(minutes=1)
_EVERY_MINUTE = """
schedule: "* * * * *"
to: {to}
description: edit {edit}
sources:
  sales: {{file: "{name}/{{start:%Y%m%d%H%M}}.csv", columns: {{order_id: text, amount: decimal}}}}
outputs:
  {name}: {{sql: select * from sales, mode: append}}
retries: {{count: 2, delay: 10s}}
notify: {{failure: [{{email: {name}@example.com}}]}}
"""


def this_minute():
    return datetime.now(UTC).replace(second=0, microsecond=0)


def every_minute(project, name, to="warehouse", edit=0):
    project.pipeline(_EVERY_MINUTE.format(name=name, to=to, edit=edit), name)


def deliver(project, name, minute, rows=GOOD):
    project.write(f"{name}/{minute:%Y%m%d%H%M}.csv", rows)


def deliver_ahead(project, name, minutes):
    for count in range(-2, minutes):
        deliver(project, name, this_minute() + count * MINUTE)


def assert_each_minute_once(deliveries, first, last):
    """`deliveries` has the `_delivery` of each row. Gives the number of windows."""
    wanted = {f"{first + count * MINUTE:%Y-%m-%dT%H:%M}Z": 2 for count in range((last - first) // MINUTE + 1)}
    counts = Counter(deliveries)
    assert {window: counts[window] for window in wanted} == wanted
    assert set(counts.values()) == {2}
    return len(wanted)


def days_from(first, count):
    return [str(date.fromisoformat(first) + timedelta(each)) for each in range(count)]


def for_backfills(project, name, days):
    daily(project, name, "schedule: '@daily'\nstart: 2999-01-01", days=days)


def backfill(api, name, days, **options):
    """Runs it to its end, and gives the states of its runs."""
    wait_until(lambda: api.dag(name), "the DAG")
    dates = {"from_date": f"{days[0]}T00:00:00Z", "to_date": f"{days[-1]}T00:00:00Z"}
    made = api.call("POST", "/backfills", {"dag_id": name, **dates, **options})
    wait_until(lambda: api.get(f"/backfills/{made['id']}")["completed_at"], "the backfill", 1200, pause=1)
    bounds = {"logical_date_gte": dates["from_date"], "logical_date_lte": dates["to_date"]}
    return [each["state"] for each in api.get(f"/dags/{name}/dagRuns", limit=100, **bounds)["dag_runs"]]
