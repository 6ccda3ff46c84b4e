"""Each value arrives by binary COPY as PostgreSQL itself reads its text."""

import random
from dataclasses import replace
from decimal import Context, Decimal
from pathlib import Path

import psycopg
import pytest

from loadstone.destinations.postgres.copying import blocks_of
from loadstone.destinations.postgres.dialect import type_of
from loadstone.destinations.postgres.few_rows import few_rows
from loadstone.destinations.postgres.link import PostgresLink
from loadstone.rows import engine
from loadstone.rows.relation import Relation, save
from loadstone.rows.staged import Rows
from loadstone.sqltext import literal

MOMENTS = ["2000-01-01", "1999-12-31 23:59:59.999999", "0001-01-01", "9999-12-31 23:59:59", "infinity", "-infinity"]
VALUES = {
    "BOOLEAN": ["true", "false"],
    "TINYINT": ["-128", "127"],
    "UTINYINT": ["255"],
    "SMALLINT": ["-32768", "258"],
    "USMALLINT": ["65535"],
    "INTEGER": ["-2147483648", "16909060"],
    "UINTEGER": ["4294967295"],
    "BIGINT": ["-9223372036854775808", "9223372036854775807", "0"],
    "UBIGINT": ["18446744073709551615", "0"],
    "FLOAT": ["0.1", "-3.4e38", "NaN", "Infinity"],
    "DOUBLE": ["0.30000000000000004", "5e-324", "-0.0", "NaN", "-Infinity"],
    "DATE": ["2000-01-01", "1999-12-31", "0001-01-01", "12000-02-29", "infinity", "-infinity"],
    "TIME": ["00:00:00", "23:59:59.999999", "24:00:00"],
    "TIME WITH TIME ZONE": ["23:30:00.5-05:00", "00:15:00+05:45", "24:00:00+00"],
    "TIMESTAMP": MOMENTS,
    "TIMESTAMP WITH TIME ZONE": ["2026-03-29 01:30:00.000001+01", "1900-01-01 00:00:00-05", "infinity", "-infinity"],
    "INTERVAL": ["14 months 40 days 100000 hours 0.000001 seconds", "-14 months 3 days -3725.5 seconds", "0 days"],
    "UUID": ["00000000-0000-0000-0000-000000000001", "f81d4fae-7dec-11d0-a765-00a0c91e6bf6"],
    "BLOB": ["", r"\xAA"],
    "JSON": ['{"a": [1.10, "é\\n"]}', "null"],
    "VARCHAR": ["", r"\N", "\\.", "a\tb\r\nc", "é😀", "x" * 70_000],
}


def decimals(precision, scale, most_digits):
    dice, exact = random.Random(precision * scale), Context(prec=38)
    units = [0, 10**most_digits - 1, *(dice.randrange(10 ** dice.randint(1, most_digits)) for _ in range(30))]
    return [f"{Decimal(dice.choice([1, -1]) * each).scaleb(-scale, exact):f}" for each in units]


DECIMALS = [
    (f"DECIMAL({precision},{scale})", decimals(precision, scale, most_digits))
    for precision in (1, 4, 9, 18, 19, 38)
    for scale in sorted({0, 1, 2, 3, 4, 5, 18, precision} & set(range(precision + 1)))
    for most_digits in sorted({1, precision})
]
DECIMALS += [("DECIMAL(38,0)", [str(each)]) for each in (9999, 10_000, 2**63 - 1, 2**63, -(2**63))]


@pytest.mark.parametrize("cases", [VALUES.items(), DECIMALS], ids=["other types", "decimals"])
def test_values_arrive_as_their_text_would(postgres_url, cases):
    with psycopg.connect(postgres_url) as session:
        link = PostgresLink(session)
        for kind, values in cases:
            for given in (values, [None, *values, None], [None], []):
                listed = ", ".join("null" if each is None else literal(each) for each in given)
                sql = f'select given, cast(given as {kind}) as "{{a}} b" from unnest([{listed}]::varchar[]) as t(given)'
                link.stage("copied", Rows(sql, {"given": "VARCHAR", "{a} b": kind}, len(given)))
                theirs = link.keep("shown", "select * from copied")["{a} b"]
                both = f'select cast("{{a}} b" as text), cast(cast(given as {theirs}) as text) from copied'
                pairs = session.execute(both).fetchall()
                assert len(pairs) == len(given), kind
                assert [ours for ours, _ in pairs] == [wanted for _, wanted in pairs], kind
                session.rollback()


def test_a_small_file_gives_the_same_bytes_without_a_query(tmp_path):
    finite = [(kind, [it for it in values if "infinity" not in it]) for kind, values in VALUES.items()]
    file, quick = tmp_path / "rows.parquet", set()
    with engine.reading("Asia/Tokyo") as session:
        for kind, values in [*VALUES.items(), *finite, *DECIMALS[::16], ("INTEGER[]", ["[1]"]), ("DATE", [])]:
            sql = f"select cast(v as {kind}) as v from unnest([null, {', '.join(map(literal, values))}]) as t(v)"
            columns, count = save(session, sql, file)
            rows = Relation(files=[str(file)], columns=columns, count=count).for_table(Path, ["a window"])
            assert b"".join(blocks_of(rows)) == b"".join(blocks_of(replace(rows, constants=None))), kind
            if few_rows(rows, [*map(type_of, rows.columns.values())]) is not None:
                quick.add(kind)
    assert quick >= {"BOOLEAN", "BIGINT", "DOUBLE", "DATE", "TIMESTAMP", "TIMESTAMP WITH TIME ZONE", "VARCHAR"}


def test_many_batches_keep_their_order(postgres_url):
    sql = "select range as id, cast(nullif(range % 7, 0) * range * 0.01 as decimal(18, 2)) as amount from range(150000)"
    with psycopg.connect(postgres_url) as session:
        PostgresLink(session).stage("copied", Rows(sql, {"id": "BIGINT", "amount": "DECIMAL(18,2)"}, 150_000))
        found = session.execute("select * from copied").fetchall()
    assert found == [(each, Decimal(each % 7 * each) / 100 if each % 7 else None) for each in range(150_000)]
