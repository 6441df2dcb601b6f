"""Any picture as upright 8-bit RGB, decoded no finer than its reader needs."""

from __future__ import annotations

import io
import math
import struct
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, TypeVar

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from owca_plugin.errors import InputError, missing_extra
from owca_plugin.face import Box, Floats
from owca_plugin.forks import PerProcess
from owca_plugin.inputs.pictures.kinds import is_heic

T = TypeVar("T")

MAX_PIXELS = 250_000_000
MAX_SIDE = 100_000
WORKING_SIDE = 1024
"""A picture is first looked at with its long side halved down to this or less."""

_FORMATS = ["JPEG", "PNG", "WEBP", "PPM", "BMP", "GIF", "TIFF", "AVIF", "JPEG2000", "ICO"]
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIGNATURE_BYTES = 16
_LARGE_PIXELS = 16_000_000
# A JPEG is decoded at a fraction of its size, so several fit in memory where one other does.
_JPEG_THREADS = PerProcess(partial(ThreadPoolExecutor, 4, "owca-large"))
_OTHER_THREADS = PerProcess(partial(ThreadPoolExecutor, 1, "owca-large"))


class Picture:
    """Encoded bytes or a PIL image. Coordinates are those of the full-size, upright picture."""

    def __init__(self, content: bytes | Image.Image, *, is_frame: bool = False) -> None:
        self.is_frame = is_frame
        """A video's frames are upright and many, so a detector should spend less on each."""
        self.regions: list[Box] | None = None
        """If set, only faces inside these boxes are wanted, and a detector may skip the rest."""
        self._content = content
        self._levels: dict[int, Image.Image] = {}
        with _decoding():
            header = self._open()
            _check_size(*header.size)
            self._scalable = isinstance(content, bytes) and header.format in ("JPEG", "MPO")
            self._large = header.width * header.height > _LARGE_PIXELS
            self._header, self._stored_size = header, header.size
            self._unused: Image.Image | None = header if self._scalable else None
        self.working_factor = 2 ** max(0, math.ceil(math.log2(max(header.size) / WORKING_SIDE)))

    def use(self, work: Callable[[Picture], T]) -> T:
        """Work on the picture. Large ones take turns, so that memory doesn't grow with the cores.

        They go to a few fixed threads, since each thread holds on to the memory that it has freed.
        """
        if not self._large:
            return work(self)
        threads = _JPEG_THREADS if self._scalable else _OTHER_THREADS
        try:
            return threads.get().submit(work, self).result()
        finally:
            self._levels.clear()

    @property
    def size(self) -> tuple[int, int]:
        if not self._scalable:
            return self.image.size
        width, height = self._stored_size
        return (height, width) if orientation(self._header) in (5, 6, 7, 8) else (width, height)

    @property
    def longer_side(self) -> int:
        """Known from the header alone."""
        return max(self._stored_size)

    @property
    def image(self) -> Image.Image:
        """The whole picture at full size."""
        return self.reduced(1)

    def reduced(self, factor: int) -> Image.Image:
        """The picture `factor` times smaller, where `factor` is a power of two."""
        if factor not in self._levels:
            coarsest_decode = min(self.working_factor, 8) if self._scalable else 1
            if factor > coarsest_decode:
                level = self.reduced(coarsest_decode).reduce(factor // coarsest_decode)
            else:
                level = self._decode(factor)
            self._levels[factor] = level
        return self._levels[factor]

    def level_for(self, view: Floats) -> int:
        """The largest reduction that still has a pixel for each pixel of a view."""
        step = math.hypot(view[0, 0], view[1, 0])
        return 1 << max(0, int(math.log2(step))) if step > 0 else 1

    def view(self, view: Floats, size: tuple[int, int]) -> Image.Image:
        """Resample through a 2x3 map from the view's pixels to the picture's. Outside is black."""
        factor = self.level_for(view)
        return warp(self.reduced(factor), view / factor, size)

    def _open(self) -> Image.Image:
        if not isinstance(self._content, bytes):
            return self._content
        if not self._content:
            raise InputError("empty file")
        return open_header(io.BytesIO(self._content), heic=is_heic(self._content))

    def _decode(self, factor: int) -> Image.Image:
        with _decoding():
            try:
                image = self._load(factor)
            except OSError:
                if not self._mend():
                    raise
                image = self._load(factor)
            turn = _TO_UPRIGHT.get(orientation(image))
            return _to_rgb(image if turn is None else image.transpose(turn))

    def _load(self, factor: int) -> Image.Image:
        image, self._unused = self._unused or self._open(), None
        if self._scalable and isinstance(self._content, bytes) and self._content.endswith(b"\0\0"):
            raise OSError("image file is truncated")  # `_mend` tells padding from a trailer
        if self._scalable and factor > 1:
            image.draft(None, (max(1, image.width // factor), max(1, image.height // factor)))
        if image.format == "TIFF" and isinstance(self._content, bytes):
            # Pillow checks a TIFF against its own size limit again, unless it has the memory.
            tags = image.getexif()
            stored_size = tags[ExifTags.Base.ImageWidth], tags[ExifTags.Base.ImageLength]
            image.im = Image.new(image.mode, stored_size, None).im
        image.load()
        return image

    def _mend(self) -> bool:
        """Go on with a whole file, if this is a JPEG that lacks only its end."""
        from owca_plugin.inputs.pictures.jpeg import mended

        if self._scalable and isinstance(self._content, bytes) and (whole := mended(self._content)):
            self._content = whole
            return True
        return False


def orientation(image: Image.Image) -> int:
    """The EXIF orientation, from 1 to 8. Damaged metadata doesn't make a damaged picture."""
    try:
        value = image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, struct.error):
        return 1
    return value if value in _TO_UPRIGHT else 1


def warp(image: Image.Image, view: Floats, size: tuple[int, int]) -> Image.Image:
    coefficients = view.ravel().tolist()
    return image.transform(size, Image.Transform.AFFINE, coefficients, Image.Resampling.BILINEAR)


def open_header(file: Any, *, heic: bool = False) -> Image.Image:
    """Identify a picture, given as a path or a binary file, without decoding it.

    `Image.open` would apply Pillow's size limit, which is lower than ours and belongs to the
    host program. So this goes to the readers that Pillow has registered.
    """
    if hasattr(file, "read"):
        start = file.read(_SIGNATURE_BYTES)
    else:
        with open(file, "rb") as opened:  # noqa: PTH123
            start = opened.read(_SIGNATURE_BYTES)
    for name in [_heic_format()] if heic else _FORMATS:
        if name not in Image.OPEN:
            Image.preinit()
        if name not in Image.OPEN:
            Image.init()
        read, accepts = Image.OPEN.get(name, (None, None))
        if read and accepts and accepts(start) is True:
            if hasattr(file, "seek"):
                file.seek(0)
            try:
                return read(file, "")
            except (SyntaxError, IndexError, TypeError, struct.error):
                continue
            except Image.DecompressionBombError as error:  # a few readers check for themselves
                raise InputError(f"the picture is too large ({error})") from None
    raise UnidentifiedImageError


def from_array(array: np.ndarray[Any, Any]) -> Image.Image:
    """A grey, RGB or RGBA array. Floats run from 0 to 1 unless any is larger."""
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if not array.size or array.ndim not in (2, 3) or array.shape[2:] not in [(), (3,), (4,)]:
        raise InputError(f"an array of shape {array.shape} is not a picture")
    return Image.fromarray(_to_8_bits(array))


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        limit = f"{MAX_PIXELS // 10**6} megapixels"
    elif max(width, height) > MAX_SIDE:
        limit = f"{MAX_SIDE:,} pixels a side"
    else:
        return
    raise InputError(f"{width}x{height} pixels is over the limit of {limit}")


@cache
def _heic_format() -> str:
    try:
        import pillow_heif
    except ImportError:
        raise InputError(str(missing_extra("HEIC", "heic"))) from None
    pillow_heif.register_heif_opener()
    return "HEIF"


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except UnidentifiedImageError:
        raise InputError("not a picture, or its start is damaged") from None
    except Exception as error:  # decoders raise nearly every kind for a damaged file
        cause = "truncated" if "truncated" in str(error).lower() else "damaged"
        raise InputError(f"{cause} picture ({' '.join(str(error).split())})") from None


def _to_8_bits(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    if array.dtype == np.uint8:
        return array
    # Cameras put 10, 12 or 14 bits in a 16-bit file, so the type doesn't give the white level.
    brightest = float(np.nanmax(array))
    white = 1 if brightest <= 1 else max(255, 2 ** math.ceil(math.log2(brightest)) - 1)
    scaled = np.nan_to_num(np.multiply(array, 255 / white, dtype=np.float32), copy=False)
    return np.asarray(scaled.round(out=scaled).clip(0, 255, out=scaled), np.uint8)


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_to_8_bits(np.asarray(image)))
    if image.has_transparency_data:
        # What lies under a transparent pixel is arbitrary, and may be a face that was erased.
        image = image if image.mode == "RGBA" else image.convert("RGBA")
        flat = Image.new("RGB", image.size, "white")
        flat.paste(image, mask=image)
        return flat
    return image if image.mode == "RGB" else image.convert("RGB")
