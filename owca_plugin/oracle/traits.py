"""What an algorithm may know about the oracle that will answer it."""

from __future__ import annotations

from dataclasses import dataclass

from owca_plugin.thresholds import Thresholds


@dataclass(frozen=True)
class Guide:
    """The model that ranks candidates for free. It proposes, and never decides."""

    name: str
    thresholds: Thresholds | None
    is_provider: bool
    """True if the provider is its own guide, so that a ranking foretells the oracle's answers."""


@dataclass(frozen=True)
class OracleTraits:
    """All that an algorithm knows of the oracle: nothing of its cache, clock or caps."""

    guide: Guide | None
    thresholds: Thresholds | None
    """The provider's defaults."""
    faces_per_call: int
    """Up to this many pairs of one round cost a single call, if they share a face."""
    pays_per_face: bool
    """True for a paid embedder, whose calls are the faces that it is shown and not the pairs."""
    block_size: int

    @property
    def is_own_guide(self) -> bool:
        """Whether the provider ranks for itself, so that a ranking foretells its answers."""
        return bool(self.guide and self.guide.is_provider)

    @property
    def pays_to_rank(self) -> bool:
        """A paid embedder that is its own guide is paid when the faces are ranked."""
        return self.pays_per_face and self.is_own_guide

    @property
    def pays_when_comparing(self) -> bool:
        """Any other paid embedder is paid for a face when that is first compared."""
        return self.pays_per_face and not self.is_own_guide
