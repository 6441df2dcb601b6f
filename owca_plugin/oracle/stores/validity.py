"""Keeps a comparer's stored answers from being used once they no longer hold."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from contextlib import AbstractContextManager

from owca_plugin.face import digest
from owca_plugin.forks import Lock
from owca_plugin.oracle.stores.answer_store import Answer, AnswerStore, MemoryStore
from owca_plugin.oracle.stores.legacy import MISTOOK_NO_FACE
from owca_plugin.plugins.answers import blaming
from owca_plugin.plugins.contracts import Comparer

FACE, NO_FACE = "face", "no face"
_SURELY_NO_FACE = "no face, and no other fault"
FIRST_MODEL, _LATEST_MODEL = "#first model", "#latest model"
_SECONDS_BETWEEN_LOOKS = 600
_FACES_HELD = 10_000


class ValidStore(AnswerStore):
    """Gives only the answers of the service's present model, and no verdict that is in doubt.

    The answers of the first model that is heard of stay under their plain keys, with those that
    were stored before any was named. Each later model's keys get a suffix.

    Args:
        may_compute: Without it, the model is the one that the store names, and nothing is doubted.
        may_call: Whether the caps would still allow a request.
    """

    def __init__(
        self,
        store: AnswerStore,
        provider: Comparer,
        *,
        may_compute: bool,
        may_call: Callable[[], bool],
    ) -> None:
        self._store, self._provider = store, provider
        self._may_compute, self._may_call = may_compute, may_call
        self._is_in_doubt = provider.name in MISTOOK_NO_FACE
        self._faces = MemoryStore(_FACES_HELD)
        """The latest faces that the service saw. It spares each new pair most of its look-ups."""
        self._lock = Lock()
        self._model = store.get(_LATEST_MODEL)
        self._suffix = self._suffix_of(self._model)
        self._has_looked, self._next_look = False, time.monotonic() + _SECONDS_BETWEEN_LOOKS

    def get(self, key: str) -> Answer | None:
        answer = self._stored(self._key(key))
        if answer is not None and self._finds_a_new_model():
            answer = self._stored(self._key(key))
        if answer == NO_FACE and self._is_in_doubt and self._may_compute:
            return None
        return NO_FACE if answer == _SURELY_NO_FACE else answer

    def put(self, key: str, answer: Answer) -> None:
        is_marked = answer == NO_FACE and self._is_in_doubt
        self._store.put(key := self._key(key), _SURELY_NO_FACE if is_marked else answer)
        self._notice(key, answer)

    def lock(self, *keys: str) -> AbstractContextManager[object]:
        return self._store.lock(*keys)

    def model(self) -> str | None:
        """The service's present model, or else the latest that it was known to run."""
        self._finds_a_new_model()
        return self._provider.model or (None if self._model is None else str(self._model))

    def _stored(self, key: str) -> Answer | None:
        if (answer := self._faces.get(key)) is None:
            self._notice(key, answer := self._store.get(key))
        return answer

    def _notice(self, key: str, answer: Answer | None) -> None:
        if answer == FACE:
            self._faces.put(key, FACE)
        elif isinstance(answer, str):  # the service may have changed its mind about a face
            self._faces = MemoryStore(_FACES_HELD)

    def _key(self, key: str) -> str:
        with self._lock:
            model = self._provider.model
            if model and model != self._model and self._may_compute:
                if self._store.get(FIRST_MODEL) is None:
                    self._store.put(FIRST_MODEL, model)
                self._store.put(_LATEST_MODEL, model)
                self._model, self._suffix = model, self._suffix_of(model)
            return key + self._suffix

    def _suffix_of(self, model: Answer | None) -> str:
        return "" if model is None or model == self._store.get(FIRST_MODEL) else _suffix(model)

    def _finds_a_new_model(self) -> bool:
        """A run that the cache answers whole gets no reply, so the service has to be asked."""
        provider, now = self._provider, time.monotonic()
        with self._lock:
            is_due = now > self._next_look or not (provider.model or self._has_looked)
            if is_due and self._may_compute:
                self._has_looked, self._next_look = True, now + _SECONDS_BETWEEN_LOOKS
                if self._may_call():
                    with blaming(provider):
                        provider.model = provider.look_up_model() or provider.model
            return provider.model not in (None, self._model)


def moved_key(key: str, first_there: Answer | None, first_here: Answer | None) -> str:
    """The key for an answer from another store, where another model may have come first."""
    if first_there is None or first_here in (None, first_there) or key.startswith("#"):
        return key
    if re.search(r"/[0-9a-f]{8}$", key):
        return key.removesuffix(_suffix(first_here))
    return key + _suffix(first_there)


def _suffix(model: Answer | None) -> str:
    return f"/{digest(str(model).encode())[:8]}"
