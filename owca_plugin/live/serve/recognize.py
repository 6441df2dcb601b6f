"""CompreFace's `recognize`: which requests may share an answer, and how a reply is carried over."""

from __future__ import annotations

import base64
import io
import json
import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

from aiohttp import web
from werkzeug.formparser import FormDataParser
from werkzeug.http import parse_options_header

from owca_plugin.boxes import area, overlap
from owca_plugin.face import Box, Face
from owca_plugin.inputs.pictures.picture import open_header, orientation
from owca_plugin.live.recent import Attempt, KeptAnswer

_MOST_BYTES = 5_000_000
_MOST_PIXELS = {"JPEG": 25_000_000} | dict.fromkeys(("PNG", "WEBP", "BMP"), 9_000_000)
"""Only JPEG can be decoded at a reduced size. The others' limit admits a 4K frame."""
_HEAVY_PIXELS = 5_000_000
"""Decoding more than this can take 40 MB and up, however small the file is."""
_FILE_NAME = re.compile(r".*\.(jpe?g|png|bmp|gif|ico|tiff?|webp)", re.IGNORECASE | re.DOTALL)
_ABOUT_THIS_PICTURE = re.compile("pose|mask|landmarks|calculator", re.IGNORECASE)
_EDGES = ("x_min", "y_min", "x_max", "y_max")
_LEAST_OVERLAP = 0.3
"""Two detectors frame one face differently, but their boxes share more than this."""

# By default a large upload would be spooled to disk, and it holds a face.
_forms = FormDataParser(lambda *_, **__: io.BytesIO(), silent=False, max_form_parts=100)


class RecognizeRequest(NamedTuple):
    """The faces that a request asks about."""

    faces: list[Face]
    picture_size: tuple[int, int]
    context: Hashable
    """Everything else that the answer depends on."""


class HeavyPicture(Exception):
    """The picture takes much time and memory to decode."""


class _Upload(NamedTuple):
    picture: bytes
    fields: dict[str, list[Any]]


def read_recognize(
    request: web.Request, body: bytes, faces_in: Callable[[bytes], list[Face]], *, heavy: bool
) -> RecognizeRequest | None:
    """None if only the backend can answer: it might refuse, or describe this very picture.

    Unless `heavy` is set, a picture of many pixels raises `HeavyPicture` before it is decoded.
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
        raise HeavyPicture
    faces = faces_in(picture)
    is_limited = any(0 < int(limit) < len(faces) for limit in values("limit"))
    if not faces or is_limited or not all(map(_is_upright, faces)):
        return None
    credentials = [request.headers.getall(n, ()) for n in ("x-api-key", "Authorization", "Origin")]
    query = sorted(request.query.items(), key=lambda item: item[0])
    return RecognizeRequest(faces, size, repr((credentials, query, sorted(fields.items()))))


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


class _Answer(NamedTuple):
    result: dict[str, Any]
    """What the backend said of one face."""
    extras: dict[str, Any]
    """What it said beside the list of faces."""


@dataclass(frozen=True, kw_only=True)
class ReusePolicy:
    """How far an answer may be reused. `owca serve --help` describes each setting."""

    confident: float
    ttl: float
    weak_ttl: float
    min_area: int

    def seconds_for(self, result: dict[str, Any]) -> float:
        similarity = max((subject["similarity"] for subject in result["subjects"]), default=0)
        return self.ttl if similarity >= self.confident else min(self.ttl, self.weak_ttl)

    def outgrown(self, entries: list[KeptAnswer], asked: RecognizeRequest) -> list[KeptAnswer]:
        """The answers whose box was too small for a client, and would now be large enough."""
        return [
            entry
            for entry, box in zip(entries, _carried_boxes(entries, asked), strict=True)
            if area(_edges(entry.answer.result)) < self.min_area <= area(box)
        ]


def keep_answers(
    attempt: Attempt, asked: RecognizeRequest, content: bytes, reuse: ReusePolicy
) -> None:
    """Keep the reply only if the backend saw exactly the faces that we saw."""
    reply = json.loads(content)
    results = reply["result"]
    matches = [
        [result for result in results if overlap(_box_of(face), _edges(result)) > _LEAST_OVERLAP]
        for face in asked.faces
    ]
    distinct = {id(found[0]) for found in matches if len(found) == 1}
    if not len(distinct) == len(matches) == len(results):
        return
    extras = {name: value for name, value in reply.items() if name != "result"}
    for index, (result,) in enumerate(matches):
        attempt.keep(index, _Answer(result, extras), reuse.seconds_for(result))


def reused_reply(entries: list[KeptAnswer], asked: RecognizeRequest) -> dict[str, Any]:
    """The remembered answers with this picture's boxes, largest first as CompreFace has them."""
    results = []
    for entry, box in zip(entries, _carried_boxes(entries, asked), strict=True):
        result = entry.answer.result
        results.append(result | {"box": result["box"] | dict(zip(_EDGES, box, strict=True))})
    results.sort(key=lambda result: -area(_edges(result)))
    return {"result": results, **entries[0].answer.extras}


def _carried_boxes(entries: list[KeptAnswer], asked: RecognizeRequest) -> list[Box]:
    return [
        _carry(_edges(entry.answer.result), _box_of(entry.face), _box_of(face), asked.picture_size)
        for entry, face in zip(entries, asked.faces, strict=True)
    ]


def _carry(theirs: Box, then: Box, now: Box, size: tuple[int, int]) -> Box:
    """Move the backend's box as ours moved: detectors frame differently, and clients check area."""

    def moved(edge: int, axis: int) -> int:
        scale = (now[axis + 2] - now[axis]) / (then[axis + 2] - then[axis])
        return min(max(round(now[axis] + (edge - then[axis]) * scale), 0), size[axis])

    left, top, right, bottom = theirs
    return moved(left, 0), moved(top, 1), moved(right, 0), moved(bottom, 1)


def _box_of(face: Face) -> Box:
    assert face.box
    return face.box


def _edges(result: dict[str, Any]) -> Box:
    left, top, right, bottom = (result["box"][edge] for edge in _EDGES)
    return left, top, right, bottom
