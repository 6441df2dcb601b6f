"""Many faces in one call: the sheets of Rekognition and CompreFace, through their stand-ins."""

import os

import numpy as np
import pytest

import toys
from owca_plugin import NoFace, Oracle, UsageError, load_faces
from owca_plugin.testing import CompreFaceStandIn, RekognitionStandIn
from support import blank, point_at


@pytest.fixture(params=["compreface", "rekognition"])
def name(request):
    return request.param


@pytest.fixture
def server(request, name):
    return request.getfixturevalue(f"{name}_stand_in")


@pytest.fixture
def provider(server, name):
    return Oracle(name).provider


@pytest.fixture(scope="module")
def faces():
    """Three people in turn."""
    return load_faces([toys.photo(1 + view % 3, view) for view in range(21)], "toy")


def spot(picture, box):
    """A face that our detector saw at this box, whatever the service will see there."""

    class There(toys.ToyDetector):
        def detect(self, picture):
            return [toys.Detection(box)]

    (face,) = load_faces([picture], Oracle("toy", detector=There(), cache=False))
    return face


def test_a_tile_scores_as_it_does_alone_wherever_it_lies(server, provider, faces):
    face, *others = faces
    full = provider.compare_many(face, others)
    assert (provider.faces_per_call, server.requests) == (20, 1)
    assert [distance < 0.12 for distance in full] == [n % 3 == 2 for n in range(20)]
    assert provider.compare_many(face, others[:-4:-1]) == full[:-4:-1]
    alone = [provider.compare(face, other) for other in others[:3]]
    assert full[:3] == pytest.approx(alone, abs=0.005)


def test_a_bystander_lends_no_score(provider, faces):
    """Person 1 stands at the edge of the portrait, beside person 2 or beside nobody."""
    bystander = (toys.face(1, 5, side=60), (20, 90))
    subject = (toys.face(2, side=40), (100, 100))
    box = (64, 64, 176, 176)
    beside, alone = spot(toys.scene(bystander, subject), box), spot(toys.scene(bystander), box)
    far, lacking, near = provider.compare_many(faces[0], [beside, alone, faces[3]])
    assert (far > 0.3, lacking, near < 0.12) == (True, None, True)
    assert provider.compare_many(alone, faces[:2]) == [None, None]
    for pair in [(faces[0], alone), (alone, faces[0])]:
        with pytest.raises(NoFace) as raised:
            provider.compare(*pair)
        assert raised.value.faces == (alone,)


def test_a_whole_picture_is_scored_only_if_its_face_is_large_on_the_tile(provider, faces):
    far_off = toys.scene((toys.face(1, 2), (500, 300)), size=(1000, 800))
    whole = load_faces([toys.photo(1, 1), far_off, blank()], Oracle("pixels", detector="none"))
    near, small, faceless = provider.compare_many(faces[0], whole)
    assert (near < 0.12, small, faceless) == (True, None, None)


@pytest.mark.parametrize("is_clipped", [False, True])
@pytest.mark.parametrize("tiles", [3, 10, 20])
@pytest.mark.parametrize("shift", [(0.8, 0), (-0.8, 0), (0, 1), (0, -0.9), (1, 1)])
@pytest.mark.parametrize("name", ["rekognition"])
def test_shifted_boxes_give_no_score_to_a_neighbour(provider, faces, shift, tiles, is_clipped):
    def shifted(box):
        left, top = box.left + shift[0] / 5, box.top + shift[1] / 4
        edges = left, top, left + box.width, top + box.height
        left, top, right, bottom = np.clip(edges, 0, 1) if is_clipped else edges
        return box._replace(left=left, top=top, width=right - left, height=bottom - top)

    def score(*pictures, is_sheet, honest=provider.score):
        scores = honest(*pictures, is_sheet=is_sheet)
        return scores._replace(targets=list(map(shifted, scores.targets)))

    provider.score = score
    assert provider.compare_many(faces[0], faces[1 : 1 + tiles]) == [None] * tiles


def test_the_sheets_size_changes_no_stored_answer(server, name):
    usual, single = Oracle(name).provider, Oracle(name, options={"sheet": "1"}).provider
    assert single.faces_per_call == 1
    assert (single.label, single.fingerprint()) == (name, usual.fingerprint())
    for wrong in ("0", "2.5", "many"):
        with pytest.raises(UsageError, match="whole number"):
            Oracle(name, options={"sheet": wrong})


def sheet_and_single_distances(provider, data):
    face, *others = load_faces([data / "orl/s1", data / "orl/s2"])[::3]
    return provider.compare_many(face, others), [provider.compare(face, o) for o in others]


@pytest.mark.parametrize(
    ("name", "kind"), [("rekognition", RekognitionStandIn), ("compreface", CompreFaceStandIn)]
)
def test_real_faces_score_much_the_same_on_a_sheet(name, kind, arcface, data, monkeypatch):
    with kind(arcface) as server:
        point_at(server, monkeypatch)
        sheet, single = sheet_and_single_distances(Oracle(name).provider, data)
    assert sheet == pytest.approx(single, abs=0.05)


@pytest.mark.live
@pytest.mark.parametrize(
    ("name", "key"), [("rekognition", "AWS_ACCESS_KEY_ID"), ("compreface", "COMPREFACE_API_KEY")]
)
def test_the_live_service_scores_much_the_same_on_a_sheet(name, key, data):
    if key not in os.environ:
        pytest.skip(f"needs {key}")
    sheet, single = sheet_and_single_distances(Oracle(name, cache=False).provider, data)
    assert sheet == pytest.approx(single, abs=0.05)
