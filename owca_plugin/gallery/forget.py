"""Forgetting a person: their folder in a gallery, and their embeddings in the cache."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from owca_plugin.errors import UsageError
from owca_plugin.face import KEY_LENGTH
from owca_plugin.gallery.folder.copy import is_original
from owca_plugin.gallery.folder.index import REMOVED, Filing, Places, centre
from owca_plugin.gallery.folder.layout import MARKER, files_in, marker_of, person_folders
from owca_plugin.gallery.folder.managed import ManagedFolder, hash_of
from owca_plugin.inputs.origins import face_key
from owca_plugin.inputs.sources import source_within
from owca_plugin.inputs.video.scan import stored_detections
from owca_plugin.oracle.stores.cache import Cache


class Forgetting:
    """What forgetting one person would delete and leave. Nothing changes until `carry_out`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder = Path(os.path.abspath(folder))  # noqa: PTH100 - keeps a link's name
        self._root = ManagedFolder(folder.parent)
        _check_is_person(folder, self._root)
        self._places = places = Places(self._root)
        self._theirs = [filing for filing, name in places.places.items() if name == folder.name]
        self._hashes = {each for each, names in places.pictures.items() if folder.name in names}
        everything = [] if folder.is_symlink() else _everything_in(folder)
        self.files = [path for path in everything if _is_picture(path)]
        """The pictures that will be deleted. Of a link to a folder, only the link will."""
        self.left = sorted(set(everything) - set(self.files))
        """The other files in their folder, which stay."""
        noted = {Path(each.original): each.key for each in self._theirs if each.original}
        whole = {path for path, key in noted.items() if is_original(path, key)}
        self.originals = sorted(whole)
        """The photos and videos that their pictures were copied from."""
        self.copies = self._find_copies()
        """The gallery's other files that show them."""
        backed = {each.hash for each in self._theirs if Path(each.original or "") in whole}
        backed |= {hash_of(path) for path in self.copies}
        self.only_copies = [path for path in self.files if hash_of(path) not in backed]
        """The files of which no other copy is known."""

    def carry_out(self, cache: Cache) -> int:
        """Delete the embeddings and count them. The folder goes last, so a fault can be retried."""
        doomed = self._face_keys(cache)
        erased = cache.erase(lambda key, answer: _is_embedding(key, answer, doomed))
        if self._root.exists:
            with ManagedFolder.editing(self._root.path) as root:
                self._leave_only_hashes(root)
        if self.folder.is_symlink():
            self.folder.unlink()
        else:
            for path in [*self.files, *self.folder.rglob(MARKER)]:
                path.unlink()
            for parent, _, _ in os.walk(self.folder, topdown=False):
                with suppress(OSError):
                    Path(parent).rmdir()
        return erased

    def _find_copies(self) -> list[Path]:
        moments = {(each.key, each.time) for each in self._theirs}
        frames = {each.hash for each in self._places.places if (each.key, each.time) in moments}
        showing = frames | self._hashes | {each.key for each in self._theirs}
        showing.discard(None)
        files = {*files_in(self._root.path), *files_in(self.folder)} - set(self.files)
        return sorted(path for path in files if hash_of(path) in showing)

    def _face_keys(self, cache: Cache) -> set[str]:
        """Every face that any detector found in their files, but for those of other people."""
        home, name = marker_of(self.folder), self.folder.name
        places = self._places.places
        notes = [*self._theirs, *(f for f in places if (f.home, places[f]) == (home, REMOVED))]
        sources = self._hashes | {each.key[:KEY_LENGTH] for each in notes}
        unsure = {each for each, names in self._places.unexplained.items() if name in names}
        others = [f for f in places if places[f] not in (name, REMOVED) and f.key not in unsure]
        spared = {each.face for each in others} | {(each.key, each.x, each.y) for each in others}
        keys = {each.face for each in notes if each.face}
        for key, answer in cache.free_answers(lambda key: key[:KEY_LENGTH] in sources):
            for scene, spots in stored_detections(key, answer):
                boxes = [spot.box for spot in spots if spot.landmarks or "@" in scene]
                found = (box for box in boxes if (scene, *centre(box)) not in spared)
                keys |= {face_key(scene, box) for box in found} - spared
        return keys | sources  # with no detector, a face has its photo's key

    def _leave_only_hashes(self, root: ManagedFolder) -> None:
        """They keep a rerun from bringing the pictures back, and tell nothing about the person."""
        for filing in self._theirs:
            root.notes["faces"] |= replace(filing, face=None, file=None, original=None).notes()
        for key in self._hashes - {each.hash for each in self._theirs}:
            root.notes["faces"] |= Filing(key, None, 0, 0, None, "", None, key, None).notes()


def _everything_in(folder: Path) -> list[Path]:
    """The hidden files come last. An editor may keep the only unretouched pictures among them."""
    shown = list(files_in(folder))
    every = {Path(parent, name) for parent, _, names in os.walk(folder) for name in names}
    return shown + sorted(path for path in every - set(shown) if path.name != MARKER)


def _is_embedding(key: str, answer: object, faces: set[str]) -> bool:
    """Detections stay, since they lead to the embeddings of the others in a photo."""
    is_vector = isinstance(answer, str) and answer.startswith(("+", "-"))
    return is_vector and key.partition("/")[0] in faces


def _is_picture(path: Path) -> bool:
    return source_within(path.parent, path).kind == "picture"


def _check_is_person(folder: Path, root: ManagedFolder) -> None:
    """A slip, such as naming the gallery or the originals, must delete nothing."""
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder")
    refusal = f"{folder} is not a person: name one person's folder in a gallery"
    holds_output = any(ManagedFolder(Path(parent)).exists for parent, _, _ in os.walk(folder))
    if folder not in person_folders(folder.parent) or holds_output:
        raise UsageError(refusal)
    if marker_of(folder):
        return
    pictures = [path.relative_to(folder) for path in files_in(folder) if _is_picture(path)]
    if not pictures:
        raise UsageError(f"{folder} holds no picture, so it is not a person's folder")
    if len({path.parts[0] for path in pictures if path.parent.parts}) > 1:
        raise UsageError(
            f"{folder} looks like a whole gallery, since several of its subfolders hold pictures: "
            "name one of those. If it is one person, forget each subfolder first"
        )
    beside = (path for path in folder.parent.iterdir() if path.is_dir())
    if not root.exists and any(ManagedFolder(path).exists for path in beside):
        raise UsageError(refusal)
