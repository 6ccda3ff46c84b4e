"""The few rows that PostgreSQL saves as CSV for `undo` come back as those that it saves as Parquet."""

from datetime import UTC, datetime

import psycopg
import pytest

from loadstone.destinations.postgres import copying
from loadstone.destinations.sql.steps import Save
from loadstone.errors import Blocked
from loadstone.rows import engine
from loadstone.rows.images import saved_rows
from loadstone.sqltext import literal

TEXTS = [
    "\ufeffa",
    None,
    None,
    "",
    " ",
    '"',
    '""',
    "a,b",
    "\\.",
    "\\N",
    "\r",
    "\n",
    "a\r\n\r\nb",
    "#",
    "NULL",
    " x ",
    "é",
    None,
]


@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize(("most", "suffix"), [(2**16, ".csv"), (2, ".parquet")])
def test_saved_rows_keep_every_text(postgres_url, tmp_path, monkeypatch, width, most, suffix):
    monkeypatch.setattr(copying, "_MOST_CSV_BYTES", most)
    (folder := tmp_path / "c0=[1]").mkdir()
    with psycopg.connect(postgres_url) as session, engine.session() as bench:
        for at, texts in enumerate((TEXTS, [None], [None, None, "a"], ["\r\n"], [""])):
            rows = [(it,) * width for it in texts]
            values = ", ".join(f"({', '.join('null' if it is None else literal(it) for it in row)})" for row in rows)
            types = dict.fromkeys("abc"[:width], "text")
            saved = copying.save(
                session, Save(f"n{at}", f"values {values}", types, lambda: folder, datetime.now(UTC), None)
            )
            assert (saved.file.suffix, saved.count) == (suffix, len(rows))
            assert bench.sql(saved_rows(saved.file, width, saved.count).sql).fetchall() == rows


def test_a_file_that_has_lost_its_end_is_refused(tmp_path):
    whole, file = b'-\n1,"a\nb"\n2,cd\n', tmp_path / "rows.csv"
    for size in range(len(whole)):
        file.write_bytes(whole[:size])
        with pytest.raises(Blocked, match="no longer has the 2 rows"):
            saved_rows(file, 2, 2)
