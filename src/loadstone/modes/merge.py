"""`mode: merge`: an upsert by `key`. The greater `latest_by` wins, and then the later delivery.

A file that is loaded again takes back the rows that only it had brought.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from loadstone.errors import Blocked
from loadstone.ledger import Delivery, Entry, stamp_of
from loadstone.ledger.intake import Intake, sharing_a_tag
from loadstone.modes import latest_by, trimmed_keys
from loadstone.modes.base import Load
from loadstone.modes.entries import is_older, overlapping
from loadstone.modes.replace import replaced_since
from loadstone.modes.tables import TableMode, refuse_untagged
from loadstone.ports.publishing import Erase, Merge, Rivals, TakenBack
from loadstone.rows.staged import DELIVERY, PART, Rows, tag_of
from loadstone.spec.lineage import Flow
from loadstone.spec.project import Job
from loadstone.spec.reach import Feed
from loadstone.sqltext import quote

if TYPE_CHECKING:
    from loadstone.modes.fitting import Fitting, Staged


class ByKey(TableMode):
    feeds = tuple(Feed)
    keeps_earlier_rows = tags_rows = True

    def objection(self, flow: Flow, job: Job) -> tuple[str, str] | None:
        key, latest = {name.lower() for name in flow.output.key}, flow.output.latest_by
        if latest and any(latest.lower() in it.of(flow.name).names for it in job.hashed.values()):
            return f"`latest_by` names `{latest}`, whose hashes have no order.", "Name a column without `hash`."
        if not (flow.aggregates_part or (flow.aggregates_window and key.isdisjoint(flow.window_labels or ()))):
            return None
        hint = "Merge the rows themselves, and total them with `warehouse_sql`."
        if flow.reach.delivers_windows:
            hint += " For totals that each belong to one window, use `mode: window`."
        return f"`{flow.name}` would overwrite whole totals with those of one run's rows.", hint

    def only_adds(self, flow: Flow) -> bool:
        return not flow.reach.delivers_windows

    def read_along(self, entry: Entry, intake: Intake) -> list[Delivery]:
        return sharing_a_tag(entry, intake)

    def fit(self, at: "Fitting") -> "Staged":
        """Leaves one row for each key."""
        output, rows, by_part = at.target.leader.output, at.rows, len(at.staged.tags) > 1
        key = [quote(at.column(name, "key")) for name in output.key]
        keys, named, plain = ", ".join(key), ", ".join(output.key), rows.sql(at.fetch)
        latest = at.column(output.latest_by, "latest_by") if output.latest_by else None
        order = [f"{quote(latest)} desc nulls last"] if latest else []
        at.forbid(
            f"select * from ({plain}) where {' or '.join(f'{name} is null' for name in key)}",
            f"whose key ({named}) is null",
            "Make the column `required` in the contract, so that such rows are rejected.",
            "key",
        )
        facts: dict[str, Any] = {
            "counts": at.counts_by_tag(f"count(distinct ({keys}))") if by_part else {},
            "latest_by_spelling": latest and latest_by.text_spelling(at, latest),
            "spacing": trimmed_keys.spacing(at),
        }
        if at.count(f"select distinct {keys} from ({plain})") == rows.count:
            return at.staged.model_copy(update=facts)
        # Files that first came together rank alike, so rows of theirs that disagree block the run.
        order += [f"{tag_of([stamp_of(tag) for tag in at.staged.tags])} desc"] if by_part else []
        ranked = rows.sql(at.fetch, *([PART] if by_part else []))
        if order:
            ranked = (
                f"select * from ({ranked}) qualify rank() over (partition by {keys} order by {', '.join(order)}) = 1"
            )
        columns = ", ".join(map(quote, rows.columns))
        part = f", max({PART}) as {PART}" if by_part else ""
        winners = at.keep(f"select {columns}{part} from ({ranked}) group by {columns}", by_part=by_part)
        tie = f" and the same `{output.latest_by}`" if output.latest_by else ""
        at.forbid(
            f"from ({winners.sql(at.fetch)}) qualify count(*) over (partition by {keys}) > 1 order by {keys}",
            f"with the same key ({named}){tie}, but different values",
            "Name a column whose greater value wins in `latest_by`, or add a column to `key`.",
            "key",
        )
        return at.staged.model_copy(update=facts | {"rows": winners})

    def needless(self, load: Load, entry: Entry) -> str | None:
        return replaced_since(load, entry.head) if load.target.mixes_modes else None

    def merge(self, load: Load, entry: Entry, has_rows: bool) -> Merge:
        output, reach, head = load.target.leader.output, load.flow.reach, entry.head
        # What a cursor reads is the source's present state, whichever window the run has.
        ranked = reach.delivers_files or (is_older(load, head) and reach.feed is not Feed.CURSOR)
        # And if it has read all of it again, no stored row is newer, whatever an edit or a restore did to `latest_by`.
        by_value = output.latest_by if not (load.is_read_whole and head and head.batches) else None
        wins_by = [*([by_value] if by_value else []), *([DELIVERY] if ranked else [])]
        is_unchecked = has_rows and (head is None or head.key != output.key)
        ranks = reach.delivers_files or reach.delivers_windows
        spacing = load.spacing if has_rows and not (head and head.is_untrimmed) else None
        is_key_new = is_unchecked and bool(head and head.key)
        return Merge(output.key, wins_by, is_unchecked, ranks, is_key_new, spacing, _may_be_respelt(load, entry))

    def erase(self, load: Load, rows: Rows, entry: Entry) -> Erase | None:
        if not (again := _loaded_again(load, entry)):
            return None
        refuse_untagged(load, again)
        tags = {each.id for each in again} | {each.stamp for each in again if each.rows is None}
        if gone := sharing_a_tag(entry, load.intake):
            if not load.consent.adopt:
                raise Blocked(
                    f"In {load.flow.table}, the rows of {again[0].path} cannot be told from those of {gone[0].path}, "
                    "which came with it and is gone.",
                    hint="Put that file back. Or use --adopt, which takes back none of their rows.",
                )
            tags -= {each.stamp for each in gone}
        return TakenBack(tuple(sorted(tags)), _rivals(load, entry, again), _may_have_moved(load, again))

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
            "key_reading": _key_reading(load, entry),
        }


def _may_be_respelt(load: Load, entry: Entry) -> bool:
    """After such an edit, deliveries are stale, and rebuilding them takes their old keys back. Other rows have none."""
    if not (head := entry.head):
        return False
    is_edited = head.key_reading not in (None, load.key_reading) or (head.is_untrimmed and not load.flow.untrimmed)
    return is_edited and (load.is_read_whole or load.flow.reach.is_whole) and not load.consent.allow_repeats


def _key_reading(load: Load, entry: Entry) -> str | None:
    """A file in a cursor's place shows only some keys, so the edit is still to be looked into."""
    return entry.head.key_reading if entry.head and load.in_place_of_cursor else load.key_reading


def _loaded_again(load: Load, entry: Entry) -> list[Delivery]:
    """The deliveries whose place this load takes.

    A query or an API gives fewer rows for an old window once they have changed again, and that corrects nothing.
    """
    origin, reach = load.origin, load.flow.reach
    if reach.delivers_files:
        return [entry.deliveries[each.id] for each in load.intake.arrivals if each.replaces]
    if not reach.delivers_windows:
        return []
    return [
        each
        for each in overlapping(load, entry)
        if (origin.window.covers(each.window) or each.id == origin.window.id)
        and (
            load.flow.reads_dated_files
            or each.stand_ins
            or origin.stand_ins
            or entry.recipe_of(each) not in (None, origin.recipe)
        )
    ]


def _may_have_moved(load: Load, again: Sequence[Delivery]) -> bool:
    """Whether a query or an API now gives fewer rows for a window, so that it need not be an edit that drops them."""
    flow, counts = load.flow, [each.read for each in again]
    if flow.reach.delivers_files or flow.reads_dated_files or load.consent.allow_shrink:
        return False
    if load.origin.stand_ins or any(each.stand_ins for each in again):
        return False
    return None in counts or load.read < sum(filter(None, counts))


def _rivals(load: Load, entry: Entry, again: Sequence[Delivery]) -> Rivals | None:
    """Without `latest_by`, only an earlier delivery's row can have lost."""
    ids = {each.id for each in again}
    before = None if load.flow.output.latest_by else max(ids)
    counts = [it.rows for it in entry.deliveries.values() if it.id not in ids and (before is None or it.id < before)]
    if None in counts or (entry.head and entry.head.lacks_windows):
        return Rivals(None, before)
    return Rivals(sum(filter(None, counts)), before) if any(counts) else None


MODE = ByKey()
