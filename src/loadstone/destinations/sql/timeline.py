"""The query that turns a history's sightings into versions, for `history`."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

from loadstone.destinations.sql.sightings import COLUMN_SET, INSTANT, SEEN_TO
from loadstone.destinations.sql.statements import Statements
from loadstone.frozen import frozen
from loadstone.ports.keyed_writes import CHANGED_AT, IS_DELETION, SEEN_FROM, VALID_FROM, VALID_TO, Memory, Versions
from loadstone.rows.staged import DELIVERY

IS_FIRST, IS_LAST = "_loadstone_is_first", "_loadstone_is_last"
"""Of the sightings of its version."""
LACKED_AT = "_ls_lacked_at"
"""The next snapshot that lacks the key, if there is one."""
_NEVER = datetime(9999, 1, 1, tzinfo=UTC)
_SO_FAR = "rows between unbounded preceding and current row"
_BEFORE = "rows between unbounded preceding and 1 preceding"

Layer = Mapping[str, str]
"""Values that are added to the rows, by name. In SQL each name begins with `_ls_`, to keep it apart from the user's."""


@frozen
class Timeline:
    change: Versions
    sql: Statements
    columns: Mapping[str, str]
    """The companion's columns that deliveries have had, with their types."""

    def query(self, sightings: str) -> str:
        """A row for each sighting that counts, with its version's times. The last of a version has its values."""
        if self.change.memory is Memory.NEW and CHANGED_AT not in self.sql.staged_types and self.change.sighting:
            return self._of_a_first_delivery(sightings)
        timed = self._layered(sightings, [*self._changes(), *self._absences(), self._ranking()])
        versioned = self._layered(f"select * from ({timed}) as l where _ls_rank = 1", [*self._versions()])
        values = [f"{self._known_value(name)} as {self._quote(name)}" for name in self.columns]
        values += [name for name in (CHANGED_AT, DELIVERY) if name in self.sql.staged_types]
        values += [SEEN_FROM, IS_DELETION, LACKED_AT, f"_ls_starts = 1 as {IS_FIRST}"]
        values += [f"_ls_from_last = 1 as {IS_LAST}", f"_ls_since as {VALID_FROM}"]
        return f"select {', '.join(values)}, _ls_until as {VALID_TO} from ({versioned}) as l"

    def _of_a_first_delivery(self, sightings: str) -> str:
        """Each key has one sighting, so the sorting can be spared, which would take a third of the load."""
        never = f"cast(null as {self.sql.dialect.type_of(INSTANT)})"
        values = [*map(self._quote, self.columns), SEEN_FROM, IS_DELETION, f"{never} as {LACKED_AT}"]
        values += [
            f"true as {IS_FIRST}",
            f"true as {IS_LAST}",
            f"{SEEN_FROM} as {VALID_FROM}",
            f"{never} as {VALID_TO}",
        ]
        return f"select {', '.join(values)} from ({sightings}) as l"

    def _changes(self) -> Iterator[Layer]:
        """`said` is when a sighting says that its row changed."""
        yield {"gone": f"case when {IS_DELETION} then 1 else 0 end"}
        if CHANGED_AT not in self.sql.staged_types:
            yield {"said": SEEN_FROM}
            return
        # A row can be deleted, and return, with no change to its `latest_by`. That happened when it was seen.
        alike = f"partition by {self._key}, {CHANGED_AT}"
        in_turn = f"{alike} order by {', '.join(self._order_of_deliveries)}"
        yield {
            "flip": f"case when _ls_gone <> lag(_ls_gone) over ({in_turn}) then {SEEN_FROM} end",
            "above": f"lag({CHANGED_AT}) over (partition by {self._key} order by {CHANGED_AT} desc)",
        }
        yield {
            "flipped": f"max(_ls_flip) over ({in_turn} {_SO_FAR})",
            "next_change": f"max(case when _ls_above > {CHANGED_AT} then _ls_above end) over ({alike})",
        }
        fits = f"_ls_flipped > {CHANGED_AT} and (_ls_next_change is null or _ls_flipped < _ls_next_change)"
        yield {"said": f"case when {fits} then _ls_flipped else {CHANGED_AT} end"}

    def _absences(self) -> Iterator[Layer]:
        """`missed_at` and `lacked_at` are the snapshots that lack the key, before and after. `at` lies between them."""
        dialect = self.sql.dialect
        if not self.change.complete_until:
            nothing = f"cast(null as {dialect.type_of(INSTANT)})"
            yield {"missed_at": nothing, "lacked_at": nothing, "at": "_ls_said"}
            return
        last, end = dialect.literal(self.change.complete_until), f"coalesce({SEEN_TO}, {dialect.literal(_NEVER)})"
        in_turn, life = (
            f"partition by {self._key} order by {SEEN_FROM}, _ls_said",
            f"partition by {self._key}, _ls_missed_at",
        )
        yield {"reach": f"max({end}) over ({in_turn} {_BEFORE})"}
        gap = f"case when _ls_reach < {SEEN_FROM} and _ls_reach <= {last} then _ls_reach end"
        yield {"missed_at": f"max({gap}) over ({in_turn} {_SO_FAR})"}
        yield {"lacked_at": f"case when max({end}) over ({life}) <= {last} then max({end}) over ({life}) end"}
        if CHANGED_AT not in self.sql.staged_types:
            yield {"at": "_ls_said"}
            return
        # A row that returns unchanged has a `latest_by` from before its absence, so it starts where it was seen.
        yield {
            "first_seen": f"min({SEEN_FROM}) over ({life}, _ls_said)",
            "first_said": f"min(case when _ls_said > _ls_missed_at then _ls_said end) over ({life})",
        }
        yield {
            "at": "case when _ls_said <= _ls_missed_at "
            "then least(_ls_first_seen, coalesce(_ls_first_said, _ls_first_seen)) "
            "when _ls_said >= _ls_lacked_at then _ls_first_seen else _ls_said end"
        }

    def _ranking(self) -> Layer:
        """Of a key's sightings for one instant, the latest counts."""
        order = ", ".join(f"{it} desc" for it in ["_ls_said", *self._order_of_deliveries])
        return {"rank": f"row_number() over (partition by {self._key}, _ls_at order by {order})"}

    def _versions(self) -> Iterator[Layer]:
        in_turn = f"partition by {self._key}, _ls_missed_at order by _ls_at"
        differences = [f"lag(_ls_at) over ({in_turn}) is null", f"_ls_gone + lag(_ls_gone) over ({in_turn}) > 0"]
        key = {name.lower() for name in self.change.key}
        tracked = [it for it in self.columns if it.lower() not in key and not self.change.untracked(it.lower())]
        for index, name in enumerate(tracked):
            value, is_comparable = self._quote(name), ""
            if is_known := self._is_known(name):  # it is compared with its last known value, if there is one
                yield {f"known_{index}": f"sum(case when {is_known} then 1 else 0 end) over ({in_turn} {_SO_FAR})"}
                stretch = f"partition by {self._key}, _ls_missed_at, _ls_known_{index} order by _ls_at {_SO_FAR}"
                yield {f"value_{index}": f"first_value({value}) over ({stretch})"}
                value, is_comparable = f"_ls_value_{index}", f"_ls_known_{index} > 1 and "
            alike = self.sql.alike(value, f"lag({value}) over ({in_turn})", self.columns[name])
            differences.append(f"({is_comparable}{alike} is not true)")
        yield {
            "starts": f"case when {' or '.join(differences)} then 1 else 0 end",
            "until": f"coalesce(lead(_ls_at) over ({in_turn}), _ls_lacked_at)",
        }
        yield {"since": f"max(case when _ls_starts = 1 then _ls_at end) over ({in_turn} {_SO_FAR})"}
        yield {"from_last": f"row_number() over (partition by {self._key}, _ls_since order by _ls_at desc)"}

    def _known_value(self, name: str) -> str:
        """A version keeps a column's value, though its last delivery no longer had that column."""
        if not (is_known := self._is_known(name)):
            return self._quote(name)
        order = f"order by case when {is_known} then 0 else 1 end, _ls_at desc {_SO_FAR}"
        return f"first_value({self._quote(name)}) over (partition by {self._key}, _ls_since {order})"

    def _is_known(self, name: str) -> str | None:
        """None if all deliveries had the column."""
        having = [str(index) for index, names in enumerate(self.change.column_sets) if name.lower() in names]
        return f"{COLUMN_SET} in ({', '.join(having)})" if len(having) < len(self.change.column_sets) else None

    @property
    def _key(self) -> str:
        terms = (self.sql.terms(self.sql.column(name), self.sql.type_of(name)) for name in self.change.key)
        return ", ".join(term for each in terms for term in each)

    @property
    def _order_of_deliveries(self) -> list[str]:
        return [SEEN_FROM, *([DELIVERY] if DELIVERY in self.sql.staged_types else [])]

    def _quote(self, name: str) -> str:
        return self.sql.dialect.quote(name)

    @staticmethod
    def _layered(rows: str, layers: list[Layer]) -> str:
        for layer in layers:
            values = ", ".join(f"{value} as _ls_{name}" for name, value in layer.items())
            rows = f"select l.*, {values} from ({rows}) as l"
        return rows
