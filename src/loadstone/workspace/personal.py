"""Takes personal values out of the rows that a step has picked to be shown. `Run` does so before it stores them."""

from dataclasses import replace
from typing import Any

from loadstone.errors import Problem
from loadstone.hiding import HIDDEN
from loadstone.records import Reject
from loadstone.spec.marked_columns import Marked, Marks
from loadstone.spec.project import Job


def personal_columns(job: Job) -> Marks:
    """With those that its `warehouse_sql` takes from the tables of the project's other pipelines."""
    if not any(flow.output.warehouse_sql for flow in job.flows.values()):
        return _marks(job, {})
    others = [it for it in job.project.jobs_that_say("personal") if it.name != job.name]
    others += job.project.jobs_that_say("warehouse_sql") if others else []
    tables: dict[str, Marked] = {}
    for _ in others:  # each round follows them one pipeline further
        before = dict(tables)
        for other in others:
            for table, marked in _marks(other, before).tables.items():
                tables[table] = Marked.union([marked, tables.get(table, Marked())])
        if tables == before:
            break
    return _marks(job, tables)


def _marks(job: Job, foreign: dict[str, Marked]) -> Marks:
    return Marks(job.pipeline, job.flows, lambda column: column.personal, foreign)


def shown_rows(rows: list[dict[str, Any]], personal: Marked) -> list[dict[str, Any]]:
    """Where the personal columns cannot be told there are none, as even the columns' names may be values."""
    if personal.is_all:
        return []
    return [{name: HIDDEN if name in personal else value for name, value in row.items()} for row in rows]


def shown_problem(problem: Problem, personal: Marks) -> Problem:
    """Rows that tell of a source's lines have been seen to where the source is known."""
    if not problem.rows or {"file", "line", "column"} <= problem.rows[0].keys() <= Reject.model_fields.keys():
        return problem
    return replace(problem, rows=shown_rows(problem.rows, personal.anywhere))
