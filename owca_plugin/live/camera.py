"""Reads a camera, pipe or file in a thread of its own, and reconnects to a camera for ever.

No message here quotes the source: a camera's password may be in any part of its URL.
"""

from __future__ import annotations

import itertools
import logging
import os
import queue
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from owca_plugin.errors import InputError, UsageError, missing_extra
from owca_plugin.inputs.video import decoding
from owca_plugin.inputs.video.decoding import Decoder, Frame

if TYPE_CHECKING:
    import av

_log = logging.getLogger(__name__)

_URL = re.compile(r"(rtsps?|rtmps?|https?|srt|tcp|udp)://", re.IGNORECASE)
_DEVICE = re.compile(r"(v4l2|avfoundation|dshow):(.+)")
_PROMPT = {"analyzeduration": "200000", "fpsprobesize": "0"}
"""FFmpeg would otherwise study a stream for seconds before it gives the first frame."""
_NETWORK = {
    "protocol_whitelist": "crypto,http,httpproxy,https,rtmp,rtmps,rtp,srt,tcp,tls,udp",
    "rtsp_flags": "prefer_tcp",
    "allowed_media_types": "video",
}
_UNTIMED = ("mpjpeg", "mjpeg", "jpeg_pipe")
"""Motion JPEG has no clock, and FFmpeg pretends that it runs at 25 frames a second."""
_TIMEOUT = 8.0
_FIRST_WAIT, _LONGEST_WAIT = 0.5, 15.0
_WAITING_FRAMES = 3
_LONGEST_BACKLOG = 1.0


class _Camera(NamedTuple):
    address: str
    format: str | None = None


class Feed:
    """The sampled frames of one source. A camera's are dropped if nobody comes for them."""

    def __init__(self, source: Any, fps: float) -> None:
        try:
            import av  # noqa: F401
        except ImportError:
            raise missing_extra("watch", "video") from None
        self._source, self._fps = _classified(source), fps
        self.is_file = isinstance(self._source, Path) and self._source.is_file()
        """Whether frames are never waited for, so that the result needn't depend on the clock."""
        self.has_ended = False
        self.error: Exception | None = None
        """Why it ended, unless the source was simply over."""
        self._frames: queue.Queue[Frame | None] = queue.Queue(_WAITING_FRAMES)
        self._closing = threading.Event()
        # A read can't be interrupted, so the thread must not keep the process alive.
        self._thread = threading.Thread(target=self._run, name="owca-feed", daemon=True)

    def __enter__(self) -> Feed:
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._closing.set()
        self._thread.join(0.5)

    def next_frame(self, timeout: float) -> Frame | None:
        """The next frame, or None if there is none yet or the source has ended."""
        try:
            frame = self._frames.get(timeout=timeout)
        except queue.Empty:
            return None
        self.has_ended = frame is None
        return frame

    def _run(self) -> None:
        try:
            if isinstance(self._source, _Camera):
                self._follow(self._source)
            else:
                with decoding.decoding(), ExitStack() as stack:
                    options = {} if self.is_file else _PROMPT
                    file = _opened(self._source, stack)
                    container = stack.enter_context(decoding.open_sealed(file, **options))
                    self._read_whole(container, file if self.is_file else None)
        except Exception as error:
            self.error = error
        self._put(None)

    def _read_whole(
        self, container: av.container.InputContainer, file: BinaryIO | None = None
    ) -> None:
        decoder = _decoder(container)
        for frame in decoder.samples(self._fps):
            if not self._put(frame):
                return
        for part in decoder.unread(file):
            _log.warning(part)

    def _follow(self, camera: _Camera) -> None:
        import av

        start, wait, latest, has_worked = time.monotonic(), _FIRST_WAIT, 0.0, False
        for attempt in itertools.count():
            try:
                with _connect(camera) as container:
                    if _is_finite(container):
                        return self._read_whole(container)
                    begin = max(latest, time.monotonic() - start) if has_worked else 0.0
                    frames = _retimed(_decoder(container), begin, attempt)
                    for number, frame in enumerate(decoding.sampled(frames, self._fps)):
                        if self._closing.is_set():
                            return None
                        if attempt and not number:
                            _tell("the camera is connected")
                        if not has_worked:
                            start, has_worked = time.monotonic(), True
                        latest, wait = frame.time, _FIRST_WAIT if number else wait
                        self._offer(frame)
                cause = "the stream ended"
            except (av.HTTPUnauthorizedError, av.HTTPForbiddenError):
                cause = "it refused the user name or password"
                if not has_worked:  # trying on could get the account locked
                    raise InputError(f"can't read the camera: {cause}") from None
            except (av.FFmpegError, OSError) as error:
                cause = "it timed out" if isinstance(error, av.ExitError) else str(error.strerror)
            except InputError as error:
                cause = str(error)
            if not self._closing.is_set():
                _tell(f"can't read the camera ({cause}); reconnecting in {wait:g} s")
            if self._closing.wait(wait):
                break
            wait = min(2 * wait, _LONGEST_WAIT)
        return None

    def _put(self, frame: Frame | None) -> bool:
        """Wait for room. False if the feed was closed meanwhile."""
        while not self._closing.is_set():
            with suppress(queue.Full):
                self._frames.put(frame, timeout=0.1)
                return True
        return False

    def _offer(self, frame: Frame) -> None:
        if self._frames.full():
            with suppress(queue.Empty):
                self._frames.get_nowait()
        self._frames.put(frame)


def _classified(source: Any) -> _Camera | Path | BinaryIO | int:
    if hasattr(source, "read"):
        return source  # type: ignore[no-any-return]
    if not isinstance(source, str | os.PathLike):
        raise UsageError(f"the source must be a URL, a path or an open file, not {type(source)}")
    text = os.fsdecode(source)
    if text == "-":
        return 0
    if url := _URL.match(text):
        return _Camera(url[0].lower() + text[url.end() :])
    if os.path.realpath(text).startswith("/dev/video"):
        return _Camera(text, "v4l2")
    if os.path.exists(text) and not os.path.isdir(text):  # noqa: PTH110, PTH112 - never raise
        return Path(text)
    if device := _DEVICE.fullmatch(text):
        import av

        if device[1] not in av.formats_available:
            raise UsageError(f"this system has no {device[1]} devices")
        return _Camera(device[2], device[1])
    raise UsageError(
        "the source is not an rtsp, http, rtmp, srt, tcp or udp URL, a device, a file, a pipe or -"
    )


class _Unbuffered(NamedTuple):
    """Gives FFmpeg what has arrived, where a buffered file would wait for a whole block."""

    read: Callable[[int], bytes]


def _opened(source: Any, stack: ExitStack) -> Any:
    if isinstance(source, Path | int):
        try:
            return stack.enter_context(open(source, "rb", 0, closefd=source != 0))
        except OSError as error:
            raise InputError(f"can't read the source: {error.strerror}") from None
    is_pipe = hasattr(source, "read1") and not source.seekable()
    return _Unbuffered(source.read1) if is_pipe else source


def _connect(camera: _Camera) -> av.container.InputContainer:
    options = _PROMPT if camera.format else _PROMPT | _NETWORK
    return decoding.open_container(camera.address, options, format=camera.format, timeout=_TIMEOUT)


def _is_finite(container: av.container.InputContainer) -> bool:
    """Whether a URL turned out to lead to a file."""
    return container.format.name not in (*_UNTIMED, "hls") and (container.size or 0) > 0


def _decoder(container: av.container.InputContainer) -> Decoder:
    decoder = Decoder(container)
    decoder.use_threads(above_width=2000, count=3)  # each thread holds back a frame
    return decoder


def _retimed(decoder: Decoder, begin: float, connection: int) -> Iterator[Frame]:
    """A connection's frames, with times that go on from `begin`."""
    is_timed = decoder.has_stamps and decoder.container.format.name not in _UNTIMED
    first = None
    for frame in decoder.frames(_keeping_up(decoder.packets(), decoder.step)):
        now = frame.time if is_timed else time.monotonic()
        first = now if first is None else first
        yield replace(frame, time=begin + now - first, lap=frame.lap + connection)


def _keeping_up(packets: Iterable[av.Packet[Any]], step: float) -> Iterator[av.Packet[Any]]:
    """Skip to the next key frame whenever decoding has fallen behind the camera."""
    backlog, is_skipping = 0.0, False
    for packet in packets:
        lasts = float(packet.duration * packet.time_base) if packet.duration else step
        backlog = max(0.0, backlog - lasts)
        is_skipping = backlog > _LONGEST_BACKLOG or (is_skipping and not packet.is_keyframe)
        if not is_skipping:
            start = time.monotonic()
            yield packet
            backlog += time.monotonic() - start


def _tell(message: str) -> None:
    _log.warning(message, extra={"may_repeat": True})
