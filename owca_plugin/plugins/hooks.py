"""The hooks that a plugin in the entry-point group `owca` can implement."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pluggy

hookspec = pluggy.HookspecMarker("owca")
hookimpl = pluggy.HookimplMarker("owca")


@hookspec
def owca_register_providers(register: Callable[..., None]) -> None:
    """Call `register(cls)` for each provider class, or `register(function, name="...")`."""


@hookspec
def owca_register_detectors(register: Callable[..., None]) -> None:
    """Call `register(cls)` for each detector class."""


@hookspec
def owca_oracle_opened(oracle: Any) -> None:
    """Hear of each new `Oracle`."""


@hookspec
def owca_block_finished(block: Any) -> None:
    """Hear of each finished block, with its `faces` and its `ledger`."""
