"""Finds a person among a cache's embeddings, also where no gallery has a record of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator

import numpy as np

from owca_plugin.face import Floats
from owca_plugin.gallery.subjects import SAMPLE
from owca_plugin.guide.metrics import METRICS, Metric
from owca_plugin.guide.vectors import slices
from owca_plugin.oracle.ledger import Ledger
from owca_plugin.oracle.oracle import Oracle
from owca_plugin.oracle.stores.cache import Cache
from owca_plugin.plugins.contracts import Embedder


def cached_faces_of(
    people: Collection[set[str]], others: set[str], oracle: Oracle, cache: Cache
) -> set[str]:
    """The keys of these people's further faces, such as `group --gallery` or a killed run left.

    A face is theirs if it matches most of their faces, and none of the others' is nearer.

    Args:
        people: For each person, the keys of their known faces.
        others: The keys of the faces that are known to be somebody else's.
    """
    ledger, found = Ledger(parent=oracle.distances.ledger), set[str]()
    guides = [each.provider for each in oracle.distances.free_embeddings(ledger)]
    for model in dict.fromkeys([oracle.provider, *guides]):
        if isinstance(model, Embedder) and model.thresholds and (name := model.fingerprint()):
            stored = list(cache.embeddings(name, paid=not model.free))
            faces = _Faces(stored, METRICS[model.metric], ledger)
            for own in people:
                found.update(faces.matching(own, others, model.thresholds.same_person))
    return found - others


class _Faces:
    """One model's stored vectors."""

    def __init__(self, stored: list[tuple[str, Floats]], metric: Metric, ledger: Ledger) -> None:
        lengths = Counter(vector.size for _, vector in stored if vector.size)
        length = max(lengths, key=lengths.__getitem__, default=1)  # any other is damaged
        stored = [(key, vector) for key, vector in stored if vector.size == length]
        self._keys = np.array([key for key, _ in stored], str)
        self._rows = metric.prepare(np.array([vector for _, vector in stored]).reshape(-1, length))
        self._metric, self._ledger = metric, ledger

    def matching(self, own: set[str], others: set[str], limit: float) -> Iterator[str]:
        if not len(theirs := self._rows_of(sorted(own)[:SAMPLE])):
            return
        rivals = self._rows_of(others)
        for part in slices(len(self._keys)):
            distances = self._between(self._rows[part], theirs)
            close = np.median(distances, axis=1) <= limit
            to_rival = self._between(self._rows[part][close], rivals).min(axis=1, initial=np.inf)
            yield from self._keys[part][close][distances[close].min(axis=1) < to_rival].tolist()

    def _rows_of(self, keys: Iterable[str]) -> Floats:
        return self._rows[np.isin(self._keys, np.array(list(keys), str))]

    def _between(self, rows: Floats, others: Floats) -> Floats:
        self._ledger.add(guide_distances=len(rows) * len(others))
        return self._metric.distance(self._metric.closeness(rows, others))
