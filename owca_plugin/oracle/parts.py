"""Builds an oracle's provider, detector, guides and threshold from what the user named."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypeGuard

from owca_plugin.errors import UsageError
from owca_plugin.inputs.analysis import WholePicture
from owca_plugin.plugins.contracts import Embedder, Provider
from owca_plugin.plugins.detection import Detector
from owca_plugin.plugins.functions import provider_class
from owca_plugin.plugins.registry import registry
from owca_plugin.thresholds import Thresholds

logger = logging.getLogger(__name__)

Purpose = Literal["duplicate", "same_person"]
ProviderLike: TypeAlias = str | Provider | type[Provider] | Callable[..., Any]

DEFAULT_PROVIDER = DEFAULT_GUIDE = "sface"
_BOLD = 1.25
"""A threshold of more than this many times the default earns a warning."""


def build_provider(
    wanted: ProviderLike,
    options: Mapping[str, Any] | None,
    models: Path | None,
    *,
    fingerprint: str | None = None,
    free: bool = False,
) -> Provider:
    """`fingerprint` and `free` describe a plain function."""
    if isinstance(wanted, Provider):
        if options:
            raise UsageError("give options to the provider's own constructor")
        return wanted
    if isinstance(wanted, str):
        wanted = registry().provider(wanted)
    elif not callable(wanted):
        raise UsageError(f"a {type(wanted).__name__} can't be a provider")
    elif not _is_provider_class(wanted):
        wanted = provider_class(wanted, fingerprint=fingerprint, free=free)
    return wanted(options, models)


def is_plain_function(wanted: ProviderLike) -> bool:
    return not (isinstance(wanted, str | Provider) or _is_provider_class(wanted))


def _is_provider_class(wanted: object) -> TypeGuard[type[Provider]]:
    return isinstance(wanted, type) and issubclass(wanted, Provider)


def build_detector(
    wanted: str | Detector | None, provider: Provider, models: Path | None
) -> Detector:
    """The detector runs on the provider's device."""
    if isinstance(wanted, Detector):
        return wanted
    name = wanted or provider.detector
    detector = WholePicture if name == WholePicture.name else registry().detector(name)
    shared = {"device"} & provider.settings.keys() & detector.options.keys()
    return detector({key: provider.settings[key] for key in shared}, models)


def build_guides(
    wanted: ProviderLike | None, provider: Provider, detector: Detector, models: Path | None
) -> list[Embedder]:
    """The guides in order of preference. An embedder guides itself where no other guide can."""
    if wanted == "none":
        return []
    itself = [provider] if isinstance(provider, Embedder) else []
    if provider.free and wanted in (None, provider.name, provider):
        return itself
    guide = build_provider(wanted or DEFAULT_GUIDE, None, models, free=True)
    if not (isinstance(guide, Embedder) and guide.free):
        raise UsageError(f"a guide must be a free embedding provider, and {guide.name} is not")
    is_blind = isinstance(detector, WholePicture) and not guide.reads_tables
    return itself if is_blind else [guide, *itself]


def choose_threshold(
    provider: Provider, thresholds: Thresholds | None, purpose: Purpose, given: float | None
) -> float:
    """The user's threshold if it is safe, or else the provider's."""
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
