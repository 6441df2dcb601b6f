"""What changed between a video's samples, judged from small thumbnails of them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from owca_plugin.boxes import area, enclosing
from owca_plugin.face import Box

Thumbnail: TypeAlias = NDArray[np.int16]
"""An upright frame's Y, U and V planes, each squeezed to `SIDE` by `SIDE` whatever its shape."""

SIDE = 96
_CELL = 4
"""Jumps are noted for cells of this many thumbnail pixels each way."""
_CELLS = SIDE // _CELL
_CUT_CHANGE = 17
"""At a cut, the brightness of most cells changes by more than this."""
_JUMP_CHANGE, _JUMP_SHIFT = 9, 2
"""A cell has jumped if its brightness still differs by this much after any shift this small."""

_CLEAR_CHANGES, _FAINT_SHARE = (6, 12), 2 / 3
"""A clear change calls for a look, which takes in the faint change around it. It is a third of the
picture's contrast, within these limits. A thumbnail's pixel is the mean of dozens, so sensor noise
stays below them."""
_GAP = 6
"""Changes with this many still rows or columns between them get separate looks."""
_MOST_REGIONS = 8
_SEARCH_SECONDS = 0.4
"""Between searches while things keep moving, so a face that stays a second is offered twice."""
_MOVING_CAMERA = 0.9
"""If this much of the picture is changing, every sample is searched."""
_RUN_SECONDS, _STILL_RUN_SECONDS = 5, 60
"""The longest time between looks at the whole picture: if anything has changed, and if not."""
_RUN_PIXELS = 21_000_000
"""Of the changed samples in a run, which wait in memory together: ten frames of 1080p."""


class Change(NamedTuple):
    """Where a sample needs looking at."""

    regions: list[Box]
    """What has changed since it was last searched for faces."""
    searches: bool
    """Whether to search the regions now. If not, they come again with the next sample."""
    starts_run: bool = False
    """A run starts with a look at the whole picture, and owes nothing to earlier samples. That
    mends whatever a narrow look missed, and lets workers take a run each."""


class Changes:
    """Compares each sample with the picture as it was last looked at, so slow changes add up."""

    def __init__(self, fps: float) -> None:
        self._fps, self._clear = fps, 0.0
        self._known: Thumbnail | None = None
        self._samples = self._changed = self._searched = 0

    def see(self, thumbnail: Thumbnail, size: tuple[int, int], after_cut: bool) -> Change:
        self._samples += 1
        if self._known is None or after_cut or self._is_run_over(size):
            self._known = thumbnail.copy()
            self._clear = float(np.clip(thumbnail[0].std() / 3, *_CLEAR_CHANGES))
            self._samples = self._changed = self._searched = 0
            return Change([(0, 0, *size)], searches=True, starts_run=True)
        patches = list(_patches(abs(thumbnail - self._known).max(axis=0), self._clear, 0, 0))
        if not patches:
            return Change([], searches=False)
        self._changed += 1
        if len(patches) > _MOST_REGIONS:
            patches = [enclosing(patches)]
        is_due = self._samples - self._searched + 1 > _SEARCH_SECONDS * self._fps
        searches = is_due or sum(map(area, patches)) > _MOVING_CAMERA * SIDE**2
        if searches:
            self._searched = self._samples
            for left, top, right, bottom in patches:
                self._known[:, top:bottom, left:right] = thumbnail[:, top:bottom, left:right]
        x, y = size[0] / SIDE, size[1] / SIDE
        regions = [(int(a * x), int(b * y), int(c * x), int(d * y)) for a, b, c, d in patches]
        return Change(regions, searches)

    def _is_run_over(self, size: tuple[int, int]) -> bool:
        seconds = _RUN_SECONDS if self._changed else _STILL_RUN_SECONDS
        is_full = (self._changed + 1) * size[0] * size[1] > _RUN_PIXELS
        return self._samples >= seconds * self._fps or (is_full and self._changed > 0)


def _patches(change: NDArray[np.int16], clear: float, left: int, top: int) -> Iterator[Box]:
    """Boxes around the change, found by cutting along still rows and columns."""
    if change.max() <= clear:
        return
    faint = change > int(_FAINT_SHARE * clear)
    rows, columns = _stretches(faint.any(axis=1)), _stretches(faint.any(axis=0))
    for y, y_end in rows:
        for x, x_end in columns:
            if len(rows) == len(columns) == 1:
                yield left + x, top + y, left + x_end, top + y_end
            else:
                yield from _patches(change[y:y_end, x:x_end], clear, left + x, top + y)


def _stretches(marked: ArrayLike) -> list[tuple[int, int]]:
    stretches: list[tuple[int, int]] = []
    for index in np.flatnonzero(marked).tolist():
        is_near = stretches and index - stretches[-1][1] < _GAP
        stretches.append((stretches.pop()[0] if is_near else index, index + 1))
    return stretches


def is_cut(before: Thumbnail, after: Thumbnail) -> bool:
    return bool((abs(_cell_means(after[0] - before[0])) > _CUT_CHANGE).mean() > 0.5)


def jumps_between(before: Thumbnail, after: Thumbnail, size: tuple[int, int]) -> str:
    """The cells that changed by more than movement explains, as short text. Empty if none did."""
    before, after = before[0], after[0]
    rows, columns = np.nonzero(_cell_means(abs(after - before)) > _JUMP_CHANGE)
    if not len(rows):
        return ""
    shifts = np.arange(2 * _JUMP_SHIFT + 1)
    tops, lefts = rows[:, None, None] * _CELL, columns[:, None, None] * _CELL
    earlier = sliding_window_view(np.pad(before, _JUMP_SHIFT, "edge"), (_CELL, _CELL))
    now = sliding_window_view(after, (_CELL, _CELL))[tops, lefts]
    changes = abs(earlier[tops + shifts[:, None], lefts + shifts] - now).sum(axis=(3, 4))
    jumped = (rows * _CELLS + columns)[changes.min(axis=(1, 2)) > _JUMP_CHANGE * _CELL**2]
    bits = sum(1 << cell for cell in jumped.tolist())
    return f"{size[0]:x} {size[1]:x} {bits:x}" if bits else ""


def mostly_jumped(jumps: str, box: Box) -> bool:
    """Whether at least half of the cells under the box are among `jumps`."""
    if not jumps:
        return False
    width, height, bits = (int(number, 16) for number in jumps.split())
    left, top, right, bottom = (
        min(max(edge / side, 0), 1) * _CELLS
        for edge, side in zip(box, (width, height) * 2, strict=True)
    )
    cells = [
        bits >> (row * _CELLS + column) & 1
        for row in range(int(top), math.ceil(bottom))
        for column in range(int(left), math.ceil(right))
    ]
    return 2 * sum(cells) >= max(len(cells), 1)


def _cell_means(plane: NDArray[np.int16]) -> NDArray[np.float64]:
    rows = plane.reshape(_CELLS, _CELL, SIDE).sum(axis=1, dtype=np.int16)
    return np.asarray(rows.reshape(_CELLS, _CELLS, _CELL).sum(axis=2) / _CELL**2)
