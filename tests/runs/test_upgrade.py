"""What version 0.1 has loaded carries on, in every mode. It made the samples, by support/release_sample.py."""

import csv
import gzip
import json
import os
from pathlib import Path

import pytest
from support.release_sample import put, restore, warehouse

from loadstone.testing.deliveries import table
from loadstone.testing.project import BLOCKED

SAMPLES = Path(__file__).with_name("stored") / "0.1"
HELD = {
    "whole": "s=1",
    "latest": "c=4",
    "added": "a=1 b=1 b=3 c=4",
    "cut": "a=1 b=1 b=3 c=4",
    "merged": "a=1 b=3 c=4",
    "rated": "r=1 r=2 r=3 r=4",
    "total": "rows=4",
    "stock": "a=1 b=2 c=2",
    "piled": "a=1 b=1 c=2 d=2",
    "keyed": "a=1 b=1 c=2 d=2",
    "changed": "x=1 y=2",
    "snap.csv": "s=1",
    "day_2026-03-01.csv": "a=1 b=1",
    "day_2026-03-03.csv": "b=3",
    "day_2026-03-04.csv": "c=4",
    "mail_2026-03-01.csv": "m=1 n=2",
}


@pytest.fixture(params=["duckdb", "postgres"])
def url(request):
    return request.getfixturevalue("postgres_url") if request.param == "postgres" else None


@pytest.fixture
def old(project, url):
    if url:
        project.connect("warehouse", url)
    restore(project, SAMPLES / f"{'postgres' if url else 'duckdb'}.json", url)
    return project


def held(project):
    files = {
        path.name: " ".join(f"{row['id']}={row['n']}" for row in csv.DictReader(path.read_text().splitlines()))
        for path in (project.root / "out").iterdir()
    }
    return {name: table(project, name) for name in HELD if "." not in name} | files


def run(project, name, day, *options, **expected):
    return project.run("--date", f"2026-03-{day:02}", *options, name=name, **expected)


def troubles(project):
    found = json.loads(project.call("status", "--json").out)
    return {it["pipeline"]: (it["gaps"], it["stale"]) for it in found if it["gaps"] or it["stale"]}


def edit(project, name, before, after):
    path = project.root / f"pipelines/{name}.yaml"
    path.write_text(path.read_text().replace(before, after))


def test_nothing_is_loaded_twice_and_nothing_is_missed(old, url):
    assert (held(old), troubles(old)) == (HELD, {})
    for name, day in [("days", 4), ("days", 1), ("days", 2), ("shared", 2), ("shared", 1), ("drops", 2)]:
        record = run(old, name, day)
    assert (record["sources"]["drops"]["read"], record["sources"]["shop"]["since"]["value"]) == (0, "2")
    assert (held(old), troubles(old)) == (HELD, {})
    with warehouse(old, url) as session:
        keys = "information_schema.table_constraints where table_name = '_loadstone_ledger'"
        assert ("PRIMARY KEY",) in session.execute(f"select constraint_type from {keys}").fetchall()
    assert json.loads(max((old.root / ".loadstone/store/days/ledger").iterdir()).read_text())["format"] == 2


def test_the_next_deliveries_are_right(old, url):
    put(old, "days/2026-03-05.csv", "a=5", 5)
    put(old, "rates/2026-03-05.csv", "r=5", 5)
    put(old, "snap.csv", "s=5")
    put(old, "parts/2026-03-03.csv", "a=3", 3)
    put(old, "parts/2026-03-04.csv", "z=4", 4)
    put(old, "drops/three.csv", "a=3")
    put(old, "mail/three.csv", "o=3")
    with warehouse(old, url) as session:
        session.execute("update shop set n = 3 where id = 'x'")
    run(old, "days", 5)
    run(old, "shared", 3)
    run(old, "drops", 2)
    assert held(old) == HELD | {
        **dict.fromkeys(["whole", "snap.csv"], "s=5"),
        **dict.fromkeys(["latest", "day_2026-03-05.csv"], "a=5"),
        **dict.fromkeys(["added", "cut"], "a=1 a=5 b=1 b=3 c=4"),
        "merged": "a=5 b=3 c=4",
        "rated": "r=1 r=2 r=3 r=4 r=5",
        "total": "rows=5",
        "stock": "a=3 b=2 c=2",
        "piled": "a=1 a=3 b=1 c=2 d=2",
        "keyed": "a=3 b=1 c=2 d=2",
        "changed": "x=3 y=2",
        "mail_2026-03-02.csv": "o=3",
    }
    run(old, "shared", 4)
    assert (table(old, "stock"), troubles(old)) == ("z=4", {})


@pytest.mark.parametrize("rows", ["a=7 b=1", "a=7"], ids=["changes a row", "drops a row"])
def test_one_of_the_files_that_came_together_is_corrected(old, rows):
    put(old, "drops/one.csv", rows)
    run(old, "drops", 2)
    assert held(old) == HELD | dict.fromkeys(["piled", "keyed"], f"{rows} c=2 d=2")
    put(old, "drops/two.csv", "d=8")
    run(old, "drops", 3)
    assert held(old) == HELD | dict.fromkeys(["piled", "keyed"], f"{rows} d=8")


def test_a_refresh_reads_the_same_stand_in(old):
    for name, day in [("days", 4), ("days", 4), ("shared", 2), ("drops", 2)]:
        run(old, name, day, "--full-refresh")
        assert held(old) == HELD
    assert troubles(old) == {}


def test_a_stand_in_is_remembered_after_its_run_has_left_the_store(old):
    old.write("loadstone.yaml", "keep: 1s\n")
    run(old, "days", 4)
    run(old, "days", 4, "--full-refresh")
    assert held(old) == HELD


def test_an_edit_after_the_first_run_is_noticed(old):
    run(old, "days", 2)
    run(old, "drops", 2)
    edit(old, "days", "sql: from days", "sql: 'select id, day, n * 2 as n from days'")
    edit(old, "drops", "sql: from drops", "sql: 'select id, day, n * 2 as n from drops'")
    edit(old, "drops", "sql: from mail", "sql: 'select id, day, n * 2 as n from mail'")
    edit(old, "drops", "sql: from shop", "sql: 'select id, n * 2 as n from shop'")
    assert troubles(old) == {"days": ([], 3), "drops": ([], 4)}
    for name in ("days", "drops"):
        old.call("backfill", name, "--stale")
    run(old, "drops", 3)
    same = ["whole", "rated", "total", "stock", "snap.csv"]
    doubled = {name: rows.translate(str.maketrans("1234", "2468")) for name, rows in HELD.items() if name not in same}
    assert (held(old), troubles(old)) == (HELD | doubled, {})


def test_the_file_ledger_belongs_to_the_place_that_its_paths_match(old):
    edit(old, "drops", "out/mail_", "out/post_")
    run(old, "drops", 2)
    edit(old, "drops", "mail_file: {sql: from mail, file: 'out/post_", "renamed: {sql: from mail, file: './out/mail_")
    put(old, "mail/three.csv", "o=3")
    run(old, "drops", 3)
    assert held(old) == HELD | {"post_2026-03-02.csv": "m=1 n=2", "mail_2026-03-03.csv": "o=3"}


def test_a_file_is_guarded_from_the_first_run(old):
    ledger = max((old.root / ".loadstone/store/days/ledger").iterdir())
    ledger.write_text(ledger.read_text().replace('"snap_file": 1', '"snap_file": 900'))
    run(old, "days", 4, code=BLOCKED, says=["out/snap.csv would shrink from 900"])


def test_a_file_of_then_is_known_once_it_is_packed_or_saved_again(old):
    edit(old, "drops", "drops/*.csv", "drops/*")
    one, two = old.root / "drops/one.csv", old.root / "drops/two.csv"
    old.write("drops/one.csv.gz", gzip.compress(one.read_bytes()))
    one.unlink()
    run(old, "drops", 2)
    two.write_bytes(two.read_bytes().replace(b"\n", b"\r\n"))
    run(old, "drops", 2)
    assert held(old) == HELD


@pytest.mark.parametrize("has_times", [True, False], ids=["with their times", "restored"])
def test_equal_files_of_other_days_that_were_skipped_stay_skipped(old, url, has_times):
    def drop(day):
        return old.write(f"drops/one_2026-03-0{day}.csv", (old.root / "drops/one_2026-03-01.csv").read_bytes())

    (old.root / "drops/one.csv").rename(old.root / "drops/one_2026-03-01.csv")
    with warehouse(old, url) as session:
        renamed = """replace(body, '"path":"drops/one.csv"', '"path":"drops/one_2026-03-01.csv"')"""
        session.execute(f"update _loadstone_ledger set body = {renamed}")
    for path in (drop(1), drop(2)) if has_times else [drop(2)]:
        os.utime(path, (0, 0))
    if not has_times:
        run(old, "drops", 2)
    drop(3)
    for _ in range(2):
        assert [it["name"] for it in run(old, "drops", 2)["sources"]["drops"]["copies"]] == ["drops/one_2026-03-02.csv"]
        assert table(old, "piled") == "a=1 a=1 b=1 b=1 c=2 d=2"
