"""The `loadstone` command. Each command imports what it needs when it runs, so that all start quickly."""

import gc
import io
import sys


def main() -> None:
    gc.set_threshold(200_000)  # imports make many objects and no garbage, and collecting costs a tenth of a small run
    from loadstone.cli.app import app

    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # a pipe on Windows has a code page
    try:
        app()
    finally:
        gc.freeze()  # the last collection would only slow the exit
