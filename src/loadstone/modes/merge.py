"""`mode: merge`: an upsert by `key`. The greater `latest_by` wins, and then the later delivery.

A file that is loaded again takes back the rows that only it had brought. With `delete_missing`, the newest snapshot
alone decides what the table holds.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from loadstone.errors import Blocked
from loadstone.ledger import Delivery, Entry, stamp_of
from loadstone.ledger.intake import Intake, sharing_a_tag
from loadstone.ledger.origin import NEWER_WINDOW
from loadstone.modes import deletes, guard, keys, latest_by, respelling, trimmed_keys
from loadstone.modes.base import Held, Load
from loadstone.modes.entries import is_older, memory_of
from loadstone.modes.replace import replaced_since
from loadstone.modes.tables import refuse_untagged, tags_of
from loadstone.ports.keyed_writes import Deleting, Missing
from loadstone.ports.writes import Erase, Merge, Rivals, TakenBack, Write
from loadstone.rows.staged import DELIVERY, PART, Rows, tag_of
from loadstone.spec.lineage import Flow
from loadstone.spec.reach import Feed
from loadstone.sqltext import quote

if TYPE_CHECKING:
    from loadstone.modes.fitting import Fitting, Staged
    from loadstone.rows.relation import Relation


class ByKey(keys.KeyedMode):
    tags_rows = True

    def accumulates(self, flow: Flow) -> bool:
        return not flow.output.delete_missing or flow.reach.feed is Feed.CURSOR

    def only_adds(self, flow: Flow) -> bool:
        return self.accumulates(flow) and not flow.reach.delivers_windows

    def read_along(self, entry: Entry, intake: Intake) -> list[Delivery]:
        return sharing_a_tag(entry, intake)

    def fit(self, at: "Fitting") -> "Staged":
        """Leaves one row for each key, and sets apart those that delete theirs."""
        output, key, by_part = at.target.leader.output, keys.key_of(at), len(at.staged.tags) > 1
        latest = at.column(output.latest_by, "latest_by") if output.latest_by else None
        facts: dict[str, Any] = {
            "counts": at.counts_by_tag(f"count(distinct ({', '.join(key)}))") if by_part else {},
            "latest_by_spelling": latest and latest_by.text_spelling(at, latest),
            "spacing": trimmed_keys.spacing(at),
            "passes_key_on": respelling.passes_key_on(at),
            "rows": _winners(at, key, latest),
            "other_keys": deletes.other_keys(at),
        }
        if is_deletion := deletes.condition(at):
            part, ranking = [PART] if by_part else [], dict.fromkeys([*key, *([quote(latest)] if latest else [])])
            winners = facts["rows"].sql(at.fetch, *part)
            deletions = f"select {', '.join([*ranking, *part])} from ({winners}) where {is_deletion}"
            facts["deletions"] = at.keep(deletions, by_part=by_part)
            facts["rows"] = at.keep(f"from ({winners}) where not {is_deletion}", by_part=by_part)
            if latest:
                at.forbid(
                    f"from (from ({at.rows.sql(at.fetch)}) where {is_deletion} and {quote(latest)} is null) "
                    f"semi join ({facts['rows'].sql(at.fetch)}) using ({', '.join(key)})",
                    f"for `delete_when` with no `{latest}`, and so in no order with other rows of the same key",
                    f"Give them a `{latest}` in the query, as with coalesce({latest}, deleted_at).",
                    "latest_by",
                )
        return at.staged.model_copy(update=facts)

    def needless(self, load: Load, entry: Entry) -> str | None:
        if not self.accumulates(load.flow) and is_older(load, entry.head):
            return NEWER_WINDOW
        return replaced_since(load, entry.head) if load.target.mixes_modes else None

    def merge(self, load: Load, entry: Entry, has_rows: bool) -> Merge:
        output, reach, head = load.target.leader.output, load.flow.reach, entry.head
        # What a cursor reads is the source's present state, whichever window the run has.
        ranked = reach.delivers_files or (is_older(load, head) and reach.feed is not Feed.CURSOR)
        # And if it has read all of it again, no stored row is newer, whatever an edit or a restore did to `latest_by`.
        is_newest = (load.is_read_whole and head and head.batches) or not self.accumulates(load.flow)
        wins_by = [*([output.latest_by] if output.latest_by and not is_newest else []), *([DELIVERY] if ranked else [])]
        is_unchecked = has_rows and (head is None or head.key != output.key)
        ranks = reach.delivers_files or reach.delivers_windows
        may_double = has_rows and self.accumulates(load.flow)
        spacing = load.spacing if may_double and not (head and head.is_untrimmed) else None
        is_key_new = is_unchecked and may_double and bool(head and head.key)
        is_respelt = keys.may_be_respelt(load, entry)
        lookout = respelling.lookout(load, entry, keys.loaded_again(load, entry))
        return Merge(output.key, wins_by, is_unchecked, ranks, is_key_new, spacing, is_respelt, respelling=lookout)

    def erase(self, load: Load, rows: Rows, entry: Entry) -> Erase | None:
        if not (self.accumulates(load.flow) and (again := keys.loaded_again(load, entry))):
            return None
        refuse_untagged(load, again)
        tags = tags_of(again)
        if gone := sharing_a_tag(entry, load.intake):
            if not load.consent.adopt:
                raise Blocked(
                    f"In {load.flow.table}, the rows of {again[0].path} cannot be told from those of {gone[0].path}, "
                    "which came with it and is gone.",
                    hint="Put that file back. Or use --adopt, which takes back none of their rows.",
                )
            tags -= {each.stamp for each in gone}
        return TakenBack(tuple(sorted(tags)), _rivals(load, entry, again), keys.may_have_moved(load, again))

    def reopened(self, load: Load, entry: Entry, others: Mapping[str, Held]) -> set[str]:
        again = keys.loaded_again(load, entry)
        if not (load.reopens_rivals and respelling.rebuilds_old_keys(load, entry, again)):
            return set()
        return {it.id for it in _rival_deliveries(load, entry, again) if it.rows != 0}

    def refine(self, write: Write, load: Load, entry: Entry, held: Held, others: Mapping[str, Held]) -> Write:
        output = load.flow.output
        if not (output.delete_missing or output.delete_when):
            return write
        missing = Missing(load.other_keys, deletes.doubt(load) if load.rejected else None)
        return Deleting(
            **vars(write),
            size_limit=guard.of_size(load, held),
            key=output.key,
            missing=missing if output.delete_missing and not load.in_place_of_cursor else None,
            deletions=load.deletions,
            memory=memory_of(entry) if _remembers_deletions(load) else None,
        )

    def head_fields(self, load: Load, entry: Entry) -> dict[str, Any]:
        column, new = load.flow.output.latest_by, load.latest_by_spelling
        if column and column.lower() in load.hashed and new == latest_by.OF_A_HASH:
            # `lint` cannot tell this of a Python function's columns.
            message = f"`latest_by` names `{column}`, whose hashes have no order."
            raise Blocked(message, hint="Name a column without `hash`.", where=load.where("latest_by"))
        held = entry.head.latest_by_spelling if entry.head and column else None
        if column and not latest_by.sort_alike(held, new):
            raise latest_by.spelt_otherwise(column, load.where("latest_by"))
        return {
            "latest_by_spelling": max(held or "", new or "", key=len) or None,
            "key_reading": keys.key_reading_after(load, entry),
            "has_companion": _remembers_deletions(load),
        }


def _winners(at: "Fitting", key: Sequence[str], latest: str | None) -> "Relation":
    rows, by_part, same = at.rows, len(at.staged.tags) > 1, ", ".join(key)
    if at.count(f"select distinct {same} from ({rows.sql(at.fetch)})") == rows.count:
        return rows
    order = [f"{quote(latest)} desc nulls last"] if latest else []
    # Files that first came together rank alike, so rows of theirs that disagree block the run.
    order += [f"{tag_of([stamp_of(tag) for tag in at.staged.tags])} desc"] if by_part else []
    ranked = rows.sql(at.fetch, *([PART] if by_part else []))
    if order:
        ranked = f"select * from ({ranked}) qualify rank() over (partition by {same} order by {', '.join(order)}) = 1"
    columns = ", ".join(map(quote, rows.columns))
    part = f", max({PART}) as {PART}" if by_part else ""
    winners = at.keep(f"select {columns}{part} from ({ranked}) group by {columns}", by_part=by_part)
    keys.forbid_conflicts(at, winners.sql(at.fetch), key)
    return winners


def _remembers_deletions(load: Load) -> bool:
    """Under `delete_missing`, each run sees all keys, and no older row can come after it."""
    return bool(load.flow.output.delete_when) and not load.flow.output.delete_missing


def _only_before(load: Load, again: Sequence[Delivery]) -> str | None:
    """Without `latest_by`, only an earlier delivery's row can have lost."""
    return None if load.flow.output.latest_by else max(it.id for it in again)


def _rebuilt_later(load: Load, entry: Entry, again: Sequence[Delivery]) -> list[Delivery]:
    """While keys are made anew, these bring all their rows again, whatever has become of them."""
    if not respelling.rebuilds_old_keys(load, entry, again):
        return []
    return [*respelling.respelt(load, entry), *(it for it in entry.deliveries.values() if it.is_reopened)]


def _rival_deliveries(load: Load, entry: Entry, again: Sequence[Delivery]) -> list[Delivery]:
    ids, before = {it.id for it in (*again, *_rebuilt_later(load, entry, again))}, _only_before(load, again)
    return [it for it in entry.deliveries.values() if it.id not in ids and (before is None or it.id < before)]


def _rivals(load: Load, entry: Entry, again: Sequence[Delivery]) -> Rivals | None:
    """A rebuild with other keys takes back nearly all rows. It does not block for that, but has its rivals follow."""
    before, counts = _only_before(load, again), [it.rows for it in _rival_deliveries(load, entry, again)]
    if entry.head and entry.head.lacks_windows:
        return Rivals(None, before)
    can_be_reopened = respelling.rebuilds_old_keys(load, entry, again)
    if (can_be_reopened and load.reopens_rivals) or not (None in counts or any(counts)):
        return None
    rows = None if None in counts else sum(filter(None, counts))
    return Rivals(rows, before, sorted(tags_of(_rebuilt_later(load, entry, again))), can_be_reopened)


MODE = ByKey()
