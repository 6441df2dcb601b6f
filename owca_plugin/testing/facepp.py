"""A stand-in for Face++'s `detect` and `compare`, which follows the published API."""

from __future__ import annotations

import base64
import time
import uuid
from typing import Any

from owca_plugin.face import Face, digest
from owca_plugin.testing.server import Refusal, Reply, Request
from owca_plugin.testing.service import FaceService, box_of, size_of

_MOST_BYTES = 2_000_000
_BEST_CONFIDENCE = 97.389
_THRESHOLDS = {"1e-3": 62.327, "1e-4": 69.101, "1e-5": 73.975}


class _Refusal(Refusal):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(Reply(status, {"error_message": message}))


class FaceppStandIn(FaceService):
    """Scores with any provider, as confidence = 100 x (1 - distance), up to 97.389."""

    api_key, api_secret = "stand-in-key", "stand-in-secret"
    throttled_reply = Reply(403, {"error_message": "CONCURRENCY_LIMIT_EXCEEDED"})
    error_reply = Reply(500, {"error_message": "INTERNAL_ERROR"})

    def __post_init__(self) -> None:
        super().__post_init__()
        self.url = f"{self.address}/facepp/v3"
        self.token_seconds = 72 * 3600.0
        self.has_balance = True
        self.uploads = 0
        self._tokens: dict[str, tuple[Face, float]] = {}

    @property
    def environment(self) -> dict[str, str]:
        return {
            "FACEPP_URL": self.url,
            "FACEPP_API_KEY": self.api_key,
            "FACEPP_API_SECRET": self.api_secret,
        }

    def expire_tokens(self) -> None:
        self._tokens.clear()

    def answer(self, request: Request) -> Reply:
        if len(request.body) > _MOST_BYTES:
            return Reply(413, b"Request Entity Too Large")
        routes = {"/facepp/v3/detect": self._detect, "/facepp/v3/compare": self._compare}
        if request.method != "POST" or request.path not in routes:
            return _Refusal(404, "API_NOT_FOUND").reply
        started, form = time.time(), request.form()
        try:
            self._authorise(form)
            reply = Reply(200, routes[request.path](form))
        except _Refusal as refusal:
            reply = refusal.reply
        reply.body["request_id"] = f"{int(started)},{uuid.uuid4()}"
        reply.body["time_used"] = int(1000 * (time.time() - started))
        return reply

    def _authorise(self, form: dict[str, bytes]) -> None:
        for name, expected in [("api_key", self.api_key), ("api_secret", self.api_secret)]:
            if name not in form:
                raise _Refusal(400, f"MISSING_ARGUMENTS: {name}")
            if form[name] != expected.encode():
                raise _Refusal(401, "AUTHENTICATION_ERROR")
        if not self.has_balance:
            raise _Refusal(403, "AUTHORIZATION_ERROR:Insufficient Account Balance")

    def _detect(self, form: dict[str, bytes]) -> dict[str, Any]:
        return self._upload(form, "")[1]

    def _compare(self, form: dict[str, bytes]) -> dict[str, Any]:
        known = {side: self._redeem(form.get(f"face_token{side}")) for side in "12"}
        reply: dict[str, Any] = {}
        for side in "12":
            if known[side] is None:
                known[side], fields = self._upload(form, side)
                reply |= fields
        if all(known.values()):
            confidence = 100 * (1 - self.oracle.compare(*known.values()))
            reply["confidence"] = round(min(max(confidence, 0), _BEST_CONFIDENCE), 3)
            reply["thresholds"] = _THRESHOLDS
        return reply

    def _redeem(self, token: bytes | None) -> Face | None:
        if token is None:
            return None
        face, issued = self._tokens.get(token.decode(), (None, 0.0))
        if face is None or time.monotonic() - issued > self.token_seconds:
            raise _Refusal(400, f"INVALID_FACE_TOKEN: {token.decode()}")
        return face

    def _upload(self, form: dict[str, bytes], side: str) -> tuple[Face | None, dict[str, Any]]:
        """The picture's largest face, and the reply's fields for the picture."""
        data = _picture(form, side)
        key, faces = digest(data), self.faces_in(data)
        with self._lock:
            self.uploads += 1
        return next(iter(faces), None), {
            f"image_id{side}": base64.b64encode(bytes.fromhex(key)).decode(),
            f"faces{side}": [self._issue(face) for face in faces],
        }

    def _issue(self, face: Face) -> dict[str, Any]:
        token = uuid.uuid4().hex
        self._tokens[token] = face, time.monotonic()
        left, top, right, bottom = box_of(face)
        box = {"top": top, "left": left, "width": right - left, "height": bottom - top}
        return {"face_token": token, "face_rectangle": box}


def _picture(form: dict[str, bytes], side: str) -> bytes:
    as_file, as_text = f"image_file{side}", f"image_base64_{side}".rstrip("_")
    name = as_file if as_file in form else as_text
    if name not in form:
        raise _Refusal(400, f"MISSING_ARGUMENTS: {as_file}")
    try:
        data = form[name] if name == as_file else base64.b64decode(form[name])
    except ValueError:
        data = b""
    if (size := size_of(data)) is None:
        raise _Refusal(400, f"IMAGE_ERROR_UNSUPPORTED_FORMAT: {name}")
    if min(size) < 48 or max(size) > 4096:
        raise _Refusal(400, f"INVALID_IMAGE_SIZE: {name}")
    return data
