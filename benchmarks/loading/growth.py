"""The jobs that ask what a run pays for all that has piled up: a large table, a long ledger, many outputs."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import psycopg
from support import postgres

from loading import data
from loading.contenders import LOADSTONE, PEERS, Arena, ask, write_pipeline
from loading.measure import Result, Trial, compare, execute

NIGHT_ROWS = 1000
_STEP = timedelta(minutes=5)
_FIRST_WINDOW = datetime(2024, 1, 1, tzinfo=UTC)
_MISSED = 500
"""The number of the window that a long ledger lacks."""


@dataclass(frozen=True)
class Warehouse:
    """A project that keeps its database from one trial to the next."""

    folder: Path
    url: str

    @classmethod
    def named(cls, arena: Arena, name: str) -> "Warehouse":
        made = cls(arena.folder / name, arena.server.url(name))
        (made.folder / "pipelines").mkdir(parents=True)
        (made.folder / ".env").write_text(f"AIRFLOW_CONN_WAREHOUSE={made.url}\n")
        postgres.execute(arena.server.url(), f"create database {name}")
        return made

    def settle(self) -> None:
        """As the server does between two nights."""
        for statement in ("vacuum analyze", "checkpoint"):
            postgres.execute(self.url, statement)


def nights(arena: Arena, mode: str, sizes: list[int], rounds: int) -> Result:
    """Each night brings 1,000 rows. For a merge, they are changes of rows from all over the table."""

    def into(size: int) -> Callable[[], Trial]:
        warehouse, turns = Warehouse.named(arena, f"{mode}_{size}"), iter(range(1, size // NIGHT_ROWS))
        source = {"file": "{date}.csv"}
        write_pipeline(warehouse.folder, source, mode=mode, **({"key": "order_id"} if mode == "merge" else {}))
        data.write_sales(warehouse.folder / f"{data.FIRST_DAY}.csv", size)
        execute([LOADSTONE, "run", "p", f"--date={data.FIRST_DAY}"], warehouse.folder)

        def night() -> Trial:
            turn = next(turns)
            day = data.FIRST_DAY + timedelta(turn)
            ids = f"order_id * {size // NIGHT_ROWS} - {turn}" if mode == "merge" else f"order_id + {size * turn}"
            select = f"select * replace ({ids} as order_id, 100 + {turn} as quantity) from sales"
            data.write_sales(warehouse.folder / f"{day}.csv", NIGHT_ROWS, select)
            warehouse.settle()
            total = size if mode == "merge" else size + turn * NIGHT_ROWS
            counts = f"select count(*) - {total}, count(*) filter (where quantity = 100 + {turn}) from sales"
            command = [LOADSTONE, "run", "p", f"--date={day}"]
            return Trial(command, warehouse.folder, lambda: postgres.execute(warehouse.url, counts))

        return night

    timings = compare({f"{size:,} rows": into(size) for size in sizes}, rounds, [(0, NIGHT_ROWS)])
    return f"{NIGHT_ROWS:,} rows by {mode} into a PostgreSQL table", timings


def long_ledger(arena: Arena, lengths: list[int], rounds: int) -> Iterator[Result]:
    """Only the first window is really loaded. Its entry is copied for the others, as a year of runs would take days."""

    def after(length: int) -> Callable[[], Trial]:
        warehouse, turns = Warehouse.named(arena, f"ledger_{length}"), iter(range(length, 2 * length))
        write_pipeline(warehouse.folder, {"file": "{start:%Y%m%d%H%M}.csv"}, {"schedule": "*/5 * * * *"}, mode="append")

        def window(number: int) -> Trial:
            start = _FIRST_WINDOW + number * _STEP
            data.write_sales(warehouse.folder / f"{start:%Y%m%d%H%M}.csv", 5)
            rows = f"select count(*) from sales where _delivery = '{_id_of(start)}'"
            command = [LOADSTONE, "run", "p", f"--date={_id_of(start)}"]
            return Trial(command, warehouse.folder, lambda: postgres.execute(warehouse.url, rows))

        execute(window(0).command, warehouse.folder)
        _repeat_first_window(warehouse.url, length)
        execute(window(next(turns)).command, warehouse.folder)
        warehouse.settle()
        return lambda: window(next(turns))

    def asking(length: int) -> Trial:
        folder, latest = arena.folder / f"ledger_{length}", _id_of(_FIRST_WINDOW + (length + rounds) * _STEP)
        follower = {"schedule": {"after": "p"}, "outputs": {"copy": {"warehouse_sql": "select * from sales"}}}
        (folder / "pipelines/next.yaml").write_text(json.dumps(follower))
        command = [LOADSTONE.with_name("python"), PEERS / "scheduled_run.py", latest]
        return Trial(command, folder, lambda: json.loads((folder / "answers.json").read_text()))

    yield "A run after many windows", compare({f"{it:,} windows": after(it) for it in lengths}, rounds, [(5,)])
    expected = [_id_of(_FIRST_WINDOW + _MISSED * _STEP), [["p"], []], True]
    contenders = {f"{it:,} windows": partial(asking, it) for it in lengths}
    yield "Its catching up, `after` and alert", compare(contenders, rounds, expected)


def _id_of(start: datetime) -> str:
    return f"{start:%Y-%m-%dT%H:%M}Z"


def _repeat_first_window(url: str, length: int) -> None:
    """The head loses its summary, so that the next run makes one of all."""
    first = _id_of(_FIRST_WINDOW)
    with psycopg.connect(url) as session:
        session.execute("update _loadstone_ledger set body = body::jsonb - 'summary' where item = 'head'")
        [(target, body)] = session.execute("select target, body from _loadstone_ledger where item = %s", [first])
        delivery = json.loads(body)
        with session.cursor().copy("copy _loadstone_ledger (target, item, body) from stdin") as copy:
            for start in (_FIRST_WINDOW + number * _STEP for number in range(1, length) if number != _MISSED):
                window = delivery["window"] | {"start": start.isoformat(), "end": (start + _STEP).isoformat()}
                copy.write_row([target, _id_of(start), json.dumps(delivery | {"id": _id_of(start), "window": window})])


def chained_outputs(arena: Arena, lengths: list[int], rounds: int) -> Result:
    """Each output reads the one before it, and only the last is published."""
    file = data.write_sales(arena.folder / "chained.csv", NIGHT_ROWS)

    def chain(length: int) -> Trial:
        trial = arena.loadstone("postgres", {"file": str(file)})
        links = {f"o{it}": f"select * from {f'o{it - 1}' if it else 's'} where quantity > 0" for it in range(length)}
        outputs = {name: {"sql": sql, "publish": False} for name, sql in links.items()}
        outputs[f"o{length - 1}"] |= {"publish": True, "table": "sales"}
        write_pipeline(trial.folder, {"file": str(file)}, {"outputs": outputs})
        return trial

    return "Chained outputs", compare({f"{it} outputs": lambda it=it: chain(it) for it in lengths}, rounds)


def wide_values(arena: Arena, counts: list[int]) -> Iterator[Result]:
    """It is the memory that counts here."""

    def load(count: int, kind: str, target: str = "postgres") -> Trial:
        file = arena.folder / f"wide.{kind}"
        product = "repeat(md5(cast(order_id as text)), 1_000_000 // 32) as product"
        data.write_sales(file, count, f"select * replace ({product}) from sales", _OPTIONS[kind])
        trial = arena.loadstone(target, {"file": str(file)})
        address = arena.server.url("target") if target == "postgres" else str(trial.folder / "warehouse.duckdb")
        whole = f"select count(*) - {count}, bool_and(product = repeat(md5(cast(order_id as text)), 31250)) from sales"
        return replace(trial, result=lambda: ask(address, whole))

    for kind in _OPTIONS:
        contenders = {f"{count:,} values": lambda count=count, kind=kind: load(count, kind) for count in counts}
        yield f"Values of 1 MB in {kind}, into PostgreSQL", compare(contenders, 1, (0, True))
    # DuckDB holds up to 2,048 values at once to commit them, so more do not fit its default limit.
    contenders = {kind: partial(load, counts[0], kind, "duckdb") for kind in _OPTIONS}
    yield f"{counts[0]:,} values of 1 MB into DuckDB", compare(contenders, 1, (0, True))


_OPTIONS = {"csv": "header", "jsonl": "format json", "parquet": "format parquet"}
