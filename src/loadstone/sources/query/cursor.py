"""A cursor: which rows to read again, and how far this run has come."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pyarrow as pa

from loadstone.errors import Invalid, counted, suggest
from loadstone.ports.reading import Reading
from loadstone.records import Position
from loadstone.sources.query.session import INSTANT, TEXT, Columns, ReadSession
from loadstone.sources.query.spec import QuerySource

Value = Decimal | datetime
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
        self._kind = (
            "number" if _NUMBER_TYPE.fullmatch(self._type) else "time" if _TIME_TYPE.fullmatch(self._type) else None
        )
        if self._kind is None and self._type != TEXT:
            message = f"`{self._name}` holds {self._type} values, which tell nothing of when a row changed."
            raise Invalid(message, hint="Make `cursor` a column of times or numbers.")
        self._now = datetime.now(UTC)
        self._greatest: Value | None = None
        self._unordered = 0
        since = reading.since
        if since and since.kind == (self._kind or since.kind):
            self._kind = since.kind
            self._greatest = Decimal(since.value) if since.kind == "number" else datetime.fromisoformat(since.value)
        self._check_lookback()
        self._start = None if self._greatest is None else self._looked_back(self._greatest)

    def narrowed(self, sql: str, session: ReadSession) -> str:
        start: Value | date | None = self._start
        if start is None or self._type == TEXT:
            return sql
        if isinstance(start, datetime) and self._type != INSTANT:
            clock = (start.astimezone(self._zone) if start.tzinfo else start).replace(tzinfo=None)
            start = clock.date() if self._type == "DATE" else clock
        column = session.quote(self._column)
        return f"select * from ({sql}) as q where {column} >= {session.literal(start)} or {column} is null\n"

    def follow(self, rows: pa.Table) -> pa.Table:
        """The rows that this run reads, having noted how far they reach."""
        values = rows[self._column]
        if self._type == TEXT:
            return rows.filter(pa.array([self._is_wanted(text) for text in values.to_pylist()], pa.bool_()))
        for text in self._candidates(values):
            value = self._parsed(text)
            if value is not None and self._advance(value):
                break
        return rows

    def position(self) -> Position | None:
        self._check_lookback()
        if self._unordered:
            self._reading.run.warn(
                f"In {counted(self._unordered, 'row')} of `{self._reading.name}`, `{self._name}` is no "
                f"{'number' if self._kind == 'number' else 'ISO 8601 time'}, so every run reads them again."
            )
        if isinstance(self._greatest, datetime):
            return Position(column=self._name, kind="time", value=self._greatest.isoformat())
        if self._greatest is None:
            return None
        return Position(column=self._name, kind="number", value=format(self._greatest, "f"))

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

    def _is_wanted(self, text: str | None) -> bool:
        if not text:
            return True
        value = self._parsed(text)
        kind = "time" if isinstance(value, datetime) else "number"
        if value is not None and self._kind is None:
            self._kind = kind
        if value is None or kind != self._kind:
            self._unordered += 1
            return True
        self._advance(value)
        return self._start is None or self._order(value) >= self._order(self._start)

    def _advance(self, value: Value) -> bool:
        if self._is_ahead(value):
            return False
        if self._greatest is None or self._order(value) > self._order(self._greatest):
            self._greatest = value
        return True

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
