"""Threads: how many are worth starting, and reading ahead in one."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_END: Any = object()


def usable_cores() -> int:
    """The cores that this process may run on, which in a job can be few of the machine's."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def prefetch(items: Iterable[Item]) -> Iterator[Item]:
    """The same items, of which another thread makes the next while the caller uses this one.

    An error is raised at its place in the order. Closing the iterator, or Ctrl-C, does not wait
    for the item that is being made.

    >>> list(prefetch(range(3)))
    [0, 1, 2]
    """
    iterator, thread = iter(items), ThreadPoolExecutor(1, "tfsynth-prefetch")

    def order() -> Callable[[], Item]:
        try:
            return thread.submit(next, iterator, _END).result
        except RuntimeError:  # Python is exiting, and thread pools take no more work.
            thread.shutdown()
            return lambda: next(iterator, _END)

    try:
        coming = order()
        while True:
            ready, coming = coming, order()
            if (item := ready()) is _END:
                return
            yield item
    finally:
        thread.shutdown(wait=False, cancel_futures=True)


def threaded_map(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """``map`` on a few threads, which take only a few items ahead.

    >>> list(threaded_map(abs, [-1, 2]))
    [1, 2]
    """
    threads = min(4, usable_cores())
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[Result]] = deque()
        iterator = iter(items)
        while True:
            try:
                item = next(iterator)
            except StopIteration:
                break
            except Exception:  # What came before an error is given first, as by `map`.
                yield from (earlier.result() for earlier in running)
                raise
            running.append(pool.submit(work, item))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
