"""Runs blocking work for asyncio callers, so that their event loop never waits for it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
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


async def in_thread(work: Callable[[], T], undo: Callable[[T], object] | None = None) -> T:
    """If the caller is cancelled, work that has begun still ends, so a paid answer is kept.

    Its result then goes to `undo`.
    """
    import asyncio

    loop, context = asyncio.get_running_loop(), copy_context()
    context.run(_callers_loop.set, loop)
    future = _pool.get().submit(context.run, work)
    try:
        return await asyncio.wrap_future(future)
    except asyncio.CancelledError:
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
