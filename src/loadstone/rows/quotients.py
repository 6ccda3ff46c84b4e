"""The DuckDB macros that take the place of `/`, `*` and rounding, for `arithmetic`. DuckDB divides through a float."""

PLACES = 16
QUOTIENT = f"DECIMAL(38,{PLACES})"
"""The type of a quotient or an average of integers and decimals."""

_ONE = 10**PLACES
_WHOLE_DIGITS = 38 - PLACES
_SHORT_PLACES = 6


def _on_operands(body: str) -> str:
    """A macro copies an operand to each place that names it, so a chain would grow without the lambda.

    The pair is read by position: DuckDB takes `_pair.a` for a column under `group by all`, and for text in `range()`.
    """
    return f"list_transform([row(a, b)], lambda _pair: {body})[1]"


def _either(condition: str, exact: str, usual: str) -> str:
    """The value and the type of one of two expressions, by a condition on types. `case` would give both one type."""
    condition = f"coalesce({condition}, false)"
    both = f"{{'exact': case when {condition} then {exact} end, 'usual': case when not ({condition}) then {usual} end}}"
    return f"struct_extract({both}, case when {condition} then 'exact' else 'usual' end)"


def _times(*factors: str) -> str:
    return f'system.main."*"({", ".join(factors)})'


def _digits(value: str, other: str) -> str:
    """A number without its sign and point, with as many places as the one of the two that has more."""
    zeros = f"repeat('0', greatest(_loadstone_places({other}) - _loadstone_places({value}), 0))"
    return f"abs(cast(replace(cast({value} as varchar), '.', '') || {zeros} as hugeint))"


def _long_division() -> str:
    """`decimal_division` refuses most pairs of wide decimals by their types alone, whatever their values."""
    # A long divisor loses digits far behind those of the result, or the remainder could not be scaled up.
    cut = f"(_long[2] // {10**21} + 1)"
    fraction = f"({_times(f'_long[1] % _long[2] // {cut}', str(_ONE))} + _long[2] // {cut} // 2) // (_long[2] // {cut})"
    fraction = _times(f"cast({fraction} as decimal(38,0))", f"0.{1:0{PLACES}}")
    size = f"cast(_long[1] // _long[2] as {QUOTIENT}) + {fraction}"
    operands = f"row({_digits('a', 'b')}, nullif({_digits('b', 'a')}, 0))"
    sign = "case when starts_with(cast(a as varchar), '-') = starts_with(cast(b as varchar), '-') then 1 else -1 end"
    return _times(f"list_transform([{operands}], lambda _long: {size})[1]", sign)


def _quotient() -> str:
    short = f"decimal_division(cast(a as {QUOTIENT}), cast(nullif(cast(b as hugeint), 0) as decimal(38,0)), {PLACES})"
    is_short = f"_loadstone_places(b) = 0 and _loadstone_places(a) <= {PLACES}"
    return f"cast(case when {is_short} then {short} else {_long_division()} end as {QUOTIENT})"


def _product() -> str:
    """In parts, since the places of two factors add up, and would soon leave no digits before the point."""
    a, b = (f"cast({each} as {QUOTIENT})" for each in "ab")
    whole_a, whole_b = f"system.main.trunc({a})", f"system.main.trunc({b})"
    rest_of_a, rest_of_b = f"({a} - {whole_a})", f"({b} - {whole_b})"
    smallest = f"system.main.round({_times(rest_of_a, rest_of_b)}, {PLACES})"
    product = f"{_times(whole_a, b)} + {_times(rest_of_a, whole_b)} + {smallest}"
    error = _times("abs(cast(a as double)) + abs(cast(b as double))", "4e-16")
    return f"list_transform([{product}], lambda _product: _loadstone_snapped(_product, {error}))[1]"


def _snapped() -> str:
    """A third of 1, times 300, is 99.99999999999999. What is that near to a short number is taken to be it."""
    short = f"cast(system.main.round(a, {_SHORT_PLACES}) as {QUOTIENT})"
    allowed = f"error + {_times('abs(cast(a as double))', '1e-15')}"
    return f"case when abs(cast(a - {short} as double)) <= {allowed} then {short} else a end"


def _narrowed() -> str:
    """A rounded quotient would keep 38 digits, and so cut the places of whatever it shares a `case` or `union` with."""
    key = "case when is_quotient then 'to_' || _loadstone_places(a) else 'usual' end"
    fields = {f"to_{it}": f"cast(a as decimal({_WHOLE_DIGITS + it},{it}))" for it in range(PLACES + 1)} | {"usual": "a"}
    all_of_them = ", ".join(f"'{name}': case when {key} = '{name}' then {value} end" for name, value in fields.items())
    return f"struct_extract({{{all_of_them}}}, {key})"


def _rounding(function: str, *more: str) -> str:
    """The head and body of a macro that calls DuckDB's own. A sum of many quotients may be off in its last places."""
    is_quotient = f"_loadstone_type(_given) = '{QUOTIENT}'"
    value = _either(is_quotient, f"_loadstone_snapped(cast(_given as {QUOTIENT}), 1e-13)", "_given")
    rounded = f"system.main.{function}({', '.join([value, *more])})"
    body = f"list_transform([{rounded}], lambda _rounded: _loadstone_narrowed(_rounded, {is_quotient}))[1]"
    return f"({', '.join(['a', *more])}) as list_transform([a], lambda _given: {body})[1]"


def _round_by() -> str:
    choices = (f"when {it} then cast(system.main.round(_value, {it}) as {QUOTIENT})" for it in range(-12, PLACES + 1))
    value = f"_loadstone_snapped(cast(a as {QUOTIENT}), 1e-13)"
    places = f"case when b > {PLACES} then {PLACES} else b end"
    return f"list_transform([{value}], lambda _value: case ({places}) {' '.join(choices)} end)[1]"


_ARE_EXACT = "_loadstone_is_exact(_pair[1]) and _loadstone_is_exact(_pair[2])"
_SCALES_A_QUOTIENT = f"'{QUOTIENT}' in (_loadstone_type(_pair[1]), _loadstone_type(_pair[2])) and {_ARE_EXACT}"
_DIVIDE = _either(_ARE_EXACT, "_loadstone_quotient(_pair[1], _pair[2])", 'system.main."/"(_pair[1], _pair[2])')
_MULTIPLY = _either(_SCALES_A_QUOTIENT, "_loadstone_product(_pair[1], _pair[2])", _times("_pair[1]", "_pair[2]"))
_TEXT_AS_NUMBER = _either("_loadstone_type(a) = 'VARCHAR'", f"cast(a as {QUOTIENT})", "a")

MACROS = {
    "_loadstone_type": "(a) as left(typeof([a]), -2)",  # the type of a bare null is no constant
    "_loadstone_is_exact": r"(a) as regexp_full_match(_loadstone_type(a), 'DECIMAL\([\d,]+\)|U?([A-Z]+INT|INTEGER)')",
    "_loadstone_places": r"(a) as cast('0' || regexp_extract(_loadstone_type(a), '^DECIMAL.*,(\d+).$', 1) as integer)",
    "_loadstone_snapped": f"(a, error) as {_snapped()}",
    "_loadstone_narrowed": f"(a, is_quotient) as {_narrowed()}",
    "_loadstone_round_by": f"(a, b) as {_round_by()}",
    # DuckDB reads a divisor in quotes as a number, and that is how a setting comes.
    "_loadstone_number": f"(a) as {_TEXT_AS_NUMBER}",
    "_loadstone_quotient": f"(a, b) as {_quotient()}",
    "_loadstone_product": f"(a, b) as {_product()}",
    "_loadstone_divide": f"(a, b) as {_on_operands(_DIVIDE)}",
    '"/"': f"(a, b) as {_on_operands('_loadstone_divide(_pair[1], _loadstone_number(_pair[2]))')}",
    '"*"': f"(a, b) as {_on_operands(_MULTIPLY)}",
    **{name: f"{_rounding(name)}, {_rounding(name, 'places')}" for name in ("round", "trunc")},
    **{name: _rounding(name) for name in ("floor", "ceil", "ceiling")},
}
"""By name, each after those that it calls."""
