"""An oracle in worker processes, as gunicorn, Celery and multiprocessing make them."""

import itertools
import multiprocessing

import pytest

import toys
from owca_plugin import BudgetSpent, Oracle, UsageError, select
from support import encoded

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

PICTURES = [encoded(toys.photo(person, view)) for person in range(4) for view in range(2)]
PAIRS = list(itertools.combinations(PICTURES, 2))
inherited = {}


@pytest.fixture
def facepp_scorer():
    return "toy"


def compare(pair, oracle=None):
    try:
        return (oracle or inherited["oracle"]).compare(*pair)
    except (BudgetSpent, UsageError) as error:
        return error


def thin(pictures):
    return len(select(pictures, inherited["oracle"], strategy="paper").kept)


def in_workers(method, work, jobs):
    with multiprocessing.get_context(method).Pool(3) as pool:
        return pool.starmap_async(work, jobs, 1).get(120)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_each_worker_gets_its_own_answers(facepp_stand_in, method):
    oracle = inherited["oracle"] = Oracle("facepp", monthly_calls=100)
    oracle.compare(*PAIRS[0])
    given = oracle if method == "spawn" else None
    distances = in_workers(method, compare, [(pair, given) for pair in PAIRS])
    truth = Oracle("toy")
    assert distances == pytest.approx([truth.compare(*pair) for pair in PAIRS], abs=0.01)
    assert [oracle.compare(*pair) for pair in PAIRS] == distances
    assert facepp_stand_in.requests == len(PAIRS)


def test_a_worker_can_select_after_its_parent_has(facepp_stand_in):
    inherited["oracle"] = Oracle("facepp", detector="none", cache=False)
    assert thin(PICTURES[:6]) == 3
    assert in_workers("fork", thin, [(PICTURES,)] * 3) == [4] * 3


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_cannot_multiply_max_calls(facepp_stand_in, method):
    oracle = inherited["oracle"] = Oracle("facepp", max_calls=5)
    cached = oracle.compare(*PAIRS[0])
    given = oracle if method == "spawn" else None
    first, *rest = in_workers(method, compare, [(pair, given) for pair in PAIRS[:9]])
    assert (first, facepp_stand_in.requests) == (cached, 1)
    assert all(isinstance(error, UsageError) and "monthly_calls" in str(error) for error in rest)


def test_workers_share_monthly_calls(facepp_stand_in):
    inherited["oracle"] = Oracle("facepp", monthly_calls=5)
    answers = in_workers("fork", compare, [(pair,) for pair in PAIRS])
    assert sum(isinstance(answer, float) for answer in answers) == facepp_stand_in.requests == 5
