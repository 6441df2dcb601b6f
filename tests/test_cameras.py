"""The sources of `watch`: pipes and odd cameras, with real sockets, signals and an RTSP server."""

import io
import json
import os
import queue
import re
import select
import shutil
import signal
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, islice

import av
import numpy as np
import pytest
from PIL import Image

from films import alone, encode, name_of, side_by_side, stay, who
from owca_plugin import InputError, UsageError, watch
from owca_plugin.live import camera, feed
from support import OWCA, encoded

SECRET = "hunter2secret"
needs_mediamtx = pytest.mark.skipif(
    not shutil.which("mediamtx"), reason="needs mediamtx, which .ci/run installs"
)


@pytest.fixture
def certificate(tmp_path):
    """A self-signed one for loopback, with its key in the same file."""
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout -"
    subject = "-subj /CN=camera -addext subjectAltName=IP:127.0.0.1"
    made = subprocess.run(
        ["openssl", *f"{request} {subject}".split()], capture_output=True, check=True
    )
    (path := tmp_path / "camera.pem").write_bytes(made.stdout)
    return path


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr(feed, "_FIRST_WAIT", 0.01)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def reply(request, body, kind="application/octet-stream", *, has_length=True):
    request.send_response(200)
    request.send_header("Content-Type", kind)
    if has_length:
        request.send_header("Content-Length", len(body))
    request.end_headers()
    request.wfile.write(body)


def first(how_many, source, **settings):
    """The first events: an arrival as its name, and any other as its kind."""
    stop = threading.Event()
    deadline = threading.Timer(60, stop.set)
    deadline.start()
    try:
        with closing(watch(source, "toy", identify=name_of, stop=stop, **settings)) as events:
            return [e.name if e.event == "arrived" else e.event for e in islice(events, how_many)]
    finally:
        deadline.cancel()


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
        return event["event"], event.get("visit")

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
def http_camera(send, path=f"live?key={SECRET}", certificate=None):
    """`send(handler)` answers each request."""
    handler = type("Camera", (BaseHTTPRequestHandler,), {"log_message": lambda *_: None})

    def get(self):
        with suppress(OSError):
            send(self)

    handler.do_GET = get
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        scheme = "https" if certificate else "http"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"{scheme}://ann:{SECRET}@127.0.0.1:{server.server_port}/{path}"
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
        assert [next(events).event for _ in range(2)] == ["offline", "online"]
        assert next(events).name == "s4"
        events.close()
    assert ("reconnecting" in caplog.text, SECRET in caplog.text) == (True, False)


def test_a_refused_password_stops_it_and_a_file_on_a_server_is_read_once():
    with http_camera(lambda request: request.send_error(401)) as url:
        with pytest.raises(InputError, match="refused") as caught:
            list(watch(url, "toy"))
        assert SECRET not in str(caught.getrepr(style="native"))

    with http_camera(lambda request: reply(request, encode(stay(1) + stay(2), "matroska"))) as url:
        assert len(list(watch(url, "toy"))) == 4


@contextmanager
def rtsp_server(folder, port, person, **more):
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
    (folder / "mediamtx.yml").write_text(json.dumps(settings | more))
    over = threading.Event()

    def publish():
        url, fast = f"rtsp://ann:{SECRET}@127.0.0.1:{port}/door", {"tune": "zerolatency", "g": "5"}
        with av.open(url, "w", "rtsp", {"rtsp_transport": "tcp"}) as container:
            stream = container.add_stream("libx264", 15, fast, width=320, height=240)
            while not over.wait(1 / 15):
                container.mux(stream.encode(av.VideoFrame.from_image(alone(person))))

    with subprocess.Popen(["mediamtx"], cwd=folder, stdout=subprocess.PIPE, text=True) as server:
        publisher = threading.Thread(target=publish)
        try:
            assert "listener opened on 127.0.0.1" in next(
                line for line in server.stdout if "listener" in line or "ERR" in line
            )
            publisher.start()
            next(line for line in server.stdout if "is publishing" in line)
            yield
        finally:
            over.set()
            if publisher.is_alive():
                publisher.join()
            server.kill()


@needs_mediamtx
def test_a_real_rtsp_server_that_stops_and_restarts(tmp_path):
    port, shots = free_port(), tmp_path / "shots"
    with Watcher(f"rtsp://ann:{SECRET}@127.0.0.1:{port}/door", "--save", shots) as watcher:
        assert watcher.event() == ("offline", None)
        for visit in (1, 2):
            with rtsp_server(tmp_path, port, person=visit):
                assert [watcher.event(), watcher.event()] == [("online", None), ("arrived", visit)]
            assert [watcher.event(), watcher.event()] == [("offline", None), ("left", visit)]
        watcher.process.terminate()
        messages = watcher.process.stderr.read().decode()
        assert watcher.process.wait() == 0
    assert ("reconnecting in" in messages, messages.count("is connected")) == (True, 2)
    assert SECRET not in messages + " ".join(path.name for path in shots.iterdir())
    assert [who(Image.open(path)) for path in sorted(shots.iterdir())] == [1, 2]


@pytest.mark.parametrize(
    ("path", "format", "has_length"),
    [
        ("api/door/latest.jpg", "JPEG", True),
        ("api/frame.jpeg?src=door", "JPEG", False),
        ("front%20door.jpg", "JPEG", False),
        ("snapshot", "PNG", True),
    ],
)
def test_an_address_that_gives_one_still_is_asked_again(path, format, has_length, caplog):
    asked, showing = set(), [1]

    def send(request):
        asked.add(request.path)
        alone(showing[0]).save(file := io.BytesIO(), format)
        reply(request, file.getvalue(), f"image/{format.lower()}", has_length=has_length)

    with http_camera(send, path) as url:
        events = watch(url, "toy", identify=name_of, fps=20, gap=600)
        assert next(events).name == "s1"
        showing[0] = 2
        assert next(events).name == "s2"
        events.close()
    assert (asked, caplog.text) == ({f"/{path}"}, "")


def test_stills_that_come_slowly_show_one_visit():
    asked = count()

    def send(request):
        number = next(asked)
        time.sleep(1.6 * (number == 2))  # longer than a track or this visit may go unseen
        reply(request, encoded(alone(1 if number < 4 else 2)))

    with http_camera(send) as url:
        assert [each for each in first(3, url, gap=0.5) if each != "left"] == ["s1", "s2"]


def test_motion_jpeg_without_a_first_boundary():
    def send(request):
        reply(request, b"", "multipart/x-mixed-replace;boundary=next", has_length=False)
        for number in count():
            picture = encoded(alone(1 + number // 20 % 2))
            request.wfile.write(b"Content-Type: image/jpeg\r\n\r\n%b\r\n--next\r\n" % picture)
            time.sleep(0.03)

    with http_camera(send) as url:
        assert sorted(first(2, url, fps=20, gap=600)) == ["s1", "s2"]


def test_video_that_stops_while_its_sound_goes_on_is_reconnected(monkeypatch, caplog):
    monkeypatch.setattr(camera, "TIMEOUT", 2)

    def send(request):
        reply(request, b"", "video/mp2t", has_length=False)
        at_once = {"max_interleave_delta": "1", "flush_packets": "1"}
        with av.open(request.wfile, "w", "mpegts", at_once) as out:
            video = out.add_stream("libx264", 25, {"tune": "zerolatency"}, width=320, height=240)
            sound = out.add_stream("mp2", 48000, layout="mono")
            for number in count():
                if number < 30:
                    out.mux(video.encode(av.VideoFrame.from_image(alone(1))))
                silence = av.AudioFrame.from_ndarray(np.zeros((1, 1920), np.int16), "s16", "mono")
                silence.sample_rate, silence.pts = 48000, number * 1920
                out.mux(sound.encode(silence))
                time.sleep(0.02)

    with http_camera(send) as url:
        assert first(3, url, gap=600) == ["s1", "offline", "online"]
    assert "its video stopped" in caplog.text


def hls(folder, frames, seconds):
    """How a camera answers whose `live.m3u8` gains a segment at each request."""
    options = {"hls_time": str(seconds), "hls_list_size": "0"}
    with av.open(str(folder / "all.m3u8"), "w", "hls", options) as out:
        keys = {"g": str(5 * seconds), "sc_threshold": "0", "preset": "ultrafast"}
        stream = out.add_stream("libx264", 5, keys, width=320, height=240)
        for frame in [*map(av.VideoFrame.from_image, frames), None]:
            out.mux(stream.encode(frame))
    parts, shown = (folder / "all.m3u8").read_bytes().split(b"#EXTINF"), count(2)

    def send(request):
        if request.path == "/live.m3u8":
            return reply(request, b"#EXTINF".join(parts[: next(shown)]))
        return reply(request, (folder / request.path[1:]).read_bytes())

    return send


def test_hls_comes_in_bursts_that_neither_split_a_visit_nor_lose_one(tmp_path):
    frames = [side_by_side(1, 2) if 10 <= number < 16 else alone(1) for number in range(30)]
    with http_camera(hls(tmp_path, frames, 2), "live.m3u8") as url:
        assert first(4, url, gap=1) == ["s1", "s2", "left", "offline"]


def test_a_finished_playlist_is_read_once(tmp_path):
    with http_camera(hls(tmp_path, stay(1, 10), 1), "all.m3u8") as url:
        assert first(3, url) == ["s1", "left"]


def check_certificates(url, certificate, owca, monkeypatch):
    run = owca("watch", url, "--provider", "toy")
    assert run.refused(1, "--insecure")
    assert ("signed certificate" in run.err, SECRET in run.err) == (True, False)
    assert first(1, url, insecure=True) == ["s1"]
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert first(1, url) == ["s1"]


@pytest.mark.parametrize("path", ["latest.jpg", "all.m3u8"])
def test_https_needs_a_trusted_certificate_or_insecure(
    path, certificate, owca, monkeypatch, tmp_path
):
    playlist = hls(tmp_path, stay(1, 10), 1)

    def send(request):
        return reply(request, encoded(alone(1))) if "jpg" in path else playlist(request)

    with http_camera(send, path, certificate) as url:
        check_certificates(url, certificate, owca, monkeypatch)


@needs_mediamtx
def test_rtsps_does_too(certificate, owca, monkeypatch, tmp_path):
    port, secure_port = free_port(), free_port()
    files = dict.fromkeys(["rtspServerKey", "rtspServerCert"], str(certificate))
    tls = files | {"rtspEncryption": "optional", "rtspsAddress": f"127.0.0.1:{secure_port}"}
    with rtsp_server(tmp_path, port, person=1, **tls):
        url = f"rtsps://ann:{SECRET}@127.0.0.1:{secure_port}/door"
        check_certificates(url, certificate, owca, monkeypatch)


class UdpOnlyCamera(socketserver.StreamRequestHandler):
    """RTSP that answers every SETUP with UDP."""

    def handle(self):
        port = 0
        while request := b" ".join(iter(lambda: self.rfile.readline().strip(), b"")).decode():
            if asked := re.search(r"client_port=(\d+)", request):
                port = int(asked[1])
            media = "v=0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:1\r\n"
            body = media if request.startswith("DESCRIBE") else ""
            lines = [
                "RTSP/1.0 200 OK",
                re.search(r"CSeq: \d+", request)[0],
                "Session: 7",
                f"Transport: RTP/AVP;unicast;client_port={port}-{port + 1}",
                f"Content-Length: {len(body)}",
            ]
            self.wfile.write("\r\n".join([*lines, "", body]).encode())
            if request.startswith("PLAY"):
                self.play(port)

    def play(self, port):
        target = f"rtp://127.0.0.1:{port}?localaddr=127.0.0.1"
        with av.open(target, "w", "rtp") as out:
            fast = {"tune": "zerolatency", "g": "5", "x264-params": "repeat-headers=1"}
            stream = out.add_stream("libx264", 15, fast, width=320, height=240)
            while not select.select([self.connection], [], [], 1 / 15)[0]:
                out.mux(stream.encode(av.VideoFrame.from_image(alone(1))))


@contextmanager
def serving(handler):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def test_an_rtsp_camera_that_answers_only_with_udp():
    with serving(UdpOnlyCamera) as port:
        assert first(1, f"rtsp://127.0.0.1:{port}/door") == ["s1"]


def test_every_outage_is_reported_and_a_password_that_stays_refused_ends_it(owca, quick_retries):
    answers = iter([200, 503] * 3 + [200, 401, 200])

    def send(request):
        status = next(answers, 401)
        return reply(request, encoded(alone(None))) if status == 200 else request.send_error(status)

    with http_camera(send, "latest.jpg") as url:
        run = owca("watch", re.sub("//.*@", "//", url), "--provider", "toy", "--fps", 50)
    events = [json.loads(line) for line in run.out.splitlines()]
    assert [event["event"] for event in events] == ["offline", "online"] * 4 + ["offline"]
    assert {tuple(event) for event in events} == {("event", "at")}
    assert (run.err.count("5XX"), run.err.count("is connected")) == (3, 4)
    assert run.err.endswith("can't read the camera: it refused the user name or password\n")


def test_hls_over_tls_that_breaks_off_is_reported_in_one_line(certificate, tmp_path, capfd, caplog):
    playlist = hls(tmp_path, stay(1, 20), 1)

    def send(request):
        return request.send_error(503) if request.path == "/all2.ts" else playlist(request)

    with http_camera(send, "live.m3u8", certificate) as url:
        assert sorted(first(2, url, insecure=True, gap=600)) == ["offline", "s1"]
    assert ("reconnecting" in caplog.text, capfd.readouterr().err) == (True, "")


@pytest.mark.parametrize("is_absolute", [False, True])
def test_hls_over_tls_follows_a_redirect_to_another_folder(certificate, tmp_path, is_absolute):
    playlist = hls(tmp_path, stay(1, 10), 1)

    def send(request):
        if "Authorization" not in request.headers:
            return request.send_error(401)
        if request.path == "/door/live.m3u8":
            request.send_response(302)
            server = f"https://{request.headers['Host']}" if is_absolute else ""
            request.send_header("Location", f"{server}/all.m3u8")
            return request.end_headers()
        return playlist(request)

    with http_camera(send, "door/live.m3u8", certificate) as url:
        assert first(1, url, insecure=True) == ["s1"]


@pytest.mark.parametrize("insecure", [False, True])
def test_https_to_a_plain_port_is_given_up(quick_retries, insecure):
    class Plain(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(9999)
            self.request.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    with serving(Plain) as port, pytest.raises(InputError, match="serves https on that port"):
        first(2, f"https://127.0.0.1:{port}/latest.jpg", insecure=insecure)


@pytest.mark.parametrize("scheme", ["rtsp", "rtsps", "https"])
def test_a_camera_that_never_answers_is_said_to_time_out(scheme, monkeypatch, caplog):
    monkeypatch.setattr(camera, "TIMEOUT", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        assert first(1, f"{scheme}://127.0.0.1:{mute.getsockname()[1]}/door") == ["offline"]
    assert "it timed out" in caplog.text


def test_a_restart_leaves_a_camera_to_be_read_in_its_own_format(quick_retries):
    """An empty reply makes owca try Motion JPEG next, which would never find a frame here."""
    asked = count()

    def send(request):
        if (number := next(asked)) == 1:
            return request.send_error(503)
        reply(request, b"", "video/mp2t", has_length=False)
        while number:
            request.wfile.write(encode(stay(1), "mpegts", rate=25))
            time.sleep(0.1)

    with http_camera(send) as url:
        assert first(3, url) == ["offline", "online", "s1"]


def test_a_web_page_is_given_up(quick_retries):
    with (
        http_camera(lambda request: reply(request, b"<html>Log in</html>", "text/html")) as url,
        pytest.raises(InputError, match="is not video"),
    ):
        first(2, url)


@pytest.mark.parametrize("password", ["a#b", "a?b", "a/b", "1#b", "1?b", "a@b#c", "1#a/b"])
def test_a_password_that_would_cut_the_address_short_is_refused(password):
    with pytest.raises(UsageError, match="%23") as caught:
        watch(f"rtsp://127.0.0.1:{password}{SECRET}@127.0.0.1/door", "toy")
    assert SECRET not in str(caught.getrepr(style="native"))


def test_a_wrong_port_is_not_blamed_on_the_password():
    with pytest.raises(UsageError, match="host or port"):
        watch(f"rtsp://ann:{SECRET}@127.0.0.1:99999/door", "toy")


def test_a_protocol_that_ffmpeg_lacks_stops_it(owca):
    source = f"srt://127.0.0.1:{free_port()}"
    with pytest.raises(av.FFmpegError) as caught:
        av.open(source, timeout=0.1)
    if not isinstance(caught.value, av.ProtocolNotFoundError):
        pytest.skip("this FFmpeg has SRT")
    assert owca("watch", source, "--provider", "toy").refused(1, "built without srt")


@pytest.mark.skipif(sys.platform != "linux", reason="needs Video4Linux")
def test_a_linux_device_reaches_its_driver(tmp_path):
    (tmp_path / "video0").touch()
    with pytest.raises(InputError, match="ioctl"):
        first(1, f"v4l2:{tmp_path}/video0")
    assert first(1, f"v4l2:{tmp_path}/unplugged") == ["offline"]
