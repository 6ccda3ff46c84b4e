"""`/` and `avg` of integers and decimals are exact, wherever users' SQL runs in DuckDB."""

import json
import random
from decimal import Decimal
from fractions import Fraction

import pytest

from loadstone.rows import engine
from loadstone.rows.arithmetic import Arithmetic

ROWS = "(values (2.01, 201, 1, 0.5e0), (0.00, 0, 1, 1e0), (0.00, 0, 2, 1.5e0)) as v(amount, cents, shop, share)"
SOURCE = "sources: {s: {file: in.csv, columns: {id: integer, amount: decimal}}}\n"


def answer(sql):
    with engine.session() as session:
        result = session.execute(Arithmetic(session).exact(sql))
        return [column[0] for column in result.description], result.fetchall()


@pytest.mark.parametrize(
    ("expression", "wanted"),
    [
        ("round(max(amount) / 2, 2)", Decimal("1.01")),
        ("round(-max(amount) / 2.0, 2)", Decimal("-1.01")),
        ("sum(cents) / 100", Decimal("2.01")),
        ("max(amount) / '2'", Decimal("1.005")),
        ("12345678901234567891 / 100", Decimal("123456789012345678.91")),
        ("avg(amount)", Decimal("0.67")),
        ("avg(cents) / 100", Decimal("0.67")),
        ("round(AVG(distinct amount), 2)", Decimal("1.01")),
        ("round(mean(amount order by shop) filter (where shop = 1), 2)", Decimal("1.01")),
        ("avg(amount + 9007199254740993)", Decimal("9007199254740993.67")),
        ("avg(share) + avg(amount)", 1.67),
        ("avg((select avg(x) from (values (2.01), (0)) as inner_rows(x)))", Decimal("1.005")),
        ("avg(amount) filter (where false)", None),
        ("1 / 0", None),
        ("1.5 / 0.0", None),
        ("null / 2", None),
        ("(1 / 2) * null", None),
        ("max(share) / 2", 0.75),
        ("1e0 / 0", float("inf")),
        ("cast(interval 1 day / 2 as text)", "12:00:00"),
        ("cast(avg(to_hours(shop * 3)) as text)", "04:00:00"),
        ("7 // 2 + length('a/b avg(c)')", 13),
        ("1000000.00 * (1 - 5 / 100) * (1 + 19 / 100) * (1 + 3 / 100) * 1.1234", Decimal("1308103.811")),
    ],
)
def test_values(expression, wanted):
    [(found,)] = answer(f"select distinct {expression} from {ROWS}")[1]
    assert (found, type(found)) == (wanted, type(wanted))


def test_an_average_over_a_window_or_in_a_pivot():
    sql = f"select round(avg(amount) over (partition by shop), 2) from {ROWS} order by shop"
    assert answer(sql)[1] == [(Decimal("1.01"),), (Decimal("1.01"),), (0,)]
    sql = f"pivot (select shop, amount from {ROWS}) on shop using round(avg(amount), 2)"
    assert answer(sql) == (["1", "2"], [(Decimal("1.01"), 0)])


def test_columns_keep_their_names():
    sql = f"select avg(amount), sum(cents) / 2 from {ROWS}; -- both unnamed"
    assert answer(sql) == (["avg(amount)", "(sum(cents) / 2)"], [(Decimal("0.67"), Decimal("100.5"))])


@pytest.mark.parametrize("scales", [(0, 0), (2, 0), (2, 4), (0, 9), (16, 16), (18, 2)])
def test_quotients_are_right_to_their_last_place(scales):
    dice = random.Random(1)

    def number(scale):
        return (
            f"{dice.choice('+-')}{dice.randrange(1, 10 ** dice.randrange(1, 19))}.{dice.randrange(10**scale):0{scale}}"
        )

    pairs = [tuple(map(number, scales)) for _ in range(300)]
    a, b = (f"cast({name} as decimal(38,{scale}))" for name, scale in zip("ab", scales, strict=True))
    found = answer(f"select {a} / {b} from (values {str(pairs)[1:-1]}) as v(a, b)")[1]
    for (top, bottom), (quotient,) in zip(pairs, found, strict=True):
        assert abs(Fraction(quotient) - Fraction(top) / Fraction(bottom)) < Fraction(51, 10**18), (top, bottom)


def test_sql_that_does_not_divide_is_left_alone():
    with engine.session() as session:
        sql = "select 'a/b', 2 * 3 /* avg(x) */"
        assert Arithmetic(session).exact(sql) == sql
        assert not engine.value_of(session, "select count(*) from duckdb_functions() where not internal")


def test_every_kind_of_sql_keeps_the_cent(project):
    project.write("in.csv", "id,amount,half,third\n1,2.01,201,100\n2,2.00,200,100\n")
    project.pipeline("""
        sources:
          s:
            file: in.csv
            columns:
              amount: decimal
              half: {type: decimal, parse: "round(value::int / 200, 2)"}
              third: {type: float, parse: "value::int / 3"}
            where: round(amount / 2, 2) = 1.01
        outputs:
          t:
            sql: select amount, half, third, round(amount / 2, 2) as own from s
            when: select round(max(amount) / 2, 2) = 1.01 from s
            checks: {cent: "select * from t where round(amount / 2, 2) <> 1.01"}
          w:
            warehouse_sql: select avg(third) as third, round(avg(amount / 2), 2) as half from t
            checks: {cent: "select * from t where round(amount / 2, 2) <> 1.01"}
    """)
    project.run()
    assert project.rows("t", "half", "own", "third") == [("1.01", "1.01", "33.333333333333336")]
    assert project.rows("w", "half") == [("1.01",)]
    assert json.loads(project.call("sql", "select round(amount / 2, 2) as x from t", "--json").out) == [{"x": 1.01}]


def test_a_query_on_a_duckdb_file_keeps_the_cent(project):
    with engine.session(file=project.root / "shop.duckdb") as session:
        session.execute("create table sales as select 2.01 as amount")
    project.connect("shop", {"conn_type": "duckdb", "host": "shop.duckdb"})
    project.pipeline("""
        sources: {s: {connection: shop, query: "select round(avg(amount) / 2, 2) as half from sales"}}
        outputs: {t: {sql: from s}}
    """)
    project.run()
    assert project.rows("t", "half") == [("1.01",)]


def test_a_column_of_floats_takes_quotients_while_it_keeps_their_cents(either_project):
    project, output = either_project, "outputs: {t: {sql: 'select id, %s / 3 as x from s', mode: merge, key: id}}"
    project.write("in.csv", "id,amount\n1,1.00\n")
    project.pipeline(SOURCE + output % "amount::double")
    project.run()
    project.write("in.csv", "id,amount\n2,3.03\n3,100\n")
    project.pipeline(SOURCE + output % "amount")
    project.run()
    assert project.rows("t", "x") == [("0.3333333333333333",), ("1.01",), ("33.333333333333336",)]
    project.write("in.csv", "id,amount\n4,9007199254740993.03\n")
    project.run(code=3, says=["--full-refresh"])


@pytest.mark.parametrize(
    ("expression", "wanted"),
    [
        ("case when qty > 2 then ceil(amount / qty) else amount end", "7.49"),
        ("least(ceil(amount / 5) * 5, 9.99)", "9.99"),
        ("greatest(floor(amount / 100), 2.50)", "2.5"),
        ("coalesce(round(amount / nullif(qty - 1, 0)), amount)", "7.49"),
        ("case when qty > 2 then round(amount / qty, 2) else 1.1912 end", "1.1912"),
        ("case when qty > 2 then round(amount / 8, 2) else amount / 8 end", "0.93625"),
        ("case when qty > 2 then sum(amount) over () else amount / 8 end", "0.93625"),
        ("case when qty > 2 then sum(amount) over () else amount * 1.125 end", "8.42625"),
        ("round(amount / 6 * 3, 2)", "3.75"),
        ("cast(amount / 6 * 3 as decimal(10, 2))", "3.75"),
        ("round(19.99 / 12 * 6, 2)", "10"),
        ("floor(qty / 3 * 300)", "100"),
        ("ceil(2 * qty / 3 * 30)", "20"),
        ("floor(qty / 3000000 * 3000000)", "1"),
        ("floor(qty / 3 * 100 * 300)", "10000"),
        ("trunc(qty / 3 + qty / 3 + qty / 3)", "1"),
        ("floor(999999999999 / 1000000000000)", "0"),
        ("qty / 3 * 2", "0.6666666666666666"),
        ("round(2.01 / 2, qty + 1)", "1.01"),
        ("round(1250 / 2, -1)", "630"),
        ("round(2.5e0 / 2, qty)", "1.3"),
        ("round(qty) + floor(amount) + 0 / 1", "8"),
        ("round(1000000.10 / qty * 0.123456789012345678, 2)", "123456.80"),
    ],
)
def test_what_is_made_of_a_quotient_loses_no_cent(expression, wanted):
    [(found,)] = answer(f"select {expression} from (values (cast(7.49 as decimal(18,2)), 1)) as v(amount, qty)")[1]
    assert Decimal(str(found)) == Decimal(wanted)


def test_a_quotient_is_not_rounded_to_match_a_sum(project):
    project.write("in.csv", "id,amount\n1,1.00\n")
    output = (
        "outputs: {total: {sql: select sum(amount) as x from s},"
        " t: {sql: 'select %s union all select amount / 8 from s'}}"
    )
    project.pipeline(SOURCE + output % "x from total")
    project.run(code=1, says=["Cast that one to DECIMAL(38,16)"])
    for total in ("x::decimal(38,16) as x from total", "sum(amount) as x from s"):
        project.pipeline(SOURCE + output % total)
        project.run()
        assert [Decimal(x) for (x,) in project.rows("t", "x")] == [Decimal("0.125"), 1]


def test_quotients_of_an_earlier_output_can_be_multiplied(project):
    project.write("in.csv", "id,amount\n1,90000000.00\n")
    project.pipeline(
        SOURCE
        + "outputs: {t: {sql: 'select amount / 2 as x, case when id > 0 then amount / id else 0 end as y from s'},"
        + " u: {sql: select x * y as z from t}, w: {warehouse_sql: select x * y as z from t}}"
    )
    project.run()
    assert project.rows("u", "z") == project.rows("w", "z") == [("4050000000000000.0000000000000000",)]


def test_a_value_too_large_to_divide_says_what_to_do(project):
    project.call("sql", f"select {10**30}.01 / 2", code=1, says=["cast larger to double"])
