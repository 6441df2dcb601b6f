"""Reads a camera, pipe or file in a thread of its own, and reconnects to a camera that fails."""

from __future__ import annotations

import itertools
import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO, Literal, NamedTuple, TypeAlias

from owca_plugin.errors import InputError, UsageError, missing_extra
from owca_plugin.inputs.video import decoding
from owca_plugin.inputs.video.decoding import Frame
from owca_plugin.live.camera import QUICK_START, Camera, CameraFault, Connection, camera_at

_log = logging.getLogger(__name__)

_FIRST_WAIT, _LONGEST_WAIT = 0.5, 15.0
_WAITING_FRAMES = 3

Status: TypeAlias = Literal["offline", "online"]


class Feed:
    """The sampled frames of one source. A camera's are dropped if nobody comes for them."""

    def __init__(self, source: Any, fps: float, *, insecure: bool = False) -> None:
        try:
            import av  # noqa: F401
        except ImportError:
            raise missing_extra("watch", "video") from None
        self._source, self._fps = _checked_source(source, insecure), fps
        self.is_camera = isinstance(self._source, Camera)
        """Whether the source goes on without us, so that work must be shed to keep up."""
        self.is_file = isinstance(self._source, Path) and self._source.is_file()
        """Whether all frames are there already, so that the events needn't depend on the clock."""
        self.has_ended = False
        self.error: Exception | None = None
        """Why it ended, unless the source was simply over."""
        self._items: deque[Frame | Status | None] = deque()
        self._changed, self._closing = threading.Condition(), threading.Event()
        # A read can't be interrupted, so the thread must not keep the process alive.
        self._thread = threading.Thread(target=self._run, name="owca-feed", daemon=True)

    def __enter__(self) -> Feed:
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        with self._changed:
            self._closing.set()
            self._changed.notify_all()
        self._thread.join(0.5)

    def next(self, timeout: float) -> Frame | Status | None:
        """The next frame or change of status. None if there is none yet, or no more."""
        with self._changed:
            if not self._changed.wait_for(lambda: self._items, timeout):
                return None
            item = self._items.popleft()
            self._changed.notify_all()
        self.has_ended = item is None
        return item

    def _run(self) -> None:
        try:
            if isinstance(self._source, Camera):
                self._follow(self._source)
            else:
                with decoding.decoding(), ExitStack() as stack:
                    file = _opened(self._source, stack)
                    container = decoding.open_sealed(file, **({} if self.is_file else QUICK_START))
                    connection = Connection(stack.enter_context(container))
                    self._read_whole(connection, file if self.is_file else None)
        except Exception as error:
            self.error = error
        self._put(None)

    def _read_whole(self, connection: Connection, file: BinaryIO | None = None) -> None:
        for frame in connection.decoder.samples(self._fps):
            self._put(frame)
            if self._closing.is_set():
                return
        for part in connection.decoder.unread(file):
            _log.warning(part)

    def _follow(self, camera: Camera) -> None:
        """Report every fault, and go on unless it is one that no retry can mend."""
        start: float | None = None
        latest, wait, is_offline, cause, repeats = 0.0, _FIRST_WAIT, False, "", 0
        for attempt in itertools.count():
            try:
                for number, frame in enumerate(self._samples(camera)):
                    if not number:
                        start, repeats = start or time.monotonic(), 0
                        begin = max(latest, time.monotonic() - start)
                    if is_offline:
                        is_offline = False
                        _report_every_time("the camera is connected")
                        self._put("online")
                    latest, wait = begin + frame.time, _FIRST_WAIT if number else wait
                    self._put(replace(frame, time=latest, lap=frame.lap + attempt))
                return
            except CameraFault as fault:
                cause, repeats = str(fault), repeats + 1 if str(fault) == cause else 1
                is_final = repeats >= fault.tries or self.is_file
            if self._closing.is_set():
                return
            if not is_offline and (start or not is_final):
                is_offline = True
                self._put("offline")
            if is_final:
                raise InputError(f"can't read the camera: {cause}")
            _report_every_time(f"can't read the camera ({cause}); reconnecting in {wait:g} s")
            self._closing.wait(wait)
            wait = min(2 * wait, _LONGEST_WAIT)

    def _samples(self, camera: Camera) -> Iterator[Frame]:
        """Those of one connection, or of an address that gives one still at a time."""
        first_at = None
        while not self._closing.is_set():
            asked_at = time.monotonic()
            with camera.connect() as connection:
                if connection.is_file:
                    self.is_camera, self.is_file = False, True
                    return self._read_whole(connection)
                first_at = first_at or time.monotonic()
                begin = time.monotonic() - first_at
                for frame in decoding.sampled(connection.frames, self._fps):
                    if self._closing.is_set():
                        return None
                    yield replace(frame, time=begin + frame.time)
            if not connection.was_still:
                raise CameraFault("the stream ended")
            self._closing.wait(asked_at + 1 / self._fps - time.monotonic())
        return None

    def _put(self, item: Frame | Status | None) -> None:
        """A frame waits for room. A camera's waits only briefly, and then replaces the oldest.

        That brief wait lets a burst through, as from HLS, and is too short to fall behind by.
        """

        def waiting() -> list[Frame]:
            return [each for each in self._items if isinstance(each, Frame)]

        def has_room() -> bool:
            return len(waiting()) < _WAITING_FRAMES or self._closing.is_set()

        with self._changed:
            patience = 0.5 / self._fps if self.is_camera else None
            if isinstance(item, Frame) and not self._changed.wait_for(has_room, patience):
                self._items.remove(waiting()[0])
            self._items.append(item)
            self._changed.notify_all()


def _checked_source(source: Any, insecure: bool) -> Camera | Path | BinaryIO | int:
    if hasattr(source, "read"):
        return source  # type: ignore[no-any-return]
    if not isinstance(source, str | os.PathLike):
        raise UsageError(f"the source must be a URL, a path or an open file, not {type(source)}")
    text = os.fsdecode(source)
    if text == "-":
        return 0
    if camera := camera_at(text, insecure=insecure):
        return camera
    if os.path.exists(text) and not os.path.isdir(text):  # noqa: PTH110, PTH112 - never raise
        return Path(text)
    raise UsageError(
        "the source is not an rtsp, http, rtmp, tcp or udp URL, a device, a file, a pipe or -"
    )


class _UnbufferedPipe(NamedTuple):
    """Gives FFmpeg what has arrived, where a buffered file would wait for a whole block."""

    read: Callable[[int], bytes]


def _opened(source: Any, stack: ExitStack) -> Any:
    if isinstance(source, Path | int):
        try:
            return stack.enter_context(open(source, "rb", 0, closefd=source != 0))
        except OSError as error:
            raise InputError(f"can't read the source: {error.strerror}") from None
    is_pipe = hasattr(source, "read1") and not source.seekable()
    return _UnbufferedPipe(source.read1) if is_pipe else source


def _report_every_time(message: str) -> None:
    """The command prints other warnings only once."""
    _log.warning(message, extra={"may_repeat": True})
