"""CompreFace's `recognize`: which requests may share an answer, and how one is carried over."""

from __future__ import annotations

import base64
import io
import re
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

from flask import Request

from owca_plugin.face import Box, Face
from owca_plugin.gating.recent import Entry, Turn
from owca_plugin.imaging.picture import open_header, orientation

_MOST_BYTES = 5_000_000
_MOST_PIXELS = 25_000_000
_FILE_NAME = re.compile(r".*\.(jpe?g|png|bmp|gif|ico|tiff?|webp)", re.IGNORECASE | re.DOTALL)
_ABOUT_THIS_PICTURE = re.compile("pose|mask|landmarks|calculator", re.IGNORECASE)
_EDGES = ("x_min", "y_min", "x_max", "y_max")


@dataclass(frozen=True)
class Lifetimes:
    confident: float = 0.8
    """The similarity from which a name counts as confident."""
    ttl: float = 60.0
    weak_ttl: float = 1.0


class Question(NamedTuple):
    picture: bytes
    size: tuple[int, int]
    context: Hashable
    limit: int
    """The most faces to answer for; 0 for all."""


def read_question(request: Request) -> Question | None:
    """None if only the backend can answer: it might refuse, or describe this very picture."""
    if any(map(_ABOUT_THIS_PICTURE.search, request.values.getlist("face_plugins"))):
        return None
    if any(value.lower() != "true" for value in request.values.getlist("detect_faces")):
        return None
    if request.is_json:
        fields = dict(request.get_json())
        picture = base64.b64decode(fields.pop("file"), validate=True)
    else:
        (upload,) = request.files.getlist("file")
        fields = request.form.to_dict(flat=False)
        picture = upload.read() if _FILE_NAME.fullmatch(upload.filename or "") else b""
    if not 0 < len(picture) <= _MOST_BYTES:
        return None
    header = open_header(io.BytesIO(picture))
    if (
        header.format not in ("JPEG", "PNG", "WEBP", "BMP")
        or header.width * header.height > _MOST_PIXELS
    ):
        return None
    if orientation(header) != 1:
        return None  # there is no telling which way up the backend's boxes are
    credentials = [request.headers.get(name) for name in ("x-api-key", "Authorization", "Origin")]
    query = sorted(request.args.lists())
    context = repr((credentials, query, sorted(fields.items())))
    return Question(picture, header.size, context, int(request.values.get("limit", 0)))


def is_upright(face: Face) -> bool:
    """We find faces that lie on their side, which the backend would not."""
    if not face.landmarks:
        return False
    x, y = face.landmarks[::2], face.landmarks[1::2]
    return y[3] + y[4] - y[0] - y[1] > abs(x[3] + x[4] - x[0] - x[1])


def keep_answers(
    turn: Turn, faces: list[Face], reply: dict[str, Any], lifetimes: Lifetimes
) -> None:
    """Keep the reply only if the backend saw exactly the faces that we saw."""
    results = reply["result"]
    matches = [[r for r in results if _overlap(_box_of(face), _edges(r)) > 0.3] for face in faces]
    distinct = {id(found[0]) for found in matches if len(found) == 1}
    if not len(distinct) == len(faces) == len(results):
        return
    extras = {name: value for name, value in reply.items() if name != "result"}
    for place, (result,) in enumerate(matches):
        similarity = max((subject["similarity"] for subject in result["subjects"]), default=0)
        seconds = lifetimes.ttl if similarity >= lifetimes.confident else lifetimes.weak_ttl
        turn.keep(place, (result, extras), seconds)


def reused_reply(entries: list[Entry], faces: list[Face], size: tuple[int, int]) -> dict[str, Any]:
    """The remembered answers with this picture's boxes, largest first as CompreFace has them."""
    results = []
    for entry, face in zip(entries, faces, strict=True):
        result = entry.answer[0]
        edges = _carry(_edges(result), _box_of(entry.face), _box_of(face), size)
        results.append(
            {**result, "box": {**result["box"], **dict(zip(_EDGES, edges, strict=True))}}
        )
    results.sort(key=lambda result: -_area(_edges(result)))
    return {"result": results, **entries[0].answer[1]}


def _carry(theirs: Box, then: Box, now: Box, size: tuple[int, int]) -> list[int]:
    """Move the backend's box as ours moved: detectors frame differently, and clients check area."""
    edges = []
    for place, edge in enumerate(theirs):
        axis = place % 2
        scale = (now[axis + 2] - now[axis]) / (then[axis + 2] - then[axis])
        edges.append(min(max(round(now[axis] + (edge - then[axis]) * scale), 0), size[axis]))
    return edges


def _box_of(face: Face) -> Box:
    assert face.box
    return face.box


def _edges(result: dict[str, Any]) -> Box:
    left, top, right, bottom = (result["box"][edge] for edge in _EDGES)
    return left, top, right, bottom


def _area(box: Box) -> int:
    return max(0, box[2] - box[0]) * max(0, box[3] - box[1])


def _overlap(a: Box, b: Box) -> float:
    shared = _area((max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])))
    return shared / (_area(a) + _area(b) - shared)
