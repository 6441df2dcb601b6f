"""A picture as a JPEG or PNG that a service will take, holding its pixels and nothing else."""

from __future__ import annotations

import io
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from owca_plugin import Face

if TYPE_CHECKING:
    from PIL import Image

_LOSSLESS_PIXELS = 640 * 480
"""A whole picture up to this size may show its face in few pixels, so none is altered."""


class Upload(NamedTuple):
    """An encoded picture."""

    name: str
    data: bytes
    size: tuple[int, int]

    @property
    def file(self) -> tuple[str, bytes]:
        """As a part of a multipart request."""
        return self.name, self.data


@dataclass(frozen=True)
class Limits:
    """The sizes of picture that a service takes."""

    shortest_side: int
    longest_side: int
    most_bytes: int

    def encode_face(self, face: Face) -> Upload:
        """The face's portrait, or the whole picture if no detector has looked at it."""
        image = face.cutout().portrait()
        is_small = image.width * image.height <= _LOSSLESS_PIXELS
        return self.encode(image, lossless=is_small and not face.landmarks)

    def encode(self, image: Image.Image, *, lossless: bool = False) -> Upload:
        """A new file within the limits. The original's may say where it was taken, and more."""
        scale = max(1, self.shortest_side / min(image.size))
        scale = min(scale, self.longest_side / max(image.size))
        while True:
            pixels, file = self._bare_pixels(image, scale), io.BytesIO()
            if lossless:
                pixels.save(file, "PNG", compress_level=3)
            else:
                pixels.save(file, "JPEG", quality=95)
            if file.tell() <= self.most_bytes:
                return Upload("face.png" if lossless else "face.jpg", file.getvalue(), pixels.size)
            scale *= 0.7

    def _bare_pixels(self, image: Image.Image, scale: float) -> Image.Image:
        """A copy on a new canvas, since Pillow's own copies carry comments and profiles along."""
        from PIL import Image

        width, height = (max(1, round(side * scale)) for side in image.size)
        # A strip can't be brought within both limits by scaling, so it gets a border.
        canvas = Image.new("RGB", (max(width, self.shortest_side), max(height, self.shortest_side)))
        canvas.paste(image.resize((width, height), Image.Resampling.BICUBIC))
        return canvas
