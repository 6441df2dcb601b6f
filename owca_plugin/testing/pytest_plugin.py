"""pytest fixtures. Every pytest run on the machine loads this, so it imports nothing heavy."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeVar

import pytest

if TYPE_CHECKING:
    from collections.abc import Iterator
    from pathlib import Path

    from owca_plugin.oracle.oracle import Oracle, ProviderLike
    from owca_plugin.testing.compreface import CompreFaceStandIn
    from owca_plugin.testing.facepp import FaceppStandIn
    from owca_plugin.testing.rekognition import RekognitionStandIn
    from owca_plugin.testing.replay import Replay
    from owca_plugin.testing.service import FaceService

S = TypeVar("S", bound="FaceService")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("owca").addoption(
        "--owca-record",
        action="store_true",
        help="ask the real providers in tests that use owca_replay, and record their answers",
    )


@pytest.fixture
def owca_replay(
    request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch, tmp_path: Path
) -> Iterator[Replay]:
    """During the test, every `Oracle` answers from the recording beside the test."""
    from owca_plugin.testing.replay import Replay, recording_path

    path = recording_path(request.path, request.node.nodeid)
    # A draft, so that a run that fails leaves the old recording alone.
    draft = tmp_path / "owca-recording.jsonl" if request.config.getoption("owca_record") else None
    monkeypatch.setenv("OWCA_RECORD", str(draft or ""))
    monkeypatch.setenv("OWCA_REPLAY", "" if draft else str(path))
    replay, failures = Replay(path, draft), request.session.testsfailed
    with replay.watching():
        yield replay
    if request.session.testsfailed == failures or not path.exists():
        replay.keep_draft()


@pytest.fixture
def facepp_scorer() -> Oracle | ProviderLike:
    """What `facepp_stand_in` scores with. Override it to choose another provider."""
    return "sface"


@pytest.fixture
def facepp_stand_in(
    facepp_scorer: Oracle | ProviderLike, monkeypatch: pytest.MonkeyPatch, tmp_path: Path
) -> Iterator[FaceppStandIn]:
    """A Face++ stand-in on loopback, with the environment pointed at it and at an empty cache."""
    from owca_plugin.testing.facepp import FaceppStandIn

    yield from _serving(FaceppStandIn(facepp_scorer), monkeypatch, tmp_path)


@pytest.fixture
def rekognition_scorer() -> Oracle | ProviderLike:
    """What `rekognition_stand_in` scores with. Override it to choose another provider."""
    return "sface"


@pytest.fixture
def rekognition_stand_in(
    rekognition_scorer: Oracle | ProviderLike, monkeypatch: pytest.MonkeyPatch, tmp_path: Path
) -> Iterator[RekognitionStandIn]:
    """A Rekognition stand-in, with the environment pointed at it and at an empty cache."""
    from owca_plugin.testing.rekognition import RekognitionStandIn

    yield from _serving(RekognitionStandIn(rekognition_scorer), monkeypatch, tmp_path)


@pytest.fixture
def compreface_scorer() -> Oracle | ProviderLike:
    """What `compreface_stand_in` scores with. Override it to choose another provider."""
    return "sface"


@pytest.fixture
def compreface_stand_in(
    compreface_scorer: Oracle | ProviderLike, monkeypatch: pytest.MonkeyPatch, tmp_path: Path
) -> Iterator[CompreFaceStandIn]:
    """A CompreFace stand-in, with the environment pointed at it and at an empty cache."""
    from owca_plugin.testing.compreface import CompreFaceStandIn

    yield from _serving(CompreFaceStandIn(compreface_scorer), monkeypatch, tmp_path)


def _serving(server: S, monkeypatch: pytest.MonkeyPatch, folder: Path) -> Iterator[S]:
    with server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("OWCA_CACHE", str(folder / "owca-cache"))
        yield server
