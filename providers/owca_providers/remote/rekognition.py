"""Amazon Rekognition's `CompareFaces`."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar

from owca_plugin import NoFace, NotReady, Option, ProviderError, Thresholds, Throttled, TryAgain
from owca_plugin.errors import Refused, UsageError, missing_extra
from owca_plugin.forks import PerProcess
from owca_providers.remote.service import CONNECT_SECONDS, key_option
from owca_providers.remote.sheets import Found, Scores, SheetService
from owca_providers.remote.upload import Limits, Upload

# None of these errors says which of the two pictures it means.
_NO_FACE = "InvalidParameterException"
_REFUSED = ("InvalidImageFormatException", "ImageTooLargeException")
_THROTTLED = ("ProvisionedThroughputExceededException", "ThrottlingException")
_KEYS = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")


class Rekognition(SheetService):
    """Amazon Rekognition, paid for by the call. By default on boto3's usual credentials."""

    name = "rekognition"
    options: ClassVar[Mapping[str, Option]] = {
        **SheetService.options,
        "region": Option(str, None, "the AWS region", changes_answers=False),
        **{name: key_option("in place of boto3's usual credentials") for name in _KEYS},
    }
    limits = Limits(shortest_side=80, longest_side=4096, most_bytes=5_000_000)
    # The vendor advises a similarity of 99 to be sure of a person, and matches at 80 by default.
    # Most views of one person pass 99, so no score marks a near-copy.
    thresholds = Thresholds(0.01, 0.2, max_duplicate=0.2, max_same_person=0.3, saturates=True)

    def __init__(self, options: Mapping[str, Any] | None = None, models: Path | None = None):
        super().__init__(options, models)
        given = {name for name in _KEYS if self.settings[name]}
        if given and not given >= set(_KEYS[:2]):  # or boto3 might bill another account
            raise UsageError(f"rekognition needs both {_KEYS[0]} and {_KEYS[1]}, or neither")
        self._client = PerProcess(partial(_connect, self.settings))

    def version(self) -> str:
        """Another address may be a stand-in."""
        names = ("AWS_ENDPOINT_URL_REKOGNITION", "AWS_ENDPOINT_URL")
        return next(filter(None, map(os.environ.get, names)), "")

    def check(self) -> None:
        """Credentials aren't looked for here, since boto3 may ask the network for them."""
        _session(self.settings)

    def prepare(self) -> None:
        self._client.get()

    def score(self, source: Upload, target: Upload, *, is_sheet: bool) -> Scores:
        from botocore import exceptions

        try:
            reply = self._client.get().compare_faces(
                SourceImage={"Bytes": source.data},
                TargetImage={"Bytes": target.data},
                SimilarityThreshold=0,  # faces under the threshold would come with no score
            )
        except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
            raise TryAgain(f"can't reach rekognition ({type(error).__name__})") from None
        except exceptions.ClientError as error:
            raise _error(error.response) from None
        if "FaceMatches" not in reply:
            raise TryAgain("rekognition's reply was cut short")
        targets = [
            _found(match["Face"], round(1 - float(match["Similarity"]) / 100, 7))
            for match in reply["FaceMatches"]
        ]
        targets += map(_found, reply.get("UnmatchedFaces", []))
        return Scores(_found(reply.get("SourceImageFace", {})), targets)


@contextmanager
def _reading_settings() -> Iterator[None]:
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield
    except (BotoCoreError, ClientError, ValueError) as error:
        fault = " ".join(str(error).split())
        raise NotReady(f"rekognition can't use the AWS settings: {fault}") from None


def _session(settings: Mapping[str, Any]) -> Any:
    if not find_spec("boto3"):
        raise missing_extra("rekognition", "rekognition")
    import boto3

    with _reading_settings():
        session = boto3.Session(region_name=settings["region"], **{k: settings[k] for k in _KEYS})
        if session.region_name:
            return session
    raise NotReady("rekognition needs a region: set AWS_DEFAULT_REGION, or the option region")


def _connect(settings: Mapping[str, Any]) -> Any:
    """A client with a session of its own, since threads may share the one but not the other."""
    session = _session(settings)
    from botocore.config import Config

    config = Config(
        retries={"total_max_attempts": 1},  # the oracle retries, so that the cap counts all
        connect_timeout=CONNECT_SECONDS,
        read_timeout=settings["timeout"],
        max_pool_connections=64,
    )
    with _reading_settings():
        if credentials := session.get_credentials():
            credentials.get_frozen_credentials()  # a role or a login that has lapsed fails here
            return session.client("rekognition", config=config)
    raise NotReady(
        "rekognition found no AWS credentials: set both AWS_ACCESS_KEY_ID and "
        "AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
    )


def _found(face: dict[str, Any], distance: float | None = None) -> Found:
    """Each field of a box is optional. A face with no place lies on no tile."""
    box = face.get("BoundingBox", {})
    left, top, width, height = (box.get(k, math.nan) for k in ("Left", "Top", "Width", "Height"))
    return Found(left, top, width, height, distance)


def _error(response: dict[str, Any]) -> Exception:
    code = response["Error"].get("Code")
    if code in _THROTTLED:
        return Throttled("rekognition is throttling requests")
    if response["ResponseMetadata"].get("HTTPStatusCode", 0) >= 500:
        return TryAgain(f"rekognition answered {code}")
    if code in _REFUSED:
        return Refused(f"rekognition refused a picture ({code})")
    if code == _NO_FACE:
        return NoFace()
    return ProviderError(f"rekognition answered {code}: check the AWS credentials and their rights")
