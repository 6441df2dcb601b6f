"""A stand-in for Amazon Rekognition's `CompareFaces`, which the real boto3 client can talk to."""

from __future__ import annotations

import base64
import json
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from owca_plugin.face import Face
from owca_plugin.testing.server import Refusal, Reply, Request
from owca_plugin.testing.service import FaceService, box_of, size_of

_MOST_BYTES, _SHORTEST_SIDE, _MOST_FACES = 5_242_880, 80, 100
_SMALLEST_FACE = 40
"""Pixels, in a picture of up to 1920x1080. It grows in proportion in a larger one."""
_HEADERS = {"Content-Type": "application/x-amz-json-1.1"}


class _Seen(NamedTuple):
    face: Face
    fields: dict[str, Any]


def _fault(kind: str, message: str, status: int = 400) -> Reply:
    return Reply(status, {"__type": kind, "Code": kind, "Message": message}, _HEADERS)


@dataclass(eq=False)
class RekognitionStandIn(FaceService):
    """Scores the largest source face against every target face, as 100 x (1 - distance).

    Args:
        saturates: Score nearly all views of one person above 99, as the real service is said to.
    """

    saturates: bool = field(default=False, kw_only=True)

    access_key = "stand-in-key"
    throttled_reply = _fault("ProvisionedThroughputExceededException", "Provisioned rate exceeded")
    error_reply = _fault("InternalServerError", "Internal server error", 500)

    @property
    def environment(self) -> dict[str, str]:
        return {
            "AWS_ENDPOINT_URL_REKOGNITION": self.address,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": self.access_key,
            "AWS_SECRET_ACCESS_KEY": "stand-in-secret",
            # Whatever the developer's own AWS settings say, nothing may go anywhere else.
            "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "false",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def answer(self, request: Request) -> Reply:
        if f"Credential={self.access_key}/" not in request.headers.get("Authorization", ""):
            return _fault("UnrecognizedClientException", "The security token is invalid")
        if request.headers["X-Amz-Target"] != "RekognitionService.CompareFaces":
            return _fault("UnknownOperationException", "The stand-in serves only CompareFaces")
        asked = json.loads(request.body)
        source = self._detect(asked["SourceImage"])[0]
        scored = [
            {"Similarity": self._similarity(source.face, target.face), "Face": target.fields}
            for target in self._detect(asked["TargetImage"])[:_MOST_FACES]
        ]
        return Reply(200, _sorted_reply(source, scored, asked), _HEADERS)

    def _detect(self, image: dict[str, Any]) -> list[_Seen]:
        if "Bytes" not in image:
            raise Refusal(_fault("InvalidS3ObjectException", "The stand-in can't read from S3"))
        picture = base64.b64decode(image["Bytes"])
        if len(picture) > _MOST_BYTES:
            raise Refusal(_fault("ImageTooLargeException", "Image size is too large"))
        size = size_of(picture)
        if size is None or min(size) < _SHORTEST_SIDE:
            raise Refusal(_fault("InvalidImageFormatException", "Request has invalid image format"))
        least = _SMALLEST_FACE * max(1, max(size) / 1920, min(size) / 1080)
        faces = [face for face in self.faces_in(picture) if face.size >= least]
        if not faces:
            raise Refusal(_fault("InvalidParameterException", "Request has invalid parameters"))
        return [_Seen(face, _fields(face, *size)) for face in faces]

    def _similarity(self, a: Face, b: Face) -> float:
        distance = min(self.oracle.compare(a, b), 1)
        if self.saturates:  # 99 at a distance of 0.27, and 50 at 0.35
            return 50 + 50 * math.tanh((0.35 - distance) * 28)
        return 100 * (1 - distance)


def _fields(face: Face, width: int, height: int) -> dict[str, Any]:
    left, top, right, bottom = box_of(face)
    box = {
        "Left": left / width,
        "Top": top / height,
        "Width": (right - left) / width,
        "Height": (bottom - top) / height,
    }
    return {"BoundingBox": box, "Confidence": 99.9}


def _sorted_reply(source: _Seen, scored: list[Any], asked: dict[str, Any]) -> dict[str, Any]:
    """Matches come best first, and faces under the threshold come with no score."""
    least = asked.get("SimilarityThreshold", 80)
    scored = sorted(scored, key=lambda match: -match["Similarity"])
    return {
        "SourceImageFace": source.fields,
        "FaceMatches": [match for match in scored if match["Similarity"] >= least],
        "UnmatchedFaces": [match["Face"] for match in scored if match["Similarity"] < least],
    }
