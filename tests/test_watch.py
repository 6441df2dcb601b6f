"""The visits and events of `watch`."""

import gc
import io
import json
import os
import re
import sqlite3
import threading
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from typing import get_args, get_type_hints

import jinja2
import numpy as np
import pytest
from PIL import Image, ImageFilter

import toys
from films import alone, encode, film, name_of, side_by_side, stay, who
from owca_plugin import Event, Face, Gallery, InputError, Oracle, UsageError, load_faces, watch
from support import ROOT, collage, visible

NOBODY = [alone(None)]


def told(events):
    return [(event.event, event.visit, event.time, event.name) for event in events]


def stored(cache):
    keys = []
    for path in cache.rglob("*.db"):
        with closing(sqlite3.connect(path)) as database:
            keys += database.execute("SELECT key FROM Cache WHERE key NOT GLOB '#*'").fetchall()
    return {key.partition("/")[2] for (key,) in keys}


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


def posed(data, person, pans, series=1):
    """Frames of a person of `poses`. Pan 6 faces the camera, and 0 and 12 are profiles."""
    folder = data / f"poses/p{person:02}/series{series}_tilt+00"
    return [Image.open(folder / f"{pan:02}.jpg") for pan in pans]


def residents(data, *people):
    gallery = Gallery(None, Oracle(cache=False))
    for person in people:
        gallery.add(f"p{person}", posed(data, person, [6], series=2)[0])
    return gallery


@pytest.mark.parametrize(("gap", "pan"), [(0, 2), (2, 3), (5, 10), (8, 1)])
def test_a_stranger_with_a_turned_head_never_takes_over_a_visit(data, tmp_path, gap, pan):
    resident = posed(data, 2, [6] * 6)
    wall = resident[0].crop((0, 0, 40, 288)).resize(resident[0].size)
    video = film(tmp_path / "door.mp4", resident + [wall] * gap + posed(data, 8, [pan] * 15))
    left = [e for e in watch(video, gallery=residents(data, 2)) if e.event == "left"]
    assert [(e.name, e.time) for e in left] == [("p2", 1), (None, (20 + gap) / 5)]


def test_a_profile_is_undecided_until_a_good_view_settles_it(data, tmp_path, caplog):
    gallery, pans = residents(data, 1, 2, 3), [12] * 6 + [11, 10, 9, 8, 7, 6, 6]
    for person, name in [(1, "p1"), (2, "p2"), (3, "p3"), (8, None)]:
        video = film(tmp_path / "door.mp4", posed(data, person, pans))
        arrived, *between, left = watch(video, gallery=gallery)
        assert arrived.undecided or (name and arrived.name == name)
        assert [e.name for e in between] == ([name] if name and arrived.undecided else [])
        assert (left.visit, left.name, left.undecided) == (1, name, False)
    assert not caplog.text


def test_your_own_function_calls_no_profile_a_stranger(data, tmp_path):
    video = film(tmp_path / "door.mp4", posed(data, 1, [1] * 6 + [2, 3, 4, 5, 6]))
    assert [e.undecided for e in watch(video, identify=lambda picture: None)] == [True, False]


def test_a_name_that_comes_too_late_for_the_arrival_still_comes():
    may_answer, (reading, writing) = threading.Event(), os.pipe()
    os.write(writing, encode([alone(1)] * 20, "mpegts"))
    with os.fdopen(reading, "rb") as pipe, os.fdopen(writing, "wb") as camera:
        events = watch(
            pipe, "toy", identify=lambda _: may_answer.wait() and "ann", patience=0, gap=600
        )
        assert "too slow" in next(events).reason
        may_answer.set()
        assert told([next(events)])[0][::3] == ("identified", "ann")
        camera.close()
        assert [(e.event, e.name) for e in events] == [("left", "ann")]


def test_a_folder_that_nobody_has_named_is_marked(tmp_path):
    faces = toys.album(tmp_path / "faces", people=2, each=1)
    (faces / "s2").rename(faces / "person-002")
    events = watch(film(tmp_path / "door.mp4", stay(1) + stay(2)), "toy", gallery=faces)
    marks = {event.name: event.to_dict().get("unnamed") for event in events}
    assert marks == {"s1": None, "person-002": True}


def test_the_command_takes_a_gallery_in_postgresql(owca, postgres, tmp_path):
    Gallery(postgres, "toy").add("ann", toys.photo(1))
    video = film(tmp_path / "door.mp4", stay(1))
    lines = owca("watch", video, "--provider", "toy", "--gallery", postgres).out.splitlines()
    assert [json.loads(line)["name"] for line in lines] == ["ann", "ann"]


@pytest.mark.parametrize("is_open", [False, True])
def test_every_face_of_a_crowd_is_looked_up(tmp_path, is_open):
    faces = [(toys.face(n, side=56), (8 + n % 10 * 72, 8 + n // 10 * 72)) for n in range(90)]
    video = film(tmp_path / "crowd.ts", [toys.scene(*faces, size=(736, 656))] * 3, "mpegts")
    source = io.BytesIO(video.read_bytes()) if is_open else video
    events = watch(source, "toy", identify=lambda _: time.sleep(0.01) or "ann")
    assert [event.name for event in events] == ["ann"] * 180


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_a_turned_camera_is_set_upright(owca, tmp_path, degrees):
    faces = toys.album(tmp_path / "faces", people=2, each=1)
    video = film(tmp_path / "door.mp4", [f.rotate(degrees, expand=True) for f in stay(2)])
    run = owca("watch", video, "--provider", "toy", "--gallery", faces, "--rotate", degrees)
    arrived = json.loads(run.out.splitlines()[0])
    assert (arrived["name"], arrived["box"]) == ("s2", [24, 24, 136, 136])
    assert abs(datetime.now(UTC) - datetime.fromisoformat(arrived["at"])) < timedelta(minutes=9)


def test_a_face_in_an_ignored_part_is_no_visitor(owca, tmp_path):
    portraits = [(toys.face(1, side=56), (250, 10)), (toys.face(2, side=56), (250, 170))]
    lit, dark = [toys.scene(*portraits)] * 5, [toys.scene(shade=0)] * 15
    visitor = [toys.scene(*portraits, (toys.face(3), (130, 24)))] * 5
    video = film(tmp_path / "room.mp4", lit + dark + lit + visitor)
    ignored = ("--ignore", "220,0,320,80", "--ignore", "240,160,320,240")
    lines = owca("watch", video, "--provider", "toy", *ignored).out.splitlines()
    assert [json.loads(line).get("box") for line in lines] == [[130, 24, 242, 136], None]
    assert owca("watch", video, "--ignore", "left").refused(2, "four whole numbers")


def test_only_a_much_better_view_of_an_unnamed_visitor_is_tried_again(tmp_path):
    closer = [frame for side in range(40, 160, 8) for frame in stay(1, 2, side=side)]
    video, calls = film(tmp_path / "near.mp4", closer + stay(2, 20)), []

    def second_time(picture):
        calls.append(who(picture))
        return "ann" if calls.count(1) == 2 and calls[-1] == 1 else None

    events = list(watch(video, "toy", identify=second_time))
    arrived, identified, left = (e for e in events if e.visit == 1)
    assert (arrived.name, identified.event, identified.name, left.name) == (
        None,
        "identified",
        "ann",
        "ann",
    )
    assert arrived.time < identified.time < left.time
    assert [e.name for e in events if e.visit == 2] == [None, None]
    assert sorted(calls) == [1, 1, 2]


def test_a_poor_face_is_a_visit_that_costs_nothing(tmp_path):
    video = film(tmp_path / "far.mp4", [alone(1, side=16)] * 6)
    events = watch(video, "toy", identify=pytest.fail)
    assert [(e.undecided, "too small" in e.reason) for e in events] == [(True, True)] * 2


def test_a_gallery_takes_one_call_a_visit_until_the_cap_and_nothing_is_stored(tmp_path, caplog):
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
            assert (event.distance is None, bool(event.reason)) == (not event.name, event.undecided)
        assert caplog.text.count("visits stay undecided") == (cap or 0)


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


def test_agreement_stops_paying_for_sure_names_and_says_which(tmp_path):
    faces = toys.album(tmp_path / "faces", people=2, each=2)
    frames = [toys.scene((toys.face(1 + n % 2, n, 56), (4, 4)), size=(64, 64)) for n in range(120)]
    video = film(tmp_path / "door.mp4", frames, rate=1)
    oracle = Oracle(toys.distance, detector="toy", guide="toy", cache=False, agreement=0.95)
    events = watch(video, oracle, gallery=faces, threshold=0.25, fps=1, gap=0)
    lines = [event.to_dict() for event in events if event.event == "arrived"]
    assert [line["name"] for line in lines] == ["s1", "s2"] * 60
    assert all(line["checked"] == ("distance" in line) for line in lines)
    assert 58 < sum(line["checked"] for line in lines) <= oracle.ledger.paid_calls < 110


def test_the_best_shot_is_saved_and_no_file_is_replaced(owca, tmp_path, monkeypatch):
    blurred = [frame.filter(ImageFilter.GaussianBlur(4)) for frame in stay(1, 3)]
    video = film(tmp_path / "door.mp4", blurred + stay(1, 1) + blurred + stay(2))
    monkeypatch.setattr(time, "strftime", lambda *format: "now")
    for _ in range(2):
        run = owca("watch", video, "--provider", "toy", "--save", tmp_path / "shots")
    arrived, *_, first, second = map(json.loads, run.out.splitlines())
    assert list(arrived) == ["event", "visit", "time", "at", "name", "undecided", "box"]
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


def test_wrong_settings_and_broken_files_get_one_line(tmp_path):
    (tmp_path / "junk.mp4").write_bytes(b"junk" * 99)
    wrong = [{"gap": -1}, {"fps": 0}, {"identify": "ann"}, {"save": tmp_path / "junk.mp4"}]
    boxes = [(0, 0, 9, 9), [(0, 0, 9)], [(9, 0, 0, 9)], [(0, 0, 0.5, 0.5)]]
    for settings in [*wrong, {"rotate": 45}, *({"ignore": each} for each in boxes)]:
        with pytest.raises(UsageError):
            watch(tmp_path / "junk.mp4", "toy", **settings)
    with pytest.raises(InputError, match="damaged video"):
        list(watch(tmp_path / "junk.mp4", "toy"))


def test_the_home_assistant_template_passes_every_event_on():
    page = (ROOT / "docs/watch.md").read_text()
    environment = jinja2.Environment(undefined=jinja2.StrictUndefined)
    environment.filters["to_json"] = json.dumps
    template = environment.from_string(re.search(r"{{ {.*?}}", page, re.DOTALL)[0])
    kinds = get_args(get_type_hints(Event)["event"])
    assert f"event_types: [{', '.join(kinds)}]" in page
    capped = Event(event="arrived", visit=1, time=0, undecided=True, reason="the cap is spent")
    for event in (capped, Event(event="offline")):
        sent = json.loads(template.render(value_json=event.to_dict()))
        assert (sent["event_type"], sent["undecided"]) == (event.event, event.undecided)
