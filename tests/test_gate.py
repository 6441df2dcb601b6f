import io
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import toys
from owca_plugin import Gate, MissingAnswer, Oracle
from support import blank, encoded, shuffled, wait_until


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def gate_on_points(identify=lambda point, *args, **kwargs: f"near {point}", **settings):
    return Gate(identify, "euclidean", threshold=1, **settings)


def test_there_are_no_chains():
    gate = gate_on_points()
    assert [gate(x) for x in (0, 0.8, 1.6, 0.9)] == ["near 0", "near 0", "near 1.6", "near 1.6"]
    assert (gate.forwarded, gate.reused, gate.ledger.asked) == (2, 2, 2)


@pytest.mark.parametrize(
    ("answer", "seconds"),
    [
        *((answer, 60) for answer in ("Ann", ("Ann", None), {"name": "Ann", "email": None})),
        ({"result": [{"subject": "Ann", "tags": []}]}, 60),
        *((answer, 1) for answer in (None, [], (None, 0.2), {"matches": [], "request": "x"})),
        *(({"name": name, "camera": "door"}, 1) for name in (None, "Unknown")),
        (SimpleNamespace(name=None, distance=0.4), 1),
        *(({field: "Ann", "email": None}, 60) for field in ("Name", "fullName")),
        ({"result": {"name": "Ann", "email": None}, "error": None}, 60),
        *((answer, 1) for answer in ([np.empty((0, 3))], set(), np.False_, {"name": np.nan})),
        ({"error": None}, 1),
    ],
)
def test_answers_expire_and_reuse_does_not_prolong_them(answer, seconds):
    clock = Clock()
    gate, forwarded = gate_on_points(lambda point: answer, clock=clock), []
    for clock.now in (0, 0.9 * seconds, 1.1 * seconds):
        gate(0)
        forwarded.append(gate.forwarded)
    assert forwarded == [1, 1, 2]


def test_an_answer_that_one_caller_uses_up_is_not_given_to_another():
    gate = gate_on_points(lambda point: iter(["Ann"]))
    assert [list(gate(0)), list(gate(0))] == [["Ann"], ["Ann"]]


def test_other_arguments_must_match_as_they_were_at_the_time():
    gate, sites = gate_on_points(), ["a"]
    gate(0, sites, limit=1)
    gate(0, ["a"], limit=1)
    assert gate.forwarded == 1
    sites.append("b")
    for arguments, keywords in [
        ((sites,), {"limit": 1}),
        ((["a"],), {"limit": 2}),
        ((bytearray(),), {}),
    ]:
        gate(0, *arguments, **keywords)
    assert gate.forwarded == 4


def test_an_error_is_never_an_answer():
    outcomes = [lambda: "Ann", lambda: 1 / 0]
    gate = gate_on_points(lambda point: outcomes.pop()())
    with pytest.raises(ZeroDivisionError):
        gate(0)
    assert gate(0) == "Ann"


def test_look_alikes_that_arrive_together_make_one_call_and_others_do_not_wait():
    release = threading.Event()
    gate = gate_on_points(lambda point: "Bob" if point > 5 else release.wait() and "Ann")
    with ThreadPoolExecutor(8) as threads:
        answers = threads.map(gate, [n / 10 for n in range(8)])
        wait_until(lambda: gate.ledger.asked == 7)
        assert gate(9) == "Bob"
        release.set()
        assert (set(answers), gate.forwarded) == ({"Ann"}, 2)


def test_forget_drops_an_answer_that_is_on_its_way():
    gate = gate_on_points(lambda point: gate.forget() or "stale")
    gate(0)
    gate(0)
    assert gate.forwarded == 2


def test_only_the_latest_answers_are_held():
    gate = gate_on_points(remember=3)
    for x in (0, 10, 20, 30, 30, 10, 0):
        gate(x)
    assert (gate.forwarded, gate.reused) == (5, 2)


def test_a_paid_oracle_that_runs_out_only_forwards_more():
    gate = Gate(str, Oracle(lambda a, b: abs(a[0] - b[0]), max_calls=1), threshold=1)
    assert [gate(x) for x in (0, 0.5, 0.6)] == ["0", "0", "0.6"]


@pytest.mark.parametrize("kind", ["no face", "damaged", "tiny", "two faces"])
def test_doubtful_pictures_are_always_forwarded(kind):
    picture = {
        "no face": blank(),
        "damaged": b"\xff\xd8",
        "tiny": toys.photo(1, side=16),
        "two faces": toys.scene((toys.face(1), (10, 10)), (toys.face(2), (160, 10))),
    }[kind]
    gate = Gate(lambda picture: "Ann", "toy")
    assert (gate(picture), gate(picture), gate.forwarded) == ("Ann", "Ann", 2)


def test_the_backend_gets_the_picture_unread_and_nothing_reaches_the_disk(tmp_path):
    photo = encoded(toys.photo(1))
    gate = Gate(lambda file: len(file.read()), Oracle("toy", cache=tmp_path))
    assert [gate(io.BytesIO(photo)) for _ in range(2)] == [len(photo)] * 2
    assert (gate.forwarded, list(tmp_path.iterdir())) == (1, [])


@pytest.mark.parametrize(
    ("provider", "look_alikes"),
    [
        ("sface", ["p05/series1_tilt+60/02.jpg", "p10/series2_tilt+60/10.jpg"]),
        ("arcface", ["p05/series2_tilt+15/12.jpg", "p10/series2_tilt+15/01.jpg"]),
    ],
)
def test_nobody_gets_another_persons_name(data, provider, look_alikes):
    """Each model's two nearest strangers in `poses` and `wild`, and then their other views.

    The `gate` benchmark sends every face of both sets.
    """
    pair = [data / "poses" / name for name in look_alikes]
    gate = Gate(lambda photo: photo.parts[-3], provider, ttl=9999)
    for photo in pair + shuffled(sorted(p for each in pair for p in each.parent.iterdir())):
        assert gate(photo) == photo.parts[-3]
    assert gate.reused > 5


@pytest.mark.parametrize("error", [{"error": "timeout"}, {"message": "failed", "code": 41}])
def test_an_error_that_is_returned_is_not_kept_either(error):
    gate = gate_on_points(lambda point: error)
    assert (gate(0), gate(0), gate.forwarded) == (error, error, 2)


def test_callers_cannot_edit_each_others_answers():
    gate = gate_on_points(lambda point: {"names": ["Ann"]})
    assert [gate(0)["names"].pop() for _ in range(3)] == ["Ann"] * 3


def test_a_file_that_the_camera_overwrites_leaves_no_answer(tmp_path):
    ann, bob, latest = encoded(toys.photo(1)), encoded(toys.photo(2)), tmp_path / "latest.jpg"
    latest.write_bytes(ann)
    gate = Gate(
        lambda path: latest.write_bytes(bob) and ("Bob" if path == latest else "Ann"), "toy"
    )
    assert (gate(latest), gate(ann), gate("http://camera/snapshot")) == ("Bob", "Ann", "Ann")


def test_a_much_closer_view_goes_to_the_backend_and_a_farther_one_does_not():
    gate = Gate(lambda picture: picture.width - 48, "toy")
    assert [gate(toys.photo(1, side=side)) for side in (60, 66, 150, 140)] == [60, 60, 150, 150]
    assert (gate(toys.photo(1, side=50)), gate.forwarded) in [(60, 2), (150, 2)]


@pytest.mark.parametrize("guide", ["toy", "none"])
def test_a_gate_records_and_replays(tmp_path, guide):
    calls = []

    def provider(a, b):
        calls.append(1)
        return toys.distance(a, b)

    def gate(**stores):
        oracle = Oracle(provider, detector="toy", guide=guide, **stores)
        return Gate(lambda picture: "Ann", oracle, threshold=0.12)

    live = gate(record=tmp_path / "tape")
    pictures = [toys.photo(1, view) for view in range(4)]
    assert [live(picture) for picture in pictures] == ["Ann"] * 4
    replayed = gate(replay=tmp_path / "tape", monthly_calls=0, models=tmp_path)
    assert [replayed(picture) for picture in pictures] == ["Ann"] * 4
    assert (len(calls), live.reused, replayed.reused, replayed.ledger.calls) == (3, 3, 3, 3)
    with pytest.raises(MissingAnswer):
        replayed(toys.photo(2))
