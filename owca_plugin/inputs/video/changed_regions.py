"""Finds the faces in a video's samples, looking only where the picture has changed."""

from __future__ import annotations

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

_CHANGE_MARGIN, _FACE_MARGIN = 0.1, 0.4
"""What a look takes in around a change and around a known face, as shares of their sizes."""
_LEAST_MARGIN = 0.02
"""As a share of the picture's longer side."""
_WHOLE_SHARE = 0.8
"""Looks that would cover this much of the picture give way to one look at all of it."""
_SAME_PLACE, _SAME_VIEW = 0.8, 0.25
"""The least overlap and the largest relative change of a face that isn't embedded again. Among
a million pairs of strangers from three sets of photos, the smallest change was 0.31."""


Layout: TypeAlias = list[int | None]
"""A sample's faces in order. None is the next new one, and a number is the previous sample's face
of that place, seen again."""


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
        lookout = Lookout(analyst, self.name)
        return [lookout.look(change, pixels) for change, pixels in self.samples]


def laid_out(layout: Layout, previous: list[Face], new: list[Face]) -> list[Face]:
    unused = iter(new)
    return [next(unused) if place is None else previous[place] for place in layout]


class _Known(NamedTuple):
    box: Box
    sketch: NDArray[np.float32] | None


class Lookout:
    """Looks at the samples of one video, in order.

    It follows known faces in every sample. Where something else goes on changing, it searches for
    new faces a few times a second.
    """

    def __init__(self, analyst: Analyst, name: str) -> None:
        self._analyst, self._name = analyst, name
        self._known: list[_Known] = []

    def look(self, change: Change, pixels: Any) -> Look:
        if change.starts_run:
            self._known = []
        stirred = [k.box for k in self._known if any(shared_area(k.box, b) for b in change.regions)]
        if not stirred and not change.searches:
            return Look(list(range(len(self._known))), Findings([], []))
        picture = picture_of(pixels, is_frame=True)
        return picture.use(partial(self._look, change=change, stirred=stirred))

    def _look(self, picture: Picture, change: Change, stirred: list[Box]) -> Look:
        still = {n: known for n, known in enumerate(self._known) if known.box not in stirred}
        free = {n: known for n, known in enumerate(self._known) if n not in still}
        spots = self._detect(picture, change.regions if change.searches else [], stirred, still)
        if not change.searches and len(spots) < len(stirred):  # a face may have moved far
            spots = self._detect(picture, change.regions, stirred, still)
        if cut_off := [s.box for s in spots if _is_cut_off(s.box, picture)]:
            spots = self._detect(picture, change.regions, stirred + cut_off, still)
        look, self._known = Look(list(still), Findings([], [])), list(still.values())
        for spot in spots:
            cutout = cut_out(picture, spot)
            seen = _Known(spot.box, _sketch(cutout) if spot.landmarks else None)
            place = next((n for n, known in free.items() if _adds_nothing(seen, known)), None)
            if place is None:
                self._analyst.examine(self._name, spot, cutout, look.findings)
            look.layout.append(place)
            self._known.append(seen if place is None else free.pop(place))
        return look

    def _detect(
        self, picture: Picture, changed: list[Box], stirred: list[Box], still: dict[int, _Known]
    ) -> list[Spot]:
        picture.regions = _regions(changed, stirred, picture.size)
        return [
            spot
            for spot in self._analyst.detect(picture)
            if not any(_is_part_of(spot.box, known.box) for known in still.values())
        ]


class LiveLookout:
    """Gives the faces of a camera's samples. They hold their own pixels, as the frames are gone."""

    def __init__(self, finder: FaceFinder) -> None:
        finder.prepare()
        self._finder, self._source = finder, Source("camera", "video")
        self._lookout = Lookout(finder.analyst, self._source.name)
        self._latest: list[Face] = []

    def faces(self, sample: Sample) -> list[Face]:
        pixels = sample.changed_pixels()
        look = self._lookout.look(sample.change, pixels)
        scene = Detections(self._source, moment=sample.moment)
        if look.findings.spots:
            frame = InMemory(np.ascontiguousarray(pixels))
            scene.key, scene.origin = key_of(frame.picture), frame
            self._finder.adopt(scene, look.findings)
            scene.faces = as_cutouts(frame, scene.faces)
        self._latest = laid_out(look.layout, self._latest, scene.faces)
        return self._latest


def _regions(changed: list[Box], faces: list[Box], size: tuple[int, int]) -> list[Box] | None:
    """Boxes to look in, apart from each other. None stands for the whole picture."""
    waiting = [_widened(box, _CHANGE_MARGIN, size) for box in changed]
    waiting += [_widened(box, _FACE_MARGIN, size) for box in faces]
    regions: list[Box] = []
    while waiting:
        box = waiting.pop()
        if touching := [region for region in regions if shared_area(region, box)]:
            regions = [region for region in regions if region not in touching]
            waiting.append(enclosing([box, *touching]))
        else:
            regions.append(box)
    return regions if sum(map(area, regions)) < _WHOLE_SHARE * size[0] * size[1] else None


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


def _sketch(cutout: Cutout) -> NDArray[np.float32]:
    """The inner face, small, less the mean of each colour."""
    inner = cutout.aligned()[24:104, 24:88].astype(np.float32)
    small = inner.reshape(20, 4, 64, 3).sum(axis=1).reshape(20, 16, 4, 3).sum(axis=2)
    return np.asarray(small - small.mean(axis=(0, 1))).ravel()


def _adds_nothing(seen: _Known, known: _Known) -> bool:
    """Whether a face is where it was, and looks so alike that its embedding would say the same."""
    if seen.sketch is None or known.sketch is None:
        return False
    if shared_area(seen.box, known.box) < _SAME_PLACE * max(area(seen.box), area(known.box)):
        return False
    change = np.linalg.norm(seen.sketch - known.sketch)
    return bool(change < _SAME_VIEW * np.linalg.norm(known.sketch))


def _is_part_of(box: Box, other: Box) -> bool:
    return 2 * shared_area(box, other) > area(box)
