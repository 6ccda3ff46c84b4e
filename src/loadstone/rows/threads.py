"""Keeps several cores busy with work that frees the interpreter, as Arrow's does, and keeps its order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Generic, TypeVar

from loadstone.rows.engine import cores

Item = TypeVar("Item")
Result = TypeVar("Result")


def workers() -> int:
    """Each holds a batch, so more would cost memory."""
    return min(cores(), 4)


def worked_ahead(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like `map`, but a few items are worked on at once. The first needs no thread, as it is often the only one."""
    remaining = iter(items)
    yield from map(work, islice(remaining, 1))
    if not (second := [*islice(remaining, 1)]):
        return
    running: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(workers()) as pool:
        running.append(pool.submit(work, second.pop()))
        for item in remaining:
            running.append(pool.submit(work, item))
            if len(running) > workers():
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


class Stage(Generic[Item]):
    """Works on one item at a time, in a thread of its own, while the caller prepares the next."""

    def __init__(self, work: Callable[[Item], object]) -> None:
        self._work = work
        self._thread = ThreadPoolExecutor(1)
        self._running: Future[object] | None = None
        self._has_begun = False

    def put(self, item: Item, *, is_small: bool = False) -> None:
        """A small first item needs no thread, as it is often the only one."""
        is_first, self._has_begun = not self._has_begun, True
        if is_first and is_small:
            self._work(item)
            return
        if self._running:
            self._running.result()
        self._running = self._thread.submit(self._work, item)

    def __enter__(self) -> "Stage[Item]":
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        self._thread.shutdown()
        if self._running and not failure:
            self._running.result()
