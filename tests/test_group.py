"""`group` on real faces and videos."""

import csv
from collections import Counter

import numpy as np
import pytest
from PIL import Image, ImageFilter

from films import film
from owca_plugin import Oracle, Track, evaluate, group, load_faces, load_tracks
from owca_plugin.testing import RekognitionStandIn
from support import central, collage, point_at, shuffled

PROVIDERS = pytest.mark.parametrize("provider", ["sface", "arcface"])


def poses(data, provider="sface"):
    return load_tracks(data / "poses", provider, folder_tracks=True)


@PROVIDERS
def test_poses(data, provider):
    result = group(poses(data, provider), provider)
    scores = evaluate(result)
    assert (scores["N"], len(result.people), scores["adjusted_rand_index"]) == (140, 10, 1)


@PROVIDERS
def test_poses_in_thirds(data, provider):
    thirds = [
        Track(f"{track.id}/{start}", track.source, track.faces[start:end])
        for track in poses(data, provider)
        for start, end in [(0, 4), (4, 9), (9, 13)]
    ]
    scores = evaluate(group(thirds, provider))
    assert scores["rho"] >= 98
    assert scores["adjusted_rand_index"] >= 0.987


@PROVIDERS
def test_a_library_of_thousands_gets_a_stricter_threshold(data, provider):
    with (data / "library/people.csv").open() as file:
        labels = {row["id"]: row["person"] for row in csv.DictReader(file)}
    result = group(np.load(data / f"library/{provider}.npy"), "cosine")
    scores = evaluate(result, labels)
    assert scores["bcubed_f"] >= 0.9888
    assert scores["mixed_groups"] <= 40
    assert 0.24 < result.threshold < 0.255


@PROVIDERS
def test_new_people_get_no_known_name_however_their_heads_turn(data, provider):
    known, new = {}, []
    for face in load_faces(data / "poses", provider):
        name, is_first_series = face.source[:3], "series1" in face.source
        if is_first_series and name <= "p05":
            known.setdefault(name, []).append(face)
        elif not is_first_series:
            new.append(face)
    strangers = [face for face in new if face.source[:3] not in known]
    assert not any(person.name for person in group(strangers, provider, known=known).people)
    result = group(new, provider, known=known)
    named = [(p.name, t.source[:3]) for p in result.people for t in p.tracks if p.name]
    assert all(name == truth for name, truth in named)
    assert len(named) >= 0.85 * 5 * 91


def test_a_collage_splits_nobody_however_their_head_turns(data):
    faces = load_faces(data / "poses", "sface")
    for name in ("p01", "p02", "p03", "p04"):
        tracks = [Track(f.id, f.source, [f]) for f in faces if f.source.startswith(name)]
        whole = len(group(tracks).people[0].tracks)
        tracks[32].seen_with = tracks[135].seen_with = ("collage",)
        assert len(group(tracks).people[0].tracks) >= whole - 1


def test_turned_heads_of_a_few_people_are_not_taken_for_another_models_vectors(data):
    sface = Oracle("sface")
    faces = [face for face in load_faces(data / "poses", sface) if "series2" in face.source]
    rows = np.array([sface.embed(face) for face in faces])
    for first in range(6):
        assert group(rows[91 * first : 91 * (first + 5)], "cosine").threshold >= 0.275


def test_one_persons_real_photos_are_never_refused(data):
    with (data / "library/people.csv").open() as file:
        people = np.array([row["person"] for row in csv.DictReader(file)])
    rows = np.load(data / "library/sface.npy")
    for name, count in Counter(people).most_common(20):
        own = rows[people == name]
        assert len(group(own, "cosine").people[0].tracks) >= 0.9 * count
        assert all(group(own[n : n + 22], "cosine").people for n in range(0, count - 22, 22))


def test_poses_take_few_calls_where_one_call_scores_many_faces(data, arcface, monkeypatch):
    with RekognitionStandIn(arcface, saturates=True) as server:
        point_at(server, monkeypatch)
        scores = evaluate(group(poses(data), Oracle("rekognition", cache=False)))
    assert scores["adjusted_rand_index"] == 1
    assert server.requests <= 25


@PROVIDERS
def test_wild_one_person_and_strangers(data, provider):
    faces = shuffled(central(load_faces(data / "wild", provider)))
    assert evaluate(group(faces, provider))["adjusted_rand_index"] >= 0.97
    strangers = list({face.folder: face for face in faces}.values())
    assert len(group(strangers, provider).people) >= 0.99 * len(strangers)
    assert len(group(poses(data, provider)[:14], provider).people) == 1
    assert len(group(poses(data, provider)[:1], provider).people) == 1


def test_poses_through_facepp_with_a_cap_and_a_resume(data, facepp):
    tracks = poses(data)
    partial = group(tracks, Oracle("facepp", max_calls=50))
    assert (partial.partial, facepp.requests, evaluate(partial)["N"]) == (True, 50, 140)
    result = group(tracks, "facepp")
    assert evaluate(result)["adjusted_rand_index"] >= 0.95
    assert facepp.requests == result.ledger.asked <= 139
    assert len(group(tracks, "facepp", people=10).people) == 10


def test_without_a_guide_prototypes_are_real_faces(data, facepp):
    result = group([data / f"orl/s{n}" for n in range(1, 6)], Oracle("facepp", detector="none"))
    assert evaluate(result)["adjusted_rand_index"] >= 0.9
    assert len(result.codebook) >= 5


def test_pixels_need_no_model_for_cropped_faces(data, owca, tmp_path):
    options = ("--provider", "pixels", "--detector", "none", "--models", tmp_path, "--json")
    assert evaluate(owca("group", data / "orl", *options).json)["rho"] > 90


def scene(left=None, right=None):
    placed = [(photo, corner) for photo, corner in [(left, (10, 20)), (right, (270, 20))] if photo]
    return collage((528, 288), *placed)


@pytest.mark.parametrize("solver", ["fast", "anneal"])
@pytest.mark.parametrize("kind", ["photo", "video"])
def test_faces_seen_together_are_two_people_unless_mirrors(portraits, tmp_path, kind, solver):
    twice = scene(*2 * portraits[0][:1])
    source = film(tmp_path / "twice.mp4", [twice] * 3) if kind == "video" else twice
    assert [len(group(source, solver=solver, mirrors=m).people) for m in (False, True)] == [2, 1]


def test_a_folder_track_follows_its_person_past_a_larger_bystander(portraits, tmp_path):
    (tmp_path / "ann").mkdir()
    scene(portraits[0][0]).save(tmp_path / "ann/1.png")
    scene(Image.open(portraits[0][1]).resize((150, 150)), portraits[1][0]).save(
        tmp_path / "ann/2.png"
    )
    ann, bystander = load_tracks(tmp_path, folder_tracks=True)
    assert (ann.id, [face.id for face in ann.faces]) == ("ann", ["ann/1.png", "ann/2.png#1"])
    assert (bystander.id, bystander.seen_with, len(ann.seen_with)) == (
        "ann/2.png#2",
        ann.seen_with,
        1,
    )


def test_the_best_faces_are_sharp_large_and_unlike_each_other(portraits):
    first, second = (Image.open(path) for path in portraits[0][:2])
    photos = [first.filter(ImageFilter.GaussianBlur(2)), first.resize((90, 90)), first]
    photos += [first.point(lambda value: value + 1), second]
    (person,) = group(photos, best=2).people
    assert sorted(face.source for face in person.best) in (["3", "5"], ["4", "5"])


def test_any_few_people_of_orl_come_out_whole(orl_faces):
    for first in range(0, 370, 10):
        assert len(group(orl_faces[first : first + 30]).people) == 3


def test_a_couples_folder_gives_a_track_of_one_of_them(portraits, tmp_path):
    for number, couple in enumerate(zip(*portraits[:2], strict=True)):
        scene(*couple).save(tmp_path / f"{number}.png")
    track, *_ = load_tracks(tmp_path, folder_tracks=True)
    assert (len(track.faces), len({face.id[-2:] for face in track.faces})) == (4, 1)
