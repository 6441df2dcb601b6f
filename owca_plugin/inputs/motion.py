"""What changed between a video's samples, judged from small thumbnails of them."""

from __future__ import annotations

import math
from typing import TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from owca_plugin.face import Box

Thumbnail: TypeAlias = NDArray[np.int16]
"""An upright frame's grey levels, squeezed to `SIDE` by `SIDE` whatever its shape."""

SIDE = 96
_CELL = 4
"""Jumps are noted for cells of this many thumbnail pixels each way."""
_CELLS = SIDE // _CELL
_CUT_CHANGE = 20
"""The median change of the cells' grey levels at a cut."""
_JUMP_CHANGE, _JUMP_SHIFT = 10, 2
"""A cell has jumped if its grey levels still differ by this much after any shift this small."""


def is_cut(before: Thumbnail, after: Thumbnail) -> bool:
    return bool((abs(_cell_means(after - before)) > _CUT_CHANGE).mean() > 0.5)


def jumps_between(before: Thumbnail, after: Thumbnail, size: tuple[int, int]) -> str:
    """The cells that changed by more than movement explains, as short text. Empty if none did."""
    rows, columns = np.nonzero(_cell_means(abs(after - before)) > _JUMP_CHANGE)
    if not len(rows):
        return ""
    shifts = np.arange(2 * _JUMP_SHIFT + 1)
    tops, lefts = rows[:, None, None] * _CELL, columns[:, None, None] * _CELL
    earlier = sliding_window_view(np.pad(before, _JUMP_SHIFT, "edge"), (_CELL, _CELL))
    now = sliding_window_view(after, (_CELL, _CELL))[tops, lefts]
    changes = abs(earlier[tops + shifts[:, None], lefts + shifts] - now).mean(axis=(3, 4))
    jumped = (rows * _CELLS + columns)[changes.min(axis=(1, 2)) > _JUMP_CHANGE]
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


def _cell_means(values: Thumbnail) -> NDArray[np.float64]:
    rows = values.reshape(_CELLS, _CELL, SIDE).sum(axis=1, dtype=np.int16)
    return np.asarray(rows.reshape(_CELLS, _CELLS, _CELL).sum(axis=2) / _CELL**2)
