import os

import pytest
from hypothesis import settings

from owca_plugin import Oracle, load_faces
from owca_plugin.testing import CompreFaceStandIn
from postgres_server import postgres, postgres_server  # noqa: F401
from support import ROOT, SHARED, point_at, run_cli, some_of_orl

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=80, database=None)
settings.load_profile("seeded")

FOREIGN_SETTINGS = ("OWCA_", "FACEPP_", "COMPREFACE_", "AWS_", "PYTEST_ADDOPTS")


@pytest.fixture(scope="session", autouse=True)
def environment(tmp_path_factory, pytestconfig):
    """One cache for the session, and none of the developer's keys or settings."""
    with pytest.MonkeyPatch.context() as patch:
        if pytestconfig.option.markexpr != "live":
            for name in [name for name in os.environ if name.startswith(FOREIGN_SETTINGS)]:
                patch.delenv(name)
        patch.setenv("OWCA_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("OWCA_MODELS", str(SHARED / "models"))
        patch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=os.pathsep)  # for the toys
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("no_skips"):
        report.outcome = "failed"
    return report


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail any test that would be skipped")


@pytest.fixture(scope="session")
def data():
    if not (SHARED / "data").is_dir():
        pytest.skip("needs real faces and models in ../shared (see docs/development.md)")
    return SHARED / "data"


@pytest.fixture(scope="session")
def arcface(data):
    return Oracle("arcface")


@pytest.fixture
def facepp_scorer(arcface):
    return arcface


@pytest.fixture
def rekognition_scorer():
    return "toy"


@pytest.fixture
def compreface_scorer():
    return "toy"


@pytest.fixture
def facepp(facepp_stand_in):
    return facepp_stand_in


@pytest.fixture
def job(data, tmp_path):
    """A small paid run: 40 pictures in two blocks."""
    options = "--provider facepp --detector none --strategy paper --json"
    return ("select", some_of_orl(data, tmp_path / "in"), *options.split())


@pytest.fixture
def compreface(arcface, monkeypatch):
    with CompreFaceStandIn(arcface) as server:
        point_at(server, monkeypatch)
        yield server


@pytest.fixture(scope="session")
def orl_faces(data):
    return load_faces(data / "orl")


@pytest.fixture(scope="session")
def portraits(data):
    """Photos that show one face: four of each of eight people."""
    by_source = {}
    for face in load_faces(data / "wild"):
        by_source.setdefault(face.source, []).append(face)
    people = {}
    for source, faces in by_source.items():
        if len(faces) == 1:
            people.setdefault(faces[0].folder, []).append(data / "wild" / source)
    return [photos[:4] for photos in people.values() if len(photos) >= 4][:8]


@pytest.fixture
def owca(capfd):
    return lambda *arguments: run_cli(capfd, arguments)
