"""Holds a provider or detector to the number of calls at once that it declares."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol
from weakref import WeakValueDictionary

from owca_plugin.forks import Lock, PerProcess

THREAD_SAFE = os.cpu_count() or 1
"""The concurrency of a local model whose calls share no state: more would only share the cores."""


class _Limited(Protocol):
    """A provider or a detector."""

    @property
    def concurrency(self) -> int: ...


class _Calls(threading.Condition):
    """The calls to one component that are running. It lives while any runs or waits."""

    running = 0


_calls: PerProcess[WeakValueDictionary[int, _Calls]] = PerProcess(WeakValueDictionary)
_lock = Lock()


@contextmanager
def call_slot(component: _Limited) -> Iterator[None]:
    """Wait until fewer than `component.concurrency` calls run, over all of the process's threads.

    Each oracle wraps a plain function anew, so it is the function whose calls are counted.
    """
    called = getattr(type(component), "function", component)
    with _lock:
        calls = _calls.get().setdefault(id(called), _Calls())
    with calls:
        calls.wait_for(lambda: calls.running < component.concurrency)
        calls.running += 1
    try:
        yield
    finally:
        with calls:
            calls.running -= 1
            calls.notify_all()
