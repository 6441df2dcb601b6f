"""A backend's recent answers, joined to an oracle: what `Gate` and `owca serve` both stand on."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

from owca_plugin.errors import MissingAnswer, OwcaError
from owca_plugin.face import Face, Retention
from owca_plugin.live.recent import DEFAULT_REMEMBER, AnswerMemory, Attempt
from owca_plugin.oracle.eq5_bound import DEFAULT_BLOCK_SIZE
from owca_plugin.oracle.oracle import Oracle
from owca_plugin.run import Run


class RecentAnswers:
    """Nothing about the faces that it is shown reaches the cache. Its methods may block."""

    def __init__(
        self,
        oracle: Oracle,
        threshold: float | None,
        remember: int = DEFAULT_REMEMBER,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.oracle, self.ledger = oracle, oracle.new_ledger()
        self._new_memory = partial(
            AnswerMemory,
            oracle.threshold("duplicate", threshold),
            remember,
            clock,
            is_default_threshold=threshold is None,
        )
        self._start_afresh()

    def __len__(self) -> int:
        return len(self._memory)

    def faces_in(self, picture: Any) -> list[Face]:
        if self._epoch is not self.oracle.stores.epoch:
            self._start_afresh()  # each test's recording must stand by itself
        return self._reader.faces_in(picture, "the picture")

    def attempt(self, faces: Sequence[Face], context: Hashable) -> Attempt:
        """Look for answers to reuse, among those that were given for an equal `context`."""
        if not 0 < len(faces) <= DEFAULT_BLOCK_SIZE:
            return Attempt(self._memory)
        run = Run(self.oracle, ledger=self.ledger)
        (block,) = run.place(faces)
        try:
            return run.drive(self._memory.look_up(block, context))
        except MissingAnswer:
            raise  # a replay must not quietly go another way than its recording
        except OwcaError:
            return Attempt(self._memory)  # in doubt, the backend is asked
        finally:
            block.finish()

    def forget(self) -> None:
        self._memory.forget()

    def _start_afresh(self) -> None:
        self._memory = self._new_memory()
        self._reader = self.oracle.new_reader(self.ledger, retention=Retention.NOTHING)
        self._epoch = self.oracle.stores.epoch
