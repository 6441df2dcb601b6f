"""Runs blocking work for asyncio callers, and tells it when nobody waits for it any more."""

from __future__ import annotations

import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from owca_plugin.forks import PerProcess

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")

# The threads mostly wait for a provider. The loop's own few would be used up by that waiting.
_pool = PerProcess(partial(ThreadPoolExecutor, 64, "owca-async"))
_callers_loop: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("loop", default=None)
_cancellation: ContextVar[Cancellation | None] = ContextVar("cancellation", default=None)


class Cancellation(threading.Event):
    """Set when some work should send no further request. That holds for each of its parts too."""

    def __init__(self) -> None:
        super().__init__()
        self.parts: list[Cancellation] = []

    def set(self) -> None:
        super().set()
        for part in list(self.parts):
            part.set()

    def sleep(self, seconds: float) -> None:
        if self.wait(seconds):
            raise CancelledError


@contextmanager
def cancellable() -> Iterator[Cancellation]:
    """The cancellation of the work in this block, which is part of any work around it."""
    whole, part = _cancellation.get() or Cancellation(), Cancellation()
    whole.parts.append(part)
    if whole.is_set():
        part.set()
    token = _cancellation.set(part)
    try:
        yield part
    finally:
        _cancellation.reset(token)
        whole.parts.remove(part)


async def in_thread(work: Callable[[], T], undo: Callable[[T], object] | None = None) -> T:
    """If the caller is cancelled, a request in flight still ends, so that its answer is kept.

    No further paid request is sent. If the work comes to a result anyway, that goes to `undo`.
    """
    import asyncio

    loop, context = asyncio.get_running_loop(), copy_context()
    context.run(_callers_loop.set, loop)
    context.run(_cancellation.set, cancelled := Cancellation())
    future = _pool.get().submit(context.run, work)
    try:
        return await asyncio.wrap_future(future)
    except asyncio.CancelledError:
        cancelled.set()
        if undo:
            future.add_done_callback(lambda f: f.cancelled() or f.exception() or undo(f.result()))
        raise


def awaited(result: Awaitable[T]) -> T:
    """Wait in this thread for an async provider. It runs on the caller's loop, if there is one."""
    import asyncio

    async def wait() -> T:
        return await result

    if loop := _callers_loop.get():
        return asyncio.run_coroutine_threadsafe(wait(), loop).result()
    return _pool.get().submit(asyncio.run, wait()).result()
