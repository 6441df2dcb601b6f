"""What the `owca_replay` fixture hands to a test."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from owca_plugin.face import digest
from owca_plugin.files import write_atomically
from owca_plugin.oracle.block import Block
from owca_plugin.oracle.ledger import Ledger
from owca_plugin.oracle.oracle import Oracle, following_the_environment
from owca_plugin.plugins.hooks import hookimpl
from owca_plugin.plugins.registry import registry


def recording_path(module: Path, node_id: str) -> Path:
    name = node_id.partition("::")[2].replace("::", ".")
    safe = re.sub(r"[^\w.-]", "_", name)[:100]
    # Two names may be cleaned to the same one, so a cleaned name carries a hash.
    unique = safe if safe == name else f"{safe}-{digest(name.encode())[:8]}"
    return module.parent / "recordings" / module.stem / f"{unique}.jsonl"


class Replay:
    def __init__(self, path: Path, draft: Path | None) -> None:
        self.path = path
        self._draft = draft
        self._oracles: list[Oracle] = []
        self._blocks: list[Ledger] = []

    @property
    def ledger(self) -> Ledger:
        """The sum over every oracle that records or replays."""
        return Ledger.total(oracle.ledger for oracle in self._oracles)

    def assert_calls(self, *, at_most: int) -> None:
        __tracebackhide__ = True
        if not self._oracles:
            raise AssertionError("there is no Oracle in this process")
        if self.ledger.calls > at_most:
            raise AssertionError(f"{self.ledger.calls} calls were made, more than {at_most}")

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
        if oracle.stores.replay or oracle.stores.recording:
            self._oracles.append(oracle)

    @hookimpl
    def owca_block_finished(self, block: Block) -> None:
        self._blocks.append(block.ledger)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Take in the oracles that exist, such as one built on import, and those to come."""
        with ExitStack() as stack:
            for oracle in list(following_the_environment):
                replay = None if self._draft else self.path
                stack.enter_context(oracle.rewired(record=self._draft, replay=replay))
                self._oracles.append(oracle)
            earlier = len(self._oracles)
            registry().manager.register(self)
            try:
                yield
            finally:
                registry().manager.unregister(self)
                for oracle in self._oracles[earlier:]:
                    oracle.close()

    def keep_draft(self) -> None:
        if self._draft and self._draft.exists():
            write_atomically(self.path, self._draft.read_bytes())
