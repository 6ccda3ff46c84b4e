"""What a deployment tells Loadstone about its workers."""

import os
import re
from pathlib import Path

from loadstone.errors import Invalid
from loadstone.spec.source import BaseSource

MAX_SHARES = "LOADSTONE_MAX_SHARES"
"""How many tasks may read the files of one source."""
SHARED_FOLDERS = "LOADSTONE_SHARED_FOLDERS"
"""The folders that are the same on every worker, separated as in PATH."""
STORE = "LOADSTONE_STORE"
"""The store, unless loadstone.yaml names one."""
_MOST_SHARES = 256


def max_shares() -> int:
    given = os.environ.get(MAX_SHARES) or "1"
    if not (given.isdecimal() and 1 <= int(given) <= _MOST_SHARES):
        raise Invalid(f"{MAX_SHARES} cannot be `{given}`.", hint=f"Use a number from 1 to {_MOST_SHARES}.")
    return int(given)


def shared_folders() -> list[Path]:
    return [Path(each) for each in os.environ.get(SHARED_FOLDERS, "").split(os.pathsep) if each]


def is_many_files(source: BaseSource) -> bool:
    """Told from the pipeline's text alone, since every machine must build the same DAG."""
    return bool(re.search(r"[*?]", source.path or ""))
