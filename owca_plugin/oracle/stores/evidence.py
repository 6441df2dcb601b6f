"""Keeps the evidence for `agreement`: in memory for a run, and for longer for a gallery."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

import orjson

from owca_plugin.forks import Lock
from owca_plugin.oracle.evidence import Evidence

_MOST_SUBJECTS = 16
"""Old and new models may run side by side, but those that are no longer used must not pile up."""


class SharedText(Protocol):
    """A text that outlives the process. It is empty at first."""

    def read(self) -> str: ...

    def update(self, change: Callable[[str], str]) -> None:
        """Change it in one step that nobody can come between. `change` may be called again."""


class _InMemory:
    def __init__(self) -> None:
        self._text, self._lock = "", Lock()

    def read(self) -> str:
        return self._text

    def update(self, change: Callable[[str], str]) -> None:
        with self._lock:
            self._text = change(self._text)


class EvidenceStore:
    """The evidence on each subject, which is one kind of match by one pair of models.

    Args:
        text: Where to keep it. By default it is in memory.
    """

    def __init__(self, text: SharedText | None = None) -> None:
        self._text = text or _InMemory()
        self.in_memory: EvidenceStore = EvidenceStore() if text else self
        """For the evidence that must not outlive the process."""

    def get(self, subject: str) -> Evidence:
        return _evidence(_by_subject(self._text.read()).get(subject))

    def update(self, subject: str, learn: Callable[[Evidence], None]) -> None:
        def change(text: str) -> str:
            others = _by_subject(text)
            learn(evidence := _evidence(others.pop(subject, None)))
            latest = [*others.items(), (subject, evidence)][-_MOST_SUBJECTS:]
            return orjson.dumps(dict(latest)).decode()

        self._text.update(change)

    def clear(self) -> None:
        for store in {self, self.in_memory}:
            if store._text.read():
                store._text.update(lambda text: "")


def _by_subject(text: str) -> dict[str, Any]:
    """Evidence that can't be read counts as none, which only costs calls."""
    try:
        return dict(orjson.loads(text))
    except (TypeError, ValueError):
        return {}


def _evidence(fields: Any) -> Evidence:
    try:
        return Evidence(**fields)
    except TypeError:
        return Evidence()
