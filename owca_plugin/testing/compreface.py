"""A stand-in for CompreFace's recognition and verification services, which really recognises."""

from __future__ import annotations

import base64
import json
import math
import re
import uuid
from typing import Any

from owca_plugin.errors import InputError
from owca_plugin.face import Face
from owca_plugin.testing.server import Refusal, Reply, Request
from owca_plugin.testing.service import FaceService, box_of

_BAD_FILE_NAME = re.compile(rb'filename="(?![^"]*\.(jpe?g|png|bmp|gif|ico|tiff?|webp)")', re.I)

MODELS = {
    "facenet.Calculator": (1.1817961, 5.291995557),
    "insightface.Calculator": (1.26538905, 5.552089201),
    "insightface.Calculator@arcface_r100_v1": (1.23132175, 6.602259425),
}
"""The midpoint and the steepness of each model's published curve from distance to similarity."""


class _Refusal(Refusal):
    def __init__(self, status: int, code: int, message: str) -> None:
        super().__init__(Reply(status, {"message": message, "code": code}))


class CompreFaceStandIn(FaceService):
    """It serves `recognize`, `verify`, adding and deleting faces, and listing subjects.

    Its similarities follow the curve of `model`, which may be set to any of `MODELS`.
    """

    api_key = "00000000-0000-0000-0000-000000000002"
    throttled_reply = Reply(429, b"Too Many Requests")
    error_reply = Reply(500, {"message": "The embedding service failed", "code": 41})

    def __post_init__(self) -> None:
        super().__post_init__()
        self.model = "facenet.Calculator"
        self.examples: list[tuple[str, Face]] = []
        self.recognitions = 0

    @property
    def environment(self) -> dict[str, str]:
        return {"COMPREFACE_URL": self.address, "COMPREFACE_API_KEY": self.api_key}

    def handle(self, request: Request) -> Reply | None:
        """The status page recognises nothing, so it isn't counted, and meets no fault."""
        if (request.method, request.path) == ("GET", "/core/status"):
            return Reply(200, {"status": "OK", "available_plugins": self._plugins()})
        return super().handle(request)

    def answer(self, request: Request) -> Reply:
        routes = {
            ("POST", "/api/v1/recognition/recognize"): self._recognize,
            ("POST", "/api/v1/recognition/faces"): self._add,
            ("DELETE", "/api/v1/recognition/faces"): self._delete,
            ("GET", "/api/v1/recognition/subjects"): self._subjects,
            ("POST", "/api/v1/verification/verify"): self._verify,
        }
        if not (route := routes.get((request.method, request.path.rstrip("/")))):
            raise _Refusal(404, 0, "Something went wrong, please try again")
        if not (key := request.headers["x-api-key"]):
            raise _Refusal(400, 20, "Missing header: x-api-key")
        if key != self.api_key:
            raise _Refusal(404, 10, f"Recognition service with API Key {key} not found")
        return route(request)

    def _recognize(self, request: Request) -> Reply:
        with self._lock:
            self.recognitions += 1
        results = []
        for face in self._faces(request, "file"):
            scored = [(self._similarity(face, known), name) for name, known in self.examples]
            best = sorted(scored, reverse=True)[: int(request.query.get("prediction_count", 1))]
            subjects = [{"subject": name, "similarity": score} for score, name in best]
            results.append({"box": _box(face), "subjects": subjects})
        return Reply(200, {"result": results})

    def _verify(self, request: Request) -> Reply:
        source = _only(self._faces(request, "source_image"))
        matches = [
            {"box": _box(face), "similarity": self._similarity(source, face)}
            for face in self._faces(request, "target_image")
        ]
        result = {"source_image_face": {"box": _box(source)}, "face_matches": matches}
        return Reply(200, {"result": [result | self._status(request)]})

    def _status(self, request: Request) -> dict[str, Any]:
        is_wanted = request.query.get("status") == "true"
        return {"plugins_versions": self._plugins()} if is_wanted else {}

    def _plugins(self) -> dict[str, str]:
        return {"detector": "facenet.FaceDetector", "calculator": self.model}

    def _add(self, request: Request) -> Reply:
        subject = request.query["subject"]
        self.examples.append((subject, _only(self._faces(request, "file"))))
        return Reply(201, {"image_id": str(uuid.uuid4()), "subject": subject})

    def _delete(self, request: Request) -> Reply:
        before, subject = len(self.examples), request.query.get("subject")
        self.examples = [each for each in self.examples if subject not in (None, each[0])]
        return Reply(200, {"deleted": before - len(self.examples)})

    def _subjects(self, request: Request) -> Reply:
        return Reply(200, {"subjects": sorted({name for name, _ in self.examples})})

    def _faces(self, request: Request, field: str) -> list[Face]:
        """Largest first, up to the request's limit."""
        try:
            if request.headers.get_content_subtype() == "json":
                data = base64.b64decode(json.loads(request.body)[field])
            elif _BAD_FILE_NAME.search(request.body[:1000]):
                raise _Refusal(400, 21, "File has an unavailable extension")
            else:
                data = request.form()[field]
            faces = self.faces_in(data)
        except (KeyError, ValueError, InputError):
            raise _Refusal(400, 36, "The picture is missing or can't be read") from None
        if not faces:
            raise _Refusal(400, 28, "No face is found in the given image")
        return faces[: int(request.query.get("limit", 0)) or None]

    def _similarity(self, a: Face, b: Face) -> float:
        midpoint, steepness = MODELS[self.model]
        between_unit_vectors = 2 * math.sqrt(self.oracle.compare(a, b))
        return round((1 + math.tanh((midpoint - between_unit_vectors) * steepness)) / 2, 5)


def _only(faces: list[Face]) -> Face:
    if len(faces) > 1:
        raise _Refusal(400, 31, "More than one face in the source image")
    return faces[0]


def _box(face: Face) -> dict[str, float]:
    edges = zip(("x_min", "y_min", "x_max", "y_max"), box_of(face), strict=True)
    return {"probability": 0.99, **dict(edges)}
