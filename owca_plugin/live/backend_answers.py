"""What a Gate makes of a backend's arguments and answers, whose shapes are the user's own."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Set, Sized
from typing import Any

import numpy as np

from owca_plugin.face import digest

_NAME_FIELDS = (
    *("name", "subject", "person", "identity", "label", "user", "person_id", "user_id"),
    *("full_name", "display_name", "person_name", "user_name"),
)
_ERROR_FIELDS = ("error", "error_message")


def looks_unknown(answer: Any) -> bool:
    """Whether an answer names nobody: it is None, False, NaN, empty or the word "unknown".

    A dict or object with a field such as `name` or `subject` is judged by that field alone, and a
    tuple that starts with text by that text. Any other dict or list is unknown if any part is.
    """
    if isinstance(answer, np.generic | np.ndarray) and not answer.ndim:
        answer = answer.item()
    if isinstance(answer, str):
        return answer.strip().lower() in ("", "unknown")
    if isinstance(answer, Sized) and not len(answer):  # such as deepface's table of matches
        return True
    if isinstance(answer, Mapping):
        return _fields_look_unknown(answer)
    for name in _NAME_FIELDS:
        if hasattr(answer, name):
            return looks_unknown(getattr(answer, name))
    if isinstance(answer, tuple) and isinstance(answer[0], str):
        return looks_unknown(answer[0])
    if isinstance(answer, tuple | list):
        return any(map(looks_unknown, answer))
    return answer is None or answer is False or (isinstance(answer, float) and math.isnan(answer))


def _fields_look_unknown(answer: Mapping[Any, Any]) -> bool:
    """An empty error field says that all went well, and nothing about who was found."""
    fields = {_plain(key): value for key, value in answer.items() if key not in _ERROR_FIELDS}
    for name in map(_plain, _NAME_FIELDS):
        if name in fields:
            return looks_unknown(fields[name])
    return looks_unknown(list(fields.values()))


def _plain(field: object) -> str:
    """The same for `user_id`, `userId` and `UserID`."""
    return str(field).replace("_", "").lower()


def is_no_answer(answer: Any) -> bool:
    """A returned error, a gallery's undecided match, or an iterator, which one caller uses up."""
    if isinstance(answer, Mapping):
        is_compreface_error = {"message", "code"} <= answer.keys()
        return is_compreface_error or any(answer.get(key) for key in _ERROR_FIELDS)
    status = getattr(answer, "status_code", None)
    is_error = isinstance(answer, BaseException) or (isinstance(status, int) and status >= 400)
    return is_error or isinstance(answer, Iterator) or getattr(answer, "undecided", None) is True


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
