"""Following faces through a video, while looking only where something changed."""

import csv
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
from PIL import Image, ImageEnhance

import toys
from films import alone, film, side_by_side, who
from owca_plugin import Oracle, group, load_faces, load_tracks, watch
from support import collage, peak_megabytes


def spans(tracks):
    return sorted((track.start, track.end, track.length) for track in tracks)


def people_of(track):
    return {who(face.cutout().portrait()) for face in track.faces}


def noisy(frames, sigma=4):
    chance = np.random.default_rng(0)
    for frame in map(np.asarray, frames):
        yield (frame + chance.normal(0, sigma, (*frame.shape[:2], 1))).clip(0, 255).astype(np.uint8)


class Counted(toys.ToyDetector):
    looks = 0

    def detect(self, picture):
        self.looks += 1
        return super().detect(picture)


@pytest.mark.parametrize(
    ("guide", "expected"),
    [("toy", [({1}, 10), ({2}, 10)]), ("none", [({1}, 5), ({2}, 5), ({2}, 5), ({1}, 5)])],
)
def test_a_track_holds_one_person_through_a_swap(tmp_path, guide, expected):
    video = film(tmp_path / "swap.mp4", [side_by_side(1, 2)] * 5 + [side_by_side(2, 1)] * 5)
    tracks = load_tracks(video, Oracle(toys.distance, detector="toy", guide=guide))
    assert [(people_of(track), track.length) for track in tracks] == expected


def test_without_a_guide_a_signers_movement_seldom_ends_a_track(data):
    tracks = load_tracks(data / "video/signers", Oracle(toys.distance, guide="none"))
    assert sum(track.length for track in tracks) == 229
    assert 20 <= len(tracks) <= 30


def test_a_short_gap_is_bridged_and_a_long_gap_or_a_cut_is_not(tmp_path):
    seen, unseen, elsewhere = alone(1), alone(None), toys.scene((toys.face(1), (24, 24)), shade=250)
    frames = [seen] * 3 + [unseen] * 3 + [seen] * 3 + [unseen] * 12 + [seen] * 2 + [elsewhere] * 2
    (person,) = group(film(tmp_path / "gaps.mp4", frames), "toy").people
    assert spans(person.tracks) == [(0, 1.6, 6), (4.2, 4.4, 2), (4.6, 4.8, 2)]


def test_a_cross_fade_joins_nobody(portraits, tmp_path):
    for number in range(4):
        ann, bob = (
            collage((528, 288), (photos[0], (10, 20)))
            for photos in portraits[2 * number : 2 * number + 2]
        )
        fade = [Image.blend(ann, bob, step / 10) for step in range(10)]
        people = group(film(tmp_path / f"{number}.mp4", [ann] * 20 + fade + [bob] * 20)).people
        (first,) = [person for person in people if any(t.start == 0 for t in person.tracks)]
        (last,) = [person for person in people if any(t.end == 9.8 for t in person.tracks)]
        assert first is not last


def test_a_dissolve_between_look_alikes_ends_a_track_and_a_visit(data):
    video = data / "awkward/crossfade/crossfade.mp4"
    assert len(group(video).people) == 2
    assert not any(track.start < 4.5 and track.end > 5.7 for track in load_tracks(video))
    assert next(e.time for e in watch(video) if e.event == "left") < 5.7


def test_twins_keep_their_own_tracks(tmp_path):
    """The left one always looks exactly as the right one did a moment before."""
    views = [toys.face(1, view, side=56, spread=0.25) for view in range(9)]
    frames = [
        toys.scene((views[n], (10 + 9 * n, 24)), (views[n + 1], (190 + 9 * n, 24)))
        for n in range(8)
    ]
    tracks = load_tracks(film(tmp_path / "twins.mp4", frames), "toy")
    assert sorted(sum(face.box[0] < 150 for face in track.faces) for track in tracks) == [0, 8]


def test_someone_who_stands_still_stays_in_their_track_at_no_cost(tmp_path):
    video = film(tmp_path / "still.mp4", noisy([alone(None)] * 10 + [alone(1)] * 90))
    detector, crops = Counted(), []
    oracle = Oracle(
        toys.distance, detector=detector, guide=lambda c: crops.append(c) or toys.embed(c)
    )
    tracks = load_tracks(video, oracle, workers=1)
    assert spans(tracks) == [(2, 19.8, 90)]
    assert detector.looks <= 20
    assert tracks.ledger.guide_embeddings == len(crops) <= 5


def test_a_slow_approach_and_a_change_of_light_lose_nobody(tmp_path):
    slowly = [Image.blend(alone(None), alone(1), step / 100) for step in range(101)]
    closer = [alone(1, side=side) for side in range(112, 140)]
    darker = [ImageEnhance.Brightness(closer[-1]).enhance(1 - step / 100) for step in range(30)]
    video = film(tmp_path / "slow.mp4", slowly + closer + darker)
    sound = [face.time for face in load_faces(video, "toy") if face.size >= 110]
    longest = max(load_tracks(video, "toy"), key=lambda track: track.length)
    assert (longest.start <= sound[0] + 1, longest.end) == (True, sound[-1])


def test_a_moving_camera_is_searched_in_every_sample(tmp_path):
    texture = np.random.default_rng(0).integers(0, 255, (24, 100), np.uint8)
    wall = Image.fromarray(texture).resize((1000, 240)).convert("RGB")
    wall.paste(toys.face(1), (400, 60))
    video = film(tmp_path / "pan.mp4", [wall.crop((x, 0, x + 320, 240)) for x in range(0, 600, 12)])
    seen = sum(track.length for track in load_tracks(video, "toy"))
    assert seen == len(load_faces(video, "toy")) > 20


@pytest.mark.parametrize("provider", ["sface", "arcface"])
def test_narrow_looks_find_a_small_face_that_crosses_a_large_picture(portraits, tmp_path, provider):
    near, far = (Image.open(photos[0]) for photos in portraits[:2])
    frames = [
        collage((1280, 720), (near, (900, 400)), (far.resize((110, 110)), (x, 80)))
        for x in range(-210, 600, 30)
    ]
    video = film(tmp_path / "wide.mp4", frames)
    still, walker = load_tracks(video, provider)
    walking = [face.time for face in load_faces(video, provider) if face.box[1] < 300]
    assert (still.length, walker.end) == (len(frames), walking[-1])
    assert walker.length >= len(walking) - 1 > 15


def test_tracks_depend_on_neither_the_cache_nor_the_workers_and_replay(tmp_path):
    frames = [alone(1 + n // 20, n // 4, corner=(20 + n, 24)) for n in range(70)]
    video, tape = film(tmp_path / "walk.mp4", frames), tmp_path / "tape.jsonl"

    def read(workers=1, executor=None, **stores):
        with Oracle("toy", **stores) as oracle:
            tracks = load_tracks(video, oracle, workers=workers, executor=executor)
        return spans(tracks), [[face.key for face in track.faces] for track in tracks]

    expected = read(cache=False)
    assert [length for *_, length in expected[0]] == [20, 20, 20, 10]
    load_faces(video, Oracle("toy", cache=tmp_path))
    load_tracks(video, Oracle(toys.distance, detector="toy", guide="none", cache=tmp_path))
    assert read(4, cache=tmp_path) == read(cache=tmp_path, record=tape) == expected
    assert read(replay=tape) == expected
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert read(2, pool, cache=False) == expected


def test_a_long_video_takes_no_more_memory(tmp_path):
    views = [toys.photo(1, view, 144) for view in range(10)]
    short, long = (film(tmp_path / f"{n}.mp4", views * n) for n in (20, 100))
    options = ("--provider", "toy", "--workers", 2)
    # The long one's frames would take 110 MB.
    assert peak_megabytes("group", long, *options) < peak_megabytes("group", short, *options) + 30
    (track,) = load_tracks(long, "toy")
    assert (track.length, len(track.faces) <= 64, track.faces[-1].time > 180) == (1000, True, True)


def test_signers(data, owca):
    with (data / "video/signers.csv").open() as file:
        labels = {row["clip"]: row["person"] for row in csv.DictReader(file)}
    people = owca("group", data / "video/signers", "--json").json["people"]
    signers = [{labels[t["source"]] for t in p["tracks"] if t["faces"] > 3} for p in people]
    assert sorted(label for each in signers for label in each) == sorted(set(labels.values()))
    assert all(len(each) <= 1 or each == {"p1", "p4"} for each in signers)


@pytest.mark.parametrize(
    ("name", "people"),
    [
        ("head-pose-face-detection-female-and-male.gif", 2),
        ("face-demographics-walking-and-pause.gif", 3),
    ],
)
def test_several_faces_at_once(data, name, people):
    assert len(group(data / "video" / name).people) == people
