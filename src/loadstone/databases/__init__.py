"""What sources and destinations both need of a database: a row of facts here, and its module's `connect`."""

from loadstone.frozen import frozen


@frozen
class Database:
    title: str
    is_a_file: bool
    """Its connection names a file, which only workers that share the folder can reach."""


DATABASES = {
    "postgres": Database("PostgreSQL", is_a_file=False),
    "mysql": Database("MySQL", is_a_file=False),
    "sqlite": Database("SQLite", is_a_file=True),
    "duckdb": Database("DuckDB", is_a_file=True),
}
"""By the kind of a connection."""
