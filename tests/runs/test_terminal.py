"""Progress on a pseudo-terminal, and completion in a shell."""

import gzip
import os
import pty
import select
import subprocess
from pathlib import Path

import pytest

from loadstone.cli import progress
from loadstone.cli.progress import Display
from loadstone.runner import Runner
from loadstone.spec.project import Project
from loadstone.testing.project import COMMAND
from loadstone.windows import parse_moment
from loadstone.workspace.manifests import Request
from loadstone.workspace.workspace import Workspace

WAITING = """
import os, time, pyarrow

def rows(run):
    yield pyarrow.table({"id": range(1234)})
    while run.window.date.day == 2 and not os.path.exists("go"):
        time.sleep(0.02)
"""


def test_a_backfill_shows_rows_and_windows_on_a_terminal(project):
    project.write("pipelines/slow.py", WAITING)
    project.pipeline("sources: {s: {python: 'slow.py:rows'}}\noutputs: {t: {sql: from s, mode: append}}")
    screen, terminal = pty.openpty()
    days, settings = ("--from", "2026-03-01", "--to", "2026-03-02"), os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with project.start("backfill", "p", *days, stderr=terminal, env=settings) as process:
        os.close(terminal)
        shown = b""
        try:
            while b"1,234 rows\r\n  1 of 2 windows done" not in shown:
                assert select.select([screen], [], [], 120)[0], shown
                shown += os.read(screen, 4096)
        finally:
            project.write("go", "")
        assert "2 windows: 2 published." in process.communicate()[0]
    os.close(screen)
    assert b"reading s" in shown
    assert project.call("backfill", "p", *days).err == ""


@pytest.mark.parametrize("columns", ["", ", columns: {id: integer}"])
def test_each_row_and_byte_counts_once(project, columns):
    files = [project.write("a.csv", "id\n1\n2\n"), project.write("b.csv.gz", gzip.compress(b"id\n3\n"))]
    project.pipeline(f"sources: {{s: {{file: '*.csv*'{columns}}}}}\noutputs: {{t: {{sql: from s}}}}")
    workspace, passes = Workspace.open(Project.find(project.root), "p"), {}
    runner = Runner(workspace, lambda window, step: passes.update({step: runner.meter.current}))
    runner.run(Request(window=workspace.job.calendar.holding(parse_moment("2026-03-01T00:00Z"))))
    done, size = passes["validating"], sum(file.stat().st_size for file in files)
    assert (done.rows, done.bytes, done.size) == (3, size, size)


def test_the_time_left_follows_the_pace_so_far(monkeypatch):
    display = Display("p", windows=5)
    for now, window in ((0, "first"), (60, "second")):
        monkeypatch.setattr(progress.time, "monotonic", lambda now=now: now)
        display.enter(window, "reading s")
    display.meter.begin(4_000_000)
    reading = display.meter.current
    reading.rows, reading.bytes, reading.started = 9000, 1_000_000, 50
    assert [line.plain.strip() for line in display.__rich__().renderables[1:]] == [
        "9,000 rows, 1.0 MB of 4.0 MB, about 0:00:30 left",
        "1 of 5 windows done, about 0:04:00 left",
    ]


def test_bash_completes_pipelines_without_the_engine(project, tmp_path):
    for name in ("orders", "order_lines", "users"):
        project.pipeline("not even read: [", name)
    script = f"""
        eval "$(loadstone --show-completion)"
        COMP_WORDS=(loadstone run ord) COMP_CWORD=2
        PYTHONPROFILEIMPORTTIME=1 _loadstone_completion loadstone; echo "${{COMPREPLY[@]}}"
        cd '{tmp_path}'; _loadstone_completion loadstone; echo "outside: ${{COMPREPLY[@]}}"
    """
    path = {"PATH": f"{Path(COMMAND).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(
        ["bash", "-c", script], cwd=project.root, env=os.environ | path, capture_output=True, text=True
    )
    assert done.stdout == "order_lines orders\noutside: \n"
    modules = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in modules
    assert modules.isdisjoint({"duckdb", "pyarrow", "sqlglot", "airflow"})
