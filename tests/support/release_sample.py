"""Lets a release make a sample of what it stores, and puts a sample back.

`python -m support.release_sample COMMAND SAMPLE [POSTGRES_URL]`, in tests/. The database must be empty.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import duckdb
import psycopg

from loadstone.testing.deliveries import COLUMNS
from loadstone.testing.project import ScratchProject

PIPELINES = {
    "days": """
        sources:
          days: {file: 'days/{date}.csv', if_missing: skip, columns: COLUMNS}
          rates: {file: 'rates/{date}.csv', columns: COLUMNS}
          snap: {file: snap.csv, columns: COLUMNS}
        outputs:
          whole: {sql: from snap}
          latest: {sql: from days, mode: replace}
          added: {sql: from days, mode: append}
          cut: {sql: from days, mode: window, window_column: day}
          merged: {sql: from days, mode: merge, key: id}
          rated: {sql: from rates, mode: append}
          total: {warehouse_sql: "select 'rows' as id, count(*) as n from added"}
          snap_file: {sql: from snap, file: out/snap.csv}
          day_file: {sql: from days, file: 'out/day_{date}.csv'}
    """,
    "shared": """
        sources:
          parts: {file: 'parts/{date}.csv', columns: COLUMNS}
        outputs:
          in_full: {sql: from parts, table: stock, mode: replace, when: "select day($date) % 3 = 1"}
          in_part: {sql: from parts, table: stock, mode: merge, key: id, when: "select day($date) % 3 != 1"}
    """,
    "drops": """
        sources:
          drops: {file: 'drops/*.csv', only_new: true, on_change: correction, columns: COLUMNS}
          mail: {file: 'mail/*.csv', only_new: true, columns: COLUMNS}
          shop: {query: "select id, n from shop", connection: warehouse, cursor: n}
        outputs:
          piled: {sql: from drops, mode: append}
          keyed: {sql: from drops, mode: merge, key: id}
          changed: {sql: from shop, mode: merge, key: id}
          mail_file: {sql: from mail, file: 'out/mail_{date}.csv'}
    """,
}
_POSTGRES_TABLES = """
    select relname, 'create table ' || relname || ' (' || string_agg(quote_ident(attname) || ' '
        || format_type(atttypid, atttypmod) || case when attnotnull then ' not null' else '' end, ', ' order by attnum)
        || ')' || coalesce((select string_agg('; ' || indexdef, '') from pg_indexes where tablename = relname), '')
    from pg_class join pg_attribute on attrelid = pg_class.oid
    where relkind = 'r' and relnamespace = 'public'::regnamespace and attnum > 0 and not attisdropped group by 1
"""


def put(project, path, rows, day=1):
    """`rows` are like `a=1 b=2`."""
    project.write(path, "".join(f"{row}\n" for row in ["id,day,n", *rows.replace("=", f",2026-03-{day:02},").split()]))


@contextmanager
def warehouse(project, url):
    options = {"autoinstall_known_extensions": False}
    file = project.root / "warehouse.duckdb"
    with psycopg.connect(url, autocommit=True) if url else duckdb.connect(file, config=options) as session:
        yield session


def restore(project, sample, url=None):
    stored = json.loads(sample.read_text())
    for name, content in stored["project"].items():
        project.write(name, content)
    for name, value in stored["store"].items():
        project.write(name, json.dumps(value))
    with warehouse(project, url) as session:
        for name, table in stored["tables"].items():
            session.execute(table["create"])
            for row in table["rows"]:
                session.execute(f"insert into {name} values ({', '.join(['%s' if url else '?'] * len(row))})", row)


def _use(project, command, url):
    def run(name, day, *options):
        settings = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        arguments = [command, "run", name, "--date", f"2026-03-{day:02}", *options]
        subprocess.run(arguments, cwd=project.root, env=settings, check=True)

    for name, text in PIPELINES.items():
        project.pipeline(text.replace("COLUMNS", COLUMNS), name)
    for day in range(1, 5):
        put(project, f"rates/2026-03-0{day}.csv", f"r={day}", day)
    put(project, "snap.csv", "s=1")
    put(project, "days/2026-03-01.csv", "a=1 b=1")
    put(project, "days/2026-03-03.csv", "wrong=3", 3)
    put(project, "fixed.csv", "b=3", 3)
    put(project, "days/2026-03-04.csv", "c=4", 4)
    project.write("loadstone.yaml", "keep: 1s\n")
    run("days", 1)
    run("days", 2)  # skipped, as it has no file
    time.sleep(2)
    run("days", 4)  # removes the runs before it
    project.write("loadstone.yaml", "keep: 36500d\n")
    run("days", 3, "--source", "days=fixed.csv")

    for day, rows in enumerate(["a=1 b=1", "b=2 c=2"], 1):
        put(project, f"parts/2026-03-0{day}.csv", rows, day)
        run("shared", day)

    with warehouse(project, url) as session:
        session.execute("create table shop (id text, n integer); insert into shop values ('x', 1), ('y', 2)")
    put(project, "drops/one.csv", "a=1 b=1")
    put(project, "drops/two.csv", "c=2 d=2")
    put(project, "mail/one.csv", "m=1")
    put(project, "mail/two.csv", "n=2")
    run("drops", 1)


def _dump(project, url):
    """Of the store, what later runs read: the records, a stand-in's name, the removed runs and the last ledger."""
    root, store = project.root, project.root / ".loadstone/store"
    kept = [*store.glob("*/runs/*/record.json"), *store.glob("*/covered/*")]
    kept += [max(each.iterdir()) for each in store.glob("*/ledger")]
    kept += [it for it in store.glob("*/runs/*/**/begin*.json") if "fixed.csv" in it.read_text()]
    own = [it for ending in ("csv", "yaml") for it in root.rglob(f"*.{ending}") if store not in it.parents]
    with warehouse(project, url) as session:
        creates = session.execute(_POSTGRES_TABLES if url else "select table_name, sql from duckdb_tables()").fetchall()
        tables = {it: {"create": sql, "rows": session.execute(f"select * from {it}").fetchall()} for it, sql in creates}
    return {
        "project": {str(it.relative_to(root)): it.read_text() for it in sorted(own)},
        "store": {str(it.relative_to(root)): json.loads(it.read_text()) for it in sorted(kept)},
        "tables": tables,
    }


def make(command, sample, url=None):
    with tempfile.TemporaryDirectory() as folder:
        project = ScratchProject(Path(folder))
        if url:
            project.connect("warehouse", url)
        _use(project, command, url)
        Path(sample).write_text(json.dumps(_dump(project, url), separators=(",", ":"), default=str) + "\n")


if __name__ == "__main__":
    make(*sys.argv[1:])
