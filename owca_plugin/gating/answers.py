"""What a Gate makes of a backend's arguments and answers, whose shapes are the user's own."""

from __future__ import annotations

from collections.abc import Mapping, Set
from typing import Any

import numpy as np

from owca_plugin.face import digest

_NAME_FIELDS = ("name", "subject", "person", "identity", "label", "user", "person_id", "user_id")


def looks_unknown(answer: Any) -> bool:
    """Whether an answer names nobody: it is None, False, empty or the word "unknown".

    A dict or object with a field such as `name` or `subject` is judged by that field alone, and a
    tuple that starts with text by that text. Any other dict or list is unknown if any part is.
    """
    if isinstance(answer, str):
        return answer.strip().lower() in ("", "unknown")
    for name in _NAME_FIELDS:
        if isinstance(answer, Mapping) and name in answer:
            return looks_unknown(answer[name])
        if not isinstance(answer, Mapping) and hasattr(answer, name):
            return looks_unknown(getattr(answer, name))
    if isinstance(answer, tuple) and answer and isinstance(answer[0], str):
        return looks_unknown(answer[0])
    if isinstance(answer, Mapping | tuple | list):
        parts = answer.values() if isinstance(answer, Mapping) else answer
        return not answer or any(map(looks_unknown, parts))
    return answer is None or answer is False


def is_no_answer(answer: Any) -> bool:
    """An error that was returned and not raised, or a gallery's match that is undecided."""
    if isinstance(answer, Mapping):
        is_compreface_error = {"message", "code"} <= answer.keys()
        return is_compreface_error or any(answer.get(key) for key in ("error", "error_message"))
    status = getattr(answer, "status_code", None)
    is_error = isinstance(answer, BaseException) or (isinstance(status, int) and status >= 400)
    return is_error or getattr(answer, "undecided", None) is True


def copied(answer: Any) -> Any:
    """So that a caller who edits a dict or list doesn't edit the next caller's."""
    if type(answer) is dict:
        return {key: copied(item) for key, item in answer.items()}
    return type(answer)(map(copied, answer)) if type(answer) in (list, tuple) else answer


def frozen(value: Any) -> Any:
    """A key that later changes to the value can't alter. TypeError if there can be none."""
    if isinstance(value, Mapping):
        return frozenset((key, frozen(item)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return type(value), tuple(map(frozen, value))
    if isinstance(value, Set):
        return type(value), frozenset(value)
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, digest(value.tobytes())
    hash(value)
    return type(value), value
