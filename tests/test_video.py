"""Video files of every kind, whole or damaged, and their frames later on."""

import io
import multiprocessing
import os
import socket
import sys

import av
import numpy as np
import pytest

import toys
from films import alone, encode, film, who
from owca_plugin import InputError, Oracle, group, load_faces, load_tracks
from owca_plugin.face import digest
from owca_plugin.inputs.video import decoding
from support import encoded

ONE_THEN_TWO = [alone(1)] * 25 + [alone(2)] * 25


def people_in(faces):
    return [who(face.cutout().portrait()) for face in faces]


def reasons(loaded):
    return " ".join(each.reason for each in loaded.skipped)


@pytest.mark.parametrize(
    ("name", "format", "codec"),
    [
        ("VTS_01_1.VOB", "vob", "mpeg2video"),
        ("MOV001.TOD", "mpegts", "mpeg2video"),
        ("clip.mxf", "mxf", "mpeg2video"),
        ("clip.asf", "asf", "wmv2"),
        ("clip.nut", "nut", "mpeg4"),
        ("clip.rm", "rm", "rv20"),
        ("clip.y4m", "yuv4mpegpipe", "rawvideo"),
        ("camera.mjpeg", "mjpeg", "mjpeg"),
        ("camera.avi", "mjpeg", "mjpeg"),
        ("stream.cgi", "mjpeg", "mjpeg"),
        ("camera.264", "h264", "libx264"),
        ("camera.h265", "hevc", "libx265"),
        ("recording", "h264", "libx264"),
        ("recording.bak", "flv", "flv"),
    ],
)
def test_a_video_is_read_whatever_its_name(tmp_path, name, format, codec):
    film(tmp_path / name, [alone(1)] * 10 + [alone(2)] * 10, format, codec, rate=25)
    faces = load_faces(tmp_path, "toy")
    assert ([face.time for face in faces], faces.skipped) == ([0, 0.2, 0.4, 0.6], [])
    assert people_in(reversed(faces)) == [2, 2, 1, 1]


def test_a_photo_with_a_preview_behind_it_is_no_video_whatever_its_name(tmp_path):
    photo = alone(1)
    (tmp_path / "upload").write_bytes(encoded(photo) + encoded(photo.reduce(4)))
    (face,) = load_faces(tmp_path, "toy")
    assert face.time is None


def test_other_files_are_ignored_without_asking_ffmpeg(tmp_path, monkeypatch):
    noise = np.random.default_rng(0).bytes(5000)
    others = {"a.dat": noise, "go.mod": b"module x\n", "app.ts": b"let x\n", "b.nfo": b"art\n" * 99}
    for name, content in (others | {"song.mp3": b"ID3" + noise, "c.bin": bytes(4000)}).items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "broken.mp4").write_bytes(noise)
    opened, open_container = [], av.open
    monkeypatch.setattr(
        av, "open", lambda f, *a, **k: opened.append(f) or open_container(f, *a, **k)
    )
    faces = load_faces(tmp_path, "toy")
    assert (faces.ignored, [each.source for each in faces.skipped]) == (6, ["broken.mp4"])
    assert len(opened) == 1


@pytest.mark.parametrize("name", ["list.mp4", "list.m3u8", "list.ffconcat", "list.sdp"])
def test_a_playlist_opens_no_other_file_and_no_connection(tmp_path, name):
    film(tmp_path / "other.ts", ONE_THEN_TWO, "mpegts")
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        hls = "#EXTM3U\n#EXT-X-TARGETDURATION:10\n#EXTINF:10,\n{}\n#EXT-X-ENDLIST\n"
        url = f"http://127.0.0.1:{server.getsockname()[1]}/other.ts"
        for text in (
            hls.format("other.ts"),
            hls.format(url),
            "ffconcat version 1.0\nfile other.ts\n",
        ):
            (tmp_path / name).write_text(text + "#\x01\n")
            faces = load_faces(tmp_path / name, "toy")
            assert (faces, len(faces.skipped)) == ([], 1)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize("length", [2, 40])
def test_a_clock_that_restarts_loses_nobody_and_mixes_up_no_frames(tmp_path, length):
    recordings = [encode([alone(person)] * length, "mpegts") for person in (1, 2, 3)]
    (tmp_path / "joined.ts").write_bytes(b"".join(recordings))
    faces = load_faces(tmp_path, "toy")
    assert [face.time for face in faces] == pytest.approx([n / 5 for n in range(3 * length)])
    assert (len({face.key for face in faces}), faces.skipped) == (3 * length, [])
    assert people_in(faces[:: -length // 2]) == [3, 3, 2, 2, 1, 1]


def test_a_recording_that_changes_its_codec_is_reported(tmp_path):
    parts = [
        encode([alone(1)] * 75, "mpegts", codec, rate=25) for codec in ("mpeg2video", "libx264")
    ]
    (tmp_path / "joined.ts").write_bytes(b"".join(parts))
    (skipped,) = load_faces(tmp_path, "toy").skipped
    assert "frames are missing" in skipped.reason


@pytest.mark.parametrize(("format", "codec"), [("mp4", "libx264"), ("asf", "wmv2"), ("flv", "flv")])
def test_a_joined_recording_that_ffmpeg_stops_short_of_is_reported(tmp_path, format, codec):
    first, second = (encode([alone(person)] * 5, format, codec) for person in (1, 2))
    (tmp_path / "single").write_bytes(first)
    (tmp_path / "joined").write_bytes(first + second)
    (skipped,) = load_faces(tmp_path, "toy").skipped
    assert skipped == ("joined", "a second recording follows after 0.8 s, and isn't read")


@pytest.mark.parametrize("format", ["mp4", "matroska", "mpegts"])
def test_reading_goes_on_past_damage_and_says_so_each_time(tmp_path, format):
    data = bytearray(encode(ONE_THEN_TWO, format, options={"g": "1"}))
    with av.open(io.BytesIO(data)) as container:
        places = [packet.pos for packet in container.demux(video=0)]
    data[places[10] : places[16]] = bytes(places[16] - places[10])
    (tmp_path / "clip").write_bytes(data)
    for load in (load_faces, load_tracks) * 2:
        assert "damaged video" in reasons(load(tmp_path, "toy"))
    assert len(group(tmp_path, "toy").people) == 2


@pytest.mark.parametrize("lost", [12, 20], ids=["a frame", "a key frame"])
def test_a_transport_stream_that_dropped_one_packet_says_so(tmp_path, lost):
    data = encode(ONE_THEN_TWO, "mpegts", rate=25, options={"g": "10"})
    with av.open(io.BytesIO(data)) as container:
        start = [packet.pos for packet in container.demux(video=0)][lost]
    (tmp_path / "capture.ts").write_bytes(data[:start] + data[start + 188 :])
    assert "frames are missing" in reasons(load_faces(tmp_path, "toy"))


def test_a_truncated_video_gives_what_it_has_and_says_so(tmp_path):
    whole = encode(ONE_THEN_TWO, "matroska", options={"g": "1"})
    (tmp_path / "cut.mkv").write_bytes(whole[: len(whole) * 8 // 10])
    tracks = load_tracks(tmp_path, "toy")
    assert (len(tracks), "truncated" in reasons(tracks)) == (2, True)


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
@pytest.mark.parametrize("mirrors", [False, True])
def test_the_whole_display_matrix_is_honoured(tmp_path, degrees, mirrors):
    upright = np.asarray(alone(1))
    stored = np.rot90(upright[:, ::-1] if mirrors else upright, -degrees // 90)

    def turn(container, stream):
        stream.set_display_rotation(degrees, hflip=mirrors)

    (face,) = load_faces(film(tmp_path / "phone.mp4", [stored], prepare=turn), "toy")
    assert (face.box, people_in([face])) == ((24, 24, 136, 136), [1])


def test_a_second_picture_stream_is_listed(tmp_path):
    with av.open(tmp_path / "dashcam.mkv", "w") as container:
        streams = [container.add_stream("mpeg4", rate=5, width=320, height=240) for _ in (1, 2)]
        for person, stream in enumerate(streams, 1):
            container.mux(stream.encode(av.VideoFrame.from_image(alone(person))) + stream.encode())
    faces = load_faces(tmp_path, "toy")
    assert (len(faces), "only video stream" in reasons(faces)) == (1, True)


@pytest.mark.parametrize(
    ("folder", "people", "skipped"),
    [
        ("clock_restart", 2, 0),
        ("bad_packet", 2, 1),
        ("camcorder", 2, 0),
        ("recorder", 2, 0),
        ("mirrored", 1, 0),
        ("cover_first", 2, 0),
        ("two_streams", 1, 1),
    ],
)
def test_files_from_real_cameras(data, folder, people, skipped):
    result = group(data / "awkward" / folder)
    assert (len(result.people), len(result.skipped), result.ignored) == (people, skipped, 0)


def test_fps_sets_the_sampling_and_skipped_frames_change_no_sample(tmp_path, monkeypatch):
    frames = [alone(1, corner=(20 + 2 * step, 24)) for step in range(61)]
    video = film(tmp_path / "walk.mp4", frames, rate=30, options={"preset": "fast", "bf": "3"})
    oracle = Oracle("toy", cache=False)
    by_fps = {fps: load_faces(video, oracle, fps=fps) for fps in (1, 5, 7, 99)}
    assert [len(faces) for faces in by_fps.values()] == [3, 11, 15, 61]
    every = {face.key: face.sharpness for face in by_fps[99]}
    assert all(every[face.key] == face.sharpness for faces in by_fps.values() for face in faces)


def test_keys_of_plain_videos_stay_and_a_mirrored_one_gets_others(tmp_path):
    """Paid answers are stored under these keys, and a mirror used to be read as a half turn."""

    def mirror(container, stream):
        stream.set_display_rotation(0, hflip=True)

    for prepare, is_plain in [(None, True), (mirror, False)]:
        video = film(tmp_path / "clip.mp4", [alone(1)], prepare=prepare)
        (face,) = load_faces(video, "toy")
        stored_key = digest(f"{digest(video.read_bytes())}@0{face.box}".encode())
        assert (face.key == stored_key) == is_plain


@pytest.mark.parametrize("was_open", [False, True])
def test_an_overwritten_video_never_reaches_the_provider_or_the_cache(tmp_path, was_open):
    settings = {"format": "yuv4mpegpipe", "codec": "rawvideo"}  # any two are of one size
    video = film(tmp_path / "clip", [alone(1)] * 3 + [alone(2)], **settings)
    original, before = video.read_bytes(), video.stat()
    oracle = Oracle(toys.distance, detector="toy", guide="none", fingerprint=str(tmp_path))
    faces = load_faces(video, oracle)
    if was_open:
        faces[0].cutout()
    film(video, [alone(1)] * 4, **settings)
    os.utime(video, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(InputError, match="changed"):
        oracle.compare(faces[1], faces[3])
    video.write_bytes(original)
    assert oracle.compare(faces[1], faces[3]) > 0.4


def test_a_video_overwritten_while_it_is_read_leaves_nothing_wrong_behind(tmp_path, monkeypatch):
    settings = {"format": "yuv4mpegpipe", "codec": "rawvideo"}
    video = film(tmp_path / "clip", [alone(3)] * 30, **settings)
    original, thumbnail = video.read_bytes(), decoding.Converter.thumbnail

    def overwriting(converter, frame):
        if frame.time == 1:
            film(video, [alone(4)] * 30, **settings)
        return thumbnail(converter, frame)

    with monkeypatch.context() as patch:
        patch.setattr(decoding.Converter, "thumbnail", overwriting)
        assert "changed" in reasons(load_tracks(video, "toy"))
    video.write_bytes(original)
    assert [track.length for track in load_tracks(video, "toy")] == [30]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_workers_each_get_their_own_frames(tmp_path):
    frames = [alone(1 + number % 9) for number in range(36)]
    faces = load_faces(film(tmp_path / "clip.avi", frames, "avi", "ffv1"), "toy")
    faces[0].cutout()  # the parent has the video open

    def check():
        sys.exit(people_in(faces) != [1 + number % 9 for number in range(36)])

    workers = [multiprocessing.get_context("fork").Process(target=check) for _ in range(3)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(60)
    assert [worker.exitcode for worker in workers] == [0, 0, 0]
    assert people_in(faces[1:3]) == [2, 3]
