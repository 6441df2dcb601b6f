"""What `agreement` saves, and whether its promise holds. sface guides, and arcface is paid."""

from __future__ import annotations

import csv
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
from common import Bench, shuffled, table

from owca_plugin import Comparer, Face, Gallery, Oracle, group, identify, load_faces, select
from owca_plugin.guide import naming_rule
from owca_plugin.oracle.evidence import EDGE, Evidence

AGREEMENT, SEEDS, RUNS = 0.99, range(10), 300
LIMITS = Oracle("facepp").provider.thresholds
"""The Face++ stand-in scores with arcface too, so these are the limits that it is used at."""


def paid(vector_of: Callable[[Face], np.ndarray], agreement: float | None, **how: str) -> Oracle:
    class Paid(Comparer):
        name, thresholds = "paid", LIMITS

        def compare(self, a: Face, b: Face) -> float:
            return max(0.0, float(1 - vector_of(a) @ vector_of(b)) / 2)

    return Oracle(Paid, agreement=agreement, cache=False, **how)


class Library:
    """The provider is shown sface's vector of a photo, and answers with arcface's."""

    def __init__(self, bench: Bench) -> None:
        folder = bench.data / "library"
        self.rows, self.paid = (_unit(np.load(folder / f"{m}.npy")) for m in ("sface", "arcface"))
        self.photos: dict[str, list[int]] = defaultdict(list)
        with (folder / "people.csv").open() as file:
            for row, line in enumerate(csv.DictReader(file)):
                self.photos[line["person"]].append(row)
        self._row_of = {row[:8].tobytes(): number for number, row in enumerate(self.rows)}

    def oracle(self, agreement: float | None) -> Oracle:
        def vector_of(face: Face) -> np.ndarray:
            return self.paid[self._row_of[face.vector[:8].astype("f4").tobytes()]]

        return paid(vector_of, agreement, guide="cosine")

    def split(self, seed: int) -> tuple[list[list[int]], list[int]]:
        """Two photos of each person who has three or more, and all their others."""
        people = [shuffled(own, seed) for own in self.photos.values() if len(own) > 2]
        return [own[:2] for own in people], shuffled([r for own in people for r in own[2:]], seed)

    def names(self, agreement: float | None, seed: int, *, stream: int | None = None) -> float:
        enrolled, asked = self.split(seed)
        gallery = Gallery(None, self.oracle(agreement))
        for number, own in enumerate(enrolled):
            for row in own:
                gallery.add(f"p{number}", self.rows[row])
        if stream is None:
            return identify(self.rows[asked], gallery=gallery).ledger.paid_calls / len(asked)
        count = stream or len(asked)
        for turn in range(count):
            face = self.rows[asked[turn % len(asked)]].copy()
            face[-1] += 1e-6 * (turn // len(asked))  # so that no answer comes from the cache
            gallery.identify(face)
        return gallery.ledger.paid_calls / count

    def selfies(self, agreement: float | None, seed: int) -> float:
        """An event of 2,000 photos, whose guests are the people with 5 to 45 photos."""
        guests = [own for own in self.photos.values() if 5 <= len(own) <= 45]
        rows = shuffled([row for own in guests for row in own], seed)
        gallery = Gallery(None, self.oracle(agreement))
        for row in rows[500:2500]:
            gallery.add_photo(self.rows[row], key=str(row))
        for row in rows[:500]:
            gallery.search(self.rows[row])
        return gallery.ledger.paid_calls / 500

    def joins(self, agreement: float | None, seed: int) -> float:
        rows = self.rows.copy()
        rows[:, -1] += 1e-6 * seed  # other content, and so other draws
        return group(rows, self.oracle(agreement)).ledger.paid_calls

    def bargain(self, seed: int) -> float:
        """BARGAIN gets the naming rule's doubt as its score, and asks once about a face."""
        from BARGAIN import BARGAIN_A
        from BARGAIN.models import AbstractModels

        enrolled, asked = self.split(seed)
        templates = _unit(self.rows[enrolled].mean(axis=1))
        limit = Oracle("cosine").provider.thresholds.same_person
        doubts, is_right = [], []
        for row, near in zip(asked, (1 - self.rows[asked] @ templates.T) / 2, strict=True):
            own = enrolled[near.argmin()]
            pictures = (1 - self.rows[own] @ self.rows[row]) / 2
            distance = naming_rule.distance_to_person(near.min(keepdims=True), pictures[None])
            doubt = naming_rule.doubt(distance, naming_rule.pull_of_rivals(near, limit), limit)
            if doubt <= naming_rule.DOUBTFUL:
                doubts.append(doubt)
                measured = (1 - self.paid[own[pictures.argmin()]] @ self.paid[row]) / 2
                is_right.append(bool(measured <= LIMITS.same_person))

        class Guide(AbstractModels.Proxy):
            def proxy_func(self, face: str) -> tuple[bool, float]:
                return True, 1 - doubts[int(face)] / 2

        class Provider(AbstractModels.Oracle):
            def oracle_func(self, face: str, proposed: bool) -> tuple[bool, bool]:
                return is_right[int(face)], is_right[int(face)]

        models = Guide(verbose=False), Provider(verbose=False)
        method = BARGAIN_A(*models, AGREEMENT, 0.05, verbose=False, seed=seed)
        return sum(method.process(list(map(str, range(len(doubts)))), True)[1]) / len(asked)


def savings(bench: Bench) -> None:
    library = Library(bench)
    clips = bench.data / "video/signers"
    scorer = Oracle("arcface", detector="yunet")
    vectors = {face.key: _unit(scorer.embed(face)) for face in load_faces(clips, scorer, fps=30)}
    frames = load_faces(clips, fps=30)

    def drops(threshold: float | None, agreement: float | None, seed: int) -> float:
        oracle = paid(lambda face: vectors[face.key], agreement)
        return select(frames, oracle, threshold=threshold).ledger.paid_calls

    works = {
        "Known faces, as a batch (calls a face)": (library.names, SEEDS),
        "The same as a stream": (partial(library.names, stream=0), SEEDS),
        "A stream of 30,000": (partial(library.names, stream=30_000), SEEDS[:3]),
        "500 selfies among 2,000 photos (calls a selfie)": (library.selfies, SEEDS),
        "`group` on `library` (calls)": (library.joins, SEEDS[:5]),
        "`select` on every frame of `signers` (calls)": (partial(drops, None), SEEDS[:1]),
        "The same at a threshold of 0.135": (partial(drops, 0.135), SEEDS[:1]),
    }
    rows = (
        [name, _spread([work(None, 0)]), _spread(work(AGREEMENT, seed) for seed in seeds)]
        for name, (work, seeds) in works.items()
    )
    table(["Work", "Every match checked", f"At {AGREEMENT}"], rows)
    print(f"\nBARGAIN on the same batches: {_spread(map(library.bargain, SEEDS))}")


def promise(bench: Bench) -> None:
    rows = []
    for rate in (0, 0.005, 0.011, 0.015, 0.1):
        runs = [_stream(np.full(3400, rate), seed) for seed in range(RUNS)]
        failed = sum((trust & ~right).sum() > 0.01 * (trust | right).sum() for trust, right in runs)
        rows.append([f"{rate:.1%}", failed, f"{1 - np.mean([trust for trust, _ in runs]):.2f}"])
    table(["The provider rejects", f"Broken promises in {RUNS} runs", "Calls a match"], rows)
    rows = []
    for rate in (0.05, 0.1, 0.5, 1):
        passed, wrong = [], []
        for seed in range(RUNS):
            trust, right = _stream(np.repeat([0, rate], [3400, 12_000]), seed, until_noticed=3400)
            passed.append(trust[3400:].sum())
            wrong.append((trust & ~right).sum())
        quantiles = (np.quantile(each, [0.5, 0.95]) for each in (passed, wrong))
        rows.append([f"{rate:.0%}", *(f"{half:,.0f}; {most:,.0f}" for half, most in quantiles)])
    table(["It begins to reject", "Trusted until noticed: median; 95%", "Wrong among those"], rows)


def _stream(rates: np.ndarray, seed: int, until_noticed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Which matches of a stream are trusted, and which the provider would confirm."""
    chance, count = np.random.default_rng([seed, round(1000 * rates[-1])]), len(rates)
    doubts, is_right = chance.normal(0.6, 0.15, count).clip(0, 1), chance.random(count) >= rates
    evidence, is_trusted, cut, share = Evidence(), np.zeros(count, bool), 0.0, 1.0
    for turn, (doubt, draw) in enumerate(zip(doubts.tolist(), chance.random(count), strict=True)):
        if doubt < EDGE and draw < share:
            evidence.add([(doubt, is_right[turn])], AGREEMENT)
            cut, share = evidence.policy()
            if 0 < until_noticed < turn and not cut:
                break
        else:
            is_trusted[turn] = doubt < cut
    return is_trusted, is_right


def _spread(values: Iterable[float]) -> str:
    figures = list(values)
    mean, least, most = (
        f"{each:,.0f}" if each > 100 else f"{each:.3g}"
        for each in (statistics.fmean(figures), min(figures), max(figures))
    )
    return f"{mean} ({least} to {most})" if len(figures) > 1 else mean


def _unit(rows: np.ndarray) -> np.ndarray:
    return (rows / np.linalg.norm(rows, axis=-1, keepdims=True)).astype("f4")
