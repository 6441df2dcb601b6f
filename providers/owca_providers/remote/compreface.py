"""CompreFace's verification service."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from owca_plugin import NoFace, Option, ProviderError, Thresholds, TryAgain
from owca_providers.remote.service import HttpService, key_option
from owca_providers.remote.sheets import Found, Scores, SheetService
from owca_providers.remote.upload import Limits, Upload

_NO_FACE, _SEVERAL_SOURCE_FACES = 28, 31
_BAD_KEY = (10, 20, 26)
_STATUS_SECONDS = 2


class CompreFace(HttpService, SheetService):
    """A CompreFace server's verification service."""

    name = "compreface"
    url_variable, default_url = "COMPREFACE_URL", "http://localhost:8000"
    key_variables: ClassVar = {"api_key": "COMPREFACE_API_KEY"}
    options: ClassVar[Mapping[str, Option]] = {
        **SheetService.options,
        "api_key": key_option("in place of COMPREFACE_API_KEY"),
    }
    limits = Limits(shortest_side=1, longest_side=4096, most_bytes=2_400_000)
    # On its published curves, a similarity of 0.995 is the cosine of the local models' `duplicate`.
    # One of 0.9 passes about 1 pair of strangers in 100, and its users report some at up to 0.98.
    thresholds = Thresholds(
        duplicate=0.005,
        same_person=0.1,
        same_person_unguided=0.019,
        max_duplicate=0.1,
        max_same_person=0.49,
        saturates=True,
    )

    def score(self, source: Upload, target: Upload, *, is_sheet: bool) -> Scores:
        status, reply = self.post(
            "/api/v1/verification/verify",
            # One limit serves both pictures: 1 takes the largest face of each, and 0 takes all.
            params={"limit": 0 if is_sheet else 1, "status": "true"},
            headers={"x-api-key": self.keys["api_key"]},
            files={"source_image": source.file, "target_image": target.file},
        )
        if status != 200:
            raise self._error(status, reply)
        (result,) = reply["result"]
        self.model = _model(result.get("plugins_versions")) or self.model
        return Scores(
            _found(result["source_image_face"], source),
            [_found(match, target) for match in result["face_matches"]],
        )

    def look_up_model(self) -> str | None:
        """The stock installation shows its models on a page that needs no key and no picture."""
        return _model(self.glance("/core/status", _STATUS_SECONDS).get("available_plugins"))

    def _error(self, status: int, reply: dict[str, Any]) -> Exception:
        code = reply.get("code")
        if code in (_NO_FACE, _SEVERAL_SOURCE_FACES):  # only a sheet's request can get the second
            return NoFace()
        if (status, code) == (400, 0):
            return TryAgain("compreface had an unhandled fault")
        advice = ": COMPREFACE_API_KEY or api_key must be a verification service's key"
        message = f"compreface answered {self.quoted(reply.get('message'))}"
        return ProviderError(message + advice if code in _BAD_KEY else message)


def _model(plugins: Any) -> str | None:
    if isinstance(plugins, dict) and plugins.get("calculator"):
        return f"{plugins['calculator']} with {plugins.get('detector')}"
    return None


def _found(face: dict[str, Any], picture: Upload) -> Found:
    box, (width, height) = face["box"], picture.size
    return Found(
        box["x_min"] / width,
        box["y_min"] / height,
        (box["x_max"] - box["x_min"]) / width,
        (box["y_max"] - box["y_min"]) / height,
        round(1 - float(face["similarity"]), 5) if "similarity" in face else None,
    )
