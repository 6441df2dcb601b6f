"""Face++'s v3 `compare`."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from cachetools import TTLCache

from owca_plugin import Face, NoFace, Option, ProviderError, Thresholds, Throttled, TryAgain
from owca_plugin.errors import Refused
from owca_plugin.forks import Lock, PerProcess
from owca_providers.remote.service import HttpService, key_option
from owca_providers.remote.upload import Limits

# The 2 MB limit is on the whole request, which may hold two pictures.
_LIMITS = Limits(shortest_side=48, longest_side=4096, most_bytes=990_000)
_TOKEN_SECONDS = 71 * 3600
_REFUSED_PICTURE = ("IMAGE_ERROR_UNSUPPORTED_FORMAT", "INVALID_IMAGE_SIZE", "IMAGE_FILE_TOO_LARGE")
_ADVICE = {
    "AUTHENTICATION_ERROR": "check the key and the secret, and that FACEPP_URL is their region's",
    "AUTHORIZATION_ERROR": "check the account's balance and status, then run the same command",
    "API_NOT_FOUND": "FACEPP_URL must end in /facepp/v3",
}


class FacePlusPlus(HttpService):
    """Face++, paid for by the comparison."""

    name = "facepp"
    url_variable, default_url = "FACEPP_URL", "https://api-us.faceplusplus.com/facepp/v3"
    key_variables: ClassVar = {"api_key": "FACEPP_API_KEY", "api_secret": "FACEPP_API_SECRET"}
    options: ClassVar[Mapping[str, Option]] = {
        **HttpService.options,
        **{name: key_option(f"in place of {variable}") for name, variable in key_variables.items()},
    }
    # The OWCA paper's threshold, then the vendor's for 1e-4, 1e-5 and 1e-3 false accepts.
    thresholds = Thresholds(0.11, 0.309, max_duplicate=0.26, max_same_person=0.377)

    def __init__(self, options: Mapping[str, Any] | None = None, models: Path | None = None):
        super().__init__(options, models)
        # A fork may catch the parent's tokens in mid-change, and uploading again costs no call.
        self._tokens: PerProcess[TTLCache[str, str]] = PerProcess(
            partial(TTLCache, 200_000, _TOKEN_SECONDS)
        )
        self._lock = Lock()

    def must_upload(self, face: Face) -> bool:
        return self._token(face) is None

    def compare(self, a: Face, b: Face) -> float:
        sides = {"1": a, "2": b}
        fields: dict[str, str] = dict(self.keys)
        files = {}
        for side, face in sides.items():
            if token := self._token(face):
                fields[f"face_token{side}"] = token
            else:
                files[f"image_file{side}"] = _LIMITS.encode_face(face).file
        parts = {name: (None, value) for name, value in fields.items()}
        _, reply = self.post("/compare", files=parts | files)
        if "error_message" in reply:
            raise self._error(str(reply["error_message"]), sides, fields)
        with self._lock:
            for side, face in sides.items():
                if found := reply.get(f"faces{side}"):
                    self._tokens.get()[face.key] = found[0]["face_token"]  # largest first
        if "confidence" in reply:
            return round(1 - float(reply["confidence"]) / 100, 5)
        if faceless := tuple(f for side, f in sides.items() if reply.get(f"faces{side}") == []):
            raise NoFace(faces=faceless)
        raise TryAgain("facepp answered with no confidence")

    def _token(self, face: Face) -> str | None:
        with self._lock:
            return self._tokens.get().get(face.key)

    def _error(self, message: str, sides: dict[str, Face], fields: dict[str, str]) -> Exception:
        """Throttling and an empty balance are both HTTP 403, so only the message tells."""
        code, _, detail = (part.strip() for part in message.partition(":"))
        if code == "CONCURRENCY_LIMIT_EXCEEDED":
            return Throttled("facepp is throttling requests")
        if code == "INTERNAL_ERROR":
            return TryAgain("facepp had an internal error")
        if code == "INVALID_FACE_TOKEN":
            # Both may have expired, and uploading again costs no extra request.
            with self._lock:
                for side, face in sides.items():
                    if self._tokens.get().get(face.key) == fields.get(f"face_token{side}"):
                        self._tokens.get().pop(face.key, None)
            return TryAgain("facepp no longer knows a face token")
        if code in _REFUSED_PICTURE and detail[-1:] in sides:
            return Refused(f"facepp refused the picture ({code})", faces=(sides[detail[-1]],))
        advice = f": {_ADVICE[code]}" if code in _ADVICE else ""
        return ProviderError(f"facepp answered {self.quoted(message)}{advice}")
