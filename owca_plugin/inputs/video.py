"""Frames of a video or animated GIF, upright, one at a time."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from owca_plugin.errors import InputError, missing_extra
from owca_plugin.face import Box
from owca_plugin.inputs import motion

if TYPE_CHECKING:
    import av

# A playlist with a video's name could otherwise make FFmpeg open other files or the network.
_SAFE = {
    "protocol_whitelist": "file",
    "format_whitelist": "mov,matroska,avi,gif,mpeg,mpegts,asf,flv,ogg",
}
_SEEK_SECONDS = 5


class Moment(NamedTuple):
    stamp: int
    """The frame's presentation time stamp, in its stream's units."""
    time: float
    after_cut: bool
    jumps: str = ""
    """Where the picture changed abruptly. Read it through `jumped`."""

    def jumped(self, box: Box) -> bool:
        """Whether the picture inside the box changed abruptly since the previous sample."""
        return self.after_cut or motion.mostly_jumped(self.jumps, box)


def sample_frames(path: Path, fps: float) -> Iterator[tuple[Moment, NDArray[np.uint8]]]:
    with _decoding(), _Decoder(path) as decoder:
        due, time, previous = 0.0, 0.0, None
        for stamp, frame in decoder.frames:
            time = decoder.time(stamp)
            if time >= due - 1e-3:
                due = (math.floor((time + 1e-3) * fps) + 1) / fps
                thumbnail, pixels = decoder.thumbnail(frame), decoder.upright(frame)
                before = thumbnail if previous is None else previous
                cut = motion.is_cut(before, thumbnail)
                size = pixels.shape[1], pixels.shape[0]
                jumps = "" if cut else motion.jumps_between(before, thumbnail, size)
                previous = thumbnail
                yield Moment(stamp, round(time, 3), cut, jumps), pixels
        if previous is None or time < 0.8 * decoder.duration - 1:
            raise InputError(f"truncated video: it ends at {time:.1f} s")


def frame_at(path: Path, stamp: int) -> NDArray[np.uint8]:
    """One frame. Asking in order is quick, because the last video stays open where it was."""
    with _cursor.lock, _decoding():
        return _cursor.move(path, stamp)


class _Decoder:
    def __init__(self, path: Path) -> None:
        import av

        # PyAV 18, the last for Python 3.11, fails on tags that aren't UTF-8 unless told not to.
        lenient: Any = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}
        self._container = av.open(f"file:{path}", "r", options=_SAFE, **lenient)
        if not self._container.streams.video:
            self._container.close()
            raise InputError("it has no video stream")
        self._stream = self._container.streams.video[0]
        # For small frames, threads cost more than they save: the detector has the cores.
        codec = self._stream.codec_context
        codec.thread_type = "AUTO" if codec.width > 1000 else "NONE"
        self._tick = float(self._stream.time_base or 0)
        self._to_rgb = av.video.reformatter.VideoReformatter()
        self._to_thumbnail = av.video.reformatter.VideoReformatter()
        self.frames = self._decode()
        self.duration = self._stream.duration * self._tick if self._stream.duration else 0.0
        if not self.duration and not self._container.streams.audio:
            self.duration = (self._container.duration or 0) / av.time_base

    def __enter__(self) -> _Decoder:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._container.close()

    def time(self, stamp: int) -> float:
        return (stamp - (self._stream.start_time or 0)) * self._tick

    def seek(self, stamp: int) -> None:
        self._container.seek(stamp, stream=self._stream)
        self.frames = self._decode()

    def upright(self, frame: av.VideoFrame) -> NDArray[np.uint8]:
        width = round(frame.width * (self._stream.sample_aspect_ratio or 1))
        rgb = self._to_rgb.reformat(frame, width=width, format="rgb24", threads=1).to_ndarray()
        return np.rot90(np.asarray(rgb, np.uint8), round(frame.rotation / 90))

    def thumbnail(self, frame: av.VideoFrame) -> NDArray[np.int16]:
        small = self._to_thumbnail.reformat(
            frame, motion.SIDE, motion.SIDE, "gray", interpolation="AREA", threads=1
        )
        return np.rot90(small.to_ndarray(), round(frame.rotation / 90)).astype(np.int16)

    def _decode(self) -> Iterator[tuple[int, av.VideoFrame]]:
        for frame in self._container.decode(self._stream):
            stamp = frame.dts if frame.pts is None else frame.pts
            if stamp is not None:
                yield stamp, frame


class _Cursor:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._decoder: _Decoder | None = None
        self._file: tuple[Path, int] | None = None
        self._last: tuple[int, NDArray[np.uint8]] | None = None

    def move(self, path: Path, stamp: int) -> NDArray[np.uint8]:
        file = (path, path.stat().st_mtime_ns)
        decoder = self._decoder if self._decoder and file == self._file else self._open(file)
        if self._last and self._last[0] == stamp:
            return self._last[1]
        ahead = decoder.time(stamp) - (decoder.time(self._last[0]) if self._last else 0)
        if not 0 <= ahead <= _SEEK_SECONDS:
            decoder.seek(stamp)
        # Seeking overshoots in some containers, and then only the start is safe.
        frame = _find(decoder, stamp) or _find(decoder := self._open(file), stamp)
        if frame is None:
            raise InputError("the video changed after it was read")
        self._last = stamp, decoder.upright(frame)
        return self._last[1]

    def _open(self, file: tuple[Path, int]) -> _Decoder:
        if self._decoder:
            self._decoder.close()
        self._decoder = self._last = None
        self._decoder, self._file = _Decoder(file[0]), file
        return self._decoder


def _find(decoder: _Decoder, wanted: int) -> av.VideoFrame | None:
    for stamp, frame in decoder.frames:
        if stamp == wanted:
            return frame
        if decoder.time(stamp) > decoder.time(wanted) + 1:
            break
    return None


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        import av
    except ImportError:
        raise InputError(str(missing_extra("video", "video"))) from None
    try:
        yield
    except (av.FFmpegError, OSError) as error:
        raise InputError(f"damaged video ({error.strerror})") from None


_cursor = _Cursor()
