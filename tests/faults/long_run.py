"""Real crashes, races and full disks. It takes minutes, so it runs on demand: `make faults`.

The full disk is a small tmpfs, which only root can mount.
"""

import json
import os
import random
import shutil
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from support.postgres import PostgresServer, execute
from support.programs import wait_until

from loadstone.testing.deliveries import APPEND, MERGE, NEW_FILES, define, deliver
from loadstone.testing.project import FAILED

KILLS, RACES, RACERS, RESTARTS = 200, 50, 4, 5
STAGED = "steps/transform.json"
OTHER_OUTPUTS = f"""latest: {{sql: from s, {MERGE}}}
total: {{warehouse_sql: 'select count(*) as row_count, sum(n) as n from t'}}"""

pytestmark = pytest.mark.timeout(3600)


class Shop:
    """File number k has the same ids as every other, all with n = k, so each table can be told from the count."""

    def __init__(self, project, rows):
        self.project, self.rows, self.delivered = project, rows, 0
        define(project, NEW_FILES, APPEND, more=OTHER_OUTPUTS)

    def deliver(self):
        self.delivered += 1
        lines = (f"order-{number},2026-03-01,{self.delivered}" for number in range(self.rows))
        deliver(self.project, f"in/{self.delivered:04}.csv", *lines)

    def loaded(self):
        """How many files the tables hold, once all three are shown to agree, with no row lost or doubled."""
        facts = (
            "(select count(*) from t)",
            "(select count(*) from (select distinct id, n from t) as pairs)",
            "(select sum(n) from t)",
            "(select count(*) from latest)",
            "(select sum(n) from latest)",
            "row_count",
            "n",
        )
        [found] = self.project.rows("total", *facts)
        files, rows = int(found[0]) // self.rows, self.rows
        total = rows * files * (files + 1) // 2
        assert tuple(map(int, found)) == (files * rows, files * rows, total, rows, files * rows, files * rows, total)
        return files

    def finish(self):
        self.project.run()
        assert self.loaded() == self.delivered


def kill_after(shop, wait):
    """Whether the run had committed when it was killed. None if it had ended."""
    shop.deliver()
    run = shop.project.start("run", "p")
    wait(run)
    run.kill()
    run.communicate()
    behind = shop.delivered - shop.loaded()
    assert behind in (0, 1)
    assert run.returncode in (0, -9)
    shop.finish()
    return not behind if run.returncode else None


def test_kills_at_random_moments(either_project):
    shop, chance, outcomes = Shop(either_project, 5_000), random.Random(1), Counter()
    while outcomes[True] + outcomes[False] < KILLS // 2:
        if shop.delivered % 20 == 0:
            shop.deliver()
            began = time.monotonic()
            either_project.spawn("run", "p")
            whole = time.monotonic() - began
        pause = whole * chance.uniform(0.3, 1)  # before that, Python is still importing
        outcomes[kill_after(shop, lambda _, pause=pause: time.sleep(pause))] += 1
    print(f"\nkilled at random: {outcomes[False]} before the commit, {outcomes[True]} after it")


def test_kills_at_the_commit(either_project):
    """Each kill comes a little later than the last if that was before the commit, and else a little earlier."""
    shop, outcomes, delay = Shop(either_project, 5_000), Counter(), 0.05
    shop.deliver()
    shop.finish()
    runs = either_project.root / ".loadstone/store/p/runs"

    def wait(run):
        before = max(runs.iterdir())
        while run.poll() is None and not (before < (last := max(runs.iterdir())) and (last / STAGED).exists()):
            time.sleep(0.001)
        time.sleep(delay)

    while outcomes[True] + outcomes[False] < KILLS // 2:
        committed = kill_after(shop, wait)
        outcomes[committed] += 1
        delay *= 1.1 if committed is False else 0.9
    print(f"\nkilled at the commit: {outcomes[False]} before it, {outcomes[True]} after it")
    assert min(outcomes[True], outcomes[False]) > KILLS // 8


def test_pipelines_race_beside_one_that_reads_them_all(postgres_project):
    """Each pipeline loads two tables with the same rows, so a reader that did not wait could see them differ."""
    project, names = postgres_project, [f"p{number}" for number in range(RACERS - 1)]
    for name in names:
        twin = f"twin: {{sql: from s, {APPEND}, table: {name}_twin}}"
        define(project, NEW_FILES, f"{APPEND}, table: {name}", more=twin, name=name)
    counts = " + ".join(f"(select count(*) from {name})" for name in names)
    twins = " + ".join(f"(select count(*) from {name}_twin)" for name in names)
    differing = "select * from second where n <> (select n from first)"
    project.pipeline(
        f"""outputs:
          first: {{warehouse_sql: 'select {counts} as n from pg_sleep(0.05)'}}
          second: {{warehouse_sql: 'select {twins} as n', checks: {{same: {differing}}}}}""",
        "mart",
    )
    for number in range(1, RACES + 1):
        deliver(project, f"in/{number}.csv", *(f"{row},2026-03-01,{number}" for row in range(1000)))
        runs = [project.start("run", name) for name in (*names, *(["mart"] if number > 1 else []))]
        assert [(run.communicate()[1], run.returncode) for run in runs] == [("", 0)] * len(runs)
        assert project.rows("(select 1) as one", counts, twins) == [(str(1000 * number * len(names)),) * 2]


def test_racing_runs(either_project):
    shop, outcomes = Shop(either_project, 5_000), Counter()
    for _ in range(RACES):
        shop.deliver()
        runs = [either_project.start("run", "p", "--json") for _ in range(RACERS)]
        records = [json.loads(run.communicate()[0]) for run in runs]
        assert [record["outputs"]["t"]["status"] for record in records].count("published") == 1
        assert shop.loaded() == shop.delivered
        outcomes.update(record["status"] for record in records)
    print(f"\nraced: {dict(outcomes)}")


def test_postgres_dies_in_mid_load(project):
    copying = "select 1 from pg_stat_progress_copy where tuples_processed > 0"
    with PostgresServer(durable=True) as server:
        project.connect("warehouse", server.url())
        shop = Shop(project, 300_000)
        shop.deliver()
        shop.finish()
        for _ in range(RESTARTS):
            shop.deliver()
            run = project.start("run", "p")
            wait_until(lambda: execute(server.url(), copying), "the COPY")
            server.stop()
            assert "Traceback" not in run.communicate()[1]
            assert run.returncode == FAILED
            server.start()
            assert shop.loaded() == shop.delivered - 1
            shop.finish()


@pytest.fixture
def small_disk():
    if os.geteuid():
        pytest.skip("only root can mount the small disk")
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=600m,mode=1777", "tmpfs", folder], check=True)
        yield Path(folder)
        subprocess.run(["umount", folder], check=True)


@contextmanager
def nearly_full(disk, free):
    with (disk / "ballast").open("wb") as ballast:
        os.posix_fallocate(ballast.fileno(), 0, shutil.disk_usage(disk).free - free)
    yield
    (disk / "ballast").unlink()


def fail_then_finish(shop, disk, recover=lambda: None):
    shop.deliver()
    shop.finish()
    for free in (1, 50_000, 500_000):
        shop.deliver()
        with nearly_full(disk, free):
            assert "Traceback" not in shop.project.spawn("run", "p", code=FAILED)
        recover()
        assert shop.loaded() in (shop.delivered - 1, shop.delivered)
        shop.finish()


def test_the_stores_disk_fills(either_project, small_disk):
    either_project.write("loadstone.yaml", f"store: {small_disk}/store\n")
    fail_then_finish(Shop(either_project, 300_000), small_disk)


def test_duckdbs_disk_fills(project, small_disk):
    project.connect("warehouse", {"conn_type": "duckdb", "host": f"{small_disk}/warehouse.duckdb"})
    fail_then_finish(Shop(project, 300_000), small_disk)


def test_postgres_disk_fills(project, small_disk):
    with PostgresServer(durable=True, parent=small_disk) as server:
        project.connect("warehouse", server.url())

        def restart():
            with suppress(subprocess.CalledProcessError):  # it stops by itself when its log cannot be written
                server.stop()
            server.start()

        fail_then_finish(Shop(project, 300_000), small_disk, restart)
