"""Tells Airflow that a pipeline is broken. This module imports no Airflow."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from loadstone.airflow.internals import import_without_traceback
from loadstone.errors import Invalid, Problem


class BrokenPipeline(Invalid):
    """Its problems name their file and line, so a traceback would only bury them."""


def refuse(*problems: Problem | str) -> NoReturn:
    """End the import of a DAG file, with nothing but the problems as its import error."""
    import_without_traceback(BrokenPipeline)
    placed = (
        replace(each, where=_calling_line()) if isinstance(each, Problem) and not each.where else each
        for each in problems
    )
    raise BrokenPipeline(*placed) from None


def _calling_line() -> str:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("loadstone."):
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"
