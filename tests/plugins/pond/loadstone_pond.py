"""A destination from another distribution. Its database is a DuckDB file, which it treats as any DB-API driver's."""

from contextlib import contextmanager

import duckdb

from loadstone.destinations.sql.database import Access, SqlDatabase
from loadstone.destinations.sql.dialect import Dialect, StatementError
from loadstone.destinations.sql.link import LiveLink
from loadstone.ports.publishing import Result

DIALECT = Dialect("Pond", type_of=str, text_type="VARCHAR")
OFFLINE = {"autoinstall_known_extensions": False}


def open_destination(connection, connections, root, timezone):
    return Pond(connection.id, connection.file(root), timezone)


class Pond(SqlDatabase):
    dialect = DIALECT

    def __init__(self, connection_id, file, timezone):
        self.connection_id, self.file, self.timezone = connection_id, file, timezone

    def default_schema(self):
        return "main"

    @contextmanager
    def transaction(self, access):
        """The file's lock makes loads take turns, and closing it rolls back what was not committed."""
        with translated(), duckdb.connect(self.file, read_only=access is Access.READ, config=OFFLINE) as session:
            session.execute(f"set timezone = {DIALECT.literal(self.timezone)}; begin")
            yield PondLink(session)
            if access is Access.WRITE:
                session.execute("commit")


class PondLink(LiveLink):
    def __init__(self, session):
        super().__init__(DIALECT)
        self.session = session

    def query(self, sql):
        with translated():
            result = self.session.execute(sql)
            return Result([column[0] for column in result.description], iter(result.fetchall()))

    def execute(self, sql):
        return sum(changed for (changed,) in self.query(sql).rows)

    def columns(self, table):
        return self._columns(f"schema_name = {DIALECT.literal(table.schema)}", table.name)

    def keep(self, name, query):
        self.execute(f"create temporary table {name} as {query}")
        return self._columns("database_name = 'temp'", name)

    def stage(self, name, rows):
        with duckdb.connect(config=OFFLINE) as local:
            values = local.execute(rows.sql).fetchall()
        columns = ", ".join(f"{DIALECT.quote(it)} {DIALECT.type_of(kind)}" for it, kind in rows.columns.items())
        self.execute(f"create temporary table {name} ({columns})")
        with translated():
            for row in values:
                self.session.execute(f"insert into {name} values ({', '.join('?' * len(row))})", row)

    def _columns(self, place, name):
        which = f"{place} and table_name = {DIALECT.literal(name)}"
        return dict(self.query(f"select column_name, data_type from duckdb_columns() where {which}").rows)


@contextmanager
def translated():
    try:
        yield
    except duckdb.Error as error:
        raise StatementError(str(error), by_data=isinstance(error, duckdb.DataError | duckdb.IntegrityError)) from error
