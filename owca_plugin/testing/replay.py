"""What the `owca_replay` fixture hands to a test."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from owca_plugin.face import digest
from owca_plugin.files import write_atomically
from owca_plugin.oracle.eq5_bound import Block
from owca_plugin.oracle.ledger import Ledger
from owca_plugin.oracle.oracle import Oracle, live_oracles
from owca_plugin.oracle.stores.stores import Recorder
from owca_plugin.plugins.hooks import hookimpl
from owca_plugin.plugins.registry import registry


def recording_path(module: Path, node_id: str) -> Path:
    name = node_id.partition("::")[2].replace("::", ".")
    safe = re.sub(r"[^\w.-]", "_", name)[:100]
    # Two names may be cleaned to the same one, so a cleaned name carries a hash.
    unique = safe if safe == name else f"{safe}-{digest(name.encode())[:8]}"
    return module.parent / "recordings" / module.stem / f"{unique}.jsonl"


class _Watched(NamedTuple):
    oracle: Oracle
    recorder: Recorder
    before: Ledger


class Replay:
    """The oracles of one test, which all record to one file or replay from it."""

    def __init__(self, path: Path, draft: Path | None) -> None:
        self.path = path
        self._draft = draft
        self._watched: list[_Watched] = []
        self._blocks: list[Ledger] = []

    @property
    def ledger(self) -> Ledger:
        """What every oracle that records or replays was asked during the test."""
        return Ledger.total(each.oracle.ledger.since(each.before) for each in self._watched)

    def assert_calls(self, *, at_most: int) -> None:
        """The test takes no more paid calls than this. It counts as if the cache were empty."""
        __tracebackhide__ = True
        if not self._watched:
            raise AssertionError("there is no Oracle in this process")
        if (calls := self._paid_calls()) > at_most:
            raise AssertionError(f"{calls} calls were made, more than {at_most}")

    def assert_within_bound(self) -> None:
        """Eq. 5 holds for the whole test, counting what was asked outside any block too."""
        __tracebackhide__ = True
        if not self._blocks:
            raise AssertionError("no block was run in this process during the test")
        for ledger in [*self._blocks, self.ledger]:
            if ledger.asked > ledger.bound:
                raise AssertionError(f"{ledger.asked} distances asked; Eq. 5 allows {ledger.bound}")

    @hookimpl
    def owca_oracle_opened(self, oracle: Oracle) -> None:
        if oracle.stores.recorder.is_on:
            self._watched.append(_Watched(oracle, oracle.stores.recorder, replace(oracle.ledger)))

    @hookimpl
    def owca_block_finished(self, block: Block) -> None:
        self._blocks.append(block.ledger)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Take in the oracles that exist, such as one built on import, and those to come."""
        with ExitStack() as stack:
            for oracle in [each for each in live_oracles if each.stores.follows_the_environment]:
                recorder = Recorder(self._draft, None if self._draft else self.path)
                stack.enter_context(oracle.stores.using(recorder))
                self.owca_oracle_opened(oracle)
            earlier = len(self._watched)
            registry().manager.register(self)
            try:
                yield
            finally:
                registry().manager.unregister(self)
                for each in self._watched[earlier:]:
                    each.oracle.close()

    def keep_draft(self) -> None:
        if self._draft and self._draft.exists():
            write_atomically(self.path, self._draft.read_bytes())

    def _paid_calls(self) -> int:
        """Oracles that share a cache pay once for an answer, as when each request makes its own."""
        cached: dict[object, set[str]] = {}
        calls = 0
        for oracle, recorder, _ in self._watched:
            cache, fingerprint = oracle.stores.settings["cache"], oracle.provider.fingerprint()
            known = (
                cached.setdefault((cache, fingerprint), set()) if cache and fingerprint else set()
            )
            for keys in recorder.paid_calls:
                calls += not known.issuperset(keys)
                known.update(keys)
        return calls
