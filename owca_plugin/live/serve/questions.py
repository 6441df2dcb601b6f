"""Reads a request to CompreFace's `recognize`, and decides whether it may share an answer."""

from __future__ import annotations

import base64
import io
import json
import re
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from aiohttp import web
from werkzeug.formparser import FormDataParser
from werkzeug.http import parse_options_header

from owca_plugin.face import Face
from owca_plugin.inputs.pictures.picture import open_header, orientation

_MOST_BYTES = 5_000_000
_MOST_PIXELS = {"JPEG": 25_000_000} | dict.fromkeys(("PNG", "WEBP", "BMP"), 9_000_000)
"""Only JPEG can be decoded at a reduced size. The others' limit admits a 4K frame."""
_HEAVY_PIXELS = 5_000_000
"""Decoding more than this can take 40 MB and up, however small the file is."""
_FILE_NAME = re.compile(r".*\.(jpe?g|png|bmp|gif|ico|tiff?|webp)", re.IGNORECASE | re.DOTALL)
_ABOUT_THIS_PICTURE = re.compile("pose|mask|landmarks|calculator", re.IGNORECASE)

# By default a large upload would be spooled to disk, and it holds a face.
_forms = FormDataParser(lambda *_, **__: io.BytesIO(), silent=False, max_form_parts=100)


class Question(NamedTuple):
    """The faces that a request asks about."""

    faces: list[Face]
    picture_size: tuple[int, int]
    context: Hashable
    """Everything else that the answer depends on."""


class Heavy(Exception):
    """The picture takes much time and memory to decode."""


class _Upload(NamedTuple):
    picture: bytes
    fields: dict[str, list[Any]]


def read_question(
    request: web.Request, body: bytes, faces_in: Callable[[bytes], list[Face]], *, heavy: bool
) -> Question | None:
    """None if only the backend can answer: it might refuse, or describe this very picture.

    Unless `heavy` is set, a picture of many pixels raises `Heavy` before it is decoded.
    """
    picture, fields = _upload(request.headers.get("Content-Type", ""), body)

    def values(name: str) -> list[str]:
        return [*request.query.getall(name, ()), *map(str, fields.get(name, ()))]

    if any(map(_ABOUT_THIS_PICTURE.search, values("face_plugins"))):
        return None
    if any(value.lower() != "true" for value in values("detect_faces")):
        return None
    if not (size := _plain_size(picture)):
        return None
    if size[0] * size[1] > _HEAVY_PIXELS and not heavy:
        raise Heavy
    faces = faces_in(picture)
    is_limited = any(0 < int(limit) < len(faces) for limit in values("limit"))
    if not faces or is_limited or not all(map(_is_upright, faces)):
        return None
    credentials = [request.headers.getall(n, ()) for n in ("x-api-key", "Authorization", "Origin")]
    query = sorted(request.query.items(), key=lambda item: item[0])
    return Question(faces, size, repr((credentials, query, sorted(fields.items()))))


def _upload(content_type: str, body: bytes) -> _Upload:
    kind, options = parse_options_header(content_type)
    if kind.lower() == "application/json":
        document = json.loads(body)
        picture = base64.b64decode(document.pop("file"), validate=True)
        return _Upload(picture, {name: [value] for name, value in document.items()})
    _, form, files = _forms.parse(io.BytesIO(body), kind.lower(), len(body), options)
    (file,) = files.getlist("file")
    picture = file.read() if _FILE_NAME.fullmatch(file.filename or "") else b""
    return _Upload(picture, form.to_dict(flat=False))


def _plain_size(picture: bytes) -> tuple[int, int] | None:
    """The width and height of a picture that the backend is sure to read as we do."""
    if not 0 < len(picture) <= _MOST_BYTES:
        return None
    header = open_header(io.BytesIO(picture))
    if header.width * header.height > _MOST_PIXELS.get(header.format or "", 0):
        return None
    # With an EXIF rotation, there is no telling which way up the backend's boxes are.
    return header.size if orientation(header) == 1 else None


def _is_upright(face: Face) -> bool:
    """We find faces that lie on their side, which the backend would not."""
    if not face.landmarks:
        return False
    x, y = face.landmarks[::2], face.landmarks[1::2]
    return y[3] + y[4] - y[0] - y[1] > abs(x[3] + x[4] - x[0] - x[1])
