"""What `only_new` knows a file by: the digest of its cells, and the dates and names in its path."""

import random
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest

from loadstone.ports.reading import Chunk, Layout
from loadstone.rows.cells import Kind, cells
from loadstone.sources.files.cell_digest import CellDigest
from loadstone.spec.path_names import Naming

ROWS = 1500
KINDS = {
    "text": (pa.string(), str),
    "dictionary": (pa.dictionary(pa.int32(), pa.string()), str),
    "bytes": (pa.large_binary(), lambda n: b"\xff%d" % n),
    "integer": (pa.int16(), int),
    "boolean": (pa.bool_(), lambda n: n % 2 == 0),
    "decimal": (pa.decimal128(9, 2), Decimal),
    "date": (pa.date32(), lambda n: date.fromordinal(n + 1)),
    "list": (pa.list_(pa.struct([("a", pa.string())])), lambda n: [{"a": str(n)}] * (n % 3 + 1)),
    "map": (pa.map_(pa.string(), pa.int64()), lambda n: [("a", n)]),
}


def digest(rows, *cuts, layout=None):
    found = CellDigest()
    for start, end in zip((0, *cuts), (*cuts, len(rows)), strict=True):
        found.add(Chunk(rows[start:end], start, layout=layout))
    return found.hexdigest()


@pytest.mark.parametrize("kind", KINDS)
def test_the_digest_has_every_value_and_their_order_but_not_the_chunks(kind):
    (arrow_type, make), pick = KINDS[kind], random.Random(kind)
    values = [None if n % 7 == 6 else make(n) for n in range(ROWS)]

    def table(values):
        return pa.table({"x": pa.array(values, arrow_type), "y": ["same"] * len(values)})

    cuts = [sorted(pick.sample(range(ROWS), 3)) for _ in range(5)]
    assert {digest(table(values), *each) for each in cuts} == {digest(table(values))}
    others = [values[1:]]
    for place in (0, 1400):
        first, second = values[place : place + 2]
        for pair in ([second, first], [None, second], [second, second]):
            others.append([*values[:place], *pair, *values[place + 2 :]])
    assert len({digest(table(each)) for each in (values, *others)}) == len(others) + 1


@pytest.mark.parametrize("above", [0, ROWS])
def test_the_digest_knows_where_each_cell_ends(above):
    endings = [(["1", "4"], ["23", "5"]), (["12", "4"], ["3", "5"]), (["14", ""], ["23", "5"])]
    assert len({digest(pa.table({"a": ["0"] * above + a, "b": ["0"] * above + b})) for a, b in endings}) == 3


def test_the_digest_has_the_currency_of_a_cell():
    columns = (cells(pa.array(["5"]), pa.array([Kind.NUMBER], pa.uint8()), pa.array([unit])) for unit in "$€")
    assert len({digest(pa.table({"a": each}), layout=Layout(None, sheets=("S",))) for each in columns}) == 2


@pytest.mark.parametrize(
    ("template", "one", "other", "is_same"),
    [
        ("*", "s_2026-03-01.csv", "s_2026-03-02.csv", False),
        ("*", "s_2026-03-01.csv", "s_20260301 (1).csv.gz", True),
        ("*", "s_20260301T0800.csv", "s_20260301T0900.csv", False),
        ("*", "s 01.03.2026.csv", "s 02.03.2026.csv", False),
        ("*", "s_01032026.csv", "s_02032026.csv", False),
        ("*", "s_260301.csv", "s_260302.csv", False),
        ("*", "s_2026-03.csv", "s_2026-04.csv", False),
        ("*", "s_2026-W09.csv", "s_2026-W10.csv", False),
        ("*", "1 March 2026.csv", "2 March 2026.csv", False),
        ("*", "s_1.csv", "s_2.csv", True),
        ("**", "year=2026/month=03/day=01/s.csv", "year=2026/month=03/day=02/s.csv", False),
        ("**", "in/s.csv", "done/2026-03-02/s.csv", True),
        ("**", "in/s_2026-03-01.csv", "done/2026-03-02/s_2026-03-01.csv", True),
        ("*/s.csv", "north/s.csv", "south/s.csv", True),
        ("s3://b/{partner}/*", "s3://b/north/s.csv", "s3://b/south/s.csv", False),
        ("../{partner}/*", "../north/s.csv", "../north/s (1).csv", True),
        ("in/{date:%j}/*", "in/060/s.csv", "in/061/s.csv", False),
        ("in/{start}/*", "in/2026-03-01T08:00:00+01:00/s.csv", "in/2026-03-01T09:00:00+01:00/s.csv", False),
    ],
)
def test_equal_files_are_one_delivery_unless_their_paths_differ_in_a_date_or_a_name(template, one, other, is_same):
    label = Naming(template).label
    assert label(one).agrees_with(label(other)) == label(other).agrees_with(label(one)) == is_same
