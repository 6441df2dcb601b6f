"""Shares one `diskcache.Cache` among threads, in such a way that all its connections can be closed.

diskcache gives each thread a connection that only that thread can close. But none may be open at a
fork: SQLite notes its file locks for the whole process, so a child would take them for its own,
and could then write to a log that its parent deletes. So the main thread uses the cache directly,
and all others use it through one thread of ours.
"""

from __future__ import annotations

import gc
import os
import sqlite3
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeAlias, TypeVar
from weakref import WeakSet

import diskcache

from owca_plugin.forks import PerProcess

T = TypeVar("T")

_Reply: TypeAlias = SimpleQueue[tuple[Any, BaseException | None]]
"""It gets a result or an error. A `Future` would take longer than the look-up that it waits for."""
_Jobs: TypeAlias = SimpleQueue[tuple[Callable[[diskcache.Cache], Any], _Reply] | None]


class SharedCache:
    """One process's cache, which opens on first use and again after `close`."""

    def __init__(self, open_cache: Callable[[], diskcache.Cache]) -> None:
        self.lock, self._open_cache = threading.RLock(), open_cache
        self._cache: diskcache.Cache | None = None
        self._is_open_in_main = False
        self._jobs: _Jobs = SimpleQueue()
        self._helper: threading.Thread | None = None
        with _registering.get():
            _caches.get().add(self)

    def run(self, work: Callable[[diskcache.Cache], T]) -> T:
        """Raises `OSError` and `sqlite3.Error`."""
        with self.lock:
            if self._cache is None:
                self._cache = self._open_cache()
                self._cache.close()  # this thread's connection, which may not be needed again
            try:
                if _is_main_thread():
                    self._is_open_in_main = True
                    return work(self._cache)
                return self._run_in_helper(work)
            except diskcache.Timeout as timeout:
                raise timeout.__context__ or timeout from None  # SQLite's own error says why
            except BaseException as error:
                if not is_locked(error):
                    self.close()  # it may be in the middle of a transaction
                raise

    def close(self) -> None:
        with self.lock:
            if self._helper:
                self._jobs.put(None)
                if self._helper is not threading.current_thread() and not sys.is_finalizing():
                    self._helper.join()
            if self._cache is not None and self._is_open_in_main:
                self._cache.close()
                if not _is_main_thread():
                    _left_to_the_collector.set()
            self._cache, self._helper, self._is_open_in_main = None, None, False

    def __del__(self) -> None:
        self.close()

    def _run_in_helper(self, work: Callable[[diskcache.Cache], T]) -> T:
        if not self._helper:
            # Not an executor, which would refuse the threads that outlive the main one.
            serve = partial(_serve, self._cache, self._jobs)
            helper = threading.Thread(target=serve, name="owca-cache", daemon=True)
            helper.start()
            self._helper = helper
        reply: SimpleQueue[tuple[T, BaseException | None]] = SimpleQueue()
        self._jobs.put((work, reply))
        result, error = reply.get()
        if error:
            raise error
        return result


def is_locked(error: BaseException) -> bool:
    """Whether another process is in the way. The upper bits of the code only say how."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY


def _serve(cache: diskcache.Cache, jobs: _Jobs) -> None:
    while job := jobs.get():
        try:
            job[1].put((job[0](cache), None))
        except BaseException as error:
            job[1].put((None, error))
        del job  # it would keep its owner alive, and so this thread
    cache.close()


def _is_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


_caches: PerProcess[WeakSet[SharedCache]] = PerProcess(WeakSet)
_registering = PerProcess(threading.RLock)
_forking = threading.local()
_left_to_the_collector = threading.Event()
"""Set when another thread has let go of the main thread's connection, which it can't close."""


def _close_for_fork() -> None:
    _forking.held = held = ExitStack()
    held.enter_context(_registering.get())
    for cache in list(_caches.get()):
        held.enter_context(cache.lock)
        cache.close()
    if _left_to_the_collector.is_set():
        _left_to_the_collector.clear()
        gc.collect()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_close_for_fork,
        after_in_parent=lambda: _forking.held.close(),
        after_in_child=lambda: _forking.held.close(),
    )
