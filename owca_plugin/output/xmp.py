"""XMP sidecars with face regions of the Metadata Working Group (MWG), for photo managers.

A region is its centre and size, as fractions of the picture as it is stored, before its EXIF
orientation is applied. digiKam writes regions so, and Immich reads them so.
"""

from __future__ import annotations

import html
import io
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from owca_plugin.errors import InputError, UsageError
from owca_plugin.face import Box, Face, Skipped, digest
from owca_plugin.files import write_atomically
from owca_plugin.gallery.folder.index import NUMBERED
from owca_plugin.inputs.origins import Page, PhotoFile
from owca_plugin.inputs.pictures.kinds import is_heic
from owca_plugin.inputs.pictures.picture import open_header, orientation
from owca_plugin.result import Tabular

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
      <rdf:li rdf:parseType="Resource">
       <mwg-rs:Name>{name}</mwg-rs:Name>
       <mwg-rs:Type>Face</mwg-rs:Type>
       <mwg-rs:Area stArea:x="{0:.6f}" stArea:y="{1:.6f}" stArea:w="{2:.6f}" stArea:h="{3:.6f}"
         stArea:unit="normalized"/>
      </rdf:li>
"""
_NOT_IN_XML = re.compile("[\0-\x1f\ud800-\udfff\ufffe\uffff]")


@dataclass
class Sidecars:
    """What `write_xmp` did."""

    written: list[Path] = field(default_factory=list)
    removed: list[Path] = field(default_factory=list)
    """Sidecars that owca wrote before, for photos in which nobody has a name now."""
    left_alone: list[Skipped] = field(default_factory=list)
    """Each photo that has a named person and got no sidecar, with the reason."""


class _Named(NamedTuple):
    face: Face
    name: str


class _Layout(NamedTuple):
    """How a picture's pixels are stored."""

    width: int
    height: int
    orientation: int

    def area(self, box: Box | None) -> tuple[float, float, float, float]:
        """The centre and size in the stored picture of a box in the upright one."""
        is_sideways = self.orientation >= 5
        width, height = (self.height, self.width) if is_sideways else (self.width, self.height)
        box = box or (0, 0, width, height)
        left, top, right, bottom = (
            min(max(edge / side, 0), 1) for edge, side in zip(box, (width, height) * 2, strict=True)
        )
        x, y, across, down = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
        x = 1 - x if self.orientation in (2, 3, 6, 7) else x
        y = 1 - y if self.orientation in (3, 4, 7, 8) else y
        return (y, x, down, across) if is_sideways else (x, y, across, down)


def write_xmp(result: Tabular) -> Sidecars:
    """Write `PHOTO.xmp` beside each photo in which `group` or `identify` named somebody.

    A sidecar that another program wrote or changed is left alone. One of ours is removed if
    nobody in its photo has a name any more, unless the result is partial.
    """
    if result.kind not in ("group", "identify"):
        raise UsageError(f"only group and identify name people, and this is from {result.kind}")
    photos: dict[PhotoFile | Page, list[_Named]] = {}
    knows_names = result.kind == "identify"  # a grouping has none without a gallery
    for face, values in result.face_rows():
        knows_names |= bool(name := values["name"])
        if isinstance(face.origin, PhotoFile | Page):
            named = photos.setdefault(face.origin, [])
            named += [_Named(face, name)] if name and not NUMBERED.fullmatch(name) else []
    sidecars, may_remove = Sidecars(), knows_names and not getattr(result, "partial", False)
    for photo, named in photos.items():
        try:
            if named:
                sidecars.written.append(_write(photo, named))
            elif may_remove and isinstance(photo, PhotoFile) and _is_ours(_path_for(photo)):
                _path_for(photo).unlink()
                sidecars.removed.append(_path_for(photo))
        except (InputError, OSError) as error:
            source = named[0].face.source if named else str(getattr(error, "filename", ""))
            reason = getattr(error, "strerror", None) or str(error)
            sidecars.left_alone.append(Skipped(source, reason))
    return sidecars


def _path_for(photo: PhotoFile) -> Path:
    return photo.path.with_name(f"{photo.path.name}.xmp")


def _write(photo: PhotoFile | Page, named: list[_Named]) -> Path:
    if isinstance(photo, Page):
        raise InputError("a sidecar can't tell the pages of a TIFF apart")
    path = _path_for(photo)
    # Immich takes a.jpg.xmp in place of a.xmp, so ours would hide what that one says.
    for other in (path, photo.path.with_suffix(".xmp")):
        for spelling in (other, other.with_suffix(".XMP")):
            if os.path.lexists(spelling) and not _is_ours(spelling):
                raise InputError(f"{spelling.name} was written or changed by another program")
    layout = _layout(photo.content())
    regions = "".join(
        _REGION.format(*layout.area(face.box), name=_as_text(name))
        for face, name in sorted(named, key=lambda entry: entry.face.box or ())
    )
    packet = _PACKET.format(width=layout.width, height=layout.height, regions=regions).encode()
    signed = packet + _signature(packet)
    # An untouched file keeps its date, so that photo managers and backups needn't read it again.
    if not path.exists() or path.read_bytes() != signed:
        write_atomically(path, signed)
    return path


def _as_text(name: str) -> str:
    # Exiv2, through which digiKam reads, would turn an escaped apostrophe into a space.
    return html.escape(_NOT_IN_XML.sub(" ", name), quote=False)


def _layout(content: bytes) -> _Layout:
    with open_header(io.BytesIO(content), heic=is_heic(content)) as image:
        turn = image.info.get("original_orientation") or orientation(image)
        # Pillow gives the upright size for these formats, and the stored size for the others.
        is_turned = turn >= 5 and image.format in ("HEIF", "TIFF")
        width, height = image.size[::-1] if is_turned else image.size
        return _Layout(width, height, turn)


def _signature(packet: bytes) -> bytes:
    return f"<!-- owca replaces this file while it is unchanged: {digest(packet)} -->\n".encode()


def _is_ours(path: Path) -> bool:
    """Whether owca wrote it, and nothing has edited it since."""
    if path.is_symlink() or not path.is_file():
        return False
    content = path.read_bytes()
    packet = content[: -len(_signature(b""))]
    return content == packet + _signature(packet)
