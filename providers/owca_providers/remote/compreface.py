"""CompreFace's verification service."""

from __future__ import annotations

from owca_plugin import Face, NoFace, ProviderError, Thresholds, TryAgain
from owca_providers.remote.service import HttpService
from owca_providers.remote.upload import Limits

_LIMITS = Limits(shortest_side=1, longest_side=4096, most_bytes=2_400_000)
_NO_FACE = 28
_BAD_KEY = (10, 20, 26)


class CompreFace(HttpService):
    """A CompreFace server's verification service."""

    name = "compreface"
    url_variable, default_url = "COMPREFACE_URL", "http://localhost:8000"
    secret_variables = ("COMPREFACE_API_KEY",)
    # The project puts the line between people near a similarity of 0.5, and advises a higher one.
    thresholds = Thresholds(0.05, 0.25, max_duplicate=0.4, max_same_person=0.49)

    def compare(self, a: Face, b: Face) -> float:
        status, reply = self.post(
            "/api/v1/verification/verify",
            params={"limit": 1},  # the largest face, on both sides
            headers={"x-api-key": self._secrets["COMPREFACE_API_KEY"]},
            files={"source_image": _LIMITS.encode(a), "target_image": _LIMITS.encode(b)},
        )
        if status == 200:
            return round(1 - float(reply["result"][0]["face_matches"][0]["similarity"]), 5)
        if reply.get("code") == _NO_FACE:
            raise NoFace
        if (status, reply.get("code")) == (400, 0):
            raise TryAgain("compreface had an unhandled fault")
        is_key = reply.get("code") in _BAD_KEY
        advice = ": COMPREFACE_API_KEY must be a verification service's key" if is_key else ""
        raise ProviderError(f"compreface answered {self.redacted(reply.get('message'))}{advice}")
