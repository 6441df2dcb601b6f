"""Boxes in a picture, given by their left, top, right and bottom edges."""

from __future__ import annotations

from owca_plugin.face import Box


def area(box: Box) -> int:
    return max(0, box[2] - box[0]) * max(0, box[3] - box[1])


def shared_area(a: Box, b: Box) -> int:
    return area((max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])))


def overlap(a: Box, b: Box) -> float:
    """Intersection over union: 1 for the same box, and 0 for boxes that are apart."""
    shared = shared_area(a, b)
    return shared / (area(a) + area(b) - shared)


def enclosing(boxes: list[Box]) -> Box:
    lefts, tops, rights, bottoms = zip(*boxes, strict=True)
    return min(lefts), min(tops), max(rights), max(bottoms)
