"""What the stores know of a photo: the key that it goes by, and where its faces are."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from owca_plugin.face import Retention, digest
from owca_plugin.inputs.pictures.identity import pixel_key, video_key
from owca_plugin.oracle.stores.answer_store import AnswerStore
from owca_plugin.oracle.stores.cache import Cache
from owca_plugin.oracle.stores.legacy import DETECTIONS_MARK, detections_hold
from owca_plugin.oracle.stores.stores import CACHED_BY_RETENTION, Stores
from owca_plugin.plugins.contracts import Component, Provider
from owca_plugin.plugins.detection import Detector

_QUICK, _THOROUGH = "/quick", "/thorough"
"""Ends the key of a large photo's detections, which depend on the search.

Earlier releases stored them under the plain key. Those serve any provider, since answers may have
been paid for about faces that were loaded with a free one.
"""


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
        self._cached = CACHED_BY_RETENTION[retention]
        self.is_quick = provider.free and detector.has_quick_search
        """Paid answers are stored by box, so a paid provider needs the boxes that it always got."""
        self._search = _QUICK if provider.free else _THOROUGH

    def keys_of(self, data: bytes, seen: dict[str, str]) -> PhotoKeys:
        """A photo keeps the key of its first file, so that a metadata edit loses no answer.

        `seen` has the first files of this run, which must be known without a cache too.
        """
        return self._keys(digest(data), partial(pixel_key, data), seen)

    def keys_of_video(self, path: Path, file: str) -> PhotoKeys:
        """The same for a video, whose file has this hash."""
        return self._keys(file, lambda: video_key(path) or file, {})

    def _keys(self, file: str, hash_pixels: Callable[[], str], seen: dict[str, str]) -> PhotoKeys:
        pixels = self._pixel_key(file, hash_pixels) if self._cached else file
        if pixels == file:
            return PhotoKeys(file, file, file)
        first = seen.setdefault(pixels, self._first_file(pixels, seen.get(pixels, file)))
        # Earlier releases knew each file by its own hash, and those answers still hold.
        knowers = self._detector, self._provider
        if first != file and any(self._store(each).get(file) for each in knowers):
            first = file
        return PhotoKeys(file, pixels, first)

    def get(self, key: str) -> Any:
        return parsed(self._store(self._detector).get(key))

    def put(self, key: str, value: Any, mark: str = "") -> None:
        self._store(self._detector).put(key, json.dumps(value, separators=(",", ":")) + mark)

    def get_photo(self, key: str, longer_side: Callable[[], int]) -> Any:
        """A photo's detections, if they still hold. In a replay they always do."""
        store = self._store(self._detector)
        plain = store.get(key)
        if isinstance(plain, str) and plain.endswith(DETECTIONS_MARK):
            return parsed(plain)
        if (searched := store.get(key + self._search)) or not isinstance(plain, str):
            return parsed(searched)
        if self._stores.may_compute:
            if not detections_hold(plain, longer_side):
                return None
            store.put(key, plain + DETECTIONS_MARK)
        return parsed(plain)

    def put_photo(self, key: str, spots: Any, *, is_large: bool) -> None:
        self.put(key + self._search if is_large else key, spots, DETECTIONS_MARK)

    def _pixel_key(self, file: str, hash_pixels: Callable[[], str]) -> str:
        if isinstance(known := self._store(_PIXEL_KEYS, recorded=False).get(file), str):
            return known
        if (pixels := hash_pixels()) != file:
            self._store(_PIXEL_KEYS, recorded=False).put(file, pixels)
        return pixels

    def _first_file(self, pixels: str, file: str) -> str:
        tables = [self._store(_FIRST_FILES)]
        if not self._provider.free:
            tables.insert(0, self._stores.answers(_PAID_FIRST_FILES))
        known = [table.get(pixels) for table in tables]
        first = next((each for each in known if isinstance(each, str)), file)
        for table, each in zip(tables, known, strict=True):
            if each is None:
                table.put(pixels, first)
        return first

    def _store(self, component: Component, *, recorded: bool = True) -> AnswerStore:
        return self._stores.answers(component, cached=self._cached, recorded=recorded)


def parsed(answer: object) -> Any:
    """What a detector's stored answer holds. A damaged one counts as missing, and gives None."""
    try:
        return json.loads(answer) if isinstance(answer, str) else None
    except ValueError:
        return None


def picture_key(stored_key: str) -> str:
    """The key of the photo or frame whose detections are stored under this one."""
    return stored_key.removesuffix(_QUICK).removesuffix(_THOROUGH)


def first_keys(cache: Cache, pixels: str) -> set[str]:
    """The keys of the first files in which a cache saw these pixels, if it ever did."""
    tables = (cache.answers(str(_FIRST_FILES.fingerprint()), paid=paid) for paid in (False, True))
    return {first for table in tables if isinstance(first := table.get(pixels), str)}
