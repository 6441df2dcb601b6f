"""`watch`: a camera in, and an event out when a visitor arrives and when they leave."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from owca_plugin.errors import OwcaError, UsageError, require_at_least
from owca_plugin.face import Face, Retention
from owca_plugin.files import PathLike
from owca_plugin.gallery.gallery import Gallery, opened
from owca_plugin.inputs.analysis import WholePicture
from owca_plugin.inputs.reader import DEFAULT_FPS, Reading
from owca_plugin.inputs.video.changed_regions import LiveLookout
from owca_plugin.inputs.video.samples import Sampler
from owca_plugin.live.camera import Feed
from owca_plugin.live.events import Announcer, Event
from owca_plugin.live.naming import Namer, Naming
from owca_plugin.live.visits import News, Visits
from owca_plugin.oracle.oracle import Oracle, ProviderLike, as_oracle
from owca_plugin.run import Run

if TYPE_CHECKING:
    from PIL import Image

    from owca_plugin.inputs.video.decoding import Frame

DEFAULT_GAP, DEFAULT_PATIENCE = 2.0, 10.0
_POLL_SECONDS = 0.05


def watch(
    source: Any,
    oracle: Oracle | ProviderLike | None = None,
    *,
    gallery: Gallery | PathLike | None = None,
    threshold: float | None = None,
    identify: Callable[[Image.Image], str | None] | None = None,
    save: PathLike | None = None,
    fps: float = DEFAULT_FPS,
    gap: float = DEFAULT_GAP,
    patience: float = DEFAULT_PATIENCE,
    stop: threading.Event | None = None,
) -> Generator[Event, None, None]:
    """Yield an `Event` when someone arrives in front of a camera, and another when they leave.

    It runs until a file or pipe ends, `stop` is set, or the generator is closed. A camera is
    reconnected for ever. Nothing about a face is written anywhere, except by `save`.

    Args:
        source: An RTSP or HTTP URL, a device, a file, a pipe, "-" for standard input, or an open
            binary file.
        oracle: Gives the detector, and the free model that follows faces. The default is the
            gallery's.
        gallery: A `Gallery`, or its folder. It names each visitor in about one call.
        threshold: The largest distance that gives a name, for a gallery given as a folder.
        identify: A function of yours in place of a gallery. It gets a face as a 288x288 PIL image,
            in another thread, and returns a name, or None for a stranger.
        save: A folder for each visit's best shot.
        fps: How many frames to look at in a second.
        gap: Seconds for which a visitor may go unseen before their visit ends.
        patience: Seconds for which an event waits for a name before it goes out undecided.
        stop: Set it from any thread to end the open visits, and then the generator.

    Raises:
        InputError: A file or pipe can't be read, or a camera refuses the password from the start.
    """
    reading = Reading(fps=fps)
    require_at_least(0, gap=gap, patience=patience)
    if gallery is not None and identify is not None:
        raise UsageError("give a gallery or a function to identify with, but not both")
    if gallery is None and threshold is not None:
        raise UsageError("`threshold` is for naming visitors, so it needs a `gallery`")
    feed, ask = Feed(source, fps), None
    if gallery is not None:
        known = opened(gallery, oracle, reading, threshold=threshold)
        oracle, ask = known.oracle, _by_gallery(known)
    elif identify is not None:
        ask = _by_function(identify)
    oracle = as_oracle(oracle)
    if isinstance(oracle.detector, WholePicture) or not oracle.provider.reads_pixels:
        raise UsageError("watching needs a `detector`, and a `provider` that reads pictures")
    namer = Namer(ask, patience, is_live=not feed.is_file) if ask else None
    announcer = Announcer(namer, None if save is None else Path(save), in_order=feed.is_file)
    return _Watch(feed, oracle, Visits(fps, gap), announcer, fps).events(stop or threading.Event())


class _Watch:
    def __init__(
        self, feed: Feed, oracle: Oracle, visits: Visits, announcer: Announcer, fps: float
    ) -> None:
        self._feed, self._visits, self._announcer = feed, visits, announcer
        self._sampler = Sampler(fps)
        self._run = Run(oracle)
        self._lookout = LiveLookout(self._run.reader(Retention.NOTHING).finder)

    def events(self, stop: threading.Event) -> Generator[Event, None, None]:
        with self._announcer, self._feed as feed:
            try:
                yield from self._read(stop)
            except Exception:
                yield from self._last_events(stop)
                raise
            yield from self._last_events(stop)
            if feed.error:
                raise feed.error

    def _read(self, stop: threading.Event) -> Iterator[Event]:
        feed, idle = self._feed, 0.0
        while not (feed.has_ended or stop.is_set()):
            if self._announcer.is_full:
                time.sleep(_POLL_SECONDS)
            elif frame := feed.next_frame(_POLL_SECONDS):
                idle = 0.0
                for news in self._see(frame):
                    self._announcer.take(news)
            elif (idle := idle + _POLL_SECONDS) > self._visits.gap and not feed.is_file:
                self._announcer.take(self._visits.end_all())
            yield from self._announcer.due()

    def _see(self, frame: Frame) -> Iterator[News]:
        sample = self._sampler.sample(frame)
        yield self._visits.pass_time(sample.moment)
        if faces := self._lookout.faces(sample):
            block = self._run.reading_block(faces[0])
            yield self._run.drive(self._visits.see(block, faces, sample.moment))

    def _last_events(self, stop: threading.Event) -> Iterator[Event]:
        self._announcer.take(self._visits.end_all())
        while self._announcer.is_waiting:
            if stop.is_set():
                self._announcer.hurry()
            yield from self._announcer.due()
            time.sleep(_POLL_SECONDS * self._announcer.is_waiting)


def _by_gallery(gallery: Gallery) -> Callable[[Face], Naming]:
    def ask(face: Face) -> Naming:
        match = gallery.identify(face)
        if match.reason:
            raise OwcaError(match.reason)
        return Naming(match.name, undecided=False)

    return ask


def _by_function(identify: Callable[[Image.Image], str | None]) -> Callable[[Face], Naming]:
    if not callable(identify):
        raise UsageError(f"identify must be a function, not a {type(identify).__name__}")

    def ask(face: Face) -> Naming:
        name = identify(face.cutout().portrait())
        if not isinstance(name, str | None):
            raise TypeError(f"identify must return a name or None, not a {type(name).__name__}")
        return Naming(name, undecided=False)

    return ask
