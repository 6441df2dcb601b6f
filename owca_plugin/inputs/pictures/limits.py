"""How large a picture may be."""

from __future__ import annotations

from owca_plugin.errors import InputError

MAX_FILE_BYTES = 2**30
MAX_PIXELS = 250_000_000
MAX_SIDE = 100_000

may_raise_pillows_limit = False
"""Pillow's own limit holds for the whole process, so it is the host program's to set.

The `owca` command is its own host, and sets this. Pillow is imported only on the first decode.
"""


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        limit = f"{MAX_PIXELS // 10**6} megapixels"
    elif max(width, height) > MAX_SIDE:
        limit = f"{MAX_SIDE:,} pixels a side"
    else:
        return
    raise InputError(f"{width}x{height} pixels is over the limit of {limit}")


def refused_by_pillow(pixels: int) -> InputError:
    if pixels >= MAX_PIXELS:
        return InputError(f"the picture is over the limit of {MAX_PIXELS // 10**6} megapixels")
    return InputError(
        "the picture is over this program's limit for Pillow: raise PIL.Image.MAX_IMAGE_PIXELS"
    )
