"""Samples of a video file or animated GIF, and any of its frames again later."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from io import FileIO
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from owca_plugin.errors import InputError
from owca_plugin.face import Box, file_digest
from owca_plugin.forks import Lock, PerProcess
from owca_plugin.inputs.video import motion
from owca_plugin.inputs.video.decoding import Converter, Decoder, Frame, decoding, open_sealed

_SEEK_SECONDS = 5
_CHANGED = "the video changed after it was read"


class Moment(NamedTuple):
    """Where a sample lies in its video, and how it differs from the sample before."""

    stamp: int
    """The frame's presentation time stamp, in its stream's units."""
    time: float
    after_cut: bool
    jumps: str = ""
    """Where the picture changed abruptly. Read it through `jumped`."""
    checksum: int = 0
    """Of its thumbnail, to tell whether a seek found this very frame."""
    lap: int = 0
    """How many times the clock had restarted, after which stamps may repeat."""
    view: str = ""
    """Set if the picture is mirrored or isn't the file's first video stream."""

    @property
    def key(self) -> str:
        """Tells this frame's pixels from all others that the same file could give."""
        return f"{self.stamp}{self.view}" + (f"/lap{self.lap}" if self.lap else "")

    def jumped(self, box: Box) -> bool:
        """Whether the picture inside the box changed abruptly since the previous sample."""
        return self.after_cut or motion.mostly_jumped(self.jumps, box)


class Sample(NamedTuple):
    """A sampled frame, compared with those before it."""

    moment: Moment
    change: motion.Change
    frame: Frame
    converter: Converter

    def pixels(self) -> NDArray[np.uint8]:
        with decoding():
            return self.converter.pixels(self.frame)

    def changed_pixels(self) -> NDArray[np.uint8] | None:
        """None if nothing in it needs looking at."""
        return self.pixels() if self.change.regions else None


class Sampler:
    """Compares each sampled frame of one video or camera with the earlier ones."""

    def __init__(self, fps: float, view: str = "") -> None:
        self._view, self._converter = view, Converter()
        self._changes = motion.Changes(fps)
        self._previous: motion.Thumbnail | None = None
        self._layout: object = None

    def sample(self, frame: Frame) -> Sample:
        thumbnail, layout = self._converter.thumbnail(frame), (frame.lap, frame.size)
        cut, jumps = False, ""
        if self._previous is not None:
            cut = layout != self._layout or motion.is_cut(self._previous, thumbnail)
            jumps = "" if cut else motion.jumps_between(self._previous, thumbnail, frame.size)
        self._previous, self._layout = thumbnail, layout
        view = self._view + ("/mirrored" if frame.is_mirrored else "")
        checksum = zlib.crc32(thumbnail.data)
        moment = Moment(frame.stamp, round(frame.time, 3), cut, jumps, checksum, frame.lap, view)
        return Sample(moment, self._changes.see(thumbnail, frame.size, cut), frame, self._converter)


class VideoFile:
    """A video as it was when it was hashed. It gives no frame of any other content."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with path.open("rb", buffering=0) as file:
                self._state, self.key = _state_of(file), _key_of(file)
        except OSError as error:
            raise InputError(str(error.strerror)) from None
        self.pixels = self.first_key = self.key
        """As a photo's. Only a scan, which has the stores, learns them."""
        self.unread = ""
        """What `samples` had to leave out, once it has ended."""

    def samples(self, fps: float) -> Iterator[Sample]:
        with decoding(), ExitStack() as stack:
            file, decoder = self.open(stack)
            decoder.use_threads(above_width=1000)
            is_first = decoder.stream is decoder.container.streams.video[0]
            sampler = Sampler(fps, "" if is_first else f"/stream{decoder.stream.index}")
            for frame in decoder.samples(fps):
                self.check(file)
                yield sampler.sample(frame)
            self.check(file)
            self.unread = "; ".join(decoder.unread(file))

    def frame_at(self, moment: Moment) -> NDArray[np.uint8]:
        """One frame. Asking in order is quick, because the last video stays open where it was."""
        with _cursor_lock, decoding():
            return _cursor.get().move(self, moment)

    def open(self, stack: ExitStack) -> tuple[FileIO, Decoder]:
        file = stack.enter_context(self.path.open("rb", buffering=0))
        self.check(file)
        return file, Decoder(stack.enter_context(open_sealed(file)))

    def check(self, file: FileIO) -> None:
        """Raise unless the open file still has the content that was hashed."""
        if (state := _state_of(file)) != self._state:
            if state.size != self._state.size or _key_of(file) != self.key:
                raise InputError(_CHANGED)
            self._state = state


class _State(NamedTuple):
    """While this stays the same, so does a file's content."""

    inode: int
    size: int
    modified: int
    changed: int


def _state_of(file: FileIO) -> _State:
    status = os.fstat(file.fileno())
    return _State(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _key_of(file: FileIO) -> str:
    position = file.tell()
    file.seek(0)
    key = file_digest(file)
    file.seek(position)
    return key


class _Cursor:
    """The last video that a frame was fetched from, still open.

    Its decoder has no threads: a forked child would wait for them for ever when it frees it.
    """

    def __init__(self) -> None:
        self._stack, self._converter = ExitStack(), Converter()
        self._video: VideoFile | None = None
        self._last: tuple[Moment, NDArray[np.uint8]] | None = None

    def move(self, video: VideoFile, moment: Moment) -> NDArray[np.uint8]:
        # Forgotten until the move has succeeded, so that the next starts afresh after a failure.
        last, self._last = self._last if video is self._video else None, None
        if last and last[0] == moment:
            self._last = last
            return last[1]
        if not last:
            self._open(video)
        frame = self._find_nearby(moment, last[0].time if last else 0)
        if frame is None:
            self._open(video)
            wanted = moment.lap, moment.stamp
            frame = next((f for f in self._frames if (f.lap, f.stamp) == wanted), None)
        video.check(self._file)
        if frame is None:
            raise InputError(_CHANGED)
        self._last = moment, self._converter.pixels(frame)
        return self._last[1]

    def _find_nearby(self, moment: Moment, now: float) -> Frame | None:
        """Read on, or seek. A seek can overshoot, or land in another lap with the same stamps."""
        import av

        decoder, ahead = self._decoder, moment.time - now
        if decoder.has_stamps and not moment.lap and not 0 <= ahead <= _SEEK_SECONDS:
            try:
                decoder.container.seek(moment.stamp, stream=decoder.stream)
            except av.FFmpegError:
                return None
            self._frames = decoder.frames()
        elif ahead < 0:
            return None
        for frame in self._frames:
            if frame.stamp == moment.stamp:
                if zlib.crc32(self._converter.thumbnail(frame).data) == moment.checksum:
                    return frame
            elif not moment.lap and (frame.stamp - moment.stamp) * decoder.tick > 1:
                break
        return None

    def _open(self, video: VideoFile) -> None:
        self._stack.close()
        self._video = video
        self._file, self._decoder = video.open(self._stack)
        self._frames = self._decoder.frames()


_cursor, _cursor_lock = PerProcess(_Cursor), Lock()
