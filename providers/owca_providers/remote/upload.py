"""A face as a JPEG or PNG that a service will take."""

from __future__ import annotations

import io
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from owca_plugin import Face

if TYPE_CHECKING:
    from PIL import Image

_LOSSLESS_PIXELS = 200 * 200


class Upload(NamedTuple):
    name: str
    data: bytes


@dataclass(frozen=True)
class Limits:
    shortest_side: int
    longest_side: int
    most_bytes: int

    def encode(self, face: Face) -> Upload:
        """The picture's own file if the service takes it, or else a new one that fits."""
        cutout = face.cutout()
        data = cutout.file
        if not (data and self._allow(data)):
            data = self._reencode(cutout.portrait())
        return Upload("face.png" if data.startswith(b"\x89PNG") else "face.jpg", data)

    def _allow(self, data: bytes) -> bool:
        from owca_plugin.imaging.picture import open_header

        size = open_header(io.BytesIO(data)).size
        fits = self.shortest_side <= min(size) and max(size) <= self.longest_side
        return fits and len(data) <= self.most_bytes

    def _reencode(self, image: Image.Image) -> bytes:
        from PIL import Image

        least = self.shortest_side
        scale = min(max(1, least / min(image.size)), self.longest_side / max(image.size))
        while True:
            width, height = (max(1, round(side * scale)) for side in image.size)
            sized = image.resize((width, height), Image.Resampling.BICUBIC)
            # A strip can't be brought within both limits by scaling, so it gets a border.
            sized = sized.crop((0, 0, max(width, least), max(height, least)))
            file = io.BytesIO()
            if sized.width * sized.height <= _LOSSLESS_PIXELS:
                sized.save(file, "PNG")
            else:
                sized.save(file, "JPEG", quality=95)
            if file.tell() <= self.most_bytes:
                return file.getvalue()
            scale *= 0.7
