"""A DuckDB database of given tables, which the real mirror copies in place of its database."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from loadstone.connections import Connection
from loadstone.errors import Invalid, suggest
from loadstone.ports.reading import Reading
from loadstone.sources.query.duckdb import session_through
from loadstone.sources.query.session import ReadSession
from loadstone.spec import templates
from loadstone.spec.mirror import Mirror, TableRule, names
from loadstone.spec.project import Job
from loadstone.sqltext import quote
from loadstone.trials.in_memory import InMemory, in_memory
from loadstone.trials.tables import Tables
from loadstone.trials.warehouse import confined

_USUAL_SCHEMA = "public"


class GivenDatabase:
    def __init__(self, job: Job, mirror: Mirror, folder: Path, own: InMemory) -> None:
        self._own, self.connection = own, Connection(mirror.connection, "duckdb")
        database = confined(own, _USUAL_SCHEMA, ())
        self._mirror, self._tables = mirror, Tables(database, job.project.root, folder, usual_key="id")
        self._present: set[tuple[str, str]] = set()

    def open_session(self, reading: Reading) -> AbstractContextManager[ReadSession]:
        return session_through(self._own.connect, self.connection.id, self._own.file, reading)

    def fill(self, name: str, given: Any) -> None:
        schema, table = self._place_of(name)
        rule = self._rule_of(schema, table)
        needed = [*rule.drop, *rule.hash, *filter(None, [rule.cursor])]
        self._tables.fill(f"{quote(schema)}.{quote(table)}", given, needed)
        self._present.add((schema, table))

    def mirror(self) -> Mirror:
        """Without what it says of tables that the test does not give."""
        if not self._present:
            raise Invalid("The mirror has no table to copy.", hint="Give one in `given`.")

        def is_given(written: str) -> bool:
            return any(names(written, *it) for it in self._present)

        tables = [it for it in self._mirror.tables if is_given(it) or any(sign in it for sign in "*?[")]
        rules = {name: rule for name, rule in self._mirror.rules.items() if is_given(name)}
        return self._mirror.model_copy(update={"tables": tables, "rules": rules})

    def copy_of(self, name: str) -> str:
        """The warehouse's table, for the name of a given table or of its copy."""
        copies = {it: f"{self._mirror.into}.{self._rule_of(*it).table or it[1]}" for it in sorted(self._present)}
        for place, copy in copies.items():
            if names(name, *place) or name.lower() == copy.lower():
                return templates.render(copy)
        raise Invalid(f"`{name}` is no output, and no given table.", hint=suggest(name, [it for _, it in copies]))

    def _place_of(self, name: str) -> tuple[str, str]:
        """A name with no schema is in the one that the mirror names for it, or else for any table."""
        schema, _, table = name.rpartition(".")
        written = [it.rpartition(".") for it in (*self._mirror.rules, *self._mirror.tables)]
        plain = sorted((it for it in written if it[0].isidentifier()), key=lambda it: it[2].lower() != table.lower())
        return schema or (plain[0][0] if plain else _USUAL_SCHEMA), table

    def _rule_of(self, schema: str, table: str) -> TableRule:
        return next((it for name, it in self._mirror.rules.items() if names(name, schema, table)), TableRule())


@contextmanager
def given_database(job: Job, folder: Path) -> Iterator[GivenDatabase | None]:
    if not (mirror := job.pipeline.mirror):
        yield None
        return
    with in_memory(mirror.connection, folder / "given_database", job.pipeline.timezone) as own:
        yield GivenDatabase(job, mirror, folder, own)
