"""`agreement`: what it saves, and that its promise holds."""

import csv
import functools
import math
import pickle
import zlib

import numpy as np
import pytest

from owca_plugin import Gallery, NoFace, Oracle, UsageError, compares_many, load_faces, select
from owca_plugin.oracle.evidence import EDGE, Evidence
from owca_plugin.oracle.requests import TRUSTED, Confirm, ask
from owca_plugin.oracle.stores.evidence import EvidenceStore
from owca_plugin.plugins.functions import provider_class
from owca_plugin.plugins.registry import registry
from owca_plugin.run import Run


class Service:
    """A paid provider that rejects this share of the pairs, whatever the guide thinks of them."""

    __name__ = "service"

    def __init__(self, rejects=0.0, seed=0):
        self.rejects, self.seed, self.calls = rejects, seed, 0

    def confirms(self, a, b):
        return zlib.crc32((a + b).tobytes(), self.seed) / 2**32 >= self.rejects

    def __call__(self, a, b):
        self.calls += 1
        return 0.1 if self.confirms(a, b) else 0.9


@functools.cache
def proposals(count):
    """Pairs that the guide calls matches, with doubts like those of real names."""
    chance = np.random.default_rng(count)
    anchor, *faces = load_faces(chance.normal(size=(count + 1, 2)), "euclidean")
    return [(face, anchor) for face in faces], chance.normal(0.6, 0.15, count).clip(0, 1).tolist()


def confirm(oracle, pairs, doubts, evidence=None):
    """One round of a run, with the answer for each pair."""
    run = Run(oracle, evidence=evidence)
    requests = [
        Confirm(block, pairs[20 * n : 20 * n + 20], "name", 0.5, doubts[20 * n : 20 * n + 20])
        for n, block in enumerate(run.place([face for face, _ in pairs]))
    ]
    return [answer for answers in run.drive(ask(requests)) for answer in answers]


def paid(service, **settings):
    settings = {"guide": "euclidean", "agreement": 0.99, "cache": False} | settings
    return Oracle(service, **settings)


def stream(oracle, pairs, doubts):
    evidence = EvidenceStore()
    return [confirm(oracle, [p], [d], evidence)[0] for p, d in zip(pairs, doubts, strict=True)]


def simulate(rejects, seed, count=3400):
    """The share of a stream's matches that the provider would reject, and the share paid for."""
    chance = np.random.default_rng([seed, round(1000 * rejects)])
    doubts, draws = chance.normal(0.6, 0.15, count).clip(0, 1), chance.random(count)
    is_right, is_trusted = chance.random(count) >= rejects, np.zeros(count, bool)
    evidence = Evidence()
    for start in range(0, count, 50):
        cut, share = evidence.policy()
        part = slice(start, start + 50)
        is_drawn = (draws[part] < share) & (doubts[part] < EDGE)
        is_trusted[part] = (doubts[part] < cut) & ~is_drawn
        drawn = doubts[part][is_drawn].tolist(), is_right[part][is_drawn].tolist()
        evidence.add(zip(*drawn, strict=True), 0.99)
    return (is_trusted & ~is_right).sum() / (is_trusted | is_right).sum(), 1 - is_trusted.mean()


@pytest.mark.parametrize("rejects", [0, 0.005, 0.011, 0.015, 0.1])
def test_the_promise_fails_in_at_most_one_run_in_twenty(rejects):
    wrong, paid_for = np.array([simulate(rejects, seed) for seed in range(200)]).T
    assert (wrong > 0.01).mean() <= 0.05
    assert rejects or paid_for.max() < 0.16
    assert rejects < 0.1 or paid_for.min() == 1


def test_a_batch_pays_for_the_proof_the_edge_and_a_few_spot_checks():
    (pairs, doubts), oracle = proposals(3000), paid(service := Service())
    answers, ledger = confirm(oracle, pairs, doubts), oracle.ledger
    assert 299 < service.calls == ledger.asked == 3000 - ledger.trusted < 520
    assert 25 < ledger.spot_checks < 85
    assert sum(answer is TRUSTED for answer in answers) == ledger.trusted
    assert TRUSTED not in [a for a, doubt in zip(answers, doubts, strict=True) if doubt >= 0.92]


def test_a_sorted_batch_can_not_hide_its_bad_part_behind_a_good_one():
    (pairs, doubts), service = proposals(3000), Service(rejects=0.1)
    pairs = sorted(pairs, key=lambda pair: not service.confirms(pair[0].vector, pair[1].vector))
    oracle = paid(service)
    assert TRUSTED not in confirm(oracle, pairs, doubts)
    assert oracle.ledger.disagreements > 250


def test_one_pair_that_is_asked_again_and_again_proves_nothing():
    pairs, _ = proposals(3000)
    assert TRUSTED not in stream(paid(Service()), pairs[:1] * 400 + pairs[1:20], [0.5] * 419)


def test_a_provider_that_changes_is_noticed_and_paid_again(caplog):
    (pairs, doubts), oracle = proposals(3000), paid(service := Service())
    evidence = EvidenceStore()
    assert TRUSTED in confirm(oracle, pairs[:1500], doubts[:1500], evidence)
    service.rejects = 0.5
    later = [
        confirm(oracle, pairs[n : n + 20], doubts[n : n + 20], evidence)
        for n in range(1500, 3000, 20)
    ]
    assert not any(TRUSTED in answers for answers in later[25:])
    assert "paid for again" in caplog.text


def test_a_spent_cap_ends_the_trust_since_no_spot_check_can_be_made():
    pairs, doubts = proposals(3000)
    answers = stream(paid(Service(), max_calls=338), pairs[:1200], doubts[:1200])
    assert TRUSTED in answers
    assert TRUSTED not in answers[-200:]


def test_a_match_in_which_the_provider_sees_no_face_is_not_confirmed():
    def half_blind(a, b):
        if max(a[0], b[0]) > 3.5:
            raise NoFace("no face")
        return 0.1

    anchor, *faces = load_faces([[-1, 0], *([n % 5, n] for n in range(600))], "euclidean")
    assert TRUSTED not in confirm(paid(half_blind), [(f, anchor) for f in faces], [0.5] * 600)


VIEWS = 1 + 0.3 * np.random.default_rng(0).normal(size=(100, 16))
"""Of one person. At 0.9, some 30 confirmed matches are proof."""


def near(a, b):
    return 0.1


def event(where, provider=near, *, name="party", threshold=0.25, **settings):
    settings = {"guide": "cosine", "agreement": 0.9, "fingerprint": "1"} | settings
    return Gallery(where, paid(provider, **settings), name=name, threshold=threshold)


def fill(gallery):
    for number, view in enumerate(VIEWS[:12]):
        gallery.add_photo(view, key=str(number))
    return gallery


def trusts(gallery, selfie):
    return not all(hit.checked for hit in gallery.search(VIEWS[selfie]))


def prove(gallery):
    """It takes the evidence of several searches."""
    assert [trusts(gallery, selfie) for selfie in range(20, 28)][::7] == [False, True]


@pytest.mark.parametrize("kind", ["folder", "postgres"])
def test_a_gallery_keeps_its_evidence_until_a_model_changes_or_it_is_cleared(
    kind, tmp_path, request
):
    if kind == "folder":
        restart = functools.partial(event, tmp_path / "events", cache=tmp_path / "cache")
    else:  # the machines have no cache in common
        restart = functools.partial(event, request.getfixturevalue("postgres"))
    prove(first := fill(restart()))
    assert trusts(restart(), 30)
    assert trusts(pickle.loads(pickle.dumps(first)), 31)
    for other in ({"fingerprint": "2"}, {"name": "another"}, {"threshold": 0.2}):
        assert not trusts(fill(restart(**other)), 32)
    assert trusts(first, 33)
    restart(agreement=None).clear()
    assert not trusts(fill(first), 34)


def test_evidence_about_a_function_with_no_fingerprint_ends_with_its_gallery(postgres):
    prove(gallery := fill(event(postgres, fingerprint=None)))
    assert not trusts(event(postgres, fingerprint=None), 30)
    gallery.clear()
    assert not trusts(fill(gallery), 31)


@pytest.mark.parametrize(("look_alikes", "is_trusted"), [(1, True), (2, False)])
def test_a_selfie_whose_unsure_hits_are_rejected_has_its_sure_ones_checked(look_alikes, is_trusted):
    (pairs, doubts), evidence = proposals(3000), EvidenceStore()
    oracle = paid(service := Service(), agreement=0.9)
    confirm(oracle, pairs[:100], doubts[:100], evidence)
    service.rejects, (good, bad) = 1, (face for face, _ in pairs[100:102])
    hits = [(bad, face) for face, _ in pairs[200:210]] + [(good, pairs[210][0])]
    doubts = [0.99] * look_alikes + [0.3] * (11 - look_alikes)
    *of_bad, of_good = confirm(oracle, hits, doubts, evidence)
    assert (TRUSTED in of_bad, of_good) == (is_trusted, TRUSTED)


def running(model):
    """A service that names its model in each reply, and when it is asked."""

    class Named(provider_class(near, fingerprint="1")):
        def compare(self, a, b):
            self.model = model
            return 0.1

        def look_up_model(self):
            return model

    return Named


def test_a_restarted_gallery_asks_which_model_the_service_runs_before_it_trusts(postgres):
    prove(fill(event(postgres, running("old"))))
    assert [trusts(event(postgres, running(model)), 30) for model in ("old", "new")] == [
        True,
        False,
    ]


def test_a_run_replays_though_only_the_service_knows_its_model(tmp_path):
    def two_rounds(**recording):
        with paid(running("old"), agreement=0.9, **recording) as oracle:
            run, (pairs, doubts) = Run(oracle), proposals(3000)
            blocks = run.place([face for face, _ in pairs[:80]])
            return [
                run.drive(ask(Confirm(block, pairs[n:80:4], "drop", 0.5, doubts[n:80:4])))
                for n, block in enumerate(blocks)
            ]

    live = two_rounds(record=tmp_path / "run.jsonl")
    assert TRUSTED in live[-1]
    assert two_rounds(replay=tmp_path / "run.jsonl") == live


def test_a_stream_replays_though_its_evidence_was_there_before(tmp_path):
    def searches(**recording):
        gallery = event(tmp_path / "events", cache=tmp_path / "cache", **recording)
        with gallery.oracle:
            return [gallery.search(view) for view in VIEWS[30:35]], gallery.ledger.trusted

    prove(fill(event(tmp_path / "events", cache=tmp_path / "cache")))
    live = searches(record=tmp_path / "door.jsonl")
    assert live[1] > 40
    assert searches(replay=tmp_path / "door.jsonl") == live


def test_pairs_that_share_a_call_are_all_checked():
    calls = []

    @compares_many(faces_per_call=20)
    def many(face, others):
        calls.append(1)
        return [0.1] * len(others)

    assert TRUSTED not in confirm(paid(many), *proposals(3000))
    assert len(calls) == 150


def cosine(a, b):
    return max(0, float(1 - a @ b / math.hypot(*a) / math.hypot(*b)) / 2)


@pytest.fixture(scope="module")
def frames():
    """Rows like a video's: 30 shots of 40 near-copies each."""
    chance = np.random.default_rng(0)
    return np.repeat(chance.normal(size=(30, 32)), 40, axis=0) + chance.normal(0, 0.2, (1200, 32))


def test_select_repeats_resumes_and_replays(frames, tmp_path):
    def thin(**settings):
        with paid(cosine, guide="cosine", fingerprint="1", **settings) as oracle:
            return select(frames, oracle, threshold=0.12)

    whole, proven = thin(record=tmp_path / "run.jsonl"), thin(agreement=None)
    assert whole.kept_alone() == proven.kept_alone()
    assert (len(whole.kept), proven.ledger.paid_calls, proven.ledger.trusted) == (30, 1170, 0)
    assert sum(not member.checked for member in whole.members) == whole.ledger.trusted > 750
    part, rest = thin(cache=tmp_path, max_calls=335), thin(cache=tmp_path)
    assert part.partial
    assert part.ledger.paid_calls + rest.ledger.paid_calls == whole.ledger.paid_calls
    replayed = thin(replay=tmp_path / "run.jsonl")
    assert whole.rows() == rest.rows() == replayed.rows()


def test_the_command_says_what_was_saved_and_what_was_not_checked(
    frames, tmp_path, owca, monkeypatch
):
    monkeypatch.setitem(registry().providers, "paid", provider_class(cosine, name="paid"))
    np.save(table := tmp_path / "frames.npy", frames)
    report, rows = tmp_path / "report.html", tmp_path / "rows.csv"
    job = ("select", table, "--provider", "paid", "--guide", "cosine", "--threshold", 0.12)
    run = owca(*job, "--agreement", 0.99, "--report", report, "--csv", rows)
    document = owca(*job, "--agreement", 0.99, "--json").json
    trusted = document["ledger"]["trusted"]
    sentence = f"Taking {trusted} sure matches on trust saved as many comparisons"
    assert sentence in run.out
    assert "would confirm at least 99% of all the matches" in run.out
    assert sentence in report.read_text()
    assert "not checked" in report.read_text()
    members = [member for cluster in document["clusters"] for member in cluster["members"]]
    assert sum(not member["checked"] for member in members) == trusted
    with rows.open(encoding="utf-8-sig") as file:
        assert sum(row["checked"].lower() == "false" for row in csv.DictReader(file)) == trusted
    assert owca(*job, "--agreement", 99).refused(2, "--agreement", "such as 0.99")


@pytest.mark.parametrize("share", [0, 1, 1.0, 99, "0.99", math.nan])
def test_agreement_is_a_share_below_one(share):
    with pytest.raises(UsageError, match="is a share"):
        Oracle(cosine, agreement=share)
