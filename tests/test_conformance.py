"""Every provider of ours keeps the contract, the remote ones against loopback servers."""

import base64
import json
import random

import pytest

from owca_plugin import NoFace, Oracle, ProviderError
from owca_plugin.testing import check_provider
from owca_plugin.testing.server import Reply, StandIn
from support import blank, encoded, some_of_orl


class RekognitionStandIn(StandIn):
    throttled_reply = Reply(400, {"__type": "ProvisionedThroughputExceededException"})
    error_reply = Reply(500, {"__type": "InternalServerError"})

    def __init__(self, scorer):
        super().__init__()
        self.scorer = scorer

    def answer(self, request):
        assert request.headers["X-Amz-Target"] == "RekognitionService.CompareFaces"
        if "Credential=known/" not in request.headers["Authorization"]:
            return Reply(400, {"__type": "UnrecognizedClientException"})
        asked = json.loads(request.body)
        pair = [base64.b64decode(asked[side]["Bytes"]) for side in ("SourceImage", "TargetImage")]
        if not all(picture.startswith((b"\xff\xd8", b"\x89PNG")) for picture in pair):
            return Reply(400, {"__type": "InvalidImageFormatException"})
        try:
            similarity = 100 * (1 - self.scorer.compare(*pair))
        except NoFace:
            return Reply(400, {"__type": "InvalidParameterException"})
        matches = [
            {"Similarity": score, "Face": {"BoundingBox": {"Width": side, "Height": side}}}
            for score, side in [(99.9, 0.1), (similarity, 0.5)]  # a bystander can score best
            if score >= asked.get("SimilarityThreshold", 80)
        ]
        return Reply(200, {"FaceMatches": matches, "UnmatchedFaces": []})


@pytest.fixture
def rekognition(arcface, monkeypatch):
    with RekognitionStandIn(arcface) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.address)
        monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "known")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
        yield server


@pytest.mark.parametrize(
    "name", ["sface", "arcface", "pixels", "facepp", "compreface", "rekognition"]
)
def test_picture_providers(request, data, name):
    if name in ("facepp", "compreface", "rekognition"):
        request.getfixturevalue(name)
    same = data / "orl/s2/1.pgm", data / "orl/s2/2.pgm"
    check_provider(name, same=same, other=data / "orl/s1/1.pgm", faceless=encoded(blank()))


@pytest.mark.parametrize("name", ["cosine", "euclidean"])
def test_vector_providers(name):
    check_provider(name, same=([1, 0.1], [1, 0.2]), other=[0, 1])


@pytest.mark.parametrize(
    ("provider", "fault"),
    [
        (lambda a, b: 1 / abs(a[0] - b[0]), "isn't nearest"),
        (lambda a, b: abs(a[0] - b[0]) + random.random(), "other distances"),
    ],
)
def test_the_check_fails_a_bad_provider(provider, fault):
    with pytest.raises(AssertionError, match=fault):
        check_provider(provider, same=([0], [1]), other=[9])


@pytest.mark.parametrize("name", ["compreface", "rekognition"])
def test_the_cap_counts_every_attempt(request, data, owca, tmp_path, name):
    server = request.getfixturevalue(name)
    server.fault_rate = 0.3
    job = (
        "select",
        some_of_orl(data, tmp_path),
        "--provider",
        name,
        "--threshold",
        0.1,
        "--no-cache",
    )
    assert (owca(*job, "--max-calls", 25).status, server.requests) == (3, 25)
    assert owca(*job, "--json").json["counts"]["kept"] <= 20


@pytest.mark.parametrize(
    ("name", "variable"),
    [("compreface", "COMPREFACE_API_KEY"), ("rekognition", "AWS_ACCESS_KEY_ID")],
)
def test_a_bad_key_stops_at_once_and_is_not_shown(request, portraits, monkeypatch, name, variable):
    server = request.getfixturevalue(name)
    monkeypatch.setenv(variable, "hunter2")
    with pytest.raises(ProviderError) as raised:
        Oracle(name).compare(*portraits[0][:2])
    assert (server.requests, "hunter2" in str(raised.value)) == (1, False)
