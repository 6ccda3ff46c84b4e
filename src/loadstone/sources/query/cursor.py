"""A cursor's column: how its values are ordered, how far they reach, and which rows lie beyond a position."""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Literal
from zoneinfo import ZoneInfo

import pyarrow as pa

from loadstone.errors import Invalid, counted, suggest
from loadstone.ledger.bookmark import Bookmark
from loadstone.ports.reading import Reading
from loadstone.records import Position
from loadstone.sources.query.session import INSTANT, TEXT, Columns, ReadSession
from loadstone.sources.query.spec import QuerySource

Value = Decimal | datetime
Kind = Literal["number", "time"]
_TOP_ROWS = 1000
_DEFAULT_LOOKBACK = timedelta(minutes=10)
_AROUND_A_CHANGE = timedelta(hours=2)
_NUMBER = re.compile(r"\s*[-+]?\d+(\.\d*)?([eE][-+]?\d{1,3})?\s*")
_NUMBER_TYPE = re.compile(r"\w*INT(EGER)?|FLOAT|DOUBLE|DECIMAL(\([\d,]+\))?")
_NAMES_A_TIME = re.compile(r"(?i:time|date|changed|modified|created|epoch|(^|_)(at|ts)($|_))|[a-z]At$")
_TIME_TYPE = re.compile(r"DATE|TIMESTAMP[\w ]*")


def iso_time(text: str) -> datetime | None:
    with suppress(ValueError):
        moment = datetime.fromisoformat(text.strip())
        # 0001-01-01 and 9999-12-31 stand for never, and overflow in a time zone.
        return moment.replace(year=min(max(moment.year, 4), 9996))
    return None


def seconds(moment: datetime, zone: ZoneInfo) -> float:
    """A time with no offset is in the pipeline's zone."""
    return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).timestamp()


def _kind_of(value: Value) -> Kind:
    return "time" if isinstance(value, datetime) else "number"


class Cursor:
    """The database picks the rows of a column of numbers or times. Text sorts otherwise, so it is judged here."""

    def __init__(self, spec: QuerySource, reading: Reading, columns: Columns) -> None:
        assert spec.cursor
        self._name, self._lookback, self._reading = spec.cursor, spec.lookback, reading
        self._zone = ZoneInfo(reading.run.window.timezone)
        self._column = next((name for name in columns if name.lower() == self._name.lower()), "")
        if not self._column:
            raise Invalid(f"`cursor` names `{self._name}`, which the query lacks.", hint=suggest(self._name, columns))
        self._type = columns[self._column]
        self._kind: Kind | None = (
            "number" if _NUMBER_TYPE.fullmatch(self._type) else "time" if _TIME_TYPE.fullmatch(self._type) else None
        )
        if self._kind is None and self._type != TEXT:
            message = f"`{self._name}` holds {self._type} values, which tell nothing of when a row changed."
            raise Invalid(message, hint="Make `cursor` a column of times or numbers.")
        self._now = datetime.now(UTC)
        self._greatest: Value | None = None
        self._start: Value | None = None
        self._check_lookback()

    def find_greatest(self, sql: str, session: ReadSession) -> None:
        """Asks the database for the greatest value that is not in the future."""
        column, since = session.quote(self._column), self._reading.since
        values, only = f"select {column} from ({sql}) as q where {column} is not null", {self._column: self._type}
        if self._type == TEXT:
            self._survey_text(session.rows(values, only))
        else:
            near = values
            if since and since.kind == self._kind:
                near += f" and {self._condition(self._looked_back(self._value(since.value)), session)}"
            # The first answers, unless many rows are dated in the future or the values have fallen.
            for query in dict.fromkeys([f"{near} order by {column} desc limit {_TOP_ROWS}", near, values]):
                for rows in session.rows(query, only):
                    self._advance(rows[self._column])
                if self._greatest is not None:
                    break
        self._check_lookback()

    def bookmark(self) -> Bookmark:
        """At the greatest value."""
        if (greatest := self._greatest) is None:
            return Bookmark(column=self._name)
        value = greatest.isoformat() if isinstance(greatest, datetime) else format(greatest, "f")
        return Bookmark(column=self._name, kind=self._kind, value=value)

    def order(self, value: str) -> Decimal | float:
        """Sorts the values of positions."""
        return self._order(self._value(value))

    def start_at(self, position: Position | None) -> None:
        self._start = self._looked_back(self._value(position.value)) if position else None

    def narrowed(self, sql: str, session: ReadSession) -> str:
        if self._start is None or self._type == TEXT:
            return sql
        column = session.quote(self._column)
        return f"select * from ({sql}) as q where {self._condition(self._start, session)} or {column} is null\n"

    def wanted(self, rows: pa.Table) -> pa.Table:
        """Of the rows that the narrowed query gives, those that this run reads."""
        if self._start is None or self._type != TEXT:
            return rows
        start = self._order(self._start)
        values = (self._parsed(text) if text else None for text in rows[self._column].to_pylist())
        keep = [it is None or _kind_of(it) != self._kind or self._order(it) >= start for it in values]
        return rows.filter(pa.array(keep, pa.bool_()))

    def _condition(self, start: Value | date, session: ReadSession) -> str:
        if isinstance(start, datetime) and self._type != INSTANT:
            clock = (start.astimezone(self._zone) if start.tzinfo else start).replace(tzinfo=None)
            start = clock.date() if self._type == "DATE" else clock
        return f"{session.quote(self._column)} >= {session.literal(start)}"

    def _survey_text(self, tables: Iterable[pa.Table]) -> None:
        """Text holds the kind of value that the position has, or else that of its first."""
        counts: Counter[Kind | None] = Counter()
        greatest: dict[Kind | None, Value] = {}
        for rows in tables:
            for text, count in Counter(filter(None, rows[self._column].to_pylist())).items():
                value = self._parsed(text)
                kind = None if value is None else _kind_of(value)
                counts[kind] += count
                if value is None or (kind in greatest and self._order(value) <= self._order(greatest[kind])):
                    continue
                if not self._is_ahead(value):
                    greatest[kind] = value
        since = self._reading.since
        self._kind = since.kind if since and since.kind in counts else next(filter(None, counts), None)
        self._greatest = greatest.get(self._kind)
        if unordered := counts.total() - (counts[self._kind] if self._kind else 0):
            self._reading.run.warn(
                f"In {counted(unordered, 'row')} of `{self._reading.name}`, `{self._name}` is no "
                f"{'number' if self._kind == 'number' else 'ISO 8601 time'}, so every run reads them again."
            )

    def _candidates(self, values: pa.ChunkedArray) -> list[str]:
        """A batch's values as text, the greatest first."""
        from pyarrow import compute

        if pa.types.is_timestamp(values.type):
            values = values.cast(pa.timestamp(values.type.unit))  # an instant, as UTC's clock
        if pa.types.is_floating(values.type):
            values = values.cast(pa.float64())
        if self._kind == "number" and (pa.types.is_string(values.type) or pa.types.is_large_string(values.type)):
            numbers = [Decimal(text) for text in compute.unique(values).to_pylist() if text and _NUMBER.fullmatch(text)]
            return [str(number) for number in sorted(numbers, reverse=True)]
        greatest = compute.max(values).cast(pa.string()).as_py()
        if greatest is None:
            return []
        if (value := self._parsed(greatest)) is not None and not self._is_ahead(value):
            return [greatest]
        distinct = compute.unique(values).drop_null()
        return list(
            distinct.take(compute.array_sort_indices(distinct, order="descending")).cast(pa.string()).to_pylist()
        )

    def _parsed(self, text: str) -> Value | None:
        if _NUMBER.fullmatch(text):
            return Decimal(text)
        moment = iso_time(text)
        return moment.replace(tzinfo=UTC) if moment and self._type == INSTANT else moment

    def _value(self, stored: str) -> Value:
        return Decimal(stored) if self._kind == "number" else datetime.fromisoformat(stored)

    def _advance(self, values: pa.ChunkedArray) -> None:
        for value in map(self._parsed, self._candidates(values)):
            if value is not None and not self._is_ahead(value):
                if self._greatest is None or self._order(value) > self._order(self._greatest):
                    self._greatest = value
                return

    def _is_ahead(self, value: Value) -> bool:
        """A row dated in the future must not move the position past the rows that are still to come."""
        if isinstance(value, Decimal):
            unit = self._per_second(value)
            return unit is not None and value / unit > self._now.timestamp()
        # A clock with no offset may well be UTC's.
        in_utc = (value if value.tzinfo else value.replace(tzinfo=UTC)).timestamp()
        return max(seconds(value, self._zone), in_utc) > self._now.timestamp()

    def _per_second(self, value: Decimal) -> int | None:
        """The unit of a number that is, by its name and size, a Unix time. If it is none, rows are only read again."""
        units = (1, 10**3, 10**6, 10**9) if _NAMES_A_TIME.search(self._name) else ()
        return next((unit for unit in units if 10**9 <= value / unit < 10**12), None)

    def _order(self, value: Value) -> Decimal | float:
        return value if isinstance(value, Decimal) else seconds(value, self._zone)

    def _looked_back(self, position: Value) -> Value:
        length = self._lookback if isinstance(self._lookback, timedelta) else _DEFAULT_LOOKBACK
        if isinstance(position, Decimal):
            if isinstance(self._lookback, int):
                return position - self._lookback
            return position - int(length.total_seconds()) * (self._per_second(position) or 0)
        start = position - length
        # Where the clocks have just changed, a later row can bear an earlier time.
        before, after = (
            (each.astimezone(self._zone) if each.tzinfo else each.replace(tzinfo=self._zone)).utcoffset() or timedelta()
            for each in (start - _AROUND_A_CHANGE, position + _AROUND_A_CHANGE)
        )
        return start - abs(after - before)

    def _check_lookback(self) -> None:
        is_count = isinstance(self._greatest, Decimal) and not self._per_second(self._greatest)
        if self._lookback and is_count and isinstance(self._lookback, timedelta):
            message = f"`lookback` is a length of time, but `{self._name}` holds numbers."
            raise Invalid(message, hint="Give it in the column's own units, as in `lookback: 1000`.")
        if self._lookback and self._kind == "time" and isinstance(self._lookback, int):
            message = f"`lookback` is a number, but `{self._name}` holds times."
            raise Invalid(message, hint="Give it a unit, as in `lookback: 30m`.")
