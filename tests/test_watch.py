"""`watch` on files, pipes and cameras, with real sockets, signals and an RTSP server."""

import gc
import json
import os
import queue
import shutil
import signal
import socket
import sqlite3
import subprocess
import threading
import time
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av
import numpy as np
import pytest
from PIL import Image, ImageFilter

import toys
from films import alone, encode, film, side_by_side, who
from owca_plugin import Face, Gallery, InputError, Oracle, UsageError, load_faces, watch
from support import OWCA, collage, encoded, visible

NOBODY = [alone(None)]
SECRET = "hunter2secret"


def stay(person, samples=5, **where):
    return [alone(person, view, **where) for view in range(samples)]


def told(events):
    return [(event.event, event.visit, event.time, event.name) for event in events]


def stored(cache):
    keys = []
    for path in cache.rglob("*.db"):
        with closing(sqlite3.connect(path)) as database:
            keys += database.execute("SELECT key FROM Cache WHERE key NOT GLOB '#*'").fetchall()
    return {key.partition("/")[2] for (key,) in keys}


def name_of(picture):
    return (person := who(picture)) and f"s{person}"


def test_a_visit_outlasts_a_short_gap_and_a_cut_but_not_a_newcomer_or_a_long_gap(tmp_path):
    relit = [toys.scene((toys.face(1), (24, 24)), shade=30)] * 3
    frames = stay(1) + NOBODY * 8 + stay(1, 2) + relit + stay(2) + NOBODY * 15 + stay(2)
    events = list(watch(film(tmp_path / "door.mp4", frames), "toy", identify=name_of))
    assert told(events) == [
        ("arrived", 1, 0, "s1"),
        ("arrived", 2, 3.6, "s2"),
        ("left", 1, 3.4, "s1"),
        ("left", 2, 4.4, "s2"),
        ("arrived", 3, 7.6, "s2"),
        ("left", 3, 8.4, "s2"),
    ]
    assert events[0].box == (24, 24, 136, 136)


def test_a_visit_ends_when_its_place_is_taken_but_not_when_someone_passes(tmp_path):
    video = film(tmp_path / "door.mp4", stay(1) + stay(2, 2) + stay(1) + stay(3, 8) + stay(1))
    arrivals = [e.name for e in watch(video, "toy", identify=name_of) if e.event == "arrived"]
    assert arrivals == ["s1", "s2", "s3", "s1"]


def test_two_people_who_swap_places_stay_two_visits(tmp_path):
    video = film(tmp_path / "two.mp4", [side_by_side(1, 2)] * 5 + [side_by_side(2, 1)] * 5)
    assert [e.name for e in watch(video, "toy", identify=name_of)] == ["s1", "s2"] * 2


@pytest.mark.parametrize("provider", ["sface", "arcface"])
def test_a_head_that_turns_from_side_to_side_is_one_visit(data, tmp_path, provider):
    frames = []
    for person in sorted((data / "poses").iterdir())[:4]:
        tracks = sorted(person.iterdir())
        turn = sorted(tracks[len(tracks) // 4].iterdir())
        frames += [collage((384, 288), (path, (0, 0))) for path in turn + turn[::-1]]
    events = watch(film(tmp_path / "turns.mp4", frames), provider)
    assert [int(e.time / 5.2) for e in events if e.event == "arrived"] == [0, 1, 2, 3]


def test_only_a_much_better_view_of_an_unnamed_visitor_is_tried_again(tmp_path):
    closer = [frame for side in range(40, 160, 8) for frame in stay(1, 2, side=side)]
    video, calls = film(tmp_path / "near.mp4", closer + stay(2, 20)), []

    def second_time(picture):
        calls.append(who(picture))
        return "ann" if calls.count(1) == 2 and calls[-1] == 1 else None

    events = watch(video, "toy", identify=second_time)
    assert [(e.visit, e.name) for e in events if e.event == "left"] == [(1, "ann"), (2, None)]
    assert sorted(calls) == [1, 1, 2]


def test_a_poor_face_is_a_visit_that_costs_nothing(tmp_path):
    video = film(tmp_path / "far.mp4", [alone(1, side=16)] * 6)
    events = watch(video, "toy", identify=pytest.fail)
    assert [(e.event, e.undecided) for e in events] == [("arrived", True), ("left", True)]


def test_a_gallery_takes_one_call_a_visit_until_the_cap_and_nothing_is_stored(tmp_path):
    faces, cache = toys.album(tmp_path / "faces", people=3, each=2), tmp_path / "cache"
    video = film(tmp_path / "door.mp4", stay(1) + stay(9) + stay(2) + stay(3))
    settings = {"detector": "toy", "guide": "toy", "cache": cache, "fingerprint": "1"}
    for cap, named in [(None, 3), (1, 1)]:
        with Oracle(toys.distance, max_calls=cap, **settings) as oracle:
            gallery = Gallery(faces, oracle, threshold=0.25)
            assert (before := stored(cache))
            left = [e for e in watch(video, gallery=gallery) if e.event == "left"]
            enrolled = {face.key for face in load_faces(faces, oracle)}
            assert stored(cache) - before <= enrolled
        assert (sum(e.undecided for e in left), oracle.ledger.paid_calls) == (3 - named, named)
        for event, name in zip(left, ["s1", None, "s2", "s3"], strict=True):
            assert event.name == (None if event.undecided else name)


@pytest.mark.parametrize("fault", ["hangs", "raises"])
def test_a_dead_provider_stalls_nothing(tmp_path, fault, caplog):
    frames = [frame for number in range(90) for frame in stay(1 + number, 2)]
    over = threading.Event()

    def dead(picture):
        return over.wait() if fault == "hangs" else 1 / 0

    events = list(watch(film(tmp_path / "busy.mp4", frames), "toy", identify=dead, patience=0.2))
    assert (len(events), all(event.undecided for event in events)) == (180, True)
    assert "undecided" in caplog.text
    over.set()


def test_the_best_shot_is_saved_and_no_file_is_replaced(owca, tmp_path, monkeypatch):
    blurred = [frame.filter(ImageFilter.GaussianBlur(4)) for frame in stay(1, 3)]
    video = film(tmp_path / "door.mp4", blurred + stay(1, 1) + blurred + stay(2))
    monkeypatch.setattr(time, "strftime", lambda format: "now")
    for _ in range(2):
        run = owca("watch", video, "--provider", "toy", "--save", tmp_path / "shots")
    arrived, *_, first, second = map(json.loads, run.out.splitlines())
    assert list(arrived) == ["event", "visit", "time", "name", "undecided", "box"]
    assert [who(Image.open(event["picture"])) for event in (first, second)] == [1, 2]
    assert toys.distance(*(np.asarray(p) for p in (Image.open(first["picture"]), alone(1)))) < 0.02
    assert len(visible(tmp_path / "shots")) == 4


def test_nothing_is_held_of_those_who_have_left(tmp_path):
    poster = (toys.face(999, side=56), (100, 10))
    frames = [
        toys.scene((toys.face(n, side=56), (10, 10)), poster, size=(176, 80)) for n in range(200)
    ]
    video = film(tmp_path / "crowd.mp4", [frame for frame in frames for _ in (1, 2)])
    held = []
    for event in watch(video, "toy", gap=0.5):
        if event.event == "arrived" and event.visit in (50, 200):
            gc.collect()
            held.append(sum(isinstance(o, Face) and o.source == "camera" for o in gc.get_objects()))
    assert held[1] < held[0] + 30  # the poster's track still gathers views, up to its limit


@pytest.mark.parametrize(
    "source", [f"rtsp:/ann:{SECRET}@camera/1", f"ftp://ann:{SECRET}@127.0.0.1/1", "."]
)
def test_a_wrong_source_is_refused_without_being_quoted(owca, source):
    run = owca("watch", source, "--provider", "toy")
    assert run.refused(2, "source")
    assert SECRET not in run.err


def test_a_url_in_the_wrong_place_is_refused_without_being_quoted(owca):
    url = f"rtsp://ann:{SECRET}@127.0.0.1/1"
    for arguments, advice in [(["watch", ".", url], "one source"), (["group", url], "use watch")]:
        run = owca(*arguments, "--provider", "toy")
        assert run.refused(2, advice)
        assert SECRET not in run.err


def test_wrong_settings_and_broken_files_get_one_line(tmp_path):
    (tmp_path / "junk.mp4").write_bytes(b"junk" * 99)
    for settings in [{"gap": -1}, {"fps": 0}, {"identify": "ann"}, {"save": tmp_path / "junk.mp4"}]:
        with pytest.raises(UsageError):
            watch(tmp_path / "junk.mp4", "toy", **settings)
    with pytest.raises(InputError, match="damaged video"):
        list(watch(tmp_path / "junk.mp4", "toy"))


class Watcher:
    """`owca watch` as a process, with its source in the environment."""

    def __init__(self, source, *options, provider="toy"):
        command = [*OWCA, "watch", "--provider", provider, *map(str, options)]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        self.process = subprocess.Popen(command, env=os.environ | {"OWCA_SOURCE": source}, **pipes)
        self._deadline = threading.Timer(120, self.process.kill)
        self._deadline.start()

    def event(self):
        event = json.loads(self.process.stdout.readline())
        return event["event"], event["visit"]

    def feed(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._deadline.cancel()
        self.process.kill()
        self.process.__exit__(*error)


def test_a_pipe_that_falls_silent_ends_its_visit_and_sigterm_ends_the_rest():
    with Watcher("-", "--gap", 0.3) as watcher:
        watcher.feed(encode(stay(1, 20), "mpegts"))
        assert [watcher.event(), watcher.event()] == [("arrived", 1), ("left", 1)]
    with Watcher("-", "--gap", 600) as watcher:
        watcher.feed(encode(stay(1, 20), "mpegts"))
        assert watcher.event() == ("arrived", 1)
        watcher.process.send_signal(signal.SIGTERM)
        assert (watcher.event(), watcher.process.wait()) == (("left", 1), 0)
        assert watcher.process.stderr.read() == b""


def test_it_ends_quietly_when_its_reader_goes():
    with Watcher("-", "--gap", 600) as watcher:
        watcher.feed(encode(stay(1, 20), "mpegts"))
        watcher.event()
        watcher.process.stdout.close()
        assert (watcher.process.wait(), watcher.process.stderr.read()) == (0, b"")


def test_a_pipe_is_read_whole_however_slowly_its_events_are_taken(tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    data = encode([frame for person in range(1, 7) for frame in stay(person)], "mpegts")
    threading.Thread(target=fifo.write_bytes, args=(data,)).start()
    events = [time.sleep(0.05) or e for e in watch(fifo, "toy", identify=name_of, gap=60)]
    assert sorted(e.name for e in events if e.event == "left") == [f"s{n}" for n in range(1, 7)]


@contextmanager
def http_camera(send):
    """`send(handler)` answers each request."""
    handler = type("Camera", (BaseHTTPRequestHandler,), {"log_message": lambda *_: None})

    def get(self):
        with suppress(ConnectionError):
            send(self)

    handler.do_GET = get
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://ann:{SECRET}@127.0.0.1:{server.server_port}/live?key={SECRET}"
        finally:
            server.shutdown()


@pytest.mark.parametrize("kind", ["mjpeg", "mpegts"])
def test_an_http_camera_is_reconnected_and_a_slow_reader_sees_the_present(kind, caplog):
    showing, sent = [1], queue.SimpleQueue()

    def send(request):
        request.send_response(200)
        request.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        request.end_headers()
        while person := showing[0]:
            if kind == "mpegts":
                request.wfile.write(encode(stay(person, 3), "mpegts", rate=25))
            else:
                picture = encoded(alone(person))
                head = (
                    f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(picture)}\r\n\r\n"
                )
                request.wfile.write(head.encode() + picture + b"\r\n")
            sent.put(person)
            time.sleep(0.05)
        showing[0] = 4

    def show(person, frames):
        showing[0] = person
        while frames:
            frames -= sent.get(timeout=60) == person

    with http_camera(send) as url:
        events = watch(url, "toy", identify=name_of, fps=20, gap=600, patience=600)
        assert next(events).name == "s1"
        show(2, 10)  # comes and goes while nobody takes events
        show(3, 20)
        assert next(events).name == "s3"
        showing[0] = None
        assert next(events).name == "s4"
        events.close()
    assert ("reconnecting" in caplog.text, SECRET in caplog.text) == (True, False)


def test_a_refused_password_stops_it_and_a_file_on_a_server_is_read_once():
    with http_camera(lambda request: request.send_error(401)) as url:
        with pytest.raises(InputError, match="refused") as caught:
            list(watch(url, "toy"))
        assert SECRET not in str(caught.getrepr(style="native"))

    def send(request):
        data = encode(stay(1) + stay(2), "matroska")
        request.send_response(200)
        request.send_header("Content-Length", len(data))
        request.end_headers()
        request.wfile.write(data)

    with http_camera(send) as url:
        assert len(list(watch(url, "toy"))) == 4


@contextmanager
def rtsp_server(folder, port, person):
    """mediamtx on loopback with every other listener off, and a camera that shows one person."""
    off = ("api", "metrics", "pprof", "playback", "rtmp", "hls", "webrtc", "srt")
    user = {
        "user": "ann",
        "pass": SECRET,
        "permissions": [{"action": "publish"}, {"action": "read"}],
    }
    settings = dict.fromkeys(off, False) | {
        "rtspAddress": f"127.0.0.1:{port}",
        "rtspTransports": ["tcp"],
        "authInternalUsers": [user],
        "paths": {"door": {}},
    }
    (folder / "mediamtx.yml").write_text(json.dumps(settings))
    over = threading.Event()

    def publish():
        url, fast = f"rtsp://ann:{SECRET}@127.0.0.1:{port}/door", {"tune": "zerolatency", "g": "5"}
        with av.open(url, "w", "rtsp", {"rtsp_transport": "tcp"}) as container:
            stream = container.add_stream("libx264", 15, fast, width=320, height=240)
            while not over.wait(1 / 15):
                container.mux(stream.encode(av.VideoFrame.from_image(alone(person))))

    with subprocess.Popen(["mediamtx"], cwd=folder, stdout=subprocess.PIPE, text=True) as server:
        camera = threading.Thread(target=publish)
        try:
            assert "[RTSP] listener opened on 127.0.0.1" in next(
                line for line in server.stdout if "listener" in line or "ERR" in line
            )
            camera.start()
            yield
        finally:
            over.set()
            if camera.is_alive():
                camera.join()
            server.kill()


@pytest.mark.skipif(not shutil.which("mediamtx"), reason="needs mediamtx, which .ci/run installs")
def test_a_real_rtsp_server_that_stops_and_restarts(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    shots = tmp_path / "shots"
    with Watcher(f"rtsp://ann:{SECRET}@127.0.0.1:{port}/door", "--save", shots) as watcher:
        for visit in (1, 2):
            with rtsp_server(tmp_path, port, person=visit):
                assert watcher.event() == ("arrived", visit)
            assert watcher.event() == ("left", visit)
        watcher.process.terminate()
        messages = watcher.process.stderr.read().decode()
        assert watcher.process.wait() == 0
    assert ("reconnecting in" in messages, "is connected" in messages) == (True, True)
    assert SECRET not in messages + " ".join(path.name for path in shots.iterdir())
    assert [who(Image.open(path)) for path in sorted(shots.iterdir())] == [1, 2]
