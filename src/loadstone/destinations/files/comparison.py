"""For an adoption: which source files have their rows in the files that are there already.

Our rows are written in the output's format, and read back in the same way as those files: as text.
"""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import duckdb

from loadstone.destinations.files.formats import read_as_text, write_file
from loadstone.errors import Blocked
from loadstone.frozen import frozen
from loadstone.rows import engine
from loadstone.rows.staged import PART, Rows
from loadstone.spec.outputs import Output
from loadstone.sqltext import literal, quote, trimmed
from loadstone.storage import Location


@frozen
class Comparison:
    """Source files are given by their parts. One that is in neither set has all its rows there."""

    absent: set[int]
    doubtful: set[int]
    """Some of their rows are there, or rows that equal them in the columns which both have."""
    has_other_rows: bool
    """Whether the files hold rows that no source file accounts for."""


def compare(session: engine.Session, name: str, output: Output, rows: Rows, files: Sequence[Location]) -> Comparison:
    """`rows` have the column of their part."""
    with engine.scratch_folder() as scratch:
        own = scratch / f"own.{output.file_format}"
        write_file(session, name, output.model_copy(update={"single": False}), rows, own)
        sql, _ = read_as_text(session, output, own) if rows.count else (f"select '' as {PART} limit 0", [])
        session.execute(f"create temp table _loadstone_own as {sql}")
        layouts = _read_all(session, output, files, scratch)
    columns = {it: kind for it, kind in rows.columns.items() if it != PART} if rows.count else {}
    numbers = {it for it, kind in columns.items() if kind.startswith(("DECIMAL", "DOUBLE", "FLOAT")) or "INT" in kind}

    def cells(names: Sequence[str]) -> str:
        """A column that one side lacks is the same as null, 1.50 the same as 1.5, and text as its trimmed form."""
        values = {it: f"nullif({trimmed(quote(it))}, '')" for it in names}
        values |= {it: rf"regexp_replace({quote(it)}, '\.0*$|(\.\d*[1-9])0+$', '\1')" for it in numbers}
        pairs = [f"{literal(it)} || '=' || to_json({values[it]})" for it in sorted(names)]
        return f"md5_number(concat_ws(',', '', {', '.join(pairs) or 'null'}))"

    theirs = " union all ".join(f"select {cells(names)} as cells from {table}" for names, table in layouts.items())
    session.execute(
        f"create temp table _loadstone_left as select cells, count(*) as n "
        f"from ({theirs or 'select 0::uhugeint as cells limit 0'}) group by all;"
        f"create temp table _loadstone_wanted as select {PART}::integer as part, {cells([*columns])} as cells, "
        "count(*) as n from _loadstone_own group by all order by part"
    )
    unmatched = _take_whole_parts(session)
    doubtful = _parts(session, "select part from _loadstone_wanted join _loadstone_left l using (cells) where l.n > 0")
    for names, table in layouts.items():
        if set(names) != set(columns) and (shared := [it for it in names if it in columns]):
            spare = f"{cells(names)} in (select cells from _loadstone_left where n > 0)"
            alike = f"{cells(shared)} in (select {cells(shared)} from {table} where {spare})"
            doubtful |= _parts(session, f"select {PART}::integer from _loadstone_own where {alike}")
    has_other_rows = bool(engine.value_of(session, "select count(*) from _loadstone_left where n > 0"))
    return Comparison(unmatched - doubtful, unmatched & doubtful, has_other_rows)


def _read_all(
    session: engine.Session, output: Output, files: Sequence[Location], scratch: Path
) -> dict[tuple[str, ...], str]:
    """Gives a table for each set of columns that the files have."""
    tables: dict[tuple[str, ...], str] = defaultdict(lambda: f"_loadstone_there_{len(tables)}")
    for file in files:
        try:
            with engine.scratch_folder(scratch) as folder:
                sql, names = read_as_text(session, output, file.file_system.get(file.path, folder))
                if names:
                    verb = "insert into {}" if tuple(names) in tables else "create temp table {} as"
                    session.execute(f"{verb.format(tables[tuple(names)])} {sql}")
        except duckdb.Error as error:
            message = f"This file cannot be read as {output.file_format}, so its rows cannot be compared."
            raise Blocked(message, hint="Mend it, or move it away.", where=str(file)) from error
    return dict(tables)


def _take_whole_parts(session: engine.Session) -> set[int]:
    """Gives the other parts. A row there counts for one part only, and larger parts choose first."""
    unmatched = set()
    by_size = "select part from _loadstone_wanted group by part order by sum(n) desc, part"
    for (part,) in session.execute(by_size).fetchall():
        wanted = f"(select * from _loadstone_wanted where part = {part}) w"
        lacking = (
            f"select count(*) from {wanted} left join _loadstone_left l using (cells) where w.n > coalesce(l.n, 0)"
        )
        if engine.value_of(session, lacking):
            unmatched.add(part)
        else:
            session.execute(f"update _loadstone_left l set n = l.n - w.n from {wanted} where l.cells = w.cells")
    return unmatched


def _parts(session: engine.Session, sql: str) -> set[int]:
    return {part for (part,) in session.execute(f"select distinct * from ({sql})").fetchall()}
