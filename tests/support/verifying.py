"""A cursor's source and a snapshot, for the tests of `verify`."""

import sqlite3
from contextlib import closing

from loadstone.testing.deliveries import (
    deliver,
)

CURSOR = "query: select * from s, connection: shop, cursor: n"


def in_shop(project, script):
    project.connect("shop", {"conn_type": "sqlite", "host": "shop.db"})
    with closing(sqlite3.connect(project.root / "shop.db")) as shop:
        shop.executescript(f"create table if not exists s (id text, day text, n integer); {script}")


def snapshot(project, *rows):
    deliver(project, "s.csv", *(row.replace("=", ",2026-03-01,") for row in rows))
