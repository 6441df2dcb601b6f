"""Which of a picture's faces it is a picture of."""

from __future__ import annotations

from collections.abc import Sequence

from owca_plugin.face import Box


def subject_of(boxes: Sequence[Box], picture_size: tuple[int, int]) -> int:
    """The index of the face with the largest area, where one far from the centre counts for less.

    A face at the middle of an edge counts half, and one in a corner a third.

    >>> subject_of([(0, 40, 70, 190), (80, 70, 170, 180)], (250, 250))
    1
    """
    width, height = picture_size

    def prominence(index: int) -> float:
        left, top, right, bottom = boxes[index]
        off_centre = ((left + right) / width - 1) ** 2 + ((top + bottom) / height - 1) ** 2
        return (right - left) * (bottom - top) / (1 + off_centre)

    return max(range(len(boxes)), key=prominence)
