"""What the three remote providers share, and what is peculiar to Rekognition and CompreFace."""

import base64
import io
import json
import multiprocessing
import pickle
import traceback

import numpy as np
import pytest
from PIL import Image, ImageCms, PngImagePlugin

import toys
from owca_plugin import (
    NoFace,
    NotReady,
    Oracle,
    OwcaError,
    ProviderError,
    UsageError,
    load_faces,
    select,
)
from owca_plugin.testing.server import Reply
from support import ROOT, blank, encoded

SERVICES = ["facepp", "compreface", "rekognition"]
SECRET = b"48.8584N 2.2945E"


@pytest.fixture
def facepp_scorer():
    return "toy"


@pytest.fixture(params=SERVICES)
def name(request):
    return request.param


@pytest.fixture
def server(request, name):
    return request.getfixturevalue(f"{name}_stand_in")


def pictures_sent(server):
    """A list that fills with each picture that the server is sent."""
    pictures, answer = [], server.answer

    def noting(request):
        if "X-Amz-Target" in request.headers:
            sides = [v for v in json.loads(request.body).values() if isinstance(v, dict)]
            pictures.extend(base64.b64decode(side["Bytes"]) for side in sides)
        else:
            pictures.extend(data for field, data in request.form().items() if "image" in field)
        return answer(request)

    server.answer = noting
    return pictures


def with_metadata(image, format):
    exif, text = Image.Exif(), PngImagePlugin.PngInfo()
    exif[270] = SECRET.decode()
    text.add_text("Comment", SECRET.decode())
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes() + SECRET
    extras = {"exif": exif, "xmp": SECRET, "comment": SECRET, "icc_profile": profile}
    return encoded(image, format, pnginfo=text, **extras) + SECRET


@pytest.mark.parametrize("detector", [None, "toy"])
def test_only_pixels_are_sent(server, name, detector):
    sent = pictures_sent(server)
    small, large = toys.photo(1), toys.photo(1, 1, side=600)
    for formats in [("JPEG", "PNG"), ("PNG", "JPEG")]:
        files = map(with_metadata, (small, large), formats)
        assert Oracle(name, detector=detector).compare(*files) < 0.15
    assert len(sent) == 4
    for picture in sent:
        image = Image.open(io.BytesIO(picture))
        image.load()
        assert SECRET not in picture
        assert [key for key in image.info if not key.startswith("jfif")] == []


def test_a_small_picture_is_sent_pixel_for_pixel(server, name):
    sent, files = pictures_sent(server), [encoded(toys.photo(person)) for person in (1, 2)]
    Oracle(name).compare(*files)

    def pixels(pictures):
        return {np.asarray(Image.open(io.BytesIO(picture))).tobytes() for picture in pictures}

    assert pixels(sent) == pixels(files)


def _answer_all(provider, pairs, expected):
    assert [provider.compare(*pair) for pair in pairs] == expected


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_children_get_their_own_answers(server, name):
    faces = load_faces([toys.photo(1 + n % 3, n) for n in range(9)], "toy")
    provider = Oracle(name).provider
    shares = [[(faces[child], face) for face in faces[3:]] for child in range(3)]
    expected = [[provider.compare(*pair) for pair in pairs] for pairs in shares]
    server.latency = 0.01
    children = [
        multiprocessing.get_context("fork").Process(target=_answer_all, args=(provider, *work))
        for work in zip(shares, expected, strict=True)
    ]
    for child in children:
        child.start()
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0, 0, 0]


def test_a_used_provider_pickles_without_its_keys(server, name):
    faces, provider = load_faces([toys.photo(1), toys.photo(2)], "toy"), Oracle(name).provider
    distance, pickled = provider.compare(*faces), pickle.dumps(provider)
    assert pickle.loads(pickled).compare(*faces) == distance
    keys = [value for variable, value in server.environment.items() if "KEY" in variable]
    assert keys
    assert not any(key.encode() in pickled for key in keys)


KEY_OPTIONS = {
    "FACEPP_API_KEY": "api_key",
    "FACEPP_API_SECRET": "api_secret",
    "COMPREFACE_API_KEY": "api_key",
    "AWS_ACCESS_KEY_ID": "aws_access_key_id",
    "AWS_SECRET_ACCESS_KEY": "aws_secret_access_key",
}


@pytest.fixture
def keys(server, monkeypatch):
    """The stand-in's keys as options. The environment has another account's."""
    variables = KEY_OPTIONS.keys() & server.environment.keys()
    for variable in variables:
        monkeypatch.setenv(variable, "someone-elses")
    return {KEY_OPTIONS[variable]: server.environment[variable] for variable in variables}


def test_a_key_given_in_code_is_used_and_never_shown(name, keys, tmp_path, caplog):
    caplog.set_level("DEBUG", "owca_plugin")
    pair, stored = (toys.photo(1), toys.photo(1, 1)), tmp_path / "stored"
    with Oracle(name, options=keys, cache=stored, record=stored / "recording") as oracle:
        assert oracle.compare(*pair) < 0.12
    provider, plain = oracle.provider, Oracle(name).provider
    assert (provider.label, provider.fingerprint()) == (plain.label, plain.fingerprint())
    shown = repr([oracle, provider, vars(provider), caplog.text]).encode()
    shown += b"".join(path.read_bytes() for path in stored.rglob("*") if path.is_file())
    assert not any(key.encode() in shown for key in keys.values())
    worker = pickle.loads(pickle.dumps(Oracle(name, options=keys, cache=False)))
    assert worker.compare(*pair) < 0.12


def test_a_wrong_key_given_in_code_is_not_shown(server, name, keys):
    for wrong in ("hunter2", "hunter2\nsecond line", "hunter2€", b"hunter2", "", None):
        with pytest.raises(OwcaError) as raised:
            Oracle(name, options=dict.fromkeys(keys, wrong)).compare(toys.photo(1), toys.photo(2))
        assert "hunter2" not in "".join(traceback.format_exception(raised.value))


def test_half_of_an_aws_key_is_refused():
    with pytest.raises(UsageError, match="needs both"):
        Oracle("rekognition", options={"aws_secret_access_key": "half"})


def test_a_plain_function_pickles_as_a_provider():
    provider = pickle.loads(pickle.dumps(Oracle(toys.distance, fingerprint="2").provider))
    assert provider.label == "distance 2"
    assert provider.compare(*load_faces([toys.photo(1), toys.photo(1, 1)], "toy")) < 0.12


@pytest.mark.parametrize(
    ("name", "variable"),
    [("compreface", "COMPREFACE_API_KEY"), ("rekognition", "AWS_ACCESS_KEY_ID")],
)
def test_a_bad_key_stops_at_once_and_is_not_shown(server, monkeypatch, name, variable):
    monkeypatch.setenv(variable, "hunter2")
    with pytest.raises(ProviderError) as raised:
        Oracle(name).compare(toys.photo(1), toys.photo(2))
    assert (server.requests, "hunter2" in str(raised.value)) == (1, False)


@pytest.mark.parametrize("name", ["compreface", "rekognition"])
def test_the_cap_counts_every_attempt(server, owca, tmp_path, name):
    server.fault_rate = 0.3
    job = ("select", toys.album(tmp_path, 8, 3), "--provider", name, *toys.TOY_PARTS, "--no-cache")
    job += ("--threshold", 0.1)
    assert (owca(*job, "--max-calls", 6).status, server.requests) == (3, 6)
    assert owca(*job, "--json").json["counts"]["kept"] == 8


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"AWS_SECRET_ACCESS_KEY": ""}, "AWS_SECRET_ACCESS_KEY"),
        ({"AWS_ACCESS_KEY_ID": ""}, "AWS_ACCESS_KEY_ID"),
        ({"AWS_PROFILE": "nobody"}, "nobody"),
        ({"AWS_DEFAULT_REGION": "us east"}, "us east"),
        ({"AWS_ENDPOINT_URL_REKOGNITION": "nowhere"}, "nowhere"),
    ],
)
def test_faulty_aws_settings_get_one_line(
    rekognition_stand_in, monkeypatch, tmp_path, settings, words
):
    files = dict.fromkeys(["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"], str(tmp_path / "no"))
    for variable, value in (files | settings).items():
        monkeypatch.setenv(variable, value)
    with pytest.raises(NotReady, match=words) as raised:
        Oracle("rekognition").compare(toys.photo(1), toys.photo(2))
    assert ("\n" in str(raised.value), rekognition_stand_in.requests) == (False, 0)


@pytest.mark.parametrize("fault", ["InvalidImageFormatException", "ImageTooLargeException"])
def test_a_picture_that_rekognition_refuses_is_not_stored_as_faceless(rekognition_stand_in, fault):
    pair = toys.photo(1), toys.photo(1, 1)
    rekognition_stand_in.fail_next(Reply(400, {"__type": fault}))
    with pytest.raises(NoFace, match="refused"):
        Oracle("rekognition").compare(*pair)
    assert Oracle("rekognition").compare(*pair) < 0.12


def test_a_first_release_no_face_from_rekognition_is_checked_once(
    rekognition_stand_in, monkeypatch
):
    good, wall = (toys.photo(1), toys.photo(1, 1)), (toys.photo(2), blank())
    with monkeypatch.context() as then:  # a refused picture was stored as if it had no face
        then.setattr("owca_plugin.oracle.stores.validity.MISTOOK_NO_FACE", set())
        rekognition_stand_in.fail_next(*[Reply(400, {"__type": "InvalidParameterException"})] * 3)
        for pair in (good, wall):
            with pytest.raises(NoFace):
                Oracle("rekognition").compare(*pair)
    for cap in (None, 0):
        assert Oracle("rekognition", max_calls=cap).compare(*good) < 0.12
        with pytest.raises(NoFace, match="the second picture"):
            Oracle("rekognition", max_calls=cap).compare(*wall)


def test_comprefaces_limits():
    assert Oracle("compreface").threshold("same_person") == 0.1
    assert Oracle("compreface", guide="none").threshold("same_person") == 0.019
    with pytest.raises(UsageError, match=r"at most 0\.1 here"):
        Oracle("compreface").threshold("duplicate", 0.11)


def test_a_recording_replays_on_the_limits_that_it_was_made_with():
    """owca 0.2.0 recorded this job, at a threshold that is now refused."""
    recording = ROOT / "fixtures/compreface-0.2.0.jsonl"
    oracle = Oracle("compreface", detector="toy", guide="toy", replay=recording)
    result = select(ROOT / "fixtures/format-1/photos", oracle, threshold=0.2)
    assert [face.id for face in result.kept] == ["s1/2.png", "s2/1.png", "s3/3.png"]
    assert oracle.threshold("same_person") == 0.019


def test_scores_do_not_outlive_comprefaces_model(compreface_stand_in, tmp_path):
    server, pair, tape = compreface_stand_in, (toys.photo(1), toys.photo(2)), tmp_path / "tape"
    first, facenet = Oracle("compreface").compare(*pair), server.model
    server.model = "insightface.Calculator"
    with Oracle("compreface", record=tape) as oracle:
        second = oracle.compare(*pair)
    assert (second != first, server.requests) == (True, 2)
    assert Oracle("compreface", max_calls=0).compare(*pair) == second
    assert Oracle("compreface", replay=tape).compare(*pair) == second
    server.model = facenet
    assert (Oracle("compreface").compare(*pair), server.requests) == (first, 2)


def test_unnamed_scores_hold_until_a_reply_names_a_second_model(compreface_stand_in, monkeypatch):
    server, photos = compreface_stand_in, [toys.photo(person) for person in range(4)]
    monkeypatch.setattr(type(Oracle("compreface").provider), "look_up_model", lambda _: None)
    box = {"box": {"x_min": 24, "y_min": 24, "x_max": 136, "y_max": 136}}
    unnamed = {"source_image_face": box, "face_matches": [box | {"similarity": 0.25}]}
    server.fail_next(Reply(200, {"result": [unnamed]}))
    oracle = Oracle("compreface")
    oracle.compare(*photos[:2])
    oracle.compare(*photos[1:3])
    assert (Oracle("compreface").compare(*photos[:2]), server.requests) == (0.75, 2)
    server.model = "insightface.Calculator"
    oracle.compare(*photos[2:])
    assert (Oracle("compreface").compare(*photos[:2]) != 0.75, server.requests) == (True, 4)
