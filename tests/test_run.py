"""What every job shares: the bound, the guide's counts, spent caps and results for arrays."""

import itertools

import numpy as np
import pytest

import toys
from owca_plugin import (
    BoundExceeded,
    BudgetSpent,
    NoFace,
    Oracle,
    Selector,
    UsageError,
    group,
    load_faces,
    select,
)
from owca_plugin.guide.neighbours import NeighbourSearch
from owca_plugin.oracle.eq5_bound import Block
from owca_plugin.oracle.ledger import Ledger
from owca_plugin.oracle.requests import Compare, Rank, ask
from owca_plugin.run import Run
from support import encoded


def gap(a, b):
    if 13 in (a[0], b[0]):
        raise NoFace
    return float(abs(a - b).sum())


def points(count):
    return load_faces(range(100, 100 + count), "euclidean")


def test_a_greedy_algorithm_is_stopped_at_one_distance_too_many():
    oracle, faces = Oracle(gap), points(20)
    with oracle.block(faces) as block, pytest.raises(BoundExceeded, match="210 distances"):
        list(itertools.starmap(block.compare, itertools.repeat(faces[:2])))
    assert (block.ledger.asked, block.ledger.calls, block.ledger.cache_hits) == (209, 1, 208)
    assert oracle.ledger.asked == oracle.ledger.bound == 209


@pytest.mark.parametrize(("faces", "size", "bound"), [(20, 20, 209), (7, 20, 73), (1, 2, 1)])
def test_a_short_block_gets_its_share_of_the_bound_and_each_face_one_place(faces, size, bound):
    assert Oracle(gap).block(points(faces) * 3, size).remaining == bound


def test_an_open_block_refuses_what_is_not_its_own():
    oracle, (a, b, c) = Oracle(gap, max_calls=1), points(3)
    with oracle.block([a]) as block:
        assert block.compare(a, b) == 1
        with pytest.raises(UsageError, match="neither"):
            block.compare(b, c)
        with pytest.raises(BudgetSpent):
            block.compare(a, c)
    with pytest.raises(UsageError, match="has ended"):
        block.compare(a, b)
    with pytest.raises(BoundExceeded, match="block_size"):
        oracle.block(points(21))


def test_an_algorithm_can_not_make_a_block_for_itself():
    run, faces = Run(Oracle(gap)), points(2)
    (given,) = run.place(faces)
    forged = Block(given.traits, Ledger(bound=1900), given.unanswered, print)
    with pytest.raises(BoundExceeded, match="didn't make"):
        run.drive(ask(Compare(forged, [faces])))
    with pytest.raises(BoundExceeded, match="allows 0"):
        run.drive(ask(Compare(run.free_block(faces[0]), [faces])))


@pytest.mark.parametrize(
    ("work", "distances"),
    [
        (lambda rows: rows.between(rows[:2]), 12),
        (lambda rows: rows.closeness(rows[:3]), 18),
        (lambda rows: rows.products(rows[:4]), 24),
        (lambda rows: rows[:5].along(rows[1:]), 5),
        (lambda rows: (rows - rows.mean()).prepared().squared_lengths(), 6),
        (lambda rows: NeighbourSearch().nearest(rows[:2], rows, 1, within=9), 12),
    ],
)
def test_the_guide_counts_every_number_that_an_algorithm_gets_from_it(work, distances):
    oracle, faces = Oracle("euclidean"), points(6)
    run = Run(oracle)
    run.drive(ask(Rank(run.free_block(faces[0]), "", faces, lambda s: work(s.vectors(faces)))))
    assert oracle.ledger.guide_distances == distances


def test_an_algorithm_can_not_read_the_guides_values():
    run, faces = Run(Oracle("euclidean")), points(6)
    peek = Rank(run.free_block(faces[0]), "", faces, lambda s: np.asarray(s.vectors(faces)))
    with pytest.raises(TypeError, match="only distances"):
        run.drive(ask(peek))


PAIRS = [[10.0 * (number // 2) + 0.1 * (number % 2)] for number in range(40)]


def capped(calls, **settings):
    return Oracle(gap, guide="euclidean", max_calls=calls, **settings)


def test_every_call_before_a_cap_decides_something():
    kept = select(PAIRS, capped(7), threshold=1)
    assert (kept.partial, len(kept.kept), kept.ledger.paid_calls) == (True, 33, 7)
    assert sum(member.undecided for member in kept.members) == 26
    people = group(PAIRS, capped(7), threshold=1)
    assert (people.partial, len(people.people), people.ledger.paid_calls) == (True, 33, 7)


def test_a_spent_cap_stops_only_the_pairs_that_are_not_stored(tmp_path):
    settings = {"cache": tmp_path, "fingerprint": "1"}
    group(PAIRS[-2:], capped(1, **settings), threshold=1)
    result = group(PAIRS, capped(2, **settings), threshold=1)
    assert (len(result.people), result.ledger.cache_hits, result.partial) == (37, 1, True)
    assert result.labels[-1] == result.labels[-2]


def test_labels_follow_the_order_of_the_input():
    rows = np.array([[9.0], [0.0], [13.0], [9.5], [0.2], [50.0]])
    thinned = select(rows, gap, threshold=1)
    assert thinned.labels.tolist() == [0, 1, -1, 0, 1, 2]
    assert thinned.is_kept.tolist() == [True, True, False, False, False, True]
    assert [face.id for face in thinned.faces] == list("123456")
    people = group(rows[[1, 0, 3, 5]], "euclidean", threshold=1)
    assert people.labels.tolist() == [1, 0, 0, 2]


def test_a_face_that_is_added_again_is_not_dropped_behind_itself():
    selector, (a, b) = Selector("euclidean", threshold=0.5, block_size=2, history=True), points(2)
    assert [selector.add(face) for face in (a, b, a, b)] == [[], [a, b], [], []]
    assert [(m.face.id, m.behind) for m in selector.decisions] == [("1~3", a), ("2~4", b)]
    assert selector.result().is_kept.tolist() == [True, True, False, False]


def test_a_stream_of_temporary_files_is_thinned_by_a_provider_that_needs_their_pixels(tmp_path):
    selector = Selector(
        Oracle(toys.distance, detector="toy", guide="toy"), threshold=0.12, block_size=4
    )
    kept = []
    for view in range(10):
        toys.photo(1, view).save(path := tmp_path / f"{view}.png")
        kept += selector.add(path)
        path.unlink()
    assert (len(kept + selector.flush()), selector.skipped) == (1, [])


def test_a_stream_of_uploads_leaves_no_embedding_in_the_cache(tmp_path, owca):
    selector = Selector(Oracle("toy", cache=tmp_path))
    for view in range(3):
        selector.add(encoded(toys.photo(1, view)))
    assert len(selector.flush()) == 1
    assert owca("cache", "info", "--cache", tmp_path, "--json").json["free_answers"] == 0
