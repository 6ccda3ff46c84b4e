"""The guard on the result: a load may not leave a table, or a delivery that it loads again, much smaller."""

from decimal import Decimal

from loadstone.errors import Blocked
from loadstone.ledger import Head
from loadstone.modes.base import Load
from loadstone.ports.publishing import ShrinkLimit
from loadstone.spec.lineage import Flow
from loadstone.spec.reach import Feed

REMEMBERED_LOADS = 30


def shrink_limit(load: Load, what: str, sizes: list[int] | None = None) -> ShrinkLimit | None:
    """None if it may shrink freely. `what` names it in the message, and `sizes` are those that it has had of late."""
    allowed = load.flow.output.max_shrink
    share = Decimal(allowed.rstrip("% ")) / 100
    if load.consent.allow_shrink or share >= 1:
        return None

    def refusal(before: int, after: int) -> Blocked:
        return Blocked(
            f"{what} would shrink from {before:,} rows to {after:,}, and `max_shrink` allows {allowed}.",
            hint="See whether the source was cut short, or the query has stopped matching. If this is right, "
            "run it with --allow-shrink, or raise the output's `max_shrink`.",
            where=load.where("max_shrink"),
        )

    return ShrinkLimit(share, min(sizes or [], default=None), refusal)


def check_shrinking(load: Load, what: str, before: int | None, after: int, sizes: list[int] | None = None) -> None:
    """For sizes that the ledger knows. Raises Blocked."""
    if before is not None and (limit := shrink_limit(load, what, sizes)):
        limit.enforce(before, after)


def recent_sizes(head: Head | None, output: str) -> list[int]:
    """Those of a table whose rows each load replaces, up to the last load."""
    if head is None:
        return []
    return [*head.earlier_sizes, *([head.produced[output]] if output in head.produced else [])][-REMEMBERED_LOADS:]


def shows_one_window(flow: Flow) -> bool:
    """Whether each window's rows replace the last one's, so that their numbers have nothing to do with each other."""
    is_picked = flow.window_labels is not None or (flow.reach.by_window and bool(flow.output.python))
    return not flow.mode.keeps_earlier_rows and (flow.reach.feed is Feed.WINDOWED or is_picked)
