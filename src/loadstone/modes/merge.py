"""`mode: merge`: an upsert by `key`. The greater `latest_by` wins, and then the later delivery."""

from typing import TYPE_CHECKING

from loadstone.ledger import Entry
from loadstone.ledger.intake import Arrival
from loadstone.modes.base import Load
from loadstone.modes.replace import replaced_since
from loadstone.modes.tables import TableMode, is_older
from loadstone.ports.publishing import Merge
from loadstone.rows.staged import DELIVERY, PART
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
        key = {name.lower() for name in flow.output.key}
        if not (flow.aggregates_part or (flow.aggregates_window and key.isdisjoint(flow.window_labels or ()))):
            return None
        hint = "Merge the rows themselves, and total them with `warehouse_sql`."
        if flow.reach.delivers_windows:
            hint += " For totals that each belong to one window, use `mode: window`."
        return f"`{flow.name}` would overwrite whole totals with those of one run's rows.", hint

    def tag_of(self, arrival: Arrival) -> str:
        """Files that came together rank alike, so rows of theirs that disagree block the run."""
        return arrival.stamp

    def fit(self, at: "Fitting") -> "Staged":
        """Leaves one row for each key."""
        output, rows, by_part = at.target.leader.output, at.rows, len(at.staged.tags) > 1
        key = [quote(at.column(name, "key")) for name in output.key]
        keys, named, plain = ", ".join(key), ", ".join(output.key), rows.sql(at.fetch)
        order = [f"{quote(at.column(output.latest_by, 'latest_by'))} desc nulls last"] if output.latest_by else []
        at.forbid(
            f"select * from ({plain}) where {' or '.join(f'{name} is null' for name in key)}",
            f"whose key ({named}) is null",
            "Make the column `required` in the contract, so that such rows are rejected.",
            "key",
        )
        if at.count(f"select distinct {keys} from ({plain})") == rows.count:
            return at.staged
        order += [f"{at.tag_sql} desc"] if by_part else []
        ranked = rows.sql(at.fetch, *([PART] if by_part else []))
        if order:
            ranked = (
                f"select * from ({ranked}) qualify rank() over (partition by {keys} order by {', '.join(order)}) = 1"
            )
        columns = ", ".join(map(quote, rows.columns))
        part = f", min({PART}) as {PART}" if by_part else ""
        winners = at.keep(f"select {columns}{part} from ({ranked}) group by {columns}", by_part=by_part)
        tie = f" and the same `{output.latest_by}`" if output.latest_by else ""
        at.forbid(
            f"from ({winners.sql(at.fetch)}) qualify count(*) over (partition by {keys}) > 1 order by {keys}",
            f"with the same key ({named}){tie}, but different values",
            "Name a column whose greater value wins in `latest_by`, or add a column to `key`.",
            "key",
        )
        return at.staged.model_copy(update={"rows": winners})

    def needless(self, load: Load, entry: Entry) -> str | None:
        return replaced_since(load, entry.head) if load.target.mixes_modes else None

    def merge(self, load: Load, entry: Entry, has_rows: bool) -> Merge:
        output, reach, head = load.target.leader.output, load.flow.reach, entry.head
        # What a cursor reads is the source's present state, whichever window the run has.
        ranked = reach.delivers_files or (is_older(load, head) and reach.feed is not Feed.CURSOR)
        wins_by = [*([output.latest_by] if output.latest_by else []), *([DELIVERY] if ranked else [])]
        return Merge(output.key, wins_by, verify_key=has_rows and (head is None or head.key != output.key))


MODE = ByKey()
