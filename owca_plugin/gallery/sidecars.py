"""The sidecars that owca writes beside photos, and the names that photos carry without them."""

from __future__ import annotations

import copy
import html
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from owca_plugin.errors import InputError
from owca_plugin.face import Face, digest
from owca_plugin.files import write_atomically
from owca_plugin.gallery.folder.layout import is_unnamed
from owca_plugin.gallery.regions import (
    NAMESPACES,
    Area,
    Geometry,
    Region,
    names_of,
    parse_regions,
    regions_in,
)
from owca_plugin.inputs.origins import PhotoFile, read_file

_PACKET = """\
<x:xmpmeta xmlns:x="adobe:ns:meta/" x:xmptk="owca">
 <rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
  <rdf:Description rdf:about=""
    xmlns:mwg-rs="http://www.metadataworkinggroup.com/schemas/regions/"
    xmlns:stArea="http://ns.adobe.com/xmp/sType/Area#"
    xmlns:stDim="http://ns.adobe.com/xap/1.0/sType/Dimensions#">
   <mwg-rs:Regions rdf:parseType="Resource">
    <mwg-rs:AppliedToDimensions stDim:w="{width}" stDim:h="{height}" stDim:unit="pixel"/>
    <mwg-rs:RegionList>
     <rdf:Bag>
{regions}     </rdf:Bag>
    </mwg-rs:RegionList>
   </mwg-rs:Regions>
  </rdf:Description>
 </rdf:RDF>
</x:xmpmeta>
"""
_REGION = """\
      <rdf:li rdf:parseType="Resource"><!-- gallery {gallery} -->
       <mwg-rs:Name>{name}</mwg-rs:Name>
       <mwg-rs:Type>Face</mwg-rs:Type>
       <mwg-rs:Area stArea:x="{0:.6f}" stArea:y="{1:.6f}" stArea:w="{2:.6f}" stArea:h="{3:.6f}"
         stArea:unit="normalized"/>
      </rdf:li>
"""
_FROM_THE_PHOTO = " from the photo "
_NOT_IN_XML = re.compile("[\0-\x1f\ud800-\udfff\ufffe\uffff]")

UNKNOWN_GALLERY = "unknown"
"""owca 0.2.0 didn't note which gallery a name came from."""

for _prefix, _uri in NAMESPACES.items():
    ElementTree.register_namespace(_prefix, _uri)


class Label(NamedTuple):
    """A name that owca put on a face, and the id of the gallery that it came from."""

    area: Area
    name: str
    gallery: str


class Sidecar:
    """Our sidecar for one photo, which is empty if there is none or somebody has changed it."""

    def __init__(self, path: Path) -> None:
        self.path, self.photo = path, path.with_suffix("")
        self.labels: list[Label] = []
        self.photos_own: list[Region] = []
        """The photo's regions. A photo manager reads a sidecar's in their place."""
        self.size = (0, 0)
        packet = _our_packet(path)
        self.exists = packet is not None
        if packet:
            size = re.search(rb'stDim:w="(\d+)" stDim:h="(\d+)"', packet)
            self.size = (int(size[1]), int(size[2])) if size else self.size
            for region in parse_regions(packet):
                self._take(region)

    @staticmethod
    def path_for(photo: Path) -> Path:
        return photo.with_name(f"{photo.name}.xmp")

    def save(self) -> bool:
        """Write it, or remove it and return False if owca has no name for the photo."""
        if not self.labels:
            if self.exists:
                self.path.unlink()
            return False
        tags = [(each.name, each.area) for each in self.photos_own if each.area]
        added = (
            label
            for label in sorted(self.labels)
            if not any(name == label.name and area.is_on(label.area) for name, area in tags)
        )
        regions = [*map(_copied, self.photos_own), *map(_written, added)]
        width, height = self.size
        packet = _PACKET.format(width=width, height=height, regions="".join(regions)).encode()
        # An untouched file keeps its date, so photo managers and backups needn't read it again.
        if _our_packet(self.path) != packet:
            write_atomically(self.path, packet + _signature(packet))
        return True

    def _take(self, region: Region) -> None:
        note = next((e.text or "" for e in region.element if not isinstance(e.tag, str)), "")
        if note == _FROM_THE_PHOTO:
            self.photos_own.append(region)
        elif region.name and region.area:
            gallery = note.split()[-1] if note else UNKNOWN_GALLERY
            self.labels.append(Label(region.area, region.name, gallery))


def foreign_sidecars(photo: Path) -> list[Path]:
    """Those that another program wrote or changed, in the order in which Immich prefers them."""
    names = (stem + suffix for stem in (photo.name, photo.stem) for suffix in (".xmp", ".XMP"))
    paths = (photo.with_name(name) for name in names)
    return [path for path in paths if os.path.lexists(path) and _our_packet(path) is None]


def carried_names(faces: Iterable[Face]) -> dict[Face, str]:
    """The names that other programs have put on these faces, in their photos or in sidecars."""
    photos: defaultdict[Path, list[Face]] = defaultdict(list)
    for face in faces:
        if isinstance(face.origin, PhotoFile):
            photos[face.origin.path].append(face)
    names: dict[Face, str] = {}
    for path, own in photos.items():
        files = [*filter(Path.is_file, foreign_sidecars(path)), path]
        regions = next(filter(None, map(regions_in, files)), [])
        if any(region.name for region in regions):
            with suppress(InputError):  # it has gone since it was read
                names |= names_of(own, regions, Geometry.of(read_file(path)))
    return {face: name for face, name in names.items() if not _is_placeholder(name)}


def _is_placeholder(name: str) -> bool:
    return is_unnamed(name) or name.casefold() in ("unknown", "unconfirmed", "ignored")


def _written(label: Label) -> str:
    # Exiv2, through which digiKam reads, would turn an escaped apostrophe into a space.
    name = html.escape(_NOT_IN_XML.sub(" ", label.name), quote=False)
    return _REGION.format(*label.area, name=name, gallery=label.gallery)


def _copied(region: Region) -> str:
    """With every field that it has, known to us or not."""
    element = copy.copy(region.element)
    element[:] = [
        ElementTree.Comment(_FROM_THE_PHOTO),
        *(e for e in element if isinstance(e.tag, str)),
    ]
    element.tail = None
    return f"      {ElementTree.tostring(element, 'unicode')}\n"


def _signature(packet: bytes) -> bytes:
    return f"<!-- owca replaces this file while it is unchanged: {digest(packet)} -->\n".encode()


def _our_packet(path: Path) -> bytes | None:
    """None unless owca wrote the file, and nothing has edited it since."""
    if path.is_symlink() or not path.is_file():
        return None
    content = path.read_bytes()
    packet = content[: -len(_signature(b""))]
    return packet if content == packet + _signature(packet) else None
