"""A SQLAlchemy dialect for SQLite, with transactions as Airflow knows them from PostgreSQL.

A query reads what is committed, and waits for nobody. From its first write, savepoint or `FOR UPDATE` to its end, a
transaction holds the one write lock. The plain driver ignores `FOR UPDATE`, and fails at once with "database is
locked" when a transaction that has read goes on to write, as the making of a backfill does.
"""

import os
from typing import Any, cast
from weakref import WeakSet

from sqlalchemy import URL, CreateEnginePlugin, Engine
from sqlalchemy.dialects import registry
from sqlalchemy.dialects.sqlite.base import SQLiteCompiler, SQLiteExecutionContext
from sqlalchemy.dialects.sqlite.pysqlite import SQLiteDialect_pysqlite
from sqlalchemy.engine.cursor import FullyBufferedCursorFetchStrategy

from loadstone.airflow.sqlite.connection import LONGEST_WAIT, Connection

_engines: WeakSet[Engine] = WeakSet()


class _Compiler(SQLiteCompiler):
    needs_write_lock = False

    def for_update_clause(self, select: Any, **options: Any) -> str:
        self.needs_write_lock = True
        return ""

    def visit_savepoint(self, savepoint_stmt: Any, **options: Any) -> Any:
        self.needs_write_lock = True
        return super().visit_savepoint(savepoint_stmt, **options)  # type: ignore[no-untyped-call]


class _Execution(SQLiteExecutionContext):
    def post_exec(self) -> None:
        # A result that is left half read would keep its snapshot, from which the connection could never write.
        if self.cursor.description and not self.is_crud:
            self.cursor_fetch_strategy = FullyBufferedCursorFetchStrategy(self.cursor)


class Dialect(SQLiteDialect_pysqlite):
    supports_statement_cache = True
    statement_compiler = _Compiler
    execution_ctx_cls = _Execution

    @classmethod
    def engine_created(cls, engine: Engine) -> None:
        _engines.add(engine)

    def create_connect_args(self, url: URL) -> Any:
        arguments, options = super().create_connect_args(url)
        return arguments, {**options, "factory": Connection, "timeout": LONGEST_WAIT}

    def do_execute(self, cursor: Any, statement: str, parameters: Any, context: Any = None) -> None:
        _lock_if_needed(cursor, context)
        cursor.execute(statement, parameters)

    def do_executemany(self, cursor: Any, statement: str, parameters: Any, context: Any = None) -> None:
        _lock_if_needed(cursor, context)
        cursor.executemany(statement, parameters)


class UseDialect(CreateEnginePlugin):
    """The entry point. Airflow also hands the URL to aiosqlite, for a few reads, and that stays as it is."""

    def update_url(self, url: URL) -> URL:
        registry.register("sqlite.loadstone", __name__, Dialect.__name__)
        return url.set(drivername="sqlite+loadstone") if url.drivername == "sqlite" else url


def _lock_if_needed(cursor: Any, context: Any) -> None:
    if context and (context.is_crud or getattr(context.compiled, "needs_write_lock", False)):
        cast(Connection, cursor.connection).begin_writing()


def _close_idle_connections() -> None:
    """SQLite's locks belong to a process and are not inherited, so no connection may be carried across a fork."""
    for engine in _engines:
        engine.pool.dispose()


os.register_at_fork(before=_close_idle_connections)
