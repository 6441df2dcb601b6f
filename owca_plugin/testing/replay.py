"""What the `owca_replay` fixture hands to a test."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Self

from owca_plugin.face import digest
from owca_plugin.files import write_atomically
from owca_plugin.oracle.block import Block
from owca_plugin.oracle.ledger import Ledger
from owca_plugin.oracle.oracle import Oracle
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
        """The sum over every oracle that the test has built."""
        return Ledger.total(oracle.ledger for oracle in self._oracles)

    def assert_calls(self, *, at_most: int) -> None:
        __tracebackhide__ = True
        if not self._oracles:
            raise AssertionError("no Oracle was built in this process during the test")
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

    def __enter__(self) -> Self:
        registry().manager.register(self)
        return self

    def __exit__(self, *error: object) -> None:
        registry().manager.unregister(self)
        for oracle in self._oracles:
            oracle.close()
        answered = self.ledger.calls or self.ledger.cache_hits or not self._oracles
        if self._draft and self._draft.exists() and (answered or not self.path.exists()):
            write_atomically(self.path, self._draft.read_bytes())
