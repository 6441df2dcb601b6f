"""`--xmp`: people's names in sidecars, for photo managers."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from owca_plugin.errors import InputError, UsageError
from owca_plugin.face import Face, Skipped
from owca_plugin.gallery.folder.index import DELETED, FORGOTTEN, GalleryIndex, is_person
from owca_plugin.gallery.folder.layout import composed, is_unnamed
from owca_plugin.gallery.folder.manifest import Manifest
from owca_plugin.gallery.regions import Area, Geometry, regions_in
from owca_plugin.gallery.sidecars import UNKNOWN_GALLERY, Label, Sidecar, foreign_sidecars
from owca_plugin.inputs.origins import Page, PhotoFile
from owca_plugin.result import Tabular

_NO_GALLERY = "none"
"""In place of a gallery's id, for the names that a program gave."""


@dataclass
class Sidecars:
    """What `write_xmp` did."""

    written: list[Path] = field(default_factory=list)
    removed: list[Path] = field(default_factory=list)
    """Sidecars that owca wrote before, for photos in which nobody has a name now."""
    left_alone: list[Skipped] = field(default_factory=list)
    """Each photo that has a named person and got no sidecar, with the reason."""


def write_xmp(result: Tabular) -> Sidecars:
    """Write `PHOTO.xmp` beside each photo in which `group` or `identify` named somebody.

    It keeps the photo's own regions, and the names that came from other galleries. A sidecar that
    another program wrote or changed is left alone. One of ours is removed once it has no name to
    add. A partial result takes no name away.
    """
    if result.kind not in ("group", "identify"):
        raise UsageError(f"only group and identify name people, and this is from {result.kind}")
    names: dict[Face, str | None] = {face: values["name"] for face, values in result.face_rows()}
    photos: dict[PhotoFile | Page, list[Face]] = {}
    for face in names:
        if isinstance(face.origin, PhotoFile | Page):
            photos.setdefault(face.origin, []).append(face)
    root = Path(folder) if (folder := getattr(result, "gallery", None)) else None
    index = GalleryIndex(Manifest(root), names) if root and root.is_dir() else None
    if index and result.kind == "identify":  # as in a grouping, the user's folders are the truth
        names |= {face: there for face in names if is_person(there := index.location_of(face))}
    knows_names = bool(index) or result.kind == "identify" or any(names.values())
    writer = _Writer(names, index, knows_names and not getattr(result, "partial", False))
    for photo, faces in photos.items():
        try:
            writer.update(photo, faces)
        except (InputError, OSError) as error:
            reason = getattr(error, "strerror", None) or str(error)
            writer.done.left_alone.append(Skipped(faces[0].source, reason))
    if index:
        _note_sidecars(index.manifest, writer.done)
    return writer.done


class _Writer:
    """Brings one gallery's names in each sidecar up to date."""

    def __init__(
        self, names: dict[Face, str | None], index: GalleryIndex | None, may_remove: bool
    ) -> None:
        self.done = Sidecars()
        self._names, self._index, self._may_remove = names, index, may_remove
        self._gallery = index.manifest.id if index else _NO_GALLERY

    def update(self, photo: PhotoFile | Page, faces: list[Face]) -> None:
        names = {face: name for face in faces if (name := self._name_of(face))}
        if isinstance(photo, Page):
            if names:
                raise InputError("a sidecar can't tell the pages of a TIFF apart")
            return
        sidecar = Sidecar(Sidecar.path_for(photo.path))
        # Immich takes a.jpg.xmp in place of a.xmp, so ours would hide what that one says.
        if names and (others := foreign_sidecars(photo.path)):
            raise InputError(f"{others[0].name} was written or changed by another program")
        if names or (sidecar.exists and self._may_remove):
            self._fill(sidecar, photo, faces, names)
            if sidecar.save():
                self.done.written.append(sidecar.path)
            elif sidecar.exists:
                self.done.removed.append(sidecar.path)

    def _name_of(self, face: Face) -> str | None:
        location, name = self._location_of(face), self._names[face]
        if not name or is_unnamed(name) or location in (DELETED, FORGOTTEN):
            return None
        return composed(name)

    def _location_of(self, face: Face) -> str | None:
        return self._index.location_of(face) if self._index else None

    def _fill(
        self, sidecar: Sidecar, photo: PhotoFile, faces: list[Face], names: dict[Face, str]
    ) -> None:
        geometry = Geometry.of(photo.content())
        areas = {face: geometry.area(face.box) for face in faces}

        def is_on(area: Area | None, wanted: Callable[[Face], object]) -> bool:
            return any(area and area.is_on(areas[face]) and wanted(face) for face in faces)

        def is_replaced(label: Label) -> bool:
            if label.gallery == UNKNOWN_GALLERY:  # it is ours if this gallery knows the face
                return is_on(label.area, lambda face: face in names or self._location_of(face))
            is_ours = label.gallery == self._gallery
            return is_ours and (self._may_remove or is_on(label.area, names.get))

        def is_overruled(face: Face, tag: str) -> bool:
            location = self._location_of(face)
            return location == FORGOTTEN or (face in names and names[face] == location != tag)

        sidecar.size = geometry.width, geometry.height
        sidecar.labels = [label for label in sidecar.labels if not is_replaced(label)]
        sidecar.photos_own = [
            region
            for region in regions_in(photo.path)
            if not (region.name and is_on(region.area, partial(is_overruled, tag=region.name)))
        ]
        for face, name in names.items():
            there = {each.name for each in sidecar.labels if each.area.is_on(areas[face])}
            tags = {
                r.name
                for r in sidecar.photos_own
                if r.name and r.area and r.area.is_on(areas[face])
            }
            if name not in there and tags <= {name}:
                sidecar.labels.append(Label(areas[face], name, self._gallery))


def _note_sidecars(seen: Manifest, done: Sidecars) -> None:
    """`owca forget` must find them. A gallery that can't be written to can't forget either."""
    noted = seen.notes["sidecars"].keys()
    if (paths := (noted | {*map(str, done.written)}) - {*map(str, done.removed)}) != noted:
        with suppress(OSError), Manifest.editing(seen.folder) as manifest:
            paths |= manifest.notes["sidecars"].keys() - noted
            manifest.notes["sidecars"] = {path: {} for path in sorted(paths)}
