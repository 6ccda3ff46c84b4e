"""Loads and calls users' Python functions."""

import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from dataclasses import field, replace
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from types import ModuleType
from typing import Any

from loadstone.connections import Connections, remember_connections
from loadstone.errors import Failed, LoadstoneError
from loadstone.frozen import frozen
from loadstone.hiding import withheld
from loadstone.printing import masked_prints, masked_programs
from loadstone.records import RunRecord
from loadstone.spec.project import Project
from loadstone.windows import Window


@frozen
class RunContext:
    """What a user's function is told about the run."""

    pipeline: str
    id: str
    window: Window
    connections: Connections
    """Airflow's connections by name, as in `run.connections["shop"].password`."""
    root: Path
    """The project's folder, which is also the working folder."""
    warn: Callable[[str], None] = field(default=warnings.warn, repr=False)
    """Adds a warning to the run's record and alerts."""
    record: RunRecord | None = None
    """What the run read and published. Only `then` steps have it."""
    rows: Callable[[str], Any] | None = field(default=None, repr=False)
    """Gives an output's rows as an Arrow table. Only `then` steps have it."""
    cursor: datetime | date | int | Decimal | None = None
    """For a source with `cursor`: the value from which on rows are wanted. None if all are."""


def for_users_code(run: RunContext) -> RunContext:
    """Its warnings may quote personal values, as Loadstone's own do not."""
    return replace(run, warn=lambda message: run.warn(withheld(message, "The code has warned")))


@contextmanager
def calling(project: Project, reference: str) -> Iterator[Callable[..., Any]]:
    """Gives the function that `file.py:function` names. An error inside the block is told with the user's line."""
    file, _, name = reference.rpartition(":")
    folder = project.pipelines_folder
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    try:
        remember_connections()
        with chdir(project.root), masked_programs(), masked_prints():
            yield getattr(_load(folder / file), name)
    except LoadstoneError:
        raise
    except (Exception, SystemExit) as error:
        message = f"{reference} raised {type(error).__name__}: {withheld(str(error))}"
        raise Failed(message, where=_users_line(project, error)) from error


def try_import(project: Project, reference: str) -> str:
    """For `doctor`. The function is not called."""
    with calling(project, reference):
        return f"{reference.rpartition(':')[0]} can be imported"


def _load(path: Path) -> ModuleType:
    """Compiles the file afresh: a cached one can miss an edit made within the same second."""
    module = ModuleType(f"loadstone_pipelines_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), module.__dict__)
    return module


def _users_line(project: Project, error: BaseException) -> str:
    places = [(Path(frame.filename), frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((Path(error.filename), error.lineno))
    own = [(path, line) for path, line in places if path.is_relative_to(project.pipelines_folder)]
    return f"{own[-1][0].relative_to(project.root).as_posix()}:{own[-1][1]}" if own else ""
