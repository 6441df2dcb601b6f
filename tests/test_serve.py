"""`owca serve` as a real process, in front of a CompreFace stand-in."""

import base64
import gzip
import http.client
import json
import re
import resource
import socket
import subprocess
import sys
import threading
import time
import types
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path

import av
import pytest
import requests
import urllib3.contrib
from PIL import Image

import toys
from owca_plugin.testing import CompreFaceStandIn
from owca_plugin.testing.server import Reply
from support import OWCA, ROOT, blank, collage, encoded, wait_until

ROUTES = "/api/v1/recognition"
KEY = CompreFaceStandIn.api_key
MB = 1_000_000
PATIENCE = 45
"""Seconds after which a reply counts as never coming. The server itself waits longer."""


def picture_of(person, view=0, side=112):
    return encoded(toys.photo(person, view, side))


ANN, BOB, STRANGER = map(picture_of, (1, 2, 3))


class Backend(CompreFaceStandIn):
    """It hangs while `answering` is clear, and describes any body that isn't a form or JSON."""

    def __post_init__(self):
        super().__post_init__()
        self.answering = threading.Event()
        self.answering.set()

    def answer(self, request):
        self.answering.wait()
        self.last = request
        if request.body and request.headers.get_content_maintype() == "text":
            return Reply(200, {"checksum": zlib.crc32(request.body)})
        return super().answer(request)


class Client:
    def __init__(self, url, process=None):
        self.url, self.process = url, process
        self.address = ("127.0.0.1", int(url.rpartition(":")[2]))

    def post(self, picture, *, key=KEY, name="frame.jpg", route="recognize", **query):
        url, files = f"{self.url}{ROUTES}/{route}", {"file": (name, picture)}
        headers = {"x-api-key": key}
        return requests.post(url, params=query, files=files, headers=headers, timeout=PATIENCE)

    def send(self, body):
        return requests.post(f"{self.url}{ROUTES}/recognize", body, timeout=PATIENCE)

    def names(self, picture, **options):
        faces = self.post(picture, **options).json()["result"]
        return [face["subjects"][0]["subject"] for face in faces]

    def get(self, path):
        return requests.get(self.url + path, timeout=PATIENCE)

    def metric(self, name):
        return float(re.search(f"\n{re.escape(name)} (.*)", self.get("/metrics").text)[1])

    def begin_upload(self, length, start=b""):
        """A connection on which the server has taken up a request whose body is still to come."""
        connection = socket.create_connection(self.address, PATIENCE)
        head = f"POST {ROUTES}/recognize HTTP/1.1\r\nHost: owca\r\nContent-Length: {length}\r\n"
        connection.sendall(f"{head}Expect: 100-continue\r\n\r\n".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 100")
        connection.sendall(start)
        return connection


def reply_on(connection):
    with http.client.HTTPResponse(connection) as reply:
        reply.begin()
        return reply.status, json.load(reply)


@pytest.fixture
def backend():
    """It knows Ann and Bob."""
    with Backend("toy") as server:
        for name, picture in [("ann", ANN), ("bob", BOB)]:
            Client(server.address).post(picture, route="faces", subject=name)
        yield server
        server.answering.set()


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start(backend, stack, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))

    def start_server(*options, upstream=backend.address, provider="toy", before="true"):
        command = [*OWCA, "serve", "--upstream", upstream, "--port", 0, "--provider", provider]
        shell = ["sh", "-c", f'{before} && exec "$@"', "sh"]
        arguments = [*shell, *map(str, [*command, "--cache", tmp_path, *options])]
        process = subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True)
        stack.enter_context(process)
        stack.callback(process.kill)
        line = process.stderr.readline()
        assert line.startswith("Listening on http://127.0.0.1:"), line
        return Client(line.split()[-1], process)

    return start_server


@pytest.fixture
def clients(backend):
    with ThreadPoolExecutor(100) as threads:
        yield threads
        backend.answering.set()


def test_the_vendors_sdk_changes_only_its_url(start, backend, monkeypatch):
    # The SDK pins a requests-toolbelt that imports this module, which urllib3 has dropped.
    monkeypatch.setattr(urllib3.contrib, "appengine", types.ModuleType("appengine"), raising=False)
    from compreface import CompreFace

    service = CompreFace(*start().url.rsplit(":", 1)).init_face_recognition(KEY)
    assert service.get_face_collection().add(STRANGER, "cy")["subject"] == "cy"
    assert service.get_subjects().list() == {"subjects": ["ann", "bob", "cy"]}
    first, second = service.recognize(STRANGER), service.recognize(STRANGER)
    assert first["result"][0]["subjects"][0]["subject"] == "cy"
    assert (second, backend.recognitions) == (first, 1)
    service.get_face_collection().delete_all("cy")
    assert service.recognize(STRANGER)["result"][0]["subjects"][0]["subject"] != "cy"


def test_double_takes_chunked_uploads_and_json_bodies(start, backend):
    url = f"{start().url}{ROUTES}/recognize?face_plugins=undefined&det_prob_threshold=0.8"
    headers, replies = {"x-api-key": KEY}, []
    for padding in (0, MB, 4 * MB):  # a JPEG may be followed by anything
        picture = ANN + bytes(padding)
        body, kind = urllib3.encode_multipart_formdata({"file": ("a.jpg", picture)})
        pieces, text = iter([body[:999], body[999:]]), base64.b64encode(picture).decode()
        replies.append(requests.post(url, pieces, headers=headers | {"Content-Type": kind}).json())
        replies.append(requests.post(url, json={"file": text}, headers=headers).json())
    assert replies[0]["result"][0]["subjects"][0]["subject"] == "ann"
    assert (replies, backend.recognitions) == ([replies[0]] * 6, 1)


def test_a_picture_of_many_pixels_shares_an_answer_too(start, backend):
    client, wide = start(), encoded(toys.scene((toys.face(1), (2000, 1500)), size=(2600, 2000)))
    client.post(ANN)
    assert client.post(wide).json()["result"][0]["box"]["x_min"] == pytest.approx(2000, abs=2)
    assert backend.recognitions == 1


def test_a_reused_answer_has_this_pictures_boxes_for_every_face(start, backend):
    client = start()
    client.post(encoded(toys.scene((toys.face(1), (0, 0)), (toys.face(2), (180, 100)))))
    placed = (toys.face(1, 1, 84), (220, 30)), (toys.face(2, 1, 126), (20, 100))
    moved = encoded(toys.scene(*placed))
    ours = client.post(moved).json()["result"]
    assert backend.recognitions == 1
    theirs = Client(backend.address).post(moved).json()["result"]
    assert [face["subjects"][0]["subject"] for face in ours] == ["bob", "ann"]
    assert [face["box"] for face in ours] == [pytest.approx(face["box"], abs=2) for face in theirs]
    assert (client.names(moved, limit=1), backend.recognitions) == (["bob"], 3)
    assert (client.names(moved, limit=1), backend.recognitions) == (["bob"], 4)


@pytest.mark.parametrize(
    ("options", "far", "near"),
    [((), 56, 168), ((), 112, 168), ((), 98, 112), (("--min-area", 14_000), 112, 126)],
    ids=["from afar", "much larger", "across Double Take's limit", "across another limit"],
)
def test_a_better_view_gets_its_own_answer(start, backend, options, far, near):
    def similarity(picture):
        return client.post(picture).json()["result"][0]["subjects"][0]["similarity"]

    client, far_view, near_view = start(*options), picture_of(1, 0, far), picture_of(1, 0, near)
    doubtful = Client(backend.address).post(far_view).json()
    doubtful["result"][0]["subjects"][0]["similarity"] = 0.85
    backend.fail_next(Reply(200, doubtful))
    assert [similarity(far_view), similarity(far_view)] == [0.85, 0.85]
    assert min(similarity(near_view), similarity(near_view)) > 0.99
    similarity(far_view)
    assert backend.recognitions == 2


def test_nobody_gets_what_the_backend_would_refuse_or_would_say_differently(start, backend):
    client = start()
    client.post(ANN)
    assert client.post(ANN, key="another").json()["code"] == 10
    assert client.post(ANN, name="frame.txt").json()["code"] == 21
    assert len(client.post(ANN, prediction_count=2).json()["result"][0]["subjects"]) == 2
    for picture, query in [
        (encoded(blank()), {}),
        (b"junk", {}),
        (ANN + bytes(5 * MB), {}),
        (ANN, {"face_plugins": "age,mask"}),
        (ANN, {"detect_faces": "false"}),
    ]:
        before = backend.recognitions
        direct = Client(backend.address).post(picture, **query)
        for reply in (client.post(picture, **query), client.post(picture, **query)):
            assert (reply.status_code, reply.json()) == (direct.status_code, direct.json())
        assert backend.recognitions == before + 3


def test_nothing_is_reused_from_a_reply_that_does_not_fit_the_picture(start, backend):
    faces = Client(backend.address).post(ANN).json()["result"]
    in_a_corner = {"box": {"x_min": 0, "y_min": 0, "x_max": 20, "y_max": 20}, "subjects": []}
    bodies = [{"result": [*faces, in_a_corner]}, {"result": []}, {"result": [{}]}, [], None]
    backend.fail_next(*(Reply(200, body) for body in bodies), "garbled reply")
    client = start()
    assert [client.post(ANN).json() for _ in bodies] == bodies
    assert client.post(ANN).content == b'{"cut": "sho'
    assert (client.names(ANN), backend.recognitions) == (["ann"], 2)


def test_a_weak_answer_expires_sooner(start, backend):
    client = start("--weak-ttl", 0.05)
    for picture in 2 * [ANN, STRANGER]:
        client.post(picture)
        time.sleep(0.06)
    assert backend.recognitions == 3


def test_the_monthly_cap_refuses_new_faces_and_still_answers_known_ones(start):
    client = start("--monthly-calls", 1)
    assert [client.post(picture).status_code for picture in (ANN, BOB, ANN)] == [200, 429, 200]
    assert client.metric('owca_recognize_total{outcome="refused"}') == 1
    assert start("--monthly-calls", 1).post(ANN).json().keys() == {"message", "code"}


def test_limits_health_metrics_and_privacy(start, backend, tmp_path):
    client = start(before="ulimit -f 0")  # it can't write even a file that has no name
    for too_large in (client.send(bytes(41 * MB)), client.send(iter(21 * [bytes(MB)]))):
        assert (too_large.status_code, too_large.json().keys()) == (413, {"message", "code"})
    assert client.names(ANN + bytes(2 * MB)) == client.names(ANN + bytes(2 * MB)) == ["ann"]
    assert client.get("/healthz").json() == {"status": "ok"}
    expected = {
        'owca_recognize_total{outcome="reused"}': 1,
        'owca_recognize_total{outcome="forwarded"}': 1,
        "owca_recognize_seconds_count": 2,
        "owca_upstream_failures_total": 0,
        "owca_remembered": 1,
    }
    assert {name: client.metric(name) for name in expected} == expected

    with socket.create_connection(client.address) as garbled:
        garbled.sendall(f"GET / HTTP/1.1\r\nx-api-key {KEY}\r\n\r\n".encode())
        assert b" 400 " in garbled.recv(100)
    client.begin_upload(MB, b"cut short").close()
    assert client.names(ANN) == ["ann"]
    client.process.terminate()
    assert (client.process.wait(), client.process.stderr.read()) == (0, "")
    assert (list(tmp_path.iterdir()), backend.recognitions) == ([], 1)


def test_other_routes_pass_unchanged_and_only_to_the_upstream(start, backend, stack):
    other, packed = stack.enter_context(Backend("toy")), gzip.compress(b"words")
    connection = http.client.HTTPConnection(*start(upstream=f"{backend.address}/under/").address)
    stack.callback(connection.close)

    def fetch(target, method="GET", body=None, **headers):
        connection.request(method, target, body, {k.replace("_", "-"): headers[k] for k in headers})
        with connection.getresponse() as reply:
            return reply.status, reply.read()

    headers = {"Location": other.address, "Set-Cookie": "a=b", "Content-Encoding": "gzip"}
    backend.fail_next(Reply(302, packed, headers))
    assert fetch("/") == (302, packed)
    for target in (f"{other.address}/x", other.address.removeprefix("http:") + "/x"):
        assert fetch(target)[0] == 404
    assert (other.requests, backend.requests) == (0, 5)
    fetch("/a%2Fb//c%0A?d=%26", "PUT", packed, Content_Encoding="gzip")
    seen = backend.last
    assert (seen.path, seen.query, seen.body) == ("/under/a%2Fb//c%0A", {"d": "&"}, packed)
    assert set(seen.headers) == {"Host", "Accept-Encoding", "Content-Encoding", "Content-Length"}


def test_every_request_is_answered_while_the_upstream_dies_and_returns(start, backend, clients):
    client = start("--ttl", 0, "--monthly-calls", 96)  # so the outage must spend none

    def burst():
        replies = clients.map(client.post, 16 * [ANN, BOB, STRANGER])
        return {(reply.status_code, *sorted(reply.json())) for reply in replies}

    assert burst() == {(200, "result")}
    backend.__exit__()
    assert burst() == {(502, "code", "message")}
    assert client.metric("owca_upstream_failures_total") == 48
    with Backend("toy", port=Client(backend.address).address[1]):
        assert burst() == {(200, "result")}


def test_a_thousand_idle_connections_outgrow_the_usual_limit_on_open_files(start, stack):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2000), hard))
    stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
    client = start(before="ulimit -Sn 256")
    idle = [socket.create_connection(client.address, PATIENCE) for _ in range(1000)]
    assert client.names(ANN) == ["ann"]
    for connection in idle:
        with connection:
            connection.sendall(b"GET /healthz HTTP/1.1\r\nHost: owca\r\n\r\n")
            assert reply_on(connection) == (200, {"status": "ok"})


def test_it_recovers_from_running_out_of_open_files(start):
    client = start(before="ulimit -n 64")
    with ExitStack() as idle:
        for _ in range(100):
            idle.enter_context(socket.create_connection(client.address, PATIENCE))
        assert "Too many open files" in client.process.stderr.readline()
    assert client.get("/healthz").ok


def test_remembered_faces_are_answered_while_the_upstream_hangs(start, backend, clients):
    client = start("--ttl", 600)
    client.post(ANN)
    backend.answering.clear()
    # These also show Ann, and in the very view that is asked about below.
    ann = (toys.face(1, view=1), (0, 0))
    pictures = [encoded(toys.scene(ann, (toys.face(n), (160, 0)))) for n in range(10, 70)]
    waiting = [clients.submit(client.post, picture) for picture in pictures]
    wait_until(lambda: client.metric("owca_remembered") == 1 + 2 * 60)
    assert client.get("/healthz").ok
    assert client.names(picture_of(1, view=1)) == ["ann"]
    assert not any(request.done() for request in waiting)
    backend.answering.set()
    assert {request.result().status_code for request in waiting} == {200}


def test_a_queue_that_would_fill_the_memory_is_cut_short(start, backend, clients):
    client, body = start("--ttl", 600), bytes(6 * MB)
    client.post(ANN)
    backend.answering.clear()
    waiting = [clients.submit(client.send, body) for _ in range(45)]
    wait_until(lambda: client.metric("owca_busy_total") == 12)
    assert client.names(ANN + bytes(4 * MB)) == ["ann"]
    backend.answering.set()
    assert sorted(request.result().status_code for request in waiting) == 33 * [200] + 12 * [503]


def test_no_call_is_made_for_a_client_that_has_given_up(start, backend, clients):
    client = start()
    backend.answering.clear()
    waiting = [clients.submit(client.send, b"first") for _ in range(32)]
    wait_until(lambda: backend.requests == 2 + 32)
    with client.begin_upload(4, b"gone") as connection:
        connection.shutdown(socket.SHUT_WR)
        assert connection.recv(100) == b""
    backend.answering.set()
    assert {request.result().status_code for request in waiting} == {200}
    assert (client.names(ANN), backend.requests) == (["ann"], 2 + 32 + 1)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_large_bodies_take_turns_and_arrive_whole(start, backend, clients):
    client, body = start("--ttl", 600), bytes(range(250)) * 76_000
    client.post(ANN)
    backend.answering.clear()
    bodies = [body if number % 2 else iter([body]) for number in range(40)]  # half are chunked
    waiting = [clients.submit(client.send, each) for each in bodies]
    wait_until(lambda: backend.requests == 3 + 8)
    assert client.names(ANN + bytes(MB)) == ["ann"]
    backend.answering.set()
    assert [request.result().json() for request in waiting] == 40 * [{"checksum": zlib.crc32(body)}]
    status = Path(f"/proc/{client.process.pid}/status").read_text()
    assert int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 1000 < 600 * MB


def test_slow_uploads_give_way_only_when_their_room_is_wanted(start, stack):
    client, body = start(), bytes(19 * MB)
    trickles = [stack.enter_context(client.begin_upload(len(body), b"\0")) for _ in range(50)]
    stalled = [stack.enter_context(client.begin_upload(len(body), body[:-1])) for _ in range(8)]
    assert client.names(ANN + bytes(MB)) == ["ann"]
    assert client.send(body).json() == {"checksum": zlib.crc32(body)}
    statuses = set()
    for connection in stalled:
        with suppress(ConnectionError):
            connection.sendall(b"\0")
            statuses.add(reply_on(connection)[0])
    assert statuses - {200} == {408}
    trickles[0].sendall(body[1:])
    assert reply_on(trickles[0]) == (200, {"checksum": zlib.crc32(body)})


def test_sigterm_waits_for_answers_and_uploads_under_way(start, backend, clients, stack):
    client = start()
    stack.enter_context(socket.create_connection(client.address))  # an idle one holds nothing up
    backend.answering.clear()
    asking = clients.submit(client.names, ANN)
    upload = stack.enter_context(client.begin_upload(8, b"half"))
    wait_until(lambda: backend.requests == 3)
    client.process.terminate()
    assert "finishing the requests in flight" in client.process.stderr.readline()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(client.address)
    upload.sendall(b"done")
    backend.answering.set()
    assert asking.result() == ["ann"]
    assert reply_on(upload) == (200, {"checksum": zlib.crc32(b"halfdone")})
    assert client.process.wait(PATIENCE) == 0


def test_the_double_take_recipe_suits_double_takes_settings(start, backend):
    page = (ROOT / "docs/serve.md").read_text()
    command = json.loads(re.search(r"command: (.*)", page)[1])
    given = dict(zip(command[::2], command[1::2], strict=True))
    assert 100 * float(given["--confident"]) >= int(re.search(r" confidence: (\d+)", page)[1])
    assert f"min_area: {given['--min-area']}\n" in page
    command[command.index("--upstream") + 1] = backend.address
    assert start(*command).names(ANN) == ["ann"]


def test_a_bad_address_is_refused_in_one_line(owca, backend):
    serve, taken = ("serve", "--provider", "toy", "--upstream"), Client(backend.address).address[1]
    for url in ("localhost:8000", "http://me:secret@localhost", "http://localhost:port"):
        assert owca(*serve, url).refused(2, "--upstream must be a plain URL")
    assert owca(*serve, backend.address, "--port", taken).refused(1, "can't listen")


def test_real_faces_that_move_come_closer_or_lie_on_their_side(start, compreface, data):
    client, photo = start(upstream=compreface.address, provider="sface"), data / "wild/p005/1.jpg"
    client.post(photo.read_bytes(), route="faces", subject="ann")

    def at(side, corner):
        return encoded(collage((640, 480), (Image.open(photo).resize((side, side)), corner)))

    sideways, calls = encoded(Image.open(photo).rotate(90)), []
    for picture in (at(140, (0, 0)), at(400, (20, 20)), at(360, (250, 99)), sideways, sideways):
        client.post(picture)
        calls.append(compreface.recognitions)
    assert calls == [1, 2, 2, 3, 4]
    ours, theirs = (
        each.post(at(360, (250, 99))).json()["result"][0]["box"]
        for each in (client, Client(compreface.address))
    )
    assert ours == pytest.approx(theirs, abs=15)


def test_signers_who_come_and_go_keep_their_own_names(start, compreface, data):
    """Half a second of each of five clips. The `serve` benchmark sends every frame of all 20."""
    signers = {"again": "p1", "bird": "p2", "book": "p3", "hungry": "p5", "help": "p1"}
    client, clips = start(upstream=compreface.address, provider="sface"), {}
    for clip, signer in signers.items():
        with av.open(data / f"video/signers/{clip}.mkv") as video:
            clips[clip] = [encoded(frame.to_image()) for frame in islice(video.decode(video=0), 15)]
        assert client.post(clips[clip][0], route="faces", subject=signer).status_code == 201
    for clip, frames in clips.items():
        assert {client.names(frame)[0] for frame in frames} == {signers[clip]}
    assert sum(map(len, clips.values())) >= 10 * compreface.recognitions
