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
from owca_plugin.inputs.pictures import jpeg, limits, tiff
from owca_plugin.inputs.pictures.kinds import RAW_IS_NOT_READ, is_heic

T = TypeVar("T")

WORKING_SIDE = 1024
"""A picture is first searched with its long side halved down to this or less."""

_COMMON_FORMATS = ["JPEG", "PNG", "PPM", "BMP", "GIF"]
_OTHER_FORMATS = ["WEBP", "TIFF", "AVIF", "JPEG2000", "ICO"]
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_BLOCK_ROWS = 16
_MOST_MISSING = 0.1
"""The share of its rows that a JPEG may lack, beside the row of blocks in which it ends."""
_LARGE_PHOTO_SIDE = 2560
_LARGE_PIXELS = 16_000_000
# A JPEG is decoded at a fraction of its size, so several fit in memory where one other does.
_JPEG_THREADS = PerProcess(partial(ThreadPoolExecutor, 4, "owca-large"))
_OTHER_THREADS = PerProcess(partial(ThreadPoolExecutor, 1, "owca-large"))


class Picture:
    """Encoded bytes or a PIL image. Coordinates are those of the full-size, upright picture."""

    def __init__(
        self, content: bytes | Image.Image, *, is_frame: bool = False, quick: bool = False
    ) -> None:
        self.is_frame = is_frame
        """A video's frames are upright and many, so a detector should spend less on each."""
        self.regions: list[Box] | None = None
        """If set, only faces inside these boxes are wanted, and a detector may skip the rest."""
        self._content = content
        self._levels: dict[int, Image.Image] = {}
        with decoding():
            header = self._open()
            limits.check_size(*header.size)
            self._scalable = isinstance(content, bytes) and header.format in ("JPEG", "MPO")
            self._large = header.width * header.height > _LARGE_PIXELS
            self._header, self._stored_size = header, header.size
            self._unused: Image.Image | None = header if self._scalable else None
        self.working_factor = 2 ** max(0, math.ceil(math.log2(max(header.size) / WORKING_SIDE)))
        self.is_large_photo = not is_frame and max(header.size) >= _LARGE_PHOTO_SIDE
        self.quick_factor = max(2, self.working_factor // 4) if quick and self.is_large_photo else 0
        """For the quick search, the reduction whose one decode serves all but small faces, or 0."""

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
        """The picture `factor` times smaller: a power of two, or a multiple of `quick_factor`."""
        if factor not in self._levels:
            source = min(self.quick_factor or self.working_factor, 8) if self._scalable else 1
            if factor <= source:
                self._levels[factor] = self._decode(factor)
            else:
                if 0 < 8 * self.quick_factor < factor:
                    source = factor // 8  # a thumbnail needn't go over all the pixels again
                self._levels[factor] = self.reduced(source).reduce(factor // source)
        return self._levels[factor]

    def level_for(self, view: Floats) -> int:
        """The largest reduction that still has a pixel for each pixel of a view.

        The quick search would rather enlarge by up to two than decode the picture again.
        """
        step = math.hypot(view[0, 0], view[1, 0])
        factor = 1 << max(0, int(math.log2(step))) if step > 0 else 1
        is_near_enough = self._scalable and step <= self.quick_factor < 2 * step
        return self.quick_factor if is_near_enough else factor

    def view(self, view: Floats, size: tuple[int, int]) -> Image.Image:
        """Resample through a 2x3 map from the view's pixels to the picture's. Outside is black."""
        factor = self.level_for(view)
        return warp(self.reduced(factor), view / factor, size)

    def _open(self) -> Image.Image:
        if not isinstance(self._content, bytes):
            return self._content
        if not self._content:
            raise InputError("empty file")
        if tiff.is_camera_raw(self._content):
            raise InputError(RAW_IS_NOT_READ)
        return open_header(io.BytesIO(self._content), heic=is_heic(self._content))

    def _decode(self, factor: int) -> Image.Image:
        with decoding():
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
        image.load()
        return image

    def _mend(self) -> bool:
        """Go on with a whole file, if this is a JPEG that lacks only its end."""
        if not (self._scalable and isinstance(self._content, bytes)):
            return False
        whole = jpeg.closed(self._content)
        if whole is None or (not self._content.startswith(whole) and _lacks_rows(whole)):
            return False
        self._content = whole
        return True


def _lacks_rows(closed: bytes) -> bool:
    """Whether much of a JPEG is missing. A decoder fills the blocks without data with grey."""
    image = open_header(io.BytesIO(closed))
    height = image.height
    image.draft("L", (1, 1))
    is_grey = np.abs(np.asarray(image, float) - 127.5).reshape(image.height, -1).max(axis=1) < 1
    missing = np.logical_and.accumulate(is_grey[::-1]).mean()
    return bool(missing > _MOST_MISSING + _BLOCK_ROWS / height)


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
    """Identify a picture, given as a path or a binary file, without decoding it."""
    if limits.may_raise_pillows_limit:
        Image.MAX_IMAGE_PIXELS = limits.MAX_PIXELS
    try:
        try:
            return Image.open(file, formats=[_heic_format()] if heic else _COMMON_FORMATS)
        except UnidentifiedImageError:  # only now is it worth importing every one of the readers
            return Image.open(file, formats=_other_formats())
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise limits.refused_by_pillow(Image.MAX_IMAGE_PIXELS or 0) from None


def from_array(array: np.ndarray[Any, Any]) -> Image.Image:
    """A grey, RGB or RGBA array. Floats run from 0 to 1 unless any is larger."""
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if not array.size or array.ndim not in (2, 3) or array.shape[2:] not in [(), (3,), (4,)]:
        raise InputError(f"an array of shape {array.shape} is not a picture")
    return Image.fromarray(_to_8_bits(array))


@cache
def _other_formats() -> list[str]:
    """Those of our formats that this Pillow has. It reads AVIF from 11.3 on."""
    return [name for name in _OTHER_FORMATS if name in Image.registered_extensions().values()]


@cache
def _heic_format() -> str:
    try:
        import pillow_heif
    except ImportError:
        raise InputError(str(missing_extra("HEIC", "heic"))) from None
    pillow_heif.register_heif_opener()
    return "HEIF"


@contextmanager
def decoding() -> Iterator[None]:
    """Turn whatever Pillow raises for a file into an `InputError`."""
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
