"""The jobs of the benchmark. Each gives its contenders' timings, with the baseline first."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property, partial
from pathlib import Path

import airflow_speed

from loading import data, growth
from loading.apis import api_jobs
from loading.contenders import LOADSTONE, Arena, without_undo
from loading.history import Histories
from loading.huge import huge_jobs
from loading.measure import Result, Timing, Trial, compare, execute
from loading.mirror import mirror_jobs
from loading.workers import FILES, worker_jobs

SMALL_FILE_ROWS = 20


@dataclass(frozen=True)
class Jobs:
    arena: Arena
    rows: int
    rounds: int

    @cached_property
    def _sales(self) -> Path:
        return data.write_sales(self.arena.folder / "sales.csv", self.rows)

    def postgres(self) -> Iterator[Result]:
        arena, file = self.arena, self._sales
        contenders = {
            "psql \\copy": lambda: arena.psql_copy(file),
            "Loadstone": self._loads("postgres", file),
            "dlt": lambda: arena.dlt("postgres", file),
        }
        yield "CSV into a new PostgreSQL table", compare(contenders, self.rounds)

    def duckdb(self) -> Iterator[Result]:
        arena, file = self.arena, self._sales
        contenders = {
            "read_csv": lambda: arena.bare_duckdb(file),
            "Loadstone": self._loads("duckdb", file),
            "dlt": lambda: arena.dlt("duckdb", file),
        }
        yield "CSV into DuckDB", compare(contenders, self.rounds)

    def totals(self) -> Iterator[Result]:
        arena, file = self.arena, self._sales
        contenders = {
            "pandas with pyarrow": lambda: arena.pandas_totals(file, "pandas_and_pyarrow"),
            "Loadstone": lambda: arena.loadstone_totals(file),
            "pandas alone": lambda: arena.pandas_totals(file, "pandas"),
        }
        yield "Daily totals into PostgreSQL", compare(contenders, self.rounds)

    def merge(self) -> Iterator[Result]:
        arena, file = self.arena, self._sales
        changes = data.write_changes(arena.folder / "changes.csv", self.rows)
        contenders = {
            "dlt": lambda: arena.dlt("postgres", file, changes),
            "Loadstone": lambda: arena.loadstone_merge(file, changes),
            "without undo": lambda: without_undo(arena.loadstone_merge(file, changes)),
        }
        yield "Merge of a tenth of the rows, in PostgreSQL", compare(contenders, self.rounds)

    def history(self) -> Iterator[Result]:
        changed = "select * replace (amount + cast(order_id % 100 = 3 as integer) as amount) from sales"
        peers = Histories(self.arena, self._sales, data.write_sales(self.arena.folder / "next.csv", self.rows, changed))
        contenders = {"dbt snapshot": peers.dbt, "Loadstone": peers.loadstone, "dlt scd2": peers.dlt}
        yield "A snapshot with 1% changed, into a history in PostgreSQL", compare(contenders, min(self.rounds, 3))

    def untidy(self) -> Iterator[Result]:
        folder = self.arena.folder
        european = data.write_european(folder / "european.csv", self.rows)
        bad = data.write_with_bad_rows(folder / "bad.csv", self.rows)
        good = data.write_sales(folder / "good.csv", self.rows, f"select * from sales where not {data.BAD_ROW}")
        for target, title in (("postgres", "PostgreSQL"), ("duckdb", "DuckDB")):
            contenders = {"clean": self._loads(target, self._sales), "European": self._loads(target, european)}
            timings = compare(contenders, self.rounds)
            rejecting = {"1% bad rows": self._loads(target, bad, max_rejected="1%")}
            yield f"Untidy CSV into {title}", timings | compare(rejecting, self.rounds, self._expected(good))

    def formats(self) -> Iterator[Result]:
        contenders = {"CSV": self._loads("duckdb", self._sales)}
        for title, name, options in (
            ("CSV with every field quoted", "quoted.csv", "header, force_quote *"),
            ("Parquet", "sales.parquet", "format parquet"),
            ("JSON Lines", "sales.jsonl", "format json"),
        ):
            contenders[title] = self._loads(
                "duckdb", data.write_sales(self.arena.folder / name, self.rows, options=options)
            )
        yield "Other formats into DuckDB", compare(contenders, 1)

    def database(self) -> Iterator[Result]:
        self.arena.fill_shop(self._sales)
        source = {"query": "select * from sales", "connection": "shop"}
        contenders = {
            "piped \\copy": self.arena.psql_pipe,
            "Loadstone": lambda: self.arena.loadstone("postgres", source),
        }
        yield "PostgreSQL to PostgreSQL", compare(contenders, self.rounds)

    def large(self) -> Iterator[Result]:
        file = data.write_sales(self.arena.folder / "large.csv", 10 * self.rows)
        expected = self._expected(file)
        for target, title in (("postgres", "PostgreSQL"), ("duckdb", "DuckDB")):
            small = compare({f"{self.rows:,} rows": self._loads(target, self._sales)}, 1)
            large = compare({f"{10 * self.rows:,} rows": self._loads(target, file)}, 1, expected)
            yield f"Ten times the rows into {title}", small | large
        file.unlink()

    def tiny(self) -> Iterator[Result]:
        file = data.write_sales(self.arena.folder / "five.csv", 5)
        contenders = {"into DuckDB": self._loads("duckdb", file), "into PostgreSQL": self._loads("postgres", file)}
        yield "A run of five rows", compare(contenders, 3 * self.rounds, self._expected(file))

    def backfill(self) -> Iterator[Result]:
        folder = self.arena.folder / "days"
        data.write_small_files(folder, 365, SMALL_FILE_ROWS)
        last = data.FIRST_DAY + timedelta(364)
        command = [LOADSTONE, "backfill", "p", f"--from={data.FIRST_DAY}", f"--to={last}"]
        expected = self._expected(folder / "*.csv")
        for target, title in (("duckdb", "DuckDB"), ("postgres", "PostgreSQL")):
            trial = self.arena.loadstone(target, {"file": f"{folder}/{{date}}.csv"}, mode="append")
            commands = {"backfill": command, "full refresh": [*trial.command, "--full-refresh", f"--date={last}"]}
            contenders = {name: partial(replace, trial, command=it) for name, it in commands.items()}
            yield f"365 daily files into {title}", compare(contenders, 1, expected)

    def many_files(self) -> Iterator[Result]:
        folder = self.arena.folder / "many"
        data.write_small_files(folder, 10_000, SMALL_FILE_ROWS)
        source, expected = {"file": f"{folder}/*.csv", "only_new": True}, self._expected(folder / "*.csv")
        trial = self.arena.loadstone("postgres", source, mode="append")
        timings = compare({"first run": lambda: trial}, 1, expected)
        timings |= compare({"nothing new": lambda: trial}, self.rounds, expected)
        queried = self.arena.loadstone("postgres", source, mode="append", sql="select * from s where quantity > 0")
        timings |= compare({"first run, through a query": lambda: queried}, 1, expected)
        yield "10,000 files under only_new", timings

    def nights(self) -> Iterator[Result]:
        for mode in ("merge", "append"):
            yield growth.nights(self.arena, mode, [50_000, 5 * self.rows // 2], self.rounds)

    def ledger(self) -> Iterator[Result]:
        return growth.long_ledger(self.arena, [1000, 105_000], self.rounds)

    def chain(self) -> Iterator[Result]:
        yield growth.chained_outputs(self.arena, [10, 100, 200], min(self.rounds, 3))

    def wide(self) -> Iterator[Result]:
        return growth.wide_values(self.arena, [500, 1000])

    def mirror(self) -> Iterator[Result]:
        return mirror_jobs(self.arena, self._sales, self.rows, self.rounds)

    def apis(self) -> Iterator[Result]:
        return api_jobs(self.arena, max(1, self.rows // 4000), self.rounds)

    def workers(self) -> Iterator[Result]:
        files = data.write_in_parts(self.arena.folder / "parts", 3 * self.rows, FILES)
        return worker_jobs(self.arena, files, self._expected(files))

    def idle(self) -> Iterator[Result]:
        timings = {}
        for name, kind in (("standalone", airflow_speed.Standalone), ("loadstone up", airflow_speed.Loadstone)):
            megabytes, percent = airflow_speed.idle_after_a_run(kind(self.arena.folder / kind.__name__))
            timings[name] = Timing([percent], [percent], megabytes)
        yield "An idle Airflow: its CPU in 100 s, and its memory (PSS)", timings

    def huge(self) -> Iterator[Result]:
        return huge_jobs(self.arena, [self.rows, 50 * self.rows])

    def _loads(self, target: str, file: Path, **options: str) -> Callable[[], Trial]:
        return lambda: self.arena.loadstone(target, {"file": str(file), **options})

    def _expected(self, file: Path) -> object:
        """What the table must hold, by DuckDB's own reader."""
        trial = self.arena.bare_duckdb(file)
        execute(trial.command, trial.folder)
        return trial.result()


NAMES = [name for name in vars(Jobs) if not name.startswith("_")]
BY_DEFAULT = [name for name in NAMES if name != "huge"]
