"""The file that stands for a face in a folder: its photo, or a JPEG that is made for it."""

from __future__ import annotations

import io
import logging
from dataclasses import dataclass
from pathlib import Path

from owca_plugin.errors import InputError, NoFace
from owca_plugin.face import KEY_LENGTH, Face
from owca_plugin.gallery.folder.managed import hash_of
from owca_plugin.inputs.origins import Page, PhotoFile, PictureOrigin, VideoFrame, picture_of

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Copy:
    """A file that is still to be written."""

    face: Face
    name: str
    key: str
    """The hash of its file (and its page, if there are several), or the key of a face in memory."""
    original: Path | None

    @classmethod
    def of(cls, face: Face) -> Copy:
        origin = face.origin
        if isinstance(origin, PhotoFile):
            return cls(face, face.source, origin.key, origin.path)
        if isinstance(origin, Page):
            photo = origin.photo
            return cls(face, f"{face.id}.jpg", f"{photo.key}@{photo.start}", photo.path)
        if isinstance(origin, VideoFrame):
            return cls(face, f"{face.id}.jpg", origin.key, origin.path)
        return cls(face, f"{face.id}.jpg", face.key, None)

    def note(self, content_hash: str) -> dict[str, str | None]:
        """Its record in a manifest."""
        original = str(self.original) if self.original else None
        return {"name": self.name, "key": self.key, "hash": content_hash, "from": original}

    def content(self) -> bytes | None:
        """None, with a warning, if the original has changed or gone since it was read."""
        origin, file = self.face.origin, io.BytesIO()
        try:
            if isinstance(origin, PhotoFile):
                return origin.file()
            if isinstance(origin, PictureOrigin):
                image = picture_of(origin.content()).image
            else:
                image = self.face.cutout().portrait()
        except (InputError, NoFace) as error:
            logger.warning("%s was not copied: %s", self.name, error)
            return None
        image.save(file, "JPEG", quality=95)
        return file.getvalue()


def is_original(path: Path, key: str) -> bool:
    """Whether this is still the file that a copy with this key was made from."""
    return hash_of(path) == key[:KEY_LENGTH]
