"""Finds the faces in a video's samples, looking only where the picture has changed."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from owca_plugin.boxes import area, enclosing, shared_area
from owca_plugin.face import Box, Face
from owca_plugin.inputs.analysis import Analyst, Findings, Spot, cut_out
from owca_plugin.inputs.detections import Detections, FaceFinder
from owca_plugin.inputs.origins import InMemory, as_cutouts, key_of, picture_of
from owca_plugin.inputs.sources import Source
from owca_plugin.inputs.video.motion import Change
from owca_plugin.inputs.video.samples import Sample

if TYPE_CHECKING:
    from owca_plugin.inputs.pictures.cutout import Cutout
    from owca_plugin.inputs.pictures.picture import Picture

_FACE_MARGIN = 0.4
"""What a look takes in around a known face, as a share of its size."""
_LEAST_MARGIN = 0.02
"""What it takes in around any change, as a share of the picture's longer side."""
_SAME_PLACE, _SAME_VIEW = 0.8, 0.25
"""The least overlap and the largest relative change of a face that isn't embedded again. Among
a million pairs of strangers from three sets of photos, the smallest change was 0.31."""


Layout: TypeAlias = list[int | None]
"""A sample's faces in order. None is the next new one, and a number is the previous sample's face
of that index, seen again."""


class Look(NamedTuple):
    """What one sample showed."""

    layout: Layout
    findings: Findings
    """Of the faces that are new, or look new."""


class RunJob(NamedTuple):
    """A run of a video's samples, each with its pixels if anything in it changed."""

    name: str
    samples: list[tuple[Change, Any]]

    @property
    def size(self) -> int:
        return sum(pixels.nbytes for _, pixels in self.samples if pixels is not None)

    def run(self, analyst: Analyst) -> list[Look]:
        scanner = RegionScanner(analyst, self.name)
        return [scanner.look(change, pixels) for change, pixels in self.samples]


def laid_out(layout: Layout, previous: list[Face], new: list[Face]) -> list[Face]:
    unused = iter(new)
    return [next(unused) if index is None else previous[index] for index in layout]


class _KnownFace(NamedTuple):
    box: Box
    thumbnail: NDArray[np.float32] | None


class RegionScanner:
    """Looks at the samples of one video, in order.

    It follows known faces in every sample. Where something else goes on changing, it searches for
    new faces a few times a second. A face that lies mostly within an `ignored` box doesn't count.
    """

    def __init__(self, analyst: Analyst, name: str, ignored: Sequence[Box] = ()) -> None:
        self._analyst, self._name, self._ignored = analyst, name, ignored
        self._known: list[_KnownFace] = []

    def look(self, change: Change, pixels: Any) -> Look:
        if change.starts_run:
            self._known = []
        disturbed = [
            k.box for k in self._known if any(shared_area(k.box, b) for b in change.regions)
        ]
        if not disturbed and not change.searches:
            return Look(list(range(len(self._known))), Findings([], []))
        picture = picture_of(pixels, is_frame=True)
        return picture.use(partial(self._look, change=change, disturbed=disturbed))

    def _look(self, picture: Picture, change: Change, disturbed: list[Box]) -> Look:
        still = {n: known for n, known in enumerate(self._known) if known.box not in disturbed}
        free = {n: known for n, known in enumerate(self._known) if n not in still}
        spots = self._detect(picture, change.regions if change.searches else [], disturbed, still)
        if not change.searches and len(spots) < len(disturbed):  # a face may have moved far
            spots = self._detect(picture, change.regions, disturbed, still)
        if cut_off := [s.box for s in spots if _is_cut_off(s.box, picture)]:
            spots = self._detect(picture, change.regions, disturbed + cut_off, still)
        look, self._known = Look(list(still), Findings([], [])), list(still.values())
        for spot in spots:
            cutout = cut_out(picture, spot)
            seen = _KnownFace(spot.box, _thumbnail(cutout) if spot.landmarks else None)
            index = next((n for n, known in free.items() if _adds_nothing(seen, known)), None)
            if index is None:
                self._analyst.examine(self._name, spot, cutout, look.findings)
            look.layout.append(index)
            self._known.append(seen if index is None else free.pop(index))
        return look

    def _detect(
        self,
        picture: Picture,
        changed: list[Box],
        disturbed: list[Box],
        still: dict[int, _KnownFace],
    ) -> list[Spot]:
        picture.regions = _regions(changed, disturbed, picture.size)
        left_out = [*self._ignored, *(known.box for known in still.values())]
        return [
            spot
            for spot in self._analyst.detect(picture)
            if not any(_is_part_of(spot.box, box) for box in left_out)
        ]


class CameraScanner:
    """Gives the faces of a camera's samples. They hold their own pixels, as the frames are gone."""

    def __init__(self, finder: FaceFinder, ignored: Sequence[Box] = ()) -> None:
        finder.prepare()
        self._finder, self._source = finder, Source("camera", "video")
        self._scanner = RegionScanner(finder.analyst, self._source.name, ignored)
        self._latest: list[Face] = []

    def faces(self, sample: Sample) -> list[Face]:
        pixels = sample.changed_pixels()
        look = self._scanner.look(sample.change, pixels)
        detections = Detections(self._source, moment=sample.moment)
        if look.findings.spots:
            frame = InMemory(np.ascontiguousarray(pixels))
            detections.key, detections.origin = key_of(frame.picture), frame
            self._finder.adopt(detections, look.findings)
            detections.faces = as_cutouts(frame, detections.faces)
        self._latest = laid_out(look.layout, self._latest, detections.faces)
        return self._latest


def _regions(changed: list[Box], faces: list[Box], size: tuple[int, int]) -> list[Box] | None:
    """Boxes to look in, apart from each other. None stands for the whole picture."""
    waiting = [_widened(box, 0, size) for box in changed]
    waiting += [_widened(box, _FACE_MARGIN, size) for box in faces]
    regions: list[Box] = []
    while waiting:
        box = waiting.pop()
        if touching := [region for region in regions if shared_area(region, box)]:
            regions = [region for region in regions if region not in touching]
            waiting.append(enclosing([box, *touching]))
        else:
            regions.append(box)
    return regions if sum(map(area, regions)) < size[0] * size[1] else None


def _is_cut_off(box: Box, picture: Picture) -> bool:
    """Whether a face lies so near the edge of a look that its landmarks can't be trusted."""
    needed = _widened(box, _FACE_MARGIN / 4, picture.size)
    regions = picture.regions
    return regions is not None and all(shared_area(needed, each) < area(needed) for each in regions)


def _widened(box: Box, share: float, size: tuple[int, int]) -> Box:
    left, top, right, bottom = box
    margin = round(max(share * min(right - left, bottom - top), _LEAST_MARGIN * max(size)))
    return (
        max(0, left - margin),
        max(0, top - margin),
        min(size[0], right + margin),
        min(size[1], bottom + margin),
    )


def _thumbnail(cutout: Cutout) -> NDArray[np.float32]:
    """The inner face, small, less the mean of each colour."""
    inner = cutout.aligned()[24:104, 24:88].astype(np.float32)
    small = inner.reshape(20, 4, 64, 3).sum(axis=1).reshape(20, 16, 4, 3).sum(axis=2)
    return np.asarray(small - small.mean(axis=(0, 1))).ravel()


def _adds_nothing(seen: _KnownFace, known: _KnownFace) -> bool:
    """Whether a face is where it was, and looks so alike that its embedding would say the same."""
    if seen.thumbnail is None or known.thumbnail is None:
        return False
    if shared_area(seen.box, known.box) < _SAME_PLACE * max(area(seen.box), area(known.box)):
        return False
    change = np.linalg.norm(seen.thumbnail - known.thumbnail)
    return bool(change < _SAME_VIEW * np.linalg.norm(known.thumbnail))


def _is_part_of(box: Box, other: Box) -> bool:
    return 2 * shared_area(box, other) > area(box)
