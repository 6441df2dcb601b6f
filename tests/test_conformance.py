"""Every provider of ours keeps the contract, and the check fails those that don't."""

import random
import time

import pytest

import toys
from owca_plugin import Comparer, Embedder, Thresholds, UsageError, compares_many
from owca_plugin.testing import check_provider
from support import blank, encoded

POINTS = {"same": ([0], [1]), "other": [9]}


@pytest.fixture
def facepp_scorer():
    return "toy"


@pytest.mark.parametrize("name", ["sface", "arcface", "pixels"])
def test_local_picture_providers(data, name):
    same = data / "orl/s2/1.pgm", data / "orl/s2/2.pgm"
    check_provider(name, same=same, other=data / "orl/s1/1.pgm", faceless=encoded(blank()))


@pytest.mark.parametrize("detector", [None, "toy"])
@pytest.mark.parametrize("name", ["facepp", "compreface", "rekognition"])
def test_remote_providers(request, name, detector):
    request.getfixturevalue(f"{name}_stand_in")
    same = toys.photo(1), toys.photo(1, 1)
    check_provider(name, same=same, other=toys.photo(2), faceless=blank(), detector=detector)


@pytest.mark.parametrize("name", ["cosine", "euclidean"])
def test_vector_providers(name):
    check_provider(name, same=([1, 0.1], [1, 0.2]), other=[0, 1])


def gaps(face, others):
    return [abs(face[0] - other[0]) for other in others]


def in_one_call(function):
    return compares_many(faces_per_call=5)(lambda face, others: function(face, others))


class Boastful(Comparer):
    """Declares many faces a call, and has no way to compare them."""

    name, faces_per_call, max_distance = "boastful", 5, 10

    def compare(self, a, b):
        return abs(a.vector[0] - b.vector[0])


class Gap(Comparer):
    name, max_distance, concurrency = "gap", 20, 4
    thresholds = Thresholds(0.5, 2)

    def compare(self, a, b):
        return abs(a.vector[0] - b.vector[0])


class Lax(Gap):
    thresholds = Thresholds(0.5, 8.5)


class Lopsided(Gap):
    bias = 3

    def compare(self, a, b):
        return super().compare(a, b) + self.bias * (a.vector[0] < b.vector[0])


class NearlySymmetric(Lopsided):
    bias = 0.1


class SharedPair(Gap):
    def compare(self, a, b):
        self.pair = a, b
        time.sleep(0.02)
        return super().compare(*self.pair)


class SharedBuffer(Embedder):
    name, metric, max_distance, concurrency, free = "buffer", "euclidean", 20, 2, True

    def embed(self, face):
        self.buffer = face.vector
        time.sleep(0.005)
        return self.buffer


class OneAtATime(SharedBuffer):
    concurrency = 1


@pytest.mark.parametrize("provider", [Gap, NearlySymmetric, OneAtATime])
def test_the_check_passes_a_sound_provider(provider):
    check_provider(provider, **POINTS)


def test_a_function_that_compares_many():
    check_provider(in_one_call(gaps), **POINTS)
    with pytest.raises(UsageError, match="1 or more"):
        compares_many(faces_per_call=0)


@pytest.mark.parametrize(
    ("provider", "fault"),
    [
        (lambda a, b: 1 / abs(a[0] - b[0]), "isn't nearest"),
        (lambda a, b: abs(a[0] - b[0]) + random.random(), "other distances"),
        (in_one_call(lambda a, others: sorted(gaps(a, others))), "gave 1.0 where compare gave 9"),
        (in_one_call(lambda a, others: gaps(a, others)[:4]), "4 distances for 5 faces"),
        (Boastful, "NotImplementedError"),
        (Lax, "8.5 matches the stranger, who is 8 away"),
        (Lopsided, "depends on its order"),
        (SharedPair, "concurrency of 4, the answers change"),
        (SharedBuffer, "concurrency of 2, the answers change"),
    ],
)
def test_the_check_fails_a_bad_provider(provider, fault):
    with pytest.raises(AssertionError, match=fault):
        check_provider(provider, **POINTS)
