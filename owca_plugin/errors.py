"""Everything that owca raises on purpose. Each message is one line, meant for a user's eyes.

A message names a setting by its Python keyword in backticks, and the command line shows its flag.
"""

from __future__ import annotations

from typing import Any


class OwcaError(Exception):
    """The base class of every error that owca raises on purpose."""


class UsageError(OwcaError, ValueError):
    """An argument or option is wrong. Raised before any call."""


class InputError(OwcaError):
    """A picture, video or table can't be read."""


class NotReady(OwcaError):
    """A key, a model or an optional package is missing."""


class NoFace(OwcaError):
    """A picture shows no face. `faces` says which ones, where that is known."""

    def __init__(self, message: str = "no face found", *, faces: tuple[Any, ...] = ()) -> None:
        super().__init__(message)
        self.faces = faces


class FaceGone(NoFace):
    """A face's pixels can't be had: its file changed, vanished or is damaged."""


class Refused(NoFace):
    """A service won't take a picture. It says nothing about the other one of the pair."""


class BudgetSpent(OwcaError):
    """`max_calls` or `monthly_calls` allows no further attempt."""


class BoundExceeded(OwcaError):
    """An algorithm asked a block for more distances than Eq. 5 allows."""


class ProviderError(OwcaError):
    """A provider failed, or gave an answer that can't be right."""


class TryAgain(ProviderError):
    """Raised by a provider when the same request may well succeed later."""


class Throttled(TryAgain):
    """Raised by a provider when its service asks for a slower pace."""


class StoreError(OwcaError):
    """A cache or recording can't be read or written."""


class MissingAnswer(StoreError):
    """The recording being replayed lacks an answer."""


def missing_extra(purpose: str, extra: str) -> NotReady:
    """The error for a feature whose optional package isn't installed."""
    return NotReady(
        f'{purpose} needs the {extra} extra: run pip install ".[{extra}]" in owca\'s folder'
    )


def require_at_least(minimum: int, **values: float | None) -> None:
    """Refuse any named setting that is given and is under `minimum`, or is no number."""
    for name, value in values.items():
        if isinstance(value, str):  # as when it comes straight from the environment
            raise UsageError(f"`{name}` must be a number, not the text {value!r}")
        if value is not None and not value >= minimum:
            raise UsageError(f"`{name}` must be {minimum} or more, not {value}")
