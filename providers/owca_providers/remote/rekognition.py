"""Amazon Rekognition's `CompareFaces`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import cached_property
from importlib.util import find_spec
from typing import Any, ClassVar

from owca_plugin import (
    Face,
    NoFace,
    NotReady,
    Option,
    ProviderError,
    Thresholds,
    Throttled,
    TryAgain,
)
from owca_plugin.errors import missing_extra
from owca_providers.remote.service import CONNECT_SECONDS, Service
from owca_providers.remote.upload import Limits

_LIMITS = Limits(shortest_side=80, longest_side=4096, most_bytes=5_000_000)
# The first is its word for a picture with no face. None says which picture it means.
_UNUSABLE_PICTURE = (
    "InvalidParameterException",
    "InvalidImageFormatException",
    "ImageTooLargeException",
)
_THROTTLED = ("ProvisionedThroughputExceededException", "ThrottlingException")


class Rekognition(Service):
    """Amazon Rekognition, paid for by the comparison. It uses boto3's usual credentials."""

    name = "rekognition"
    options: ClassVar[Mapping[str, Option]] = {
        **Service.options,
        "region": Option(str, None, "the AWS region", changes_answers=False),
    }
    # The vendor's default line between people is a similarity of 80.
    thresholds = Thresholds(0.01, 0.2, max_duplicate=0.2, max_same_person=0.3)

    def version(self) -> str:
        """Another address may be a stand-in."""
        names = ("AWS_ENDPOINT_URL_REKOGNITION", "AWS_ENDPOINT_URL")
        return next(filter(None, map(os.environ.get, names)), "")

    def check(self) -> None:
        """Credentials aren't looked for here, since boto3 may ask the network for them."""
        if not find_spec("boto3"):
            raise missing_extra("rekognition", "rekognition")
        if not self._session.region_name:
            raise NotReady("rekognition needs a region: set AWS_DEFAULT_REGION or -o region=NAME")

    def prepare(self) -> None:
        self.check()
        if not self._session.get_credentials():
            raise NotReady("rekognition found no AWS credentials")
        self._client  # noqa: B018 - a session must not build clients on several threads at once

    def compare(self, a: Face, b: Face) -> float:
        from botocore import exceptions

        try:
            reply = self._client.compare_faces(
                SourceImage={"Bytes": _LIMITS.encode(a).data},
                TargetImage={"Bytes": _LIMITS.encode(b).data},
                SimilarityThreshold=0,  # faces under the threshold would come with no score
            )
        except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
            raise TryAgain(f"can't reach rekognition ({type(error).__name__})") from None
        except exceptions.ClientError as error:
            raise _error(error.response) from None
        if "FaceMatches" not in reply:
            raise TryAgain("rekognition's reply was cut short")
        if not reply["FaceMatches"]:
            raise NoFace(faces=(b,))
        return round(1 - float(max(reply["FaceMatches"], key=_area)["Similarity"]) / 100, 7)

    @cached_property
    def _session(self) -> Any:
        import boto3
        from botocore.exceptions import BotoCoreError

        try:
            return boto3.Session(region_name=self.settings["region"])
        except BotoCoreError as error:
            raise NotReady(f"rekognition: {error}") from None

    @cached_property
    def _client(self) -> Any:
        from botocore.config import Config

        config = Config(
            retries={"total_max_attempts": 1},  # the oracle retries, so that the cap counts all
            connect_timeout=CONNECT_SECONDS,
            read_timeout=self.settings["timeout"],
            max_pool_connections=64,
        )
        return self._session.client("rekognition", config=config)


def _area(match: dict[str, Any]) -> float:
    box = match["Face"]["BoundingBox"]
    return float(box["Width"] * box["Height"])


def _error(response: dict[str, Any]) -> Exception:
    code = response["Error"].get("Code")
    if code in _THROTTLED:
        return Throttled("rekognition is throttling requests")
    if response["ResponseMetadata"].get("HTTPStatusCode", 0) >= 500:
        return TryAgain(f"rekognition answered {code}")
    if code in _UNUSABLE_PICTURE:
        return NoFace(code)
    return ProviderError(f"rekognition answered {code}: check the AWS credentials and their rights")
