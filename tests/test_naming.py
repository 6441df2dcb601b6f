"""Who gets a name: the naming rule, and what it costs to prove a name."""

import csv
import math

import numpy as np
import pytest

import toys
from owca_plugin import (
    Comparer,
    Face,
    Gallery,
    InputError,
    Oracle,
    Thresholds,
    Track,
    compares_many,
    identify,
    load_faces,
    write_csv,
    write_report,
)
from support import ORL_EMBEDDINGS, encoded, put

AXES = np.eye(64)


def at(distance, axis=0, aside=63):
    """A vector at this distance from an axis."""
    cosine = 1 - 2 * distance
    return cosine * AXES[axis] + math.sqrt(1 - cosine**2) * AXES[aside]


def gallery_of(people, oracle="cosine", **settings):
    gallery = Gallery(None, oracle, **settings)
    for name, pictures in people.items():
        for picture in pictures:
            gallery.add(name, picture)
    return gallery


def verdict(match):
    return match.name or ("undecided" if match.undecided else "stranger")


def cosine_distance(a, b):
    return max(0.0, float(1 - a @ b / np.linalg.norm(a) / np.linalg.norm(b)) / 2)


def paid(provider=cosine_distance, **settings):
    return Oracle(provider, guide="cosine", cache=False, fingerprint="1", **settings)


def crowd(people, each, seed=0):
    """Each person's pictures, about 0.1 apart."""
    chance = np.random.default_rng(seed)
    return chance.normal(size=(people, 1, 128)) + 0.5 * chance.normal(size=(people, each, 128))


def test_a_doubtful_face_is_neither_named_nor_a_stranger():
    gallery = gallery_of({"ann": [AXES[0]]})
    matches = [gallery.identify(at(distance)) for distance in (0.27, 0.285, 0.31)]
    assert list(map(verdict, matches)) == ["ann", "undecided", "stranger"]
    assert [match.checked for match in matches] == [True, None, None]
    assert (matches[1].stopped, matches[1].distance) == (False, pytest.approx(0.285))


def test_a_users_threshold_is_a_plain_limit_on_the_nearest_picture():
    people = {"ann": AXES[:20], "bob": AXES[20:22]}
    assert verdict(gallery_of(people).identify(at(0.25))) == "stranger"
    gallery = gallery_of(people, threshold=0.275)
    assert [verdict(gallery.identify(at(d))) for d in (0.274, 0.276)] == ["ann", "stranger"]


def test_a_picture_that_is_unlike_its_persons_others_still_names_its_like():
    people = {str(number): own for number, own in enumerate(crowd(50, 20))}
    masked = np.random.default_rng(1).normal(size=128)
    gallery = gallery_of(people)
    assert verdict(gallery.identify(masked)) == "stranger"
    gallery.add("7", masked)
    assert verdict(gallery.identify(masked + 0.3 * people["7"][0])) == "7"


def test_a_face_that_is_near_many_people_must_be_nearer_to_one():
    face = AXES[63]
    ann = {"ann": [at(0.26, 63, 0)]}
    rivals = {f"rival {number}": [at(0.3, 63, number)] for number in range(1, 6)}
    assert verdict(gallery_of(ann).identify(face)) == "ann"
    assert gallery_of(ann | rivals).identify(face).name is None
    assert verdict(gallery_of(ann | rivals).identify(at(0.05, 63, 0))) == "ann"


def test_a_person_in_many_folders_still_gets_a_name():
    folders = {f"ann {number}": [at(0.05, 0, number)] for number in range(1, 9)}
    others = {str(number): [AXES[number]] for number in range(20, 40)}
    assert gallery_of(folders | others).identify(at(0.1)).name in folders


def test_a_look_that_everyone_shares_names_few_strangers():
    """One direction is added to every real embedding, as sunglasses would add it."""
    faces = load_faces(ORL_EMBEDDINGS, "cosine")
    rows = np.array([face.vector / np.linalg.norm(face.vector) for face in faces])
    rows = (rows + 0.45 * np.eye(128)[0]).reshape(40, 10, 128)
    people = {str(number): rows[number, :3] for number in range(20)}
    rule, plain = (
        identify(rows[20:].reshape(-1, 128), gallery=gallery_of(people, threshold=threshold))
        for threshold in (None, 0.275)
    )
    assert plain.counts["named"] >= 20
    assert rule.counts["named"] <= plain.counts["named"] / 4
    known = identify(rows[:20, 3:].reshape(-1, 128), gallery=gallery_of(people))
    assert [match.name for match in known.matches] == [name for name in people for _ in range(7)]


def test_rows_of_a_model_whose_strangers_are_close_get_a_threshold_that_fits():
    rows = crowd(30, 3) + 3
    gallery = gallery_of({str(number): rows[number, :2] for number in range(10)})
    names = [gallery.identify(row).name for row in rows[:, 2]]
    assert names == [*map(str, range(10)), *[None] * 20]
    assert gallery.threshold < 0.05


def test_one_lucky_frame_does_not_name_a_track():
    def track(*distances):
        return Track("walk", "walk", list(load_faces(np.array([*map(at, distances)]), "cosine")))

    gallery = gallery_of({"ann": [AXES[0]]})
    assert verdict(gallery.identify(track(0.27, 0.4, 0.4))) == "stranger"
    assert verdict(gallery.identify(track(0.3, 0.15, 0.2))) == "ann"


@pytest.mark.parametrize(("nose", "expected"), [(50, "stranger"), (66, "undecided")])
def test_a_turned_head_is_no_stranger(nose, expected):
    def face(vector):
        landmarks = (30, 40, 70, 40, nose, 60, 35, 80, 65, 80)
        return Face("new", str(vector), "new", vector, landmarks=landmarks)

    gallery = gallery_of({"ann": [AXES[0]]})
    assert [verdict(gallery.identify(face(v))) for v in (AXES[1], at(0.1))] == [expected, "ann"]


@pytest.mark.parametrize(("answer", "expected"), [(0.1, "ann"), (0.27, "undecided"), (0.4, None)])
def test_a_second_model_settles_a_doubtful_face_only_if_it_is_clear(answer, expected):
    class Second(Comparer):
        name, thresholds, reads_tables = "second", Thresholds(0.1, 0.28), True

        def compare(self, a, b):
            return answer

    match = gallery_of({"ann": [AXES[0]]}, paid(Second)).identify(at(0.285))
    assert verdict(match) == (expected or "stranger")


def test_a_changed_gallery_answers_as_one_that_was_made_afresh():
    rows, chance = crowd(12, 6), np.random.default_rng(2)
    for threshold in (None, 0.2):
        gallery, people = gallery_of({}, threshold=threshold), {}
        for _ in range(60):
            name, row = str(chance.integers(6)), rows[chance.integers(9), chance.integers(5)]
            if name in people and chance.random() < 0.3:
                gallery.remove(name)
                del people[name]
            elif not any(np.array_equal(row, each) for own in people.values() for each in own):
                gallery.add(name, row)
                people.setdefault(name, []).append(row)
            if 0 < len(people) < 5:  # a larger gallery fits its threshold to its own past
                fresh = gallery_of(people, threshold=threshold)
                ours, theirs = (identify(rows[:, 5], gallery=g).matches for g in (gallery, fresh))
                assert list(map(verdict, ours)) == list(map(verdict, theirs))


def test_a_name_goes_to_one_face_of_a_photo(owca, tmp_path):
    people = toys.album(tmp_path / "people", people=2, each=2)
    twins = toys.scene((toys.face(1, 9, spread=0.7), (10, 10)), (toys.face(1, 8), (170, 10)))
    put(tmp_path / "new/both.png", encoded(twins, "PNG"))
    put(tmp_path / "new/other.png", encoded(toys.photo(1, 7), "PNG"))
    command = ["identify", tmp_path / "new", "--gallery", people, "--provider", "toy", "--json"]
    faces = sorted(owca(*command).json["faces"], key=lambda face: (face["source"], face["box"]))
    assert [(f["name"], f["undecided"]) for f in faces] == [(None, True), *[("s1", False)] * 2]
    assert owca(*command, "--mirrors").json["counts"]["named"] == 3
    loaded = load_faces(tmp_path / "new", "toy")
    assert identify(loaded, "toy", gallery=people).counts["named"] == 2


def test_a_persons_faces_share_a_call():
    @compares_many(faces_per_call=20)
    def many(face, others):
        return [cosine_distance(face, other) for other in others]

    rows = crowd(8, 13)
    people = {str(number): own[:3] for number, own in enumerate(rows)}
    gallery = gallery_of(people, paid(many), threshold=0.25)
    result = identify(rows[:, 3:].swapaxes(0, 1).reshape(-1, 128), gallery=gallery)
    assert [(match.name, match.checked) for match in result.matches] == [
        (name, True) for name in people
    ] * 10
    assert result.ledger.paid_calls == 8


@pytest.mark.parametrize("faces_per_call", [1, 20])
def test_agreement_spares_the_calls_of_sure_names_but_not_of_twins(faces_per_call):
    @compares_many(faces_per_call=20)
    def many(face, others):
        return [cosine_distance(face, other) for other in others]

    rows = crowd(4, 62)
    people = {str(number): own[:2] for number, own in enumerate(rows)}
    oracle = paid(cosine_distance if faces_per_call == 1 else many, agreement=0.9)
    gallery = gallery_of(people | {"twin": rows[3, 2:4]}, oracle, threshold=0.25)
    matches = [gallery.identify(row) for own in rows for row in own[4:]]
    sure, twins = matches[: 3 * 58], matches[3 * 58 :]
    assert [match.name for match in sure] == [name for name in "012" for _ in range(58)]
    trusted = [match.to_dict() for match in sure if not match.checked]
    assert len(trusted) == gallery.ledger.trusted > 50
    assert {(each["checked"], each["distance"]) for each in trusted} == {(False, None)}
    assert all(match.checked for match in twins)


def test_saved_embeddings_need_a_gallery_of_their_kind(tmp_path):
    np.savez(tmp_path / "event.npz", embeddings=AXES)
    with pytest.raises(InputError, match="gallery must then be a table"):
        identify(tmp_path / "event.npz", "toy", gallery=toys.album(tmp_path / "people", 1, 1))


def test_the_report_and_the_table_say_which_names_were_taken_on_trust(tmp_path):
    rows = crowd(4, 32)
    people = {str(number): own[:2] for number, own in enumerate(rows)}
    gallery = gallery_of(people, paid(agreement=0.9), threshold=0.25)
    result = identify(rows[:, 2:].reshape(-1, 128), gallery=gallery)
    write_report(result, tmp_path / "who.html")
    write_csv(result, tmp_path / "who.csv")
    table = csv.DictReader((tmp_path / "who.csv").read_text(encoding="utf-8-sig").splitlines())
    unchecked = sum(row["checked"].lower() == "false" for row in table)
    assert unchecked == result.ledger.trusted == 120 - result.ledger.paid_calls > 0
    assert (tmp_path / "who.html").read_text().count("not checked by the provider") == unchecked
