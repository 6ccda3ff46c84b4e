"""Where a source's cursor starts, by the positions that the ledger holds for its tables. For `extract`."""

from loadstone.records import Position
from loadstone.workspace.run import Attempt, M


def starting_position(attempt: Attempt[M], source: str) -> Position | None:
    """Tables can stand at different positions. All get the rows from the least one, as merging twice does no harm."""
    (begun, request), job = attempt.begun(), attempt.run.job
    column = job.pipeline.sources[source].cursor_column
    if not column or request.full_refresh or source in request.files:
        return None
    heads = {name: entry.head for name, entry in begun.ledger.items() if source in job.flows[name].sources}
    held = {name: head.position for name, head in heads.items() if head and head.position}
    if edited := [name for name, it in held.items() if it.recipe not in (None, begun.recipes.get(name))]:
        attempt.warn(f"All of `{source}` is read again, as the pipeline was edited since `{edited[0]}` was loaded.")
        return None
    usable = [position for position in held.values() if position.column == column]
    return min(usable, key=lambda position: position.order) if usable and len(usable) == len(heads) else None
