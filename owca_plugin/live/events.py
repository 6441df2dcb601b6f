"""The events of `watch`, each let out as soon as its visitor's name is known."""

from __future__ import annotations

import itertools
import logging
import os
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from owca_plugin.errors import UsageError
from owca_plugin.face import Box, Face
from owca_plugin.live.naming import UNDECIDED, Namer, Naming, Question
from owca_plugin.live.visits import News

_log = logging.getLogger(__name__)

_PARTING_SECONDS = 2.0
"""How long a call may take once the watch has been told to stop."""


@dataclass(frozen=True, kw_only=True)
class Event:
    """Someone arrived in front of the camera, or left."""

    event: Literal["arrived", "left"]
    visit: int
    """The same for a visitor's two events. It counts up from 1."""
    time: float
    """Seconds into the stream at which the visitor was first seen, or last seen."""
    name: str | None = None
    """None for a stranger, and if nobody could be asked."""
    undecided: bool = False
    """True if a name was wanted but not had: a poor face, a spent cap or a failing provider."""
    box: Box | None = None
    """Where the face was on arrival."""
    picture: str | None = None
    """On leaving, the path of the best shot if it was saved."""

    def to_dict(self) -> dict[str, Any]:
        """The event as `owca watch` prints it."""
        return {key: v for key, v in asdict(self).items() if v is not None or key == "name"}


class _Draft(NamedTuple):
    event: Event
    question: Question | None


class Announcer:
    """Holds each event back until its question is settled.

    Args:
        in_order: Let no event overtake another, so that a file always gives the same lines.
    """

    def __init__(self, namer: Namer | None, folder: Path | None, *, in_order: bool) -> None:
        self._namer, self._folder, self._in_order = namer, folder, in_order
        self._drafts: list[_Draft] = []
        self._questions: dict[int, Question] = {}
        if folder:
            _make_folder(folder)

    def __enter__(self) -> None:
        if self._namer:
            self._namer.start()

    def __exit__(self, *error: object) -> None:
        if self._namer:
            for question in [*self._questions.values(), *(d.question for d in self._drafts)]:
                _abandon(question)
            self._namer.close()

    @property
    def is_waiting(self) -> bool:
        return bool(self._drafts)

    @property
    def is_full(self) -> bool:
        return bool(self._namer and self._namer.is_full)

    def hurry(self) -> None:
        if self._namer:
            self._namer.hurry(_PARTING_SECONDS)

    def take(self, news: News) -> None:
        for visit in news.left:
            picture = _saved(visit.best.face, self._folder, visit.number) if self._folder else None
            event = Event(event="left", visit=visit.number, time=visit.end, picture=picture)
            self._drafts.append(_Draft(event, self._questions.pop(visit.number, None)))
        if self._namer:
            for visit, face in news.to_name:
                earlier = self._questions.get(visit.number)
                self._questions[visit.number] = self._namer.put(face, earlier)
        for visit in news.arrived:
            event = Event(event="arrived", visit=visit.number, time=visit.start, box=visit.last.box)
            self._drafts.append(_Draft(event, self._questions.get(visit.number)))

    def due(self) -> Iterator[Event]:
        held: set[int] = set()
        for draft in list(self._drafts):
            event, question = draft
            is_open = self._namer and question and not self._namer.is_settled(question)
            if is_open or event.visit in held:
                if self._in_order:
                    return
                held.add(event.visit)
                continue
            self._drafts.remove(draft)
            if event.event == "left":
                _abandon(question)
            unasked = UNDECIDED if self._namer else Naming(None, undecided=False)
            name, undecided = question.naming if question else unasked
            yield replace(event, name=name, undecided=undecided)


def _abandon(question: Question | None) -> None:
    """Nobody would hear the answer, so don't pay for it."""
    while question:
        question.is_abandoned, question = True, question.earlier


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"can't save shots in {folder}: {error.strerror}") from None
    if not os.access(folder, os.W_OK):
        raise UsageError(f"can't save shots in {folder}: it isn't writable")


def _saved(face: Face, folder: Path, visit: int) -> str | None:
    """Write a new file, never over another. A full disk costs the shot, and not the event."""
    stem = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_visit-{visit}"
    for number in itertools.count(1):
        path = folder / (f"{stem}.jpg" if number == 1 else f"{stem}~{number}.jpg")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            path.touch(exist_ok=False)
            face.cutout().portrait().save(path, quality=92)
        except OSError as error:
            if isinstance(error, FileExistsError) and os.path.lexists(path):
                continue
            _log.warning("can't save shots in %s: %s", folder, error.strerror)
            return None
        break
    return str(path)
