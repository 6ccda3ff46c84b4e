"""A DuckDB file. Whoever has it open locks out everyone else, so it is held only while transactions follow closely."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import duckdb

from loadstone.connections import Connection, Connections
from loadstone.databases import DATABASES
from loadstone.databases.duckdb import Lease, connect
from loadstone.destinations.sql.database import Access, SqlDatabase
from loadstone.destinations.sql.dialect import Dialect, StatementError, Table
from loadstone.destinations.sql.ledger_table import LedgerTable
from loadstone.destinations.sql.link import Link, LiveLink
from loadstone.destinations.sql.statements import Statements
from loadstone.destinations.sql.steps import Answer, Delete, Record, Save
from loadstone.ledger import Entry
from loadstone.ports.publishing import Result, TargetState, Traits
from loadstone.rows import engine
from loadstone.rows.arithmetic import Arithmetic
from loadstone.rows.batches import BATCH_BYTES, WIDE_ROW, row_bytes_in
from loadstone.rows.quotients import QUOTIENT
from loadstone.rows.staged import Rows
from loadstone.sqltext import literal, quote
from loadstone.storage.local import LocalFiles

_FETCHED_ROWS = 10_000
_ON_ROWS, _MAKING = ("insert ", "update ", "delete ", "copy "), ("create table ", "create schema ")
_LEAVING_COLUMNS = (*_ON_ROWS, "create temporary ")
_LEAVING_THE_SESSION = (*_ON_ROWS, *_MAKING, "drop table ")
_COMMIT_INTO_THE_FILE = (
    "set checkpoint_threshold = '1B'; set auto_checkpoint_skip_wal_threshold = 0; commit;"
    " reset checkpoint_threshold; reset auto_checkpoint_skip_wal_threshold"
)
"""DuckDB does this with any large commit, but overlooks long values. Its log would copy them twice in memory."""
_WIDE = ("DECIMAL", "HUGEINT")
_OF_EACH_LAYOUT = (
    "null::int, true, -2::tinyint, -3::smallint, -4::int, -5::bigint, -6::hugeint, 0.5::float, 'nan'::double,"
    " 'short', 'a text that is too long to be inlined', 'b'::blob, 1.5::decimal(38, 2), date '2000-01-02',"
    " -0.0::double, timestamptz '2000-01-02 03:04:05+00', time '03:04:05', interval 40 days, [1, null], {'a': 1}"
)


def open_destination(connection: Connection, _: Connections, root: Path, timezone: str) -> "DuckDB":
    return DuckDB(connection.id, connection.file(root), timezone)


class _Statements(Statements):
    def drop_key(self) -> Iterator[str]:
        """DuckDB cannot drop a constraint."""
        yield f"create or replace table {self.table} as from {self.table}"

    def add_key(self, key: Sequence[str]) -> Iterator[str]:
        yield f"alter table {self.table} add primary key ({', '.join(map(self.column, key))})"

    def hashed_rows(self) -> tuple[str, list[str]]:
        """`hash` takes a wide number's -1 for its 0, and an empty list for null."""
        values = {self.value(it): self.type_of(it).upper() for it in self.shape.names}
        signs = [f"{it} < 0" for it, kind in values.items() if kind.startswith(_WIDE) and not kind.endswith("]")]
        nulls = [f"{it} is null" for it, kind in values.items() if kind.endswith("]")]
        return f"{self.stage} as s", [f"hash(hash({', '.join([*values, *signs, *nulls])}))"]


@dataclass
class LookedUp:
    """What has been looked up in a file. It holds while nobody else can write, until a statement may change it."""

    columns: dict[Table, dict[str, str]] = field(default_factory=dict)
    has_keyed_ledger: bool = False
    heads: dict[str, TargetState] = field(default_factory=dict)
    has_loaded: bool = False


@dataclass
class DuckDB(SqlDatabase):
    connection_id: str
    file: Path
    timezone: str
    dialect = Dialect(DATABASES["duckdb"].title, type_of=str, text_type="VARCHAR")
    statements = _Statements
    traits = Traits(has_infinity=True)
    staging_access = Access.READ

    def __post_init__(self) -> None:
        self._lease: Lease | None = None
        self._known = LookedUp()

    @contextmanager
    def for_many_loads(self) -> Iterator[None]:
        lease = self._lease = Lease(self.file)
        try:
            with super().for_many_loads():
                yield
        finally:
            self._lease = None
            lease.end()

    def default_schema(self) -> str:
        return "main"

    @contextmanager
    def transaction(self, access: Access) -> Iterator["DuckDBLink"]:
        lease = self._current_lease()
        with _translated():
            # What a transaction has learnt is kept only if it ends well.
            known, self._known = self._known if lease and not lease.renew() else LookedUp(), LookedUp()
            with lease.session(self.timezone) if lease else self._open(access) as session:
                session.execute("begin")
                yield (link := self._link(session, known))
                if access is Access.WRITE:
                    session.execute(_COMMIT_INTO_THE_FILE if link.has_large_values else "commit")
                elif lease:
                    session.execute("rollback")
            if lease and link.has_temporaries:
                lease.end_session()
        if lease and access is not Access.DRY_RUN:
            self._known = known

    def _survey(self, link: Link, tables: Collection[str], *, heads_only: bool) -> dict[str, TargetState]:
        assert isinstance(link, DuckDBLink)
        if not heads_only:
            return super()._survey(link, tables, heads_only=False)
        if not link.known.heads.keys() >= {*tables}:
            link.known.heads = super()._survey(link, tables, heads_only=True)
        return {name: link.known.heads[name] for name in tables}

    def _current_lease(self) -> Lease | None:
        return self._lease if self.file.exists() else None

    def _link(self, session: engine.Session, known: LookedUp) -> "DuckDBLink":
        return DuckDBLink(session, known)

    def _open(self, access: Access) -> AbstractContextManager[engine.Session]:
        if not self.file.exists():
            if access is not Access.WRITE:
                return engine.session(self.timezone)
            self._create()
        return connect(self.file, self.timezone, read_only=access is Access.READ)

    def _create(self) -> None:
        """DuckDB cannot open a file whose maker was killed before the header was written, so it appears whole."""
        with engine.scratch_folder() as scratch, suppress(FileExistsError):
            empty = scratch / "empty.duckdb"
            with engine.session(file=empty):
                pass
            LocalFiles(self.file.parent).write(self.file.name, empty.read_bytes(), only_if_absent=True)


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        by_data = isinstance(error, duckdb.DataError | duckdb.IntegrityError)
        by_types = isinstance(error, duckdb.BinderException | duckdb.CatalogException | duckdb.DependencyException)
        gist = str(error).partition(":")[0] if by_data else ""
        raise StatementError(engine.cause(error), by_data=by_data, by_types=by_types, gist=gist) from error


class DuckDBLink(LiveLink):
    def __init__(self, session: engine.Session, known: LookedUp | None = None) -> None:
        super().__init__(DuckDB.dialect)
        self.has_large_values = self._has_temporary_tables = False
        self._session, self._arithmetic = session, Arithmetic(session)
        self._catalog, self.known = engine.database_of(session), known or LookedUp()
        self._columns, self.follows_own_commit = self.known.columns, self.known.has_loaded
        self._needless: set[Delete] = set()

    @property
    def has_temporaries(self) -> bool:
        """Whether it may leave something in its session that the next transaction would trip over."""
        return self._has_temporary_tables or self._arithmetic.is_exact

    def name(self, table: Table) -> str:
        return ".".join(map(quote, (self._catalog, *table.parts)))

    def execute(self, sql: str) -> int:
        self.known.heads, self.known.has_loaded = {}, False
        self._has_temporary_tables |= not sql.startswith(_LEAVING_THE_SESSION)
        if not sql.startswith(_LEAVING_COLUMNS):
            is_making = sql.startswith(_MAKING)
            for table in [it for it, found in self._columns.items() if not (is_making and found)]:
                del self._columns[table]
        with _translated():
            self._arithmetic.end()
            changed = engine.value_of(self._session, sql)
        return changed if isinstance(changed, int) else 0

    def query(self, sql: str) -> Result:
        with _translated():
            result = self._session.execute(self._arithmetic.exact(sql))
        return Result([column[0] for column in result.description or ()], self._rows(result))

    def columns(self, table: Table) -> dict[str, str]:
        if table not in self._columns:
            found = {}
            with _translated(), suppress(duckdb.CatalogException):
                found = engine.columns_of(self._session, f"from {self.name(table)}")
            self._columns[table] = found
        return dict(self._columns[table])

    def digest(self, rows: Statements) -> str:
        """Not by way of `query`, which would plan its sum twice to look for rounding."""
        with _translated():
            return str(engine.value_of(self._session, rows.digest()))

    def hashing(self) -> str:
        """Another version of DuckDB may hash otherwise, which shows in a sample."""
        return str(engine.value_of(self._session, f"select hash({_OF_EACH_LAYOUT})"))

    def keep(self, name: str, query: str) -> dict[str, str]:
        self._has_temporary_tables = True
        with _translated():
            # Stored quotients need the same care as fresh ones, when they are multiplied or mixed with sums.
            is_named = f"contains({literal(query.lower())}, lower(table_name))"
            found = f"select count(*) from duckdb_columns() where data_type = '{QUOTIENT}' and {is_named}"
            if engine.value_of(self._session, found):
                self._arithmetic.begin()
            self._session.execute(f"create temporary table {name} as {self._arithmetic.exact(query)}")
            return engine.columns_of(self._session, f"from temp.main.{name}")

    def create_schema(self, schema: str) -> None:
        if schema != "main" and not any(found for it, found in self._columns.items() if it.schema == schema):
            self.execute(f"create schema if not exists {quote(self._catalog)}.{quote(schema)}")

    def prepare_ledger(self, table: Table, ledger: LedgerTable) -> None:
        self.known.has_keyed_ledger |= not self.columns(table)  # a new one gets it
        super().prepare_ledger(table, ledger)
        which = f"database_name = current_database() and table_name = {literal(table.name)}"
        if not (self.known.has_keyed_ledger or self.count(f"from duckdb_tables() where {which} and has_primary_key")):
            self.execute(ledger.add_key())
        self.known.has_keyed_ledger = True

    def record(self, step: Record) -> None:
        super().record(step)
        filled = {name: Entry(it) for name, it in self.recorded.items() if it.has_rows}
        self.known.heads = {name: TargetState(it, exists=True, has_rows=True) for name, it in filled.items()}
        self.known.has_loaded = True

    def staged(self, name: str, rows: Rows) -> str:
        return f"({rows.sql})"

    def stage(self, name: str, rows: Rows) -> None:
        """DuckDB reads the rows' Parquet files where they are."""
        size = row_bytes_in(rows.files)
        self.has_large_values |= size > WIDE_ROW and size * rows.count > BATCH_BYTES

    def insert(self, table: Table, rows: Rows, columns: Sequence[str]) -> int:
        self.stage(table.name, rows)
        return self.execute(f"insert into {self.name(table)} ({', '.join(map(quote, columns))}) {rows.sql}")

    def save(self, step: Save) -> Answer:
        if isinstance(step.of, Delete) and step.of.is_plain and not self._finds_any(step.query):
            self._needless.add(step.of)
            return Answer()  # as for each new window, and even an empty file takes long to write
        file, names = step.folder / f"{step.name}.parquet", [f"c{index}" for index in range(len(step.types))]
        values = ", ".join(f"cast({name} as varchar) as {name}" for name in names)
        rows = f"select {values} from ({step.query}) as saved({', '.join(names)})"
        count = self.execute(f"copy ({rows}) to {literal(str(file))} (format parquet)")
        return Answer(count, file=file if count else None)

    def delete(self, step: Delete) -> int:
        return 0 if step in self._needless else super().delete(step)

    def _finds_any(self, query: str) -> bool:
        with _translated():
            return bool(self._session.execute(f"select 1 from ({query}) limit 1").fetchall())

    def _rows(self, result: engine.Session) -> Iterator[tuple[object, ...]]:
        with _translated():
            while rows := result.fetchmany(_FETCHED_ROWS):
                yield from rows
