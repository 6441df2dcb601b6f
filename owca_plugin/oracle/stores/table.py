"""What a cache needs of the place where it lies. `disk.py` and `postgres.py` each provide it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol, TypeAlias

from owca_plugin.oracle.stores.answer_store import Answer

FORMAT = 1

Change: TypeAlias = Callable[[list[Any], float], Sequence[Answer] | None]
"""From some notes and the table's clock, it gives their new values, or None to leave them."""


class Row(NamedTuple):
    fingerprint: str
    key: str
    answer: Answer


class Table(Protocol):
    """The paid or the free answers of a cache, and its own notes, such as the month's counts.

    It opens on first use, and any fault raises `StoreError`.
    """

    def open(self) -> None: ...

    def get(self, fingerprint: str, key: str) -> Answer | None: ...

    def put(self, rows: Sequence[Row]) -> None: ...

    def add(self, rows: Sequence[Row]) -> list[str]:
        """Put those that it lacks, and give the fingerprint of each."""

    def lock(self, keys: Iterable[str]) -> AbstractContextManager[object]: ...

    def rows(self, hashes: Collection[str] | None = None) -> Iterator[Row]:
        """Every answer, or those whose key starts with one of these content hashes."""

    def erase(self, rows: Sequence[Row]) -> None:
        """Delete these answers for good."""

    def clear(self) -> None:
        """Delete every answer for good. The notes stay."""

    def note(self, name: str) -> Any:
        """None if there is no such note."""

    def notes(self, prefix: str) -> dict[str, Any]:
        """The notes whose names start with `prefix`, by the rest of their names."""

    def update_notes(self, names: Sequence[str], change: Change) -> None:
        """Change notes in one step that nobody can come between."""

    def count(self, leaving_out: str) -> int:
        """How many answers it holds, but for those whose fingerprint starts with this."""

    def size(self) -> int:
        """How many bytes it takes."""

    def close(self) -> None: ...
