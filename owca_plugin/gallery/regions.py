"""Face regions of the Metadata Working Group (MWG), in photos and in sidecars.

A region is its centre and size, as fractions of the picture as it is stored, before its EXIF
orientation is applied. digiKam writes regions so, and Immich reads them so.
"""

from __future__ import annotations

import io
import mmap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from owca_plugin.face import Box, Face
from owca_plugin.gallery.folder.layout import composed
from owca_plugin.inputs.pictures.kinds import is_heic

NAMESPACES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "mwg-rs": "http://www.metadataworkinggroup.com/schemas/regions/",
    "stArea": "http://ns.adobe.com/xmp/sType/Area#",
}
_START, _END = b"<x:xmpmeta", b"</x:xmpmeta>"


class Area(NamedTuple):
    """The centre and size of a region."""

    x: float
    y: float
    w: float
    h: float

    def holds(self, other: Area) -> bool:
        """Whether the other's centre is within this."""
        return abs(self.x - other.x) <= self.w / 2 and abs(self.y - other.y) <= self.h / 2

    def is_on(self, other: Area) -> bool:
        """Whether they mark one face. Programs differ in how much of the head they take."""
        return self.holds(other) and other.holds(self)


class Region(NamedTuple):
    """A marked part of a picture, as another program or owca wrote it."""

    name: str | None
    """None unless it is a face with a name."""
    area: Area | None
    element: Element


class Geometry(NamedTuple):
    """How a picture's pixels are stored."""

    width: int
    height: int
    orientation: int

    @classmethod
    def of(cls, content: bytes) -> Geometry:
        from owca_plugin.inputs.pictures.picture import open_header, orientation

        with open_header(io.BytesIO(content), heic=is_heic(content)) as image:
            turn = image.info.get("original_orientation") or orientation(image)
            # Pillow gives the upright size for these formats, and the stored size for the others.
            is_turned = turn >= 5 and image.format in ("HEIF", "TIFF")
            width, height = image.size[::-1] if is_turned else image.size
            return cls(width, height, turn)

    def area(self, box: Box | None) -> Area:
        """Where a box of the upright picture is in the stored one."""
        is_sideways = self.orientation >= 5
        width, height = (self.height, self.width) if is_sideways else (self.width, self.height)
        box = box or (0, 0, width, height)
        left, top, right, bottom = (
            min(max(edge / side, 0), 1) for edge, side in zip(box, (width, height) * 2, strict=True)
        )
        x, y, across, down = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
        x = 1 - x if self.orientation in (2, 3, 6, 7) else x
        y = 1 - y if self.orientation in (3, 4, 7, 8) else y
        return Area(y, x, down, across) if is_sideways else Area(x, y, across, down)


def regions_in(path: Path) -> list[Region]:
    """The regions in a photo or a sidecar. Nothing is decoded, and damaged metadata has none."""
    for packet in _packets(path):
        with suppress(ElementTree.ParseError):
            if regions := parse_regions(packet):
                return regions
    return []


def parse_regions(packet: bytes) -> list[Region]:
    # A packet starts at its element, so it can declare no entity. Comments are kept for `sidecars`.
    parser = ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True))
    root = ElementTree.fromstring(packet, parser)
    return [_region(item) for item in root.iterfind(".//mwg-rs:RegionList/*/rdf:li", NAMESPACES)]


def names_of(faces: Sequence[Face], regions: list[Region], geometry: Geometry) -> dict[Face, str]:
    """The name that lies on each of one photo's faces. A region names only its nearest face."""
    areas, names = {face: geometry.area(face.box) for face in faces}, {}
    for name, area, _ in regions:
        if name and area:
            gaps = {
                f: abs(a.x - area.x) + abs(a.y - area.y) for f, a in areas.items() if a.is_on(area)
            }
            if gaps:
                names[min(gaps, key=gaps.__getitem__)] = name
    return names


def _packets(path: Path) -> Iterator[bytes]:
    """XMP is made to be found by scanning a file of any format."""
    with (
        suppress(OSError, ValueError),
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        end = 0
        while (found := content.find(NAMESPACES["mwg-rs"].encode(), end)) >= 0:
            start, end = content.rfind(_START, end, found), content.find(_END, found)
            if end < 0:
                return
            if start >= 0:
                yield content[start : end + len(_END)]


def _region(item: Element) -> Region:
    area = None
    with suppress(ValueError):
        area = Area(*(float(_field(_struct(item, "Area"), "stArea", side)) for side in "xywh"))
    is_face = _field(item, "mwg-rs", "Type") in ("Face", "")
    name = composed(_field(item, "mwg-rs", "Name").strip())
    return Region(name if is_face and name else None, area, item)


def _struct(item: Element, name: str) -> Element:
    found = (each.find(f"mwg-rs:{name}", NAMESPACES) for each in _holders(item))
    return next((each for each in found if each is not None), Element(name))


def _field(struct: Element, prefix: str, name: str) -> str:
    """RDF allows a field as an attribute or as a child."""
    tag = f"{{{NAMESPACES[prefix]}}}{name}"
    values = (each.get(tag) or each.findtext(tag) for each in _holders(struct))
    return next(filter(None, values), "")


def _holders(struct: Element) -> list[Element]:
    return [struct, *struct.findall("rdf:Description", NAMESPACES)]
