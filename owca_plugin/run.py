"""What every job does around its algorithm.

A run reads the inputs, gives each face its place in a block, and drives the algorithm. It notes
what the oracle couldn't answer, saves the recording, and fills in what all results share. Only a
run makes blocks, and it answers for no others, so no algorithm can get round Eq. 5's bound.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Executor
from contextvars import ContextVar, copy_context
from dataclasses import replace
from typing import Any, NamedTuple, Protocol, Self, TypedDict, TypeVar
from weakref import WeakSet

from owca_plugin.errors import BoundExceeded
from owca_plugin.face import Embedding, Face, Loaded, Retention, Track, faces_of
from owca_plugin.files import PathLike
from owca_plugin.inputs.reader import Reader, Reading
from owca_plugin.inputs.tracks import tracks_of
from owca_plugin.oracle.agreement import SpotChecker
from owca_plugin.oracle.distance_oracle import DistanceOracle
from owca_plugin.oracle.eq5_bound import (
    DEFAULT_BLOCK_SIZE,
    Block,
    Pair,
    Unanswered,
    check_block_size,
)
from owca_plugin.oracle.ledger import Ledger
from owca_plugin.oracle.requests import Answer, Asking, CapSpent, Faceless, as_round
from owca_plugin.oracle.stores.evidence import EvidenceStore
from owca_plugin.oracle.stores.stores import Stores
from owca_plugin.oracle.traits import OracleTraits
from owca_plugin.plugins.registry import registry

T = TypeVar("T")


class ReadingOptions(TypedDict, total=False):
    """The keywords of every function that reads inputs. `load_faces` describes them."""

    fps: float
    exclude: Collection[PathLike] | PathLike
    vector_column: str | None
    id_column: str | None
    workers: int | None
    executor: Executor | None
    progress: Callable[[int, int | None], None] | None


class OracleParts(Protocol):
    """What a run needs of an `Oracle`."""

    distances: DistanceOracle
    stores: Stores
    agreement: float | None

    def new_reader(self, ledger: Ledger, *, guided: bool, retention: Retention) -> Reader: ...


class Run:
    """One job's reading, blocks and counts. A `with` around it saves the recording at the end.

    Args:
        guided: False for an algorithm that ranks nothing.
        ledger: The ledger that gets this run's counts. It must descend from the oracle's.
        evidence: A long-lived gallery's, for `agreement`. Without it, a run gathers its own.
    """

    def __init__(
        self,
        oracle: OracleParts,
        block_size: int = DEFAULT_BLOCK_SIZE,
        *,
        guided: bool = True,
        ledger: Ledger | None = None,
        evidence: EvidenceStore | None = None,
    ) -> None:
        check_block_size(block_size)
        self.block_size = block_size
        self.blocks: list[Block] = []
        self.outside_blocks = Ledger(parent=ledger or oracle.distances.ledger)
        """The work that is no block's, such as reading."""
        self.unanswered = Unanswered()
        """New blocks share this. A stream replaces it for each block, so that it can't grow."""
        self.inputs: Loaded[Any] = Loaded()
        """The faces or tracks that the result is about, with what the reader left out."""
        self.known_faces = 0
        """How many faces of a gallery may be compared, though they fill no place."""
        self._oracle, self._distances, self._guided = oracle, oracle.distances, guided
        self._spot_checker: SpotChecker | None = None
        if oracle.agreement is not None and not oracle.distances.provider.free:
            parts = oracle.distances, oracle.stores, oracle.agreement
            self._spot_checker = SpotChecker(*parts, evidence)
        self._traits: OracleTraits | None = None
        self._free_blocks: dict[OracleTraits, Block] = {}
        self._own_blocks: WeakSet[Block] = WeakSet()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._oracle.stores.flush()

    def reader(self, retention: Retention = Retention.EVERYTHING) -> Reader:
        return self._oracle.new_reader(
            self.outside_blocks, guided=self._guided, retention=retention
        )

    def read_faces(self, inputs: Any, reading: Reading) -> Loaded[Face]:
        faces = self.reader().faces(inputs, reading)
        faces.ledger = self.outside_blocks
        return faces

    def read_tracks(
        self,
        inputs: Any,
        reading: Reading,
        *,
        by_folder: bool = False,
        retention: Retention = Retention.EVERYTHING,
    ) -> Loaded[Track]:
        tracks: Loaded[Track] = Loaded()
        tracks.ledger = self.outside_blocks
        found = self.reader(retention).detections(inputs, replace(reading, follows=True), tracks)
        tracks += self.drive(tracks_of(found, self.reading_block, reading.fps, by_folder=by_folder))
        return tracks

    def input_faces(self, inputs: Any, reading: Reading) -> Loaded[Face]:
        """Read the faces that the result is about, unless `load_faces` has done that."""
        self.inputs = inputs if is_loaded(inputs, Face) else self.read_faces(inputs, reading)
        return self.inputs

    def input_tracks(self, inputs: Any, reading: Reading, **how: Any) -> Loaded[Track]:
        """The same for tracks, with the keywords of `read_tracks`."""
        is_ready = is_loaded(inputs, Track)
        self.inputs = inputs if is_ready else self.read_tracks(inputs, reading, **how)
        return self.inputs

    def traits(self, face: Face) -> OracleTraits:
        """The run's first face settles them, since not every guide can see every kind of face."""
        if self._traits is None:
            self._traits = self._distances.traits(face, self.block_size, guided=self._guided)
        return self._traits

    def place(
        self, items: Sequence[Face | Track], blocks: list[Block] | None = None
    ) -> list[Block]:
        """Give each face or track one place, in new blocks or at the end of earlier `blocks`."""
        blocks, start = [] if blocks is None else blocks, 0
        while start < len(items):
            if not blocks or blocks[-1].ledger.faces == self.block_size:
                traits = self.traits(faces_of(items[start : start + 1])[0])
                blocks.append(self._new_block(traits, Ledger(parent=self.outside_blocks.parent)))
                self.blocks.append(blocks[-1])
            part = items[start : start + self.block_size - blocks[-1].ledger.faces]
            blocks[-1]._admit(faces_of(part), len(part))
            start += len(part)
        return blocks

    def free_block(self, face: Face) -> Block:
        """An empty block for free work on all of the run's faces. It can ask for no distance."""
        return self._free_block(self.traits(face))

    def reading_block(self, face: Face) -> Block:
        """The same for faces that have no place yet, so a paid embedder is never its guide."""
        return self._free_block(self._distances.traits(face, self.block_size, paid_guide=False))

    def drive(self, algorithm: Asking[T]) -> T:
        """Answer an algorithm's requests until it ends."""
        if self.blocks and _is_dry.get():
            faces = sum(len(block.faces) for block in self.blocks)
            self._stop_if_dry(faces, sum(block.ledger.bound for block in self.blocks))
        answer = None
        try:
            while True:
                try:
                    asked = algorithm.send(answer)
                except StopIteration as finished:
                    result: T = finished.value
                    return result
                requests = as_round(asked)
                for request in requests:
                    if request.block not in self._own_blocks:
                        raise BoundExceeded("an algorithm used a block that its run didn't make")
                answers = (self._spot_checker or self._distances).answer(requests)
                answer = answers if isinstance(asked, list) else answers[0]
        finally:
            algorithm.close()

    def measure(self, pairs: Sequence[Pair]) -> list[Answer]:
        """Distances that the user asks for directly, as with `Oracle.compare`, in no block."""
        self._stop_if_dry(len(self.inputs), len(pairs))
        answers = self._distances.measure(pairs, self.outside_blocks)
        caps = (answer.reason for answer in answers if isinstance(answer, CapSpent))
        self.unanswered.cap = next(caps, self.unanswered.cap)
        return answers

    def embed(self, faces: Sequence[Face]) -> list[Embedding | Faceless | CapSpent]:
        """The same for the provider's vectors."""
        self._stop_if_dry(len(faces), len(faces))
        return self._distances.embeddings(faces, self.outside_blocks)

    @property
    def may_trust(self) -> bool:
        """Whether `agreement` holds. It doesn't for a provider whose answers cost nothing."""
        return self._spot_checker is not None

    @property
    def stopped(self) -> str | None:
        """Which cap left a request unanswered, if one did."""
        return self.unanswered.cap

    def finish_blocks(self) -> None:
        for block in self.blocks:
            block.finish()

    def result_fields(self) -> dict[str, Any]:
        """Finish the blocks, and give the fields that every `Result` has."""
        self.finish_blocks()
        ledgers = [replace(block.ledger, parent=None) for block in self.blocks]
        if ledgers:
            ledgers[0] = Ledger.total([self.outside_blocks, ledgers[0]])
        return {
            "provider": self._distances.provider.name,
            "guide": self._traits.guide.name if self._traits and self._traits.guide else None,
            "block_size": self.block_size,
            "agreement": self._oracle.agreement,
            "blocks": ledgers,
            "faces": faces_of(self.inputs),
            "skipped": list(self.inputs.skipped),
            "ignored": self.inputs.ignored,
            "stopped": self.stopped,
        }

    def _free_block(self, traits: OracleTraits) -> Block:
        if traits not in self._free_blocks:
            self._free_blocks[traits] = self._new_block(traits, self.outside_blocks)
        return self._free_blocks[traits]

    def _new_block(self, traits: OracleTraits, ledger: Ledger) -> Block:
        block = Block(traits, ledger, self.unanswered, _announce)
        self._own_blocks.add(block)
        return block

    def _stop_if_dry(self, faces: int, bound: int) -> None:
        if _is_dry.get():
            per_face = self._distances.pays_per_face
            calls = min(faces + self.known_faces, bound) if per_face else bound
            raise _DryRunEnded(Estimate(faces, bound, calls))


class Estimate(NamedTuple):
    """The most that a job could ask for, if nothing were cached or capped."""

    faces: int
    bound: int
    calls: int


class _DryRunEnded(Exception):
    pass


_is_dry = ContextVar("is_dry", default=False)


def dry_run(job: Callable[[], T]) -> Estimate | T:
    """Run a job until its faces have their places. One that finds no face runs to its end."""
    context = copy_context()
    context.run(_is_dry.set, True)
    try:
        return context.run(job)
    except _DryRunEnded as ended:
        estimate: Estimate = ended.args[0]
        return estimate


def is_loaded(inputs: Any, kind: type) -> bool:
    return isinstance(inputs, Loaded) and all(isinstance(item, kind) for item in inputs)


def _announce(block: Block) -> None:
    registry().notify("owca_block_finished", block=block)
