"""What the stores know of a photo: the key that it goes by, and where its faces are."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, NamedTuple

from owca_plugin.face import Retention, digest
from owca_plugin.inputs.pictures.identity import pixel_key
from owca_plugin.oracle.stores.answer_store import Answer, AnswerStore
from owca_plugin.oracle.stores.cache import Cache
from owca_plugin.oracle.stores.stores import Stores
from owca_plugin.plugins.contracts import Component, Provider
from owca_plugin.plugins.detection import Detector

# Stored detections that don't end with this mark come from a search in which one face could hide
# another, in any photo longer than this. Such a photo is searched again; its faces keep their keys.
_MARK, _LONGEST_UNMARKED = "\n", 320


class PhotoKeys(NamedTuple):
    """The hashes by which a photo is known."""

    file: str
    """Of all its bytes, as they are now."""
    pixels: str
    """Of its pixels alone."""
    first: str
    """Of the first file in which the stores saw these pixels. Its faces' keys come from this."""


class _Table(Component):
    """Hashes that lead to other hashes, which all providers share."""

    name = "photos"


class _PaidTable(_Table, Provider):
    """Lies beside the paid answers, since they can't be found without it."""

    def fingerprint(self) -> str | None:
        return _FIRST_FILES.fingerprint()


# A file's hash leads to that of its pixels, and that to the hash of their first file.
_PIXEL_KEYS, _FIRST_FILES, _PAID_FIRST_FILES = _Table(), _Table(), _PaidTable()


class PhotoStore:
    """One detector's findings, for photos and frames of which `retention` says what may be kept."""

    def __init__(
        self, stores: Stores, provider: Provider, detector: Detector, retention: Retention
    ) -> None:
        self._stores, self._provider, self._detector = stores, provider, detector
        self._reads_cache = retention is not Retention.NOTHING
        self._writes_cache = retention is Retention.EVERYTHING

    def keys_of(self, data: bytes, seen: dict[str, str]) -> PhotoKeys:
        """A photo keeps the key of its first file, so that a metadata edit loses no answer.

        `seen` has the first files of this run, which must be known without a cache too.
        """
        file = digest(data)
        if not self._reads_cache:
            return PhotoKeys(file, file, file)
        pixels = self._pixel_key(file, data)
        if pixels == file:
            return PhotoKeys(file, file, file)
        first = seen.setdefault(pixels, self._first_file(pixels, seen.get(pixels, file)))
        # Earlier releases knew each file by its own hash, and those answers still hold.
        if first != file and (self.get(file) or self._reading(self._provider).get(file)):
            first = file
        return PhotoKeys(file, pixels, first)

    def get(self, key: str) -> Any:
        stored = self._reading(self._detector).get(key)
        return json.loads(stored) if isinstance(stored, str) else None

    def put(self, key: str, value: Any, mark: str = "") -> None:
        self._writing(self._detector).put(key, json.dumps(value, separators=(",", ":")) + mark)

    def get_photo(self, key: str, longer_side: Callable[[], int]) -> Any:
        """A photo's detections, if they still hold. In a replay they always do."""
        if not isinstance(stored := self._reading(self._detector).get(key), str):
            return None
        if not stored.endswith(_MARK) and not self._stores.tape.replay:
            if longer_side() > _LONGEST_UNMARKED:
                return None
            self.put_photo(key, json.loads(stored))
        return json.loads(stored)

    def put_photo(self, key: str, spots: Any) -> None:
        self.put(key, spots, _MARK)

    def _pixel_key(self, file: str, data: bytes) -> str:
        if isinstance(known := self._reading(_PIXEL_KEYS, recorded=False).get(file), str):
            return known
        if (pixels := pixel_key(data)) != file:
            self._writing(_PIXEL_KEYS, recorded=False).put(file, pixels)
        return pixels

    def _first_file(self, pixels: str, file: str) -> str:
        tables = [(self._reading(_FIRST_FILES), self._writing(_FIRST_FILES))]
        if not self._provider.free:
            tables.insert(0, (self._reading(_PAID_FIRST_FILES),) * 2)
        known: list[Answer | None] = [source.get(pixels) for source, _ in tables]
        first = next((each for each in known if isinstance(each, str)), file)
        for (_, destination), each in zip(tables, known, strict=True):
            if each is None:
                destination.put(pixels, first)
        return first

    def _reading(self, component: Component, *, recorded: bool = True) -> AnswerStore:
        return self._stores.shelf(component, on_disk=self._reads_cache, recorded=recorded)

    def _writing(self, component: Component, *, recorded: bool = True) -> AnswerStore:
        return self._stores.shelf(component, on_disk=self._writes_cache, recorded=recorded)


def first_keys(cache: Cache, pixels: str) -> set[str]:
    """The keys of the first files in which a cache saw these pixels, if it ever did."""
    tables = (cache.shelf(str(_FIRST_FILES.fingerprint()), paid=paid) for paid in (False, True))
    return {first for table in tables if table and isinstance(first := table.get(pixels), str)}
