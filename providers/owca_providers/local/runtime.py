"""Imports onnxruntime with its telemetry off. Nothing else in owca imports it."""

from __future__ import annotations

import functools
import os
from typing import Any

from owca_plugin.forks import Lock

_SWITCH = "ORT_DISABLE_TELEMETRY"
_starting = Lock()


@functools.cache
def runtime() -> Any:
    """The onnxruntime module. A user who has set its telemetry variable keeps that choice.

    onnxruntime reads the variable once, as it starts, so the environment is put back afterwards.
    """
    with _starting:
        user_chose = _SWITCH in os.environ
        os.environ.setdefault(_SWITCH, "1")
        try:
            import onnxruntime
        finally:
            if not user_chose:
                del os.environ[_SWITCH]
    return onnxruntime
