"""Finding model files, and downloading the published ones."""

from __future__ import annotations

import functools
import hashlib
import logging
import os
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from owca_plugin import NotReady
from owca_plugin.forks import Lock

logger = logging.getLogger("owca_plugin.models")

REACH_SECONDS = 10
_downloading = Lock()


@dataclass(frozen=True)
class Weights:
    """A published model file: where it is on the hub, and where it goes on this machine."""

    family: str
    role: str
    repository: str
    revision: str
    file: str
    sha256: str
    upstream_name: str

    def address(self, revision: str = "main") -> str:
        hub = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
        return f"{hub}/{self.repository}/resolve/{revision}/{self.file}"

    def home(self, models: Path | None) -> Path:
        return (models or downloads_folder()) / self.family / f"{self.role}.onnx"

    def find(self, models: Path | None) -> Path | None:
        """The file under our name or a published one."""
        home = self.home(models)
        root = home.parent.parent
        names = [self.file, self.upstream_name]
        folders = [home.parent, root / self.repository.split("/")[1], root]
        places = [home, *(folder / name for folder in folders for name in names)]
        return next(filter(Path.is_file, places), None)

    def hash(self, models: Path | None) -> str:
        """The hash of the file that is used, or of the one that a download will give."""
        path = self.find(models)
        return file_hash(path) if path else self.sha256

    def check(self, models: Path | None) -> Path:
        if path := self.find(models):
            return path
        if models:
            raise self._unavailable(f"{self.home(models)} is missing", models)
        raise NotReady(f"downloads {self.repository} on first use")

    def fetch(self, models: Path | None) -> Path:
        """The file, downloaded first if the user named no folder of their own."""
        with _downloading:
            if not models and not self.find(None):
                self._download()
        return self.check(models)

    def _download(self) -> None:
        """Take the pinned revision, or else `main`. The hash decides either way."""
        from huggingface_hub.errors import HfHubHTTPError

        if self.family == "arcface":
            logger.warning("InsightFace's buffalo_s models are for non-commercial research only")
        for revision in (self.revision, "main"):
            try:
                with _without_hub_telemetry():
                    if self._download_revision(revision):
                        return
                cause = f"the download of {self.file} has the wrong SHA-256"
            except Exception as error:  # the hub client passes on those of its HTTP library
                cause = f"can't download the {self.family} models ({type(error).__name__})"
                if not isinstance(error, HfHubHTTPError):
                    break  # the hub didn't answer at all
        raise self._unavailable(cause, None)

    def _download_revision(self, revision: str) -> bool:
        """Put the file in its place if it has the right hash, and say whether it had."""
        import huggingface_hub

        _reach(self.address(revision))
        logger.warning("downloading %s", self.address(revision))
        home = self.home(None)
        home.parent.mkdir(parents=True, exist_ok=True)
        # A folder of its own, since other processes may be downloading the same file.
        with tempfile.TemporaryDirectory(dir=home.parent) as folder:
            download = Path(
                huggingface_hub.hf_hub_download(
                    self.repository, self.file, revision=revision, local_dir=folder, token=False
                )
            )
            if is_right := file_hash(download) == self.sha256:
                download.replace(home)
        return is_right

    def _unavailable(self, cause: str, models: Path | None) -> NotReady:
        wanted = [w for w in PUBLISHED if w.family == self.family and not w.find(models)]
        steps = " and ".join(f"{w.address()} as {w.home(models)}" for w in wanted)
        return NotReady(f"{cause}: save {steps}")


def _reach(address: str) -> None:
    """Fail soon if the hub doesn't answer. The client's time-outs don't cover every hang."""
    import huggingface_hub

    outcome: Future[object] = Future()

    def ask() -> None:
        try:
            outcome.set_result(huggingface_hub.get_hf_file_metadata(address, token=False))
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()
    outcome.result(REACH_SECONDS)


@contextmanager
def _without_hub_telemetry() -> Iterator[None]:
    """The client reads its variable once, on import, so this sets the value that it read."""
    from huggingface_hub import constants

    theirs = constants.HF_HUB_DISABLE_TELEMETRY
    constants.HF_HUB_DISABLE_TELEMETRY = theirs or "HF_HUB_DISABLE_TELEMETRY" not in os.environ
    try:
        yield
    finally:
        constants.HF_HUB_DISABLE_TELEMETRY = theirs


def downloads_folder() -> Path:
    return platformdirs.user_cache_path("owca") / "models"


def file_hash(path: Path) -> str:
    status = path.stat()
    return _file_hash(path, status.st_size, status.st_mtime_ns)


@functools.cache
def _file_hash(path: Path, size: int, modified: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


YUNET = Weights(
    "sface",
    "detector",
    "opencv/face_detection_yunet",
    "3cc26e7f1014a5ee5d74a42acee58bafc9d0a310",
    "face_detection_yunet_2023mar.onnx",
    "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
    "face_detection_yunet_2023mar.onnx",
)
SFACE = Weights(
    "sface",
    "recognizer",
    "opencv/face_recognition_sface",
    "3d7082438a6e4551e840c9b2bb60b71e8da4b524",
    "face_recognition_sface_2021dec.onnx",
    "0ba9fbfa01b5270c96627c4ef784da859931e02f04419c829e83484087c34e79",
    "face_recognition_sface_2021dec.onnx",
)
SCRFD = Weights(
    "arcface",
    "detector",
    "immich-app/buffalo_s",
    "0ff1751885575e62e084dff70549ce24a11fa5dc",
    "detection/model.onnx",
    "5e4447f50245bbd7966bd6c0fa52938c61474a04ec7def48753668a9d8b4ea3a",
    "det_500m.onnx",
)
ARCFACE = Weights(
    "arcface",
    "recognizer",
    "immich-app/buffalo_s",
    "0ff1751885575e62e084dff70549ce24a11fa5dc",
    "recognition/model.onnx",
    "9cc6e4a75f0e2bf0b1aed94578f144d15175f357bdc05e815e5c4a02b319eb4f",
    "w600k_mbf.onnx",
)
PUBLISHED = (YUNET, SFACE, SCRFD, ARCFACE)
