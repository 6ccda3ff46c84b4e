"""Pipelines for the tests of Airflow. Each has its own file, table and mail address, all under its name."""

from datetime import UTC, datetime, timedelta
from textwrap import dedent

HEADER = "order_id,amount\n"
GOOD = HEADER + "1,0.10\n2,0.20\n"
BAD = HEADER + "3,oops\n"


def snapshot(project, name, more="", *, sql="select sum(amount) as total from sales", source="", rows=GOOD, outputs=()):
    if rows:
        project.write(f"{name}.csv", rows)
    _write(project, name, f"file: {name}.csv, {source}", f"sql: '{sql}'", more, outputs)


def daily(project, name, more="", *, source="", days=(), rows=GOOD):
    """It appends each day's file, so a window that was loaded twice or not at all shows in the table."""
    for day in days:
        project.write(f"{name}/{day}.csv", rows)
    _write(project, name, f"file: '{name}/{{date}}.csv', {source}", "sql: select * from sales, mode: append", more)


def days_ago(count):
    return str(datetime.now(UTC).date() - timedelta(count))


def _write(project, name, source, output, more, outputs=()):
    more = dedent(more)
    lines = [
        f"sources:\n  sales: {{columns: {{order_id: text, amount: decimal}}, {source}}}",
        f"outputs:\n  {name}: {{{output}}}",
        *(f"  {each}" for each in outputs),
        more,
        "" if "retries:" in more else "retries: 0",
        "" if "notify:" in more else f"notify: {{failure: [{{email: {name}@example.com}}]}}",
    ]
    project.pipeline("\n".join(lines), name)
