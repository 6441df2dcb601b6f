"""`watch`: a camera in, and events about its visitors out."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from operator import index
from pathlib import Path
from typing import TYPE_CHECKING, Any

from owca_plugin.boxes import area
from owca_plugin.errors import UsageError, require_at_least
from owca_plugin.face import Box, Retention
from owca_plugin.files import PathLike
from owca_plugin.gallery.gallery import Gallery, opened
from owca_plugin.inputs.analysis import WholePicture
from owca_plugin.inputs.reader import DEFAULT_FPS, Reading
from owca_plugin.inputs.video.changed_regions import CameraScanner
from owca_plugin.inputs.video.samples import Sampler
from owca_plugin.live.events import Announcer, Event
from owca_plugin.live.feed import Feed
from owca_plugin.live.naming import Namer, by_function, by_gallery
from owca_plugin.live.visits import VisitChanges, Visits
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
    rotate: int = 0,
    ignore: Iterable[Box] = (),
    insecure: bool = False,
    gap: float = DEFAULT_GAP,
    patience: float = DEFAULT_PATIENCE,
    stop: threading.Event | None = None,
) -> Generator[Event, None, None]:
    """Yield an `Event` when someone arrives in front of a camera, gets a name, or leaves.

    It runs until a file or pipe ends, `stop` is set, or the generator is closed. A camera that
    fails is reconnected. Nothing about a face is written anywhere, except by `save`.

    Args:
        source: An RTSP or HTTP URL, a device, a file, a pipe, "-" for standard input, or an open
            binary file.
        oracle: Gives the detector, and the free model that follows faces. The default is the
            gallery's.
        gallery: A `Gallery`, or its folder, table or PostgreSQL address. It names each visitor in
            about one call.
        threshold: The largest distance that gives a name, unless `gallery` is open already.
        identify: A function of yours in place of a gallery. It gets a face as a 288x288 PIL image,
            in another thread, and returns a name, or None for a stranger.
        save: A folder for each visit's best shot.
        fps: How many frames to look at in a second.
        rotate: Turn the picture clockwise by 90, 180 or 270 degrees.
        ignore: Boxes of the turned picture, in pixels, in which a face is no visitor.
        insecure: Accept any TLS certificate, such as one that the camera signed itself.
        gap: Seconds for which a visitor may go unseen before their visit ends.
        patience: Seconds for which an event waits for a name before it goes out undecided.
        stop: Set it from any thread to end the open visits, and then the generator.

    Raises:
        InputError: A file or pipe can't be read, or a camera has a fault that no retry can mend.
    """
    reading = Reading(fps=fps)
    require_at_least(0, gap=gap, patience=patience)
    if gallery is not None and identify is not None:
        raise UsageError("give a gallery or a function to identify with, but not both")
    if gallery is None and threshold is not None:
        raise UsageError("`threshold` is for naming visitors, so it needs a `gallery`")
    ignored = _boxes(ignore)
    if rotate not in (0, 90, 180, 270):
        raise UsageError(f"`rotate` must be 90, 180 or 270, not {rotate!r}")
    feed, ask = Feed(source, fps, insecure=insecure), None
    if gallery is not None:
        known = opened(gallery, oracle, reading, threshold=threshold)
        oracle, ask = known.oracle, by_gallery(known)
    elif identify is not None:
        ask = by_function(identify)
    oracle = as_oracle(oracle)
    if isinstance(oracle.detector, WholePicture) or not oracle.provider.reads_pixels:
        raise UsageError("watching needs a `detector`, and a `provider` that reads pictures")
    namer = Namer(ask, patience, feed) if ask else None
    announcer = Announcer(namer, None if save is None else Path(save), feed)
    watching = _Watch(feed, Run(oracle), announcer, fps=fps, gap=gap, rotate=rotate, ignore=ignored)
    return watching.events(stop or threading.Event())


def _boxes(given: Iterable[Box]) -> list[Box]:
    with suppress(TypeError, ValueError):
        boxes = [(index(a), index(b), index(c), index(d)) for a, b, c, d in given]
        if all(map(area, boxes)):
            return boxes
    raise UsageError(
        "`ignore` takes boxes of four whole pixel counts: left, top, right and bottom. The right "
        "must be greater than the left, and the bottom greater than the top"
    )


class _Watch:
    """Takes a feed's frames to visits, and the visits to the announcer."""

    def __init__(
        self,
        feed: Feed,
        run: Run,
        announcer: Announcer,
        *,
        fps: float,
        gap: float,
        rotate: int,
        ignore: list[Box],
    ) -> None:
        self._feed, self._run, self._announcer = feed, run, announcer
        self._sampler, self._rotate, self._visits = Sampler(fps), rotate, Visits(fps, gap)
        self._scanner = CameraScanner(run.reader(Retention.NOTHING).finder, ignore)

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
        feed, silence, is_offline = self._feed, 0.0, False
        while not (feed.has_ended or stop.is_set()):
            if self._announcer.is_full:
                time.sleep(_POLL_SECONDS)
            elif isinstance(item := feed.next(_POLL_SECONDS), str):
                is_offline = item == "offline"
                yield Event(event=item)
            elif item:
                silence = 0.0
                for changes in self._see(item):
                    self._announcer.take(changes)
            else:
                silence += _POLL_SECONDS
                # A connected camera may send its frames in bursts, and has a timeout of its own.
                has_stopped = is_offline if feed.is_camera else not feed.is_file
                if has_stopped and silence > self._visits.gap:
                    self._announcer.take(self._visits.end_all())
            yield from self._announcer.due()

    def _see(self, frame: Frame) -> Iterator[VisitChanges]:
        sample = self._sampler.sample(frame.rotated(self._rotate))
        yield self._visits.pass_time(sample.moment)
        if faces := self._scanner.faces(sample):
            block = self._run.reading_block(faces[0])
            yield self._run.drive(self._visits.see(block, faces, sample.moment))

    def _last_events(self, stop: threading.Event) -> Iterator[Event]:
        self._announcer.take(self._visits.end_all())
        while self._announcer.is_waiting:
            if stop.is_set():
                self._announcer.hurry()
            yield from self._announcer.due()
            time.sleep(_POLL_SECONDS * self._announcer.is_waiting)
