"""Choosing a threshold: the user's if it is safe, or else the provider's."""

from __future__ import annotations

import logging
import math
from typing import Literal

from owca_plugin.errors import UsageError
from owca_plugin.plugins.contracts import Provider
from owca_plugin.thresholds import Thresholds

logger = logging.getLogger(__name__)

Purpose = Literal["duplicate", "same_person"]
_BOLD = 1.25
"""A threshold of more than this many times the default earns a warning."""


def choose_threshold(
    provider: Provider, thresholds: Thresholds | None, purpose: Purpose, given: float | None
) -> float:
    name = provider.name
    if given is None:
        if thresholds is None:
            raise UsageError(f"{name} has no default threshold: give one with `threshold`")
        default: float = getattr(thresholds, purpose)
        if caveat := provider.caveat():
            message = "%s's default threshold, %g, %s: check it with `owca calibrate`"
            logger.warning(message, name, default, caveat)
        return default
    if not (math.isfinite(given) and 0 <= given <= provider.max_distance):
        scale = provider.convert(given) if 1 < given <= 100 and provider.max_distance == 1 else ""
        limit = (
            f"from 0 to {provider.max_distance:g}" if provider.max_distance < math.inf else "≥ 0"
        )
        raise UsageError(
            f"{name}'s threshold is a distance {limit}, not {given:g}. {scale}".strip()
        )
    if thresholds and given > (most := getattr(thresholds, f"max_{purpose}")):
        raise UsageError(
            f"the threshold {given:g} reaches into strangers' distances: {name} takes at most "
            f"{most:g} here. {provider.convert(given)}".strip()
        )
    if thresholds and purpose == "duplicate" and given > _BOLD * thresholds.duplicate:
        message = "the threshold %g is well above %s's %g, and may join strangers: %s"
        logger.warning(message, given, name, thresholds.duplicate, "check it with `owca calibrate`")
    return float(given)
