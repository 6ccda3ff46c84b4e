"""Lets an edit of .env reach the next task, with no restart."""

import os
from contextlib import suppress
from pathlib import Path

from dotenv import dotenv_values

from loadstone import settings


def follow(file: Path) -> None:
    """Each process that is forked from now on reads the file again. What the environment itself set still wins."""
    taken = {name for name, value in _read(file).items() if os.environ.get(name) == value}

    def read_again() -> None:
        with suppress(OSError, ValueError):  # it is being saved
            values = _read(file)
            for name in taken:
                os.environ.pop(name, None)
            taken.clear()
            taken.update(name for name in values if name not in os.environ)
            os.environ.update({name: values[name] for name in taken})
            settings.remember(values)

    os.register_at_fork(after_in_child=read_again)


def _read(file: Path) -> dict[str, str]:
    """Without Airflow's own settings, on which all of its processes must agree."""
    values = dotenv_values(file, interpolate=False, encoding="utf-8-sig")
    fixed = ("AIRFLOW__", "AIRFLOW_HOME", "AIRFLOW_CONFIG", "NO_PROXY", "no_proxy")
    return {name: value for name, value in values.items() if value is not None and not name.startswith(fixed)}
