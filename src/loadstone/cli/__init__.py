"""The `loadstone` command. Each command imports what it needs when it runs, so that all start quickly."""

import io
import sys


def main() -> None:
    from loadstone.cli.app import app

    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # a pipe on Windows has a code page
    app()
