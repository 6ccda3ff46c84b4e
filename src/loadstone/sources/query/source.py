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
from loadstone.sources.query.session import Columns, ReadSession
from loadstone.sources.query.spec import QuerySource


def describe_table(connection: str, table: str, reading: Reading) -> tuple[str, Columns]:
    """The query for all of `table` or `schema.table`, and its columns."""
    with _session_on(connection, reading) as session:
        query = f"select * from {'.'.join(map(session.quote, table.split('.')))}"
        return query, _columns(session, query, connection)


class QueryReader(Source[QuerySource]):
    _position: Position | None = None

    def parts(self) -> list[Part]:
        return [Part(f"the query on {self.spec.connection}", self._chunks)]

    def position(self) -> Position | None:
        return self._position or self.reading.since

    def probe(self) -> str:
        """Has the database plan the query, and reads no row."""
        spec = self.spec
        with _session_on(spec.connection, self.reading) as session:
            columns = _columns(session, f"select * from ({session.bound(spec.query)}) as q limit 0", spec.connection)
            if spec.cursor:
                Cursor(spec, self.reading, columns)
        return "it answers"

    def _chunks(self) -> Iterator[Chunk]:
        spec, reading = self.spec, self.reading
        with _session_on(spec.connection, reading) as session:
            sql = session.bound(spec.query)
            columns = _columns(session, sql, spec.connection)
            if not spec.cursor:
                yield from exact_chunks(session.rows(sql, columns), columns, under_contract=bool(spec.columns))
                return
            cursor = Cursor(spec, reading, columns)
            rows = map(cursor.follow, session.rows(cursor.narrowed(sql, session), columns))
            yield from exact_chunks(rows, columns, under_contract=bool(spec.columns))
            self._position = cursor.position()


def _session_on(name: str, reading: Reading) -> AbstractContextManager[ReadSession]:
    connection = reading.run.connections[name]
    if connection.kind not in DATABASES:
        message = f"The connection `{connection.id}` is of type {connection.conn_type}, which `query` cannot read."
        raise Invalid(message, hint="Use PostgreSQL, MySQL, MariaDB, SQLite or DuckDB, or a `python` source.")
    opened: AbstractContextManager[ReadSession] = import_module(f"{__package__}.{connection.kind}").open_session(
        connection, reading
    )
    return opened


def _columns(session: ReadSession, sql: str, connection: str) -> Columns:
    found = session.columns(sql)
    for name, count in Counter(name.lower() for name, _ in found).items():
        if count > 1:
            message = f"The query on `{connection}` gives {count} columns named `{name}`."
            raise Invalid(message, hint="Give each a name of its own, with `as`.")
    return dict(found)
