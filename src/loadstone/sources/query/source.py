"""Streams the rows of a query from one read-only snapshot of a database."""

from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager
from importlib import import_module

from loadstone.databases import DATABASES
from loadstone.errors import Invalid
from loadstone.ports.reading import Chunk, Part, Reading, Source
from loadstone.records import Position
from loadstone.sources.query.cursor import Cursor
from loadstone.sources.query.exact import exact_chunks
from loadstone.sources.query.snapshot import Columns, Snapshot
from loadstone.sources.query.spec import QuerySource


def describe_table(connection: str, table: str, reading: Reading) -> tuple[str, Columns]:
    """The query for all of `table` or `schema.table`, and its columns."""
    with _snapshot(connection, reading) as snapshot:
        query = f"select * from {'.'.join(map(snapshot.quote, table.split('.')))}"
        return query, _columns(snapshot, query, connection)


class QueryReader(Source[QuerySource]):
    _position: Position | None = None

    def parts(self) -> list[Part]:
        return [Part(f"the query on {self.spec.connection}", self._chunks)]

    def position(self) -> Position | None:
        return self._position or self.reading.since

    def probe(self) -> str:
        """Has the database plan the query, and reads no row."""
        spec = self.spec
        with _snapshot(spec.connection, self.reading) as snapshot:
            columns = _columns(snapshot, f"select * from ({snapshot.bound(spec.query)}) as q limit 0", spec.connection)
            if spec.cursor:
                Cursor(spec, self.reading, columns)
        return "it answers"

    def _chunks(self) -> Iterator[Chunk]:
        spec, reading = self.spec, self.reading
        with _snapshot(spec.connection, reading) as snapshot:
            sql = snapshot.bound(spec.query)
            columns = _columns(snapshot, sql, spec.connection)
            if not spec.cursor:
                yield from exact_chunks(snapshot.rows(sql, columns), columns, under_contract=bool(spec.columns))
                return
            cursor = Cursor(spec, reading, columns)
            rows = map(cursor.follow, snapshot.rows(cursor.narrowed(sql, snapshot), columns))
            yield from exact_chunks(rows, columns, under_contract=bool(spec.columns))
            self._position = cursor.position()


def _snapshot(name: str, reading: Reading) -> AbstractContextManager[Snapshot]:
    connection = reading.run.connections[name]
    if connection.kind not in DATABASES:
        message = f"The connection `{connection.id}` is of type {connection.conn_type}, which `query` cannot read."
        raise Invalid(message, hint="Use PostgreSQL, MySQL, MariaDB, SQLite or DuckDB, or a `python` source.")
    opened: AbstractContextManager[Snapshot] = import_module(f"{__package__}.{connection.kind}").snapshot(
        connection, reading
    )
    return opened


def _columns(snapshot: Snapshot, sql: str, connection: str) -> Columns:
    found = snapshot.columns(sql)
    for name, count in Counter(name.lower() for name, _ in found).items():
        if count > 1:
            message = f"The query on `{connection}` gives {count} columns named `{name}`."
            raise Invalid(message, hint="Give each a name of its own, with `as`.")
    return dict(found)
