"""The default grouping, on made-up embeddings and drawn faces."""

import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster.hierarchy import DisjointSet

import toys
from owca_plugin import (
    Face,
    Grouper,
    InputError,
    NoFace,
    Oracle,
    Track,
    evaluate,
    group,
    write_report,
)
from owca_plugin.grouping import graphs
from support import ORL_EMBEDDINGS


def embeddings(people, each, *, noise=0.5, shared=0.0, seed=0):
    """Unit rows, person by person. `shared` is a part that all have, so strangers look alike."""
    chance = np.random.default_rng(seed)
    rows = chance.normal(size=(people, 128)).repeat(each, axis=0) + shared
    rows += chance.normal(0, noise, rows.shape)
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype("f4")


def track(name, rows, marks=()):
    faces = [Face(f"{name}.{n}", f"{name}.{n}", name, np.array(row)) for n, row in enumerate(rows)]
    return Track(name, name, faces, seen_with=marks)


def sizes(result):
    return Counter(len(person.tracks) for person in result.people)


def ids(result):
    return sorted([track.id for track in person.tracks] for person in result.people)


def cosine(a, b):
    return max(0.0, float(1 - a @ b) / 2)


def test_the_threshold_tightens_as_strangers_grow_in_number_unless_it_is_given():
    few, many = (group(embeddings(n, 2, shared=0.35), "cosine") for n in (10, 1500))
    assert many.threshold < 0.275 < few.threshold
    fixed = group(embeddings(1500, 2, shared=0.35), "cosine", threshold=0.29)
    assert fixed.threshold == 0.29
    assert sizes(fixed)[2] < 1490 < sizes(many)[2]


def test_the_threshold_shown_gives_the_same_people_and_bounds_every_link():
    result = group(ORL_EMBEDDINGS, "cosine")
    assert evaluate(result)["bcubed_f"] == 1
    assert ids(group(ORL_EMBEDDINGS, "cosine", threshold=result.threshold)) == ids(result)
    assert result.ledger.asked == sum(len(person.links) for person in result.people) == 360
    assert max(link.distance for p in result.people for link in p.links) <= result.threshold


def test_a_default_that_cannot_fit_is_refused_with_one_that_does():
    rows = embeddings(10, 10, shared=2.8)
    with pytest.raises(InputError, match="can't fit") as refusal:
        group(rows, "cosine")
    advice = float(str(refusal.value).split("such as ")[1].split(",")[0])
    assert sizes(group(rows, "cosine", threshold=advice)) == {10: 10}
    assert sizes(group(rows, "cosine", people=10)) == {10: 10}


def test_a_model_whose_strangers_are_somewhat_near_is_followed():
    assert sizes(group(embeddings(30, 5, shared=0.95), "cosine")) == {5: 30}


@pytest.mark.parametrize(
    "rows",
    [
        embeddings(1, 400),
        embeddings(1, 100).repeat(3, axis=0),
        embeddings(1, 1).repeat(50, axis=0),
        embeddings(1, 2),
        embeddings(1, 1),
    ],
    ids=["many", "with copies", "only copies", "two", "one"],
)
def test_one_person_is_never_refused(rows):
    assert sizes(group(rows, "cosine")) == {len(rows): 1}


def test_bursts_of_near_copies_do_not_split_a_person():
    rows = embeddings(2, 20).repeat(30, axis=0)
    rows += np.random.default_rng(0).normal(0, 0.005, rows.shape)
    assert sizes(group(rows, "cosine")) == {600: 2}


@given(st.lists(st.tuples(st.integers(0, 29), st.integers(0, 29)), max_size=60))
def test_the_graph_functions_agree_with_scipy(pairs):
    edges, joined = np.array(pairs, int).reshape(-1, 2), DisjointSet(range(30))
    chosen = [index for index, pair in enumerate(pairs) if joined.merge(*pair)]
    firsts = [min(joined.subset(node)) for node in range(30)]
    assert graphs.spanning_forest(edges, 30).tolist() == chosen
    assert graphs.components(edges, 30).tolist() == firsts
    children = graphs.children(edges[chosen], 30)
    assert (children[:, None] == edges[chosen]).any(axis=1).all()
    assert sorted([*children, *set(firsts)]) == list(range(30))


def test_repulsion_stops_a_chain_that_links_alone_would_join():
    assert sizes(group([0] * 5 + [0.9, 1.8] + [2.7] * 5, "euclidean", threshold=1)) == {6: 2}


@given(st.integers(0, 999), st.sampled_from([None, "none"]), st.sampled_from([None, 1, 3]))
def test_tracks_of_one_photo_are_never_joined_and_nobody_is_lost(seed, guide, people):
    chance = np.random.default_rng(seed)
    tracks = [
        track(
            str(n), chance.integers(4, size=(2, 1)) / 2, tuple(set(chance.integers(9, size=n % 3)))
        )
        for n in range(16)
    ]
    result = group(tracks, Oracle("euclidean", guide=guide), threshold=1, people=people)
    assert sorted(itertools.chain(*ids(result))) == sorted(each.id for each in tracks)
    for person in result.people:
        marks = [mark for each in person.tracks for mark in each.seen_with]
        assert len(marks) == len(set(marks))
        assert len(person.links) == len(person.tracks) - 1


def in_photos(rows, photos):
    """A track for each row. `photos` gives the rows of each photo that has several faces."""
    marks = {row: (number,) for number, photo in enumerate(photos) for row in photo}
    return [track(str(n), [row], marks.get(n, ())) for n, row in enumerate(rows)]


@pytest.mark.parametrize("guide", [None, "none"])
@pytest.mark.parametrize("collages", [[(0, 1)], [(70, 71)], [(5, 6, 7)], [(20, 21), (90, 91)]])
def test_a_collage_costs_only_its_odd_faces(collages, guide):
    tracks = in_photos(embeddings(1, 150), collages)
    person = group(tracks, Oracle("cosine", guide=guide), threshold=0.275).people[0]
    assert len(person.tracks) == 150 - sum(len(faces) - 1 for faces in collages)


def lookalikes(each):
    """Two people whose faces are about 0.24 apart, and 0.03 from their own."""
    return embeddings(2, each, noise=0.35, shared=1.1)


def test_lookalikes_who_are_often_seen_together_stay_two_people():
    rows, together = lookalikes(30), [(n, 30 + n) for n in range(4)]
    assert sizes(group(in_photos(rows, []), "cosine", threshold=0.275)) == {60: 1}
    result = group(in_photos(rows, together), "cosine", threshold=0.275)
    assert result.labels.tolist() == [0] * 30 + [1] * 30


def test_a_collage_keeps_no_new_photo_from_its_known_person():
    tracks = in_photos(embeddings(1, 60), [(0, 59)])
    ann, odd = group(tracks[20:], "cosine", known={"ann": tracks[:20]}).people
    assert (ann.name, len(ann.tracks), odd.name, odd.tracks) == ("ann", 59, None, tracks[59:])


def test_known_lookalikes_each_get_their_own_photos():
    rows = lookalikes(20)
    known = {"ann": rows[:3], "bea": rows[20:23]}
    result = group(np.r_[rows[3:20], rows[23:]], "cosine", threshold=0.275, known=known)
    assert [result.people[label].name for label in result.labels] == ["ann"] * 17 + ["bea"] * 17


def test_two_faces_of_a_photo_go_to_two_known_people():
    tracks = in_photos([[0.1], [0.3]], [(0, 1)])
    result = group(tracks, "euclidean", threshold=1, known={"ann": [[0]], "bea": [[0.8]]})
    assert [result.people[label].name for label in result.labels] == ["ann", "bea"]


def test_one_photo_that_resembles_a_known_person_brings_in_no_others():
    stranger = [0.9, *np.linspace(1.2, 1.8, 20)]
    known = {"ann": [[x] for x in np.linspace(-0.2, 0.2, 30)]}
    (person,) = group(stranger, "euclidean", threshold=1, known=known).people
    assert person.name is None


def test_under_agreement_each_join_says_whether_it_was_checked(tmp_path):
    rows = embeddings(300, 5)
    result = group(rows, Oracle(cosine, guide="cosine", agreement=0.99), threshold=0.25)
    assert sizes(result) == {5: 300}
    paid = result.ledger.paid_calls
    assert paid < 600
    assert len(result.unchecked) == 1200 - paid
    people = result.to_dict()["people"]
    links = [link for person in people for link in person["links"]]
    assert all(link["checked"] == (link["distance"] is not None) for link in links)
    for parts in (links, [t for person in people for t in person["tracks"]], result.rows()):
        assert sum(not part["checked"] for part in parts) == 1200 - paid
    write_report(result, tmp_path / "report.html")
    assert "not checked by the provider" in (tmp_path / "report.html").read_text()


def test_under_agreement_a_known_number_of_people_is_paid_for_in_full():
    oracle = Oracle(cosine, guide="cosine", agreement=0.99)
    result = group(embeddings(150, 5), oracle, threshold=0.25, people=150)
    assert (result.ledger.paid_calls, result.unchecked) == (600, set())


def test_two_photos_of_one_crowd_pair_off():
    rows = embeddings(2000, 2)
    assert sizes(group([track(str(n), [r], (n % 2,)) for n, r in enumerate(rows)], "cosine")) == {
        2: 2000
    }


@pytest.mark.parametrize("settings", [{}, {"solver": "anneal"}, {"people": 3}])
@pytest.mark.parametrize("guide", [None, "none"])
def test_known_people_lend_their_names_and_are_never_joined(guide, settings):
    known = {"ann": [[0.0], [0.2]], "twin": [[0.9]], "absent": [[50.0]]}
    if "people" in settings:
        del known["absent"]
    oracle = Oracle("euclidean", guide=guide)
    result = group([0.1, -0.2, 1.1, 9, 9.1], oracle, threshold=0.6, known=known, **settings)
    names = {person.name: [each.id for each in person.tracks] for person in result.people}
    assert names == {"ann": ["1", "2"], "twin": ["3"], None: ["4", "5"]}
    assert {face.id for person in result.people for face in person.best} == set("12345")
    assert len(group([0.5], oracle, threshold=5, known=known).people[0].links) == 1


def test_a_name_needs_a_link_that_the_provider_confirms():
    rows, doubter = embeddings(1, 3), Oracle(lambda a, b: 0.9, guide="cosine")
    result = group(rows[1:], doubter, threshold=0.3, known={"ann": rows[:1]})
    assert [person.name for person in result.people] == [None, None]


@pytest.mark.parametrize("guide", [None, "none"])
def test_asking_midway_changes_nothing_and_adds_nothing_to_the_bound(guide):
    rows = np.random.default_rng(1).permutation(embeddings(4, 12))
    oracle = Oracle("cosine", guide=guide)
    grouper = Grouper(oracle, threshold=0.25)
    results = [grouper.add(row) or grouper.result() for row in rows]
    whole, again = group(rows, Oracle("cosine", guide=guide), threshold=0.25), grouper.result()
    assert ids(again) == ids(whole)
    assert again.ledger.bound == oracle.ledger.bound == whole.ledger.bound
    assert results[0].ledger.asked == 0 < results[-1].ledger.asked == again.ledger.asked
    assert again.ledger.asked == whole.ledger.asked


def test_the_smallest_blocks_still_prove_every_join():
    assert sizes(group(embeddings(3, 15), "cosine", block_size=2)) == {15: 3}


@pytest.mark.parametrize("guide", [None, "none", "cosine"])
def test_a_paid_embedder_sees_a_few_faces_of_a_long_track(guide):
    rows, seen = embeddings(1, 100), []
    oracle = Oracle(lambda row: seen.append(1) or row, guide=guide)
    result = group([track("a", rows[:50]), track("b", rows[50:])], oracle, threshold=0.25)
    assert sizes(result) == {2: 1}
    assert len(seen) == result.ledger.paid_calls <= 6


def test_a_face_that_the_provider_cannot_see_gives_way_to_another():
    rows = embeddings(1, 9)

    def distance(a, b):
        for row in (a, b):
            if any(np.allclose(row, unseen) for unseen in rows[3:5]):
                raise NoFace
        return cosine(a, b)

    tracks = [track("a", rows[:1]), track("b", rows[3:6])]
    assert sizes(group(tracks, Oracle(distance, guide="cosine"), threshold=0.25)) == {2: 1}


def test_a_refused_link_gives_way_to_a_spare():
    rows, asked = embeddings(1, 6), []

    def refuses_its_first_pair(a, b):
        asked.append(1)
        return 0.9 if len(asked) == 1 else cosine(a, b)

    result = group(rows, Oracle(refuses_its_first_pair, guide="cosine"), threshold=0.25)
    assert (sizes(result), len(asked)) == ({6: 1}, 6)


def test_a_spent_cap_keeps_the_joins_that_were_proven():
    result = group(embeddings(20, 5), Oracle(cosine, guide="cosine", max_calls=40), threshold=0.25)
    assert (result.partial, sum(len(person.tracks) for person in result.people)) == (True, 100)
    assert 60 <= len(result.people) <= 70


@pytest.mark.parametrize("guide", [None, "none"])
def test_the_odd_track_is_the_least_sure(guide):
    oracle = Oracle("euclidean", guide=guide)
    person, alone = group([0, 0.1, 0.05, 0.8, 9], oracle, threshold=1).people
    assert min(person.sureness[:3]) > 0.6 > 0.3 > person.sureness[3] > 0
    assert alone.sureness == [1]


@pytest.mark.parametrize("each", [3, 10])
def test_a_misfiled_picture_is_never_among_the_best(tmp_path, each):
    toys.album(tmp_path, people=2, each=each)
    toys.photo(7, side=200).save(tmp_path / "s1/misfiled.png")
    result = group(tmp_path, "toy", folder_tracks=True)
    assert [len(person.best) for person in result.people] == [min(each, 5)] * 2
    assert "s1/misfiled.png" not in [face.id for person in result.people for face in person.best]


def test_bcubed_and_the_ids_that_are_wrong():
    result = group([0, 0.1, 0.2, 9], "euclidean", threshold=1)
    scores = evaluate(result, {"1": "ann", "2": "ann", "3": "bob", "4": "ann"})
    precision, recall = (2 / 3 + 2 / 3 + 1 / 3 + 1) / 4, (2 / 3 + 2 / 3 + 1 + 1 / 3) / 4
    assert (scores["bcubed_precision"], scores["bcubed_recall"]) == pytest.approx(
        (precision, recall)
    )
    assert scores["bcubed_f"] == pytest.approx(2 / 3)
    assert (scores["with_strangers"], scores["split_off"]) == (["3"], ["4"])
    assert (scores["mixed_groups"], scores["split_people"]) == (1, 1)
