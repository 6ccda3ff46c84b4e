"""Counts the rows of a mirror's copies, which shows those that were changed by hand."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from functools import partial
from threading import Thread

from loadstone.ports.publishing import TargetState, Warehouse

Sizes = Future[dict[str, int]]


@contextmanager
def surveyed(warehouse: Warehouse, *, in_background: bool) -> Iterator[tuple[dict[str, TargetState], Sizes]]:
    """The pipeline's tables, and the sizes of its copies. Until those are there, the warehouse is not to be used."""
    sizes = Sizes()
    with ExitStack() as connected:
        connected.enter_context(warehouse.staying_connected())
        own = warehouse.survey_own()
        copies = [name for name, it in own.items() if it.has_rows and it.entry.head and it.entry.head.mirrored]
        if in_background and copies:
            count = partial(_settle, sizes, partial(warehouse.sizes, copies), connected.pop_all())
            Thread(target=copy_context().run, args=[count], daemon=True).start()
        else:
            sizes.set_result(warehouse.sizes(copies))
    try:
        yield own, sizes
    except Exception:  # an interrupt does not wait
        wait([sizes])
        raise
    sizes.result()


def _settle(sizes: Sizes, count: Callable[[], dict[str, int]], connected: ExitStack) -> None:
    try:
        with connected:
            found = count()
    except BaseException as error:
        sizes.set_exception(error)
    else:
        sizes.set_result(found)
