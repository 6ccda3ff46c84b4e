"""Finds the user as whom a container may read and write the project's mounted folder."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path

_IMAGE_USER = 50_000


def user_for(folder: Path) -> int:
    if sys.platform != "linux":
        return _IMAGE_USER  # Docker Desktop lets any user write
    # Rootless Docker shows a user's files as root's: https://docs.docker.com/engine/security/rootless/uid-gid-mapping/
    return 0 if _is_rootless() else folder.stat().st_uid


def _is_rootless() -> bool:
    """By the socket or the context that its set-up makes, since the engine need not be running yet."""
    if host := os.environ.get("DOCKER_HOST"):
        return host.startswith("unix:///run/user/")
    context = os.environ.get("DOCKER_CONTEXT")
    with suppress(OSError, ValueError):
        file = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker", "config.json")
        context = context or json.loads(file.read_bytes()).get("currentContext")
    return context == "rootless"
