import math
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

import toys
from owca_plugin import (
    BudgetSpent,
    Detection,
    Detector,
    NoFace,
    Oracle,
    ProviderError,
    TryAgain,
    UsageError,
    load_faces,
    select,
)
from support import blank


def gap(a, b):
    return float(abs(a - b).sum())


@pytest.mark.parametrize("answer", [math.nan, -0.1, math.inf, None, "near"])
def test_an_impossible_distance_names_the_provider_and_is_not_cached(answer, tmp_path):
    answers = iter([answer, 0.5])

    def moody(a, b):
        return next(answers)

    oracle = Oracle(moody, fingerprint="1", cache=tmp_path)
    with pytest.raises(ProviderError, match="moody"):
        oracle.compare([1], [2])
    assert oracle.compare([1], [2]) == 0.5


def test_a_pair_is_sent_in_one_order_and_bought_once():
    oracle = Oracle(lambda a, b: 2.0 if a[0] < b[0] else 3.0)
    assert oracle.compare([1], [2]) == oracle.compare([2], [1])
    assert oracle.ledger.calls == 1


def test_a_face_is_at_no_distance_from_its_copy_and_costs_no_call():
    assert Oracle(lambda a, b: 0.03, max_calls=0).compare([1], [1]) == 0


def test_threads_that_want_the_same_pair_pay_once():
    def slow(a, b):
        time.sleep(0.02)
        return 1.0

    oracle = Oracle(slow)
    with ThreadPoolExecutor(8) as threads:
        assert set(threads.map(lambda _: oracle.compare([1], [2]), range(8))) == {1.0}
    assert oracle.ledger.calls == 1


def test_the_cap_counts_retries_of_a_plain_function():
    tries = []

    def failing(a, b):
        tries.append(1)
        raise TryAgain("busy")

    with pytest.raises(BudgetSpent):
        Oracle(failing, max_calls=3).compare([1], [2])
    assert len(tries) == 3


@pytest.mark.parametrize("cap", ["max_calls", "monthly_calls"])
def test_a_cap_is_rounded_down_and_must_be_a_number(cap, tmp_path):
    oracle = Oracle(gap, cache=tmp_path, **{cap: 2.5})
    assert select(list(range(9)), oracle, threshold=0.5).ledger.attempts == 2
    with pytest.raises(UsageError, match="must be a number, not the text '5'"):
        Oracle(gap, **{cap: "5"})


def test_a_function_that_embeds_is_called_once_a_face_and_capped():
    oracle = Oracle(lambda row: [math.cos(row[0]), math.sin(row[0])], max_calls=25)
    result = select([n / 100 for n in range(40)], oracle, threshold=0.1)
    assert (result.partial, result.ledger.attempts, len(result.kept)) == (True, 25, 16)


def test_a_provider_that_only_says_no_face_is_asked_which():
    def picky(a, b):
        if 13 in (a[0], b[0]):
            raise NoFace
        return gap(a, b)

    result = select([12, 13, 12.5, 40], picky, threshold=1)
    assert [entry.source for entry in result.skipped] == ["2"]
    assert [face.id for face in result.kept] == ["1", "4"]


def test_monthly_calls_hold_across_oracles(tmp_path):
    def run():
        return select(range(50), Oracle(gap, cache=tmp_path, monthly_calls=30), threshold=3)

    first, second = run(), run()
    assert (first.ledger.attempts, second.ledger.attempts, second.partial) == (30, 0, True)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"provider": "nope"}, "choose from"),
        ({"options": {"colour": "red"}}, "no option 'colour'"),
        ({"provider": "facepp", "options": {"qps": "fast"}}, "qps=fast"),
        ({"provider": "facepp", "guide": "facepp"}, "free embedding"),
        ({"provider": lambda: 0}, "two faces"),
        ({"max_calls": -1}, "0 or more"),
        ({"monthly_calls": 5, "cache": False}, "needs one"),
    ],
)
def test_wrong_settings_are_refused_at_once(settings, words):
    with pytest.raises(UsageError, match=words):
        Oracle(**settings)


def test_a_given_concurrency_holds_over_the_users_threads():
    at_once, peaks = [], []

    def slow(a, b):
        at_once.append(1)
        time.sleep(0.005)
        peaks.append(len(at_once))
        return at_once.pop()

    oracle = Oracle(slow, concurrency=2)
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda n: oracle.compare([0], [n]), range(1, 25)))
    assert max(peaks) <= 2


def test_a_box_with_no_area_is_no_face():
    class Outside(Detector):
        name = "outside"

        def detect(self, picture):
            return [Detection((10, 300, 90, 400))]

    assert not load_faces(blank((100, 192)), Oracle("toy", detector=Outside()))


def test_two_looks_at_one_box_keep_their_own_embeddings(tmp_path):
    (face,) = load_faces(toys.photo(1), "toy")
    x, y, *rest = face.landmarks
    vectors = [
        Oracle("toy", cache=tmp_path).embed(replace(face, landmarks=points, embeddings={}))
        for points in [(x, y, *rest), (x + 8, y - 8, *rest)]
    ]
    assert vectors[0].tolist() != vectors[1].tolist()


def test_a_plain_function_needs_a_threshold():
    with pytest.raises(UsageError, match="no default threshold"):
        select([1, 2], gap)


def test_one_call_a_run_still_learns_which_picture_has_no_face(tmp_path):
    def picky(a, b):
        if 13 in (a[0], b[0]):
            raise NoFace
        return gap(a, b)

    oracles = [Oracle(picky, fingerprint="1", cache=tmp_path, max_calls=1) for _ in range(3)]
    *_, last = (select([12, 13], oracle, threshold=1) for oracle in oracles)
    assert (last.partial, len(last.skipped)) == (False, 1)
