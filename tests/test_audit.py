"""`audit` and `owca audit`."""

import shutil
import tracemalloc

import numpy as np
import pytest

import toys
from owca_plugin import Oracle, UsageError, audit, compares_many, load_faces
from support import ORL_EMBEDDINGS, encoded, put, visible

FOUND = {"s2/stray.png": "s1", "s3/stranger.png": None, "s6/visitor.png": "s5"}


def paid(provider=toys.distance, **settings):
    return Oracle(provider, detector="toy", guide="toy", cache=False, fingerprint="1", **settings)


def findings(result):
    misfiled = {entry.face.source: entry.likely for entry in result.misfiled}
    return misfiled, [pair.names for pair in result.same_person], list(result.mixed)


@pytest.fixture
def people(tmp_path):
    folder = toys.album(tmp_path / "people", people=5, each=4)
    pictures = {
        "s2/stray": (1, 9),
        "s3/stranger": (99, 0),
        "s4 again/1": (4, 9),
        "s6/1": (6, 0),
        "s6/visitor": (5, 9),
        "s7/1": (7, 0),
        "s7/2": (8, 0),
        "s9/1": (9, 0),
        "s9/tiny": (1, 0, 16),
    }
    for name, who in pictures.items():
        put(folder / f"{name}.png", encoded(toys.photo(*who), "PNG"))
    return folder


def test_the_command_lists_each_kind_of_fault_and_changes_nothing(owca, people, tmp_path):
    before, report = visible(people), tmp_path / "audit.html"
    document = owca("audit", people, "--provider", "toy", "--json", "--report", report).json
    assert {entry["source"]: entry["likely"] for entry in document["misfiled"]} == FOUND
    assert (document["kind"], document["same_person"]) == ("audit", [["s4", "s4 again"]])
    assert (document["mixed"], document["undecided"]) == (["s7"], [])
    assert [entry["source"] for entry in document["skipped"]] == ["s9/tiny.png"]
    assert report.read_text().count("<img") == 3 + 2 + 3 + 2 + 2
    assert "s2/stray.png looks like s1" in owca("audit", people, "--provider", "toy").out
    assert visible(people) == before


def test_a_gallery_in_order_takes_no_call(tmp_path):
    result = audit(toys.album(tmp_path, people=5, each=4), paid(), threshold=0.25)
    assert (findings(result), result.ledger.asked, result.exhaustive_calls) == (
        ({}, [], []),
        0,
        190,
    )


def test_the_guide_alone_accuses_nobody(people):
    assert findings(audit(people, paid(lambda a, b: 0.26), threshold=0.25)) == ({}, [], [])


def test_a_provider_that_compares_many_takes_a_call_for_each_suspicion(people):
    @compares_many(faces_per_call=20)
    def many(face, others):
        return [toys.distance(face, other) for other in others]

    results = [audit(people, paid(provider), threshold=0.25) for provider in (toys.distance, many)]
    assert [findings(result) for result in results] == [(FOUND, [("s4", "s4 again")], ["s7"])] * 2
    assert [result.ledger.paid_calls for result in results] == [9, 5]


def test_a_cap_leaves_the_other_suspects_undecided(people):
    result = audit(people, paid(max_calls=8, concurrency=1), threshold=0.25)
    (undecided,) = result.undecided
    assert result.partial
    assert findings(result)[0] == {s: name for s, name in FOUND.items() if s != undecided.source}


def test_an_audit_replays(people, tmp_path):
    live = audit(people, paid(record=tmp_path / "tape.jsonl"), threshold=0.25)
    replayed = audit(people, paid(replay=tmp_path / "tape.jsonl"), threshold=0.25)
    assert (findings(replayed), replayed.ledger.attempts) == (findings(live), 0)


def test_a_copy_of_a_picture_in_the_wrong_folder_is_the_one_that_is_listed(tmp_path):
    folder = toys.album(tmp_path, people=3, each=3)
    shutil.copy(folder / "s1/1.png", folder / "s2/copy.png")
    assert findings(audit(folder, "toy")) == ({"s2/copy.png": "s1"}, [], [])


def together(*people):
    faces = [(toys.face(person, 9), (10 + 160 * n, 10)) for n, person in enumerate(people)]
    return encoded(toys.scene(*faces), "PNG")


@pytest.mark.parametrize(
    ("added", "expected"),
    [
        ({"s2/party": (1, 50)}, {"s2/party.png": "s1"}),
        ({"s2/party": (50, 1)}, {"s2/party.png": "s1"}),
        ({"s2/party": (50, 51)}, {"s2/party.png": None}),
        ({"s2/party": (1, 2)}, {}),
        ({"ann/own": (60,), "ann/party": (50, 1)}, {"ann/party.png": "s1"}),
        ({"ann/own": (60, 50), "ann/stray": (1,)}, {"ann/stray.png": "s1"}),
        ({"ann/own": (60, 50), "ann/party": (51, 1)}, {"ann/party.png": "s1"}),
        ({"ann/own": (60, 2), "ann/stray": (1,)}, {"ann/stray.png": "s1"}),
        ({f"{name}/{n}": (60, 61)[::n] for name in ("ann", "bob") for n in (1, -1)}, {}),
        ({"ann/both": (60, 61), "bob/both": (60, 61)}, {}),
    ],
)
def test_a_group_photo_is_judged_by_all_of_its_faces(tmp_path, added, expected):
    folder = toys.album(tmp_path, people=3, each=3)
    for name, people in added.items():
        put(folder / f"{name}.png", together(*people))
    result = audit(folder, paid(), threshold=0.25)
    assert findings(result) == (expected, [], [])
    assert not expected.keys() & {entry.source for entry in result.skipped}
    rows = [row.face.source for row in result.face_rows() if row.values["finding"]]
    assert rows == list(expected)


def test_a_split_is_found_when_one_half_holds_only_group_photos(tmp_path):
    folder = toys.album(tmp_path, people=2, each=3)
    for view in (7, 8):
        faces = (toys.face(1, view), (10, 10)), (toys.face(50 + view), (170, 10))
        put(folder / f"trips/{view}.png", encoded(toys.scene(*faces), "PNG"))
    assert findings(audit(folder, "toy")) == ({}, [("s1", "trips")], [])


def test_an_audit_needs_a_guide(owca, people):
    assert owca("audit", people, "--provider", "toy", "--guide", "none").refused(2, "--guide")


@pytest.mark.parametrize("guide", [None, lambda vector: vector])
def test_faults_are_found_among_real_embeddings(tmp_path, guide):
    moves = {"s1/1.": "s2/x.", "s3/5.": "s40/x.", "s7/1.": "twin/1.", "s7/2.": "twin/2."}
    text = ORL_EMBEDDINGS.read_text()
    for old, new in moves.items():
        text = text.replace(f"\n{old}", f"\n{new}")
    (tmp_path / "people.csv").write_text(text)
    result = audit(tmp_path / "people.csv", Oracle("cosine", guide=guide))
    assert findings(result) == ({"s2/x.pgm": "s1", "s40/x.pgm": "s3"}, [("twin", "s7")], [])


def test_an_array_is_audited_by_its_labels():
    faces = load_faces(ORL_EMBEDDINGS, "cosine")
    vectors, labels = np.array([face.vector for face in faces]), [face.folder for face in faces]
    true, labels[3], labels[70] = labels[3], labels[200], None
    result = audit(vectors, labels=labels)
    assert [(entry.name, entry.likely) for entry in result.misfiled] == [(labels[200], true)]
    assert np.array_equal(result.misfiled[0].face.vector, vectors[3])
    assert [entry.reason for entry in result.skipped] == ["it has no label"]
    for wrong in ({}, {"labels": labels[1:]}, {"labels": [None] * 400}):
        with pytest.raises(UsageError, match="label"):
            audit(vectors, **wrong)


def test_a_column_of_a_table_labels_its_rows(owca, tmp_path):
    rows = ["a,ann,1,0,0", "b,ann,1,0.1,0", "c,ann,0,1,0.1", "d,bob,0,1,0", "e,bob,0.1,1,0"]
    (tmp_path / "faces.csv").write_text("\n".join(["id,who,v0,v1,v2", *rows]))
    document = owca("audit", tmp_path / "faces.csv", "--labels", "who", "--json").json
    assert [(entry["id"], entry["likely"]) for entry in document["misfiled"]] == [("c", "bob")]


def test_a_bystander_does_not_take_a_photos_label():
    party = toys.scene((toys.face(1, 9), (10, 10)), (toys.face(2, 9), (170, 10)))
    photos = [toys.photo(1), toys.photo(1, 1), party, toys.photo(2), toys.photo(2, 1)]
    result = audit(photos, "toy", labels=["ann"] * 3 + ["bob"] * 2)
    assert (findings(result), result.gallery_faces) == (({}, [], []), 5)


def test_one_large_folder_is_not_compared_pair_by_pair():
    chance = np.random.default_rng(0)
    vectors = chance.normal(size=32) + 0.4 * chance.normal(size=(8000, 32))
    vectors[4321] *= -1
    tracemalloc.start()
    result = audit(vectors, labels=["ann"] * 8000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    (entry,) = result.misfiled
    assert np.allclose(entry.face.vector, vectors[4321])
    assert peak < 8000**2  # a byte for each pair


def test_a_gallery_with_no_clear_person_is_all_mixed():
    result = audit(np.eye(4), "cosine", labels=["ann", "ann", "bob", "bob"])
    assert findings(result) == ({}, [], ["ann", "bob"])


def test_a_stray_that_resembles_its_small_folder_does_not_make_two_people_one():
    stray, ann, bobs = [1, 0.6, 0, 0], [0, 1, 0.9, 0], [[1, 0.1, 0, 0.2], [1, 0.1, 0, -0.2]]
    result = audit(np.array([ann, stray, *bobs]), "cosine", labels=["ann", "ann", "bob", "bob"])
    assert [(entry.name, entry.likely) for entry in result.misfiled] == [("ann", "bob")]
    assert result.same_person == []
