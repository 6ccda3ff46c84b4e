"""The heavy clients, which are installed only by those who need them."""

import re
import shlex
import sys
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from loadstone.errors import Invalid


def require(module: str, extra: str) -> ModuleType:
    """Import a module that one of Loadstone's extras brings."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        message = f"This needs Loadstone's `{extra}` extra, but {error.name or module} is not installed."
        raise Invalid(message, hint=f"Install it with: {_install_command(extra)}") from None


def _install_command(extra: str) -> str:
    """Names the extra's own packages, since `loadstone[extra]` would be looked up in a package index."""
    from importlib.metadata import requires

    declared = (line.partition(";") for line in requires("loadstone") or ())
    packages = [name.strip() for name, _, marker in declared if re.search(rf"extra == ['\"]{extra}['\"]", marker)]
    if find_spec("pip"):
        return shlex.join([sys.executable, "-m", "pip", "install", *packages])
    return shlex.join(["uv", "pip", "install", "--python", sys.executable, *packages])
