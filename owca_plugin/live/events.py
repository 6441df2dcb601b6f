"""The events of `watch`, each let out as soon as its visitor's name is known."""

from __future__ import annotations

import itertools
import logging
import os
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

from owca_plugin.errors import UsageError
from owca_plugin.face import Box, Face
from owca_plugin.live.feed import Feed
from owca_plugin.live.naming import Namer, NameRequest, Verdict
from owca_plugin.live.visits import VisitChanges

_log = logging.getLogger(__name__)

_NO_CLEAR_FACE = Verdict(reason="the face is too small or blurred")


@dataclass(frozen=True, kw_only=True)
class Event:
    """A visitor arrived, was identified or left, or the camera went offline or came online."""

    event: Literal["arrived", "identified", "left", "offline", "online"]
    visit: int | None = None
    """The same in all events of one visit. It counts up from 1, and is None for the camera."""
    time: float | None = None
    """Seconds into the stream at which the visitor was first seen, recognised, or last seen."""
    at: datetime = field(default_factory=partial(datetime.now, UTC), compare=False)
    """The time of day at which owca noticed it."""
    name: str | None = None
    """None for a stranger, if it is undecided, and if nobody could be asked."""
    undecided: bool = False
    """True if it may be anyone, as with a turned head, a spent cap or a failing provider."""
    reason: str | None = None
    """Why it is undecided."""
    distance: float | None = None
    """The provider's distance, on which a gallery's name rests."""
    checked: bool | None = None
    """Whether the provider confirmed a gallery's name. Only `agreement` gives one unchecked."""
    unnamed: bool = False
    """True if the name is that of a folder that nobody has named yet, such as person-002."""
    box: Box | None = None
    """Where the face was on arrival."""
    picture: str | None = None
    """On leaving, the path of the best shot if it was saved."""

    def to_dict(self) -> dict[str, Any]:
        """The event as `owca watch` prints it."""
        fields = asdict(self) | {"at": f"{self.at.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"}
        fields["unnamed"] = self.unnamed or None
        if self.visit is None:
            return {key: fields[key] for key in ("event", "at")}
        return {key: value for key, value in fields.items() if value is not None or key == "name"}


class _Pending(NamedTuple):
    """An event that waits for its visitor's name."""

    visit: int
    event: Event | None
    """None for a further try at a name, which makes an event only if it finds one."""
    request: NameRequest | None


class Announcer:
    """Holds each event back until its request for a name is settled."""

    def __init__(self, namer: Namer | None, folder: Path | None, feed: Feed) -> None:
        self._namer, self._folder, self._feed = namer, folder, feed
        self._pending: list[_Pending] = []
        self._requests: dict[int, NameRequest] = {}
        """The latest of each open visit."""
        self._nameless: set[int] = set()
        """The visits that were announced without a name, and haven't had one since."""
        if folder:
            _make_folder(folder)

    def __enter__(self) -> None:
        if self._namer:
            self._namer.start()

    def __exit__(self, *error: object) -> None:
        if self._namer:
            for request in [*self._requests.values(), *(p.request for p in self._pending)]:
                if request:
                    request.abandon()
            self._namer.close()

    @property
    def is_waiting(self) -> bool:
        return bool(self._pending)

    @property
    def is_full(self) -> bool:
        return bool(self._namer and self._namer.is_full)

    def hurry(self) -> None:
        if self._namer:
            self._namer.hurry()

    def take(self, changes: VisitChanges) -> None:
        for visit in changes.left:
            picture = _saved(visit.best.face, self._folder, visit.number) if self._folder else None
            event = Event(event="left", visit=visit.number, time=visit.end, picture=picture)
            self._pending.append(
                _Pending(visit.number, event, self._requests.pop(visit.number, None))
            )
        if self._namer:
            for visit, face in changes.to_name:
                request = self._namer.put(face, visit.end, self._requests.get(visit.number))
                self._requests[visit.number] = request
                if visit not in changes.arrived:
                    self._pending.append(_Pending(visit.number, None, request))
        for visit in changes.arrived:
            event = Event(event="arrived", visit=visit.number, time=visit.start, box=visit.last.box)
            self._pending.append(_Pending(visit.number, event, self._requests.get(visit.number)))

    def due(self) -> Iterator[Event]:
        held: set[int] = set()
        for pending in list(self._pending):
            visit, _, request = pending
            if visit in held or (self._namer and request and not self._namer.is_settled(request)):
                if self._feed.is_file:  # nothing overtakes, so a file always gives the same lines
                    return
                held.add(visit)
            else:
                self._pending.remove(pending)
                yield from self._events_of(pending)
        for visit in sorted(self._nameless - held):  # an answer may come after its patience
            yield from self._events_of(_Pending(visit, None, self._requests.get(visit)))

    def _events_of(self, pending: _Pending) -> Iterator[Event]:
        visit, event, request = pending
        best = request and request.best
        verdict = best.answer if best else _NO_CLEAR_FACE if self._namer else Verdict()
        fields: dict[str, Any] = verdict._asdict() | {"undecided": verdict.reason is not None}
        if best and verdict.name is not None and visit in self._nameless:
            self._nameless.remove(visit)
            yield Event(event="identified", visit=visit, time=best.seen_at, **fields)
        if not event:
            return
        if event.event == "left":
            self._nameless.discard(visit)
            if request:
                request.abandon()
        elif verdict.name is None:
            self._nameless.add(visit)
        yield replace(event, **fields)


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
