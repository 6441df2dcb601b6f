"""`owca serve` as a real process, in front of a CompreFace stand-in."""

import base64
import csv
import http.client
import subprocess
import time
import types
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import av
import pytest
import requests
import urllib3.contrib
from PIL import Image

from owca_plugin.testing import CompreFaceStandIn
from owca_plugin.testing.server import Reply
from support import OWCA, blank, collage, encoded

ROUTES = "/api/v1/recognition"
KEY = CompreFaceStandIn.api_key


class Client:
    def __init__(self, url):
        self.url = url

    def post(self, picture, *, key=KEY, name="frame.jpg", route="recognize", **query):
        files, headers = {"file": (name, picture)}, {"x-api-key": key}
        return requests.post(
            f"{self.url}{ROUTES}/{route}", params=query, files=files, headers=headers
        )

    def names(self, picture, **options):
        return [
            face["subjects"][0]["subject"]
            for face in self.post(picture, **options).json()["result"]
        ]


@pytest.fixture
def start(compreface, tmp_path):
    with ExitStack() as stack:

        def start_server(*options):
            command = [
                *OWCA,
                "serve",
                "--upstream",
                compreface.address,
                "--port",
                "0",
                "--cache",
                tmp_path,
            ]
            process = subprocess.Popen(
                [*command, *map(str, options)], stderr=subprocess.PIPE, text=True
            )
            stack.enter_context(process)
            stack.callback(process.terminate)
            line = process.stderr.readline()
            assert line.startswith("Listening on http://127.0.0.1:"), line
            return Client(line.split()[-1])

        yield start_server


@pytest.fixture
def pictures(compreface, portraits):
    """Of two people whom the backend knows, and of one whom it doesn't."""
    ann, bob, stranger = (photos[0].read_bytes() for photos in portraits[:3])
    for name, picture in [("ann", ann), ("bob", bob)]:
        Client(compreface.address).post(picture, route="faces", subject=name)
    return ann, bob, stranger


def test_the_vendors_sdk_changes_only_its_url(start, compreface, portraits, monkeypatch):
    # The SDK pins a requests-toolbelt that imports this module, which urllib3 has dropped.
    monkeypatch.setattr(urllib3.contrib, "appengine", types.ModuleType("appengine"), raising=False)
    from compreface import CompreFace

    host, port = start().url.rsplit(":", 1)
    service, photo = CompreFace(host, port).init_face_recognition(KEY), portraits[0][0].read_bytes()
    assert service.get_face_collection().add(photo, "ann")["subject"] == "ann"
    assert service.get_subjects().list() == {"subjects": ["ann"]}
    first, second = service.recognize(photo), service.recognize(photo)
    assert (first["result"][0]["subjects"][0]["subject"], first, compreface.recognitions) == (
        "ann",
        second,
        1,
    )
    service.get_face_collection().delete_all("ann")
    assert service.recognize(photo)["result"][0]["subjects"] == []


def test_double_takes_chunked_uploads_and_json_bodies(start, compreface, pictures):
    url = f"{start().url}{ROUTES}/recognize?face_plugins=undefined&det_prob_threshold=0.8"
    body, content_type = urllib3.encode_multipart_formdata({"file": ("a.jpg", pictures[0])})
    headers = {"x-api-key": KEY}
    replies = [
        requests.post(
            url, iter([body[:999], body[999:]]), headers=headers | {"Content-Type": content_type}
        )
        for _ in range(2)
    ]
    replies.append(
        requests.post(url, json={"file": base64.b64encode(pictures[0]).decode()}, headers=headers)
    )
    assert [reply.json() for reply in replies] == [replies[0].json()] * 3
    assert compreface.recognitions == 1


def test_a_reused_answer_has_this_pictures_boxes_for_every_face(
    start, compreface, portraits, pictures
):
    ann, bob = (Image.open(photos[0]) for photos in portraits[:2])
    client = start()
    client.post(encoded(collage((640, 480), (ann, (0, 0)), (bob, (300, 200)))))
    moved = encoded(
        collage(
            (640, 480), (ann.resize((200, 200)), (420, 30)), (bob.resize((320, 320)), (20, 150))
        )
    )
    ours = client.post(moved).json()["result"]
    assert compreface.recognitions == 1
    theirs = Client(compreface.address).post(moved).json()["result"]
    assert [face["subjects"][0]["subject"] for face in ours] == ["bob", "ann"]
    assert [face["box"] for face in ours] == [pytest.approx(face["box"], abs=15) for face in theirs]


def test_nobody_gets_what_the_backend_would_refuse_or_would_say_differently(
    start, compreface, portraits, pictures
):
    client, ann = start(), pictures[0]
    client.post(ann)
    assert client.post(ann, key="another").json()["code"] == 10
    assert client.post(ann, name="frame.txt").json()["code"] == 21
    assert client.names(ann, prediction_count=2) == ["ann"]
    sideways = encoded(Image.open(portraits[0][0]).rotate(90))
    for picture, query in [
        (sideways, {}),
        (encoded(blank()), {}),
        (b"junk", {}),
        (ann, {"face_plugins": "age,mask"}),
    ]:
        before = compreface.recognitions
        direct = Client(compreface.address).post(picture, **query)
        for reply in (client.post(picture, **query), client.post(picture, **query)):
            assert (reply.status_code, reply.json()) == (direct.status_code, direct.json())
        assert compreface.recognitions == before + 3


def test_nothing_is_reused_when_the_backend_saw_more_faces(start, compreface, pictures):
    reply = Client(compreface.address).post(pictures[0]).json()
    corner = {"x_min": 0, "y_min": 0, "x_max": 20, "y_max": 20}
    compreface.fail_next(
        Reply(200, {"result": [*reply["result"], {"box": corner, "subjects": []}]})
    )
    client = start()
    assert [len(client.post(pictures[0]).json()["result"]) for _ in range(2)] == [2, 1]
    assert compreface.recognitions == 2


def test_a_weak_answer_expires_sooner(start, compreface, pictures):
    client = start("--weak-ttl", 0.05)
    for picture in 2 * [pictures[0], pictures[2]]:
        client.post(picture)
        time.sleep(0.06)
    assert compreface.recognitions == 3


def test_the_monthly_cap_refuses_new_faces_and_still_answers_known_ones(start, pictures):
    client = start("--monthly-calls", 1)
    assert [client.post(picture).status_code for picture in (*pictures[:2], pictures[0])] == [
        200,
        429,
        200,
    ]
    assert start("--monthly-calls", 1).post(pictures[0]).json().keys() == {"message", "code"}


def test_limits_health_metrics_and_privacy(start, pictures, tmp_path):
    client = start()
    too_large = client.post(bytes(21_000_000))
    assert (too_large.status_code, too_large.json().keys()) == (413, {"message", "code"})
    assert client.names(pictures[0]) == client.names(pictures[0]) == ["ann"]
    assert requests.get(f"{client.url}/healthz").json() == {"status": "ok"}
    assert (
        'owca_recognize_total{outcome="reused"} 1.0' in requests.get(f"{client.url}/metrics").text
    )
    assert list(tmp_path.iterdir()) == []


def test_it_forwards_only_to_its_upstream(start, compreface, arcface):
    with CompreFaceStandIn(arcface) as other:
        connection = http.client.HTTPConnection(start().url.removeprefix("http://"))
        compreface.fail_next(Reply(302, b"", {"Location": other.address}))
        statuses = []
        for target in ("/", f"{other.address}/x", other.address.removeprefix("http:") + "/x"):
            connection.request("GET", target)
            with connection.getresponse() as reply:
                statuses.append((reply.status, reply.read())[0])
        assert (statuses, other.requests, compreface.requests) == ([302, 404, 404], 0, 3)


def test_every_request_is_answered_while_the_upstream_dies_and_returns(
    start, compreface, arcface, pictures
):
    client = start("--ttl", 0)

    def burst():
        with ThreadPoolExecutor(16) as threads:
            replies = list(threads.map(client.post, 16 * pictures))
        return {(reply.status_code, *sorted(reply.json())) for reply in replies}

    assert burst() == {(200, "result")}
    compreface.__exit__()
    assert burst() == {(502, "code", "message")}
    with CompreFaceStandIn(arcface, port=int(compreface.address.rpartition(":")[2])):
        assert burst() == {(200, "result")}


def test_every_frame_of_the_signers(start, compreface, data):
    with (data / "video/signers.csv").open() as file:
        signers = {row["clip"]: row["person"].replace("p4", "p1") for row in csv.DictReader(file)}
    client, sent, enrolled = start(), 0, set()
    clips = {}
    for clip, signer in signers.items():
        with av.open(data / "video/signers" / clip) as video:
            clips[clip] = [encoded(frame.to_image()) for frame in video.decode(video=0)]
        if client.post(clips[clip][0], route="faces", subject=signer).status_code == 201:
            enrolled.add(signer)
    assert enrolled == set(signers.values())
    for clip, frames in clips.items():
        faces = [
            face for frame in frames for face in client.post(frame).json().get("result", [])[:1]
        ]
        names = {s["subject"] for face in faces for s in face["subjects"] if s["similarity"] >= 0.6}
        assert names == {signers[clip]}
        sent += len(frames)
    assert sent >= 20 * compreface.recognitions


def test_a_limit_is_left_to_the_backend(start, portraits, pictures):
    client = start()
    both = collage((500, 250), (portraits[0][0], (0, 0)), (portraits[1][0], (250, 0)))
    counts = [len(client.names(picture, limit=1)) for picture in (*pictures[:2], encoded(both))]
    assert counts == [1, 1, 1]


def test_an_outage_spends_none_of_the_month(start, compreface, pictures):
    client = start("--monthly-calls", 2)
    compreface.__exit__()
    assert {client.post(pictures[0]).status_code for _ in range(4)} == {502}
