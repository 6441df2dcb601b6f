"""Frames from FFmpeg, upright and on one steady clock, whatever the file or camera gives."""

from __future__ import annotations

import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from owca_plugin.errors import InputError, missing_extra
from owca_plugin.inputs.pictures import kinds
from owca_plugin.inputs.video import motion

if TYPE_CHECKING:
    import av
    from av.container import InputContainer

_LINKING_FORMATS = "concat dash hls imf lavfi rtp rtsp sap sdp vobsub webm_dash_manifest"
"""Formats that name other files or addresses for FFmpeg to open."""
_NOT_VIDEO = "adf alias_pix bin brender_pix cdg fits frm ico idf image2 tty txd xbin"
"""Stills and text, which FFmpeg would show as video. So are most formats that end in `_pipe`."""
_LONGEST_REORDERING = 8
"""Frames by which time stamps may run backwards in a stream whose clock hasn't restarted."""
_MOST_ERRORS = 100
_LONGEST_DELAY = 64
"""Packets that a decoder may take without giving a frame. Reordering and threads explain 32."""
_SIGNATURES = {"mov": b"ftyp", "asf": b"0&\xb2u\x8ef\xcf\x11", "flv": b"FLV\x01"}
"""How a file starts in the formats that FFmpeg stops reading at the end of a first recording."""
_LONGEST_INDEX = 2**25
_USUAL_STEP = 1 / 25


class _Orientation(NamedTuple):
    """What a display matrix does, in this order."""

    transposes: bool = False
    flips_across: bool = False
    flips_down: bool = False

    def apply(self, pixels: NDArray[Any]) -> NDArray[Any]:
        pixels = pixels.swapaxes(0, 1) if self.transposes else pixels
        return pixels[:: -1 if self.flips_down else 1, :: -1 if self.flips_across else 1]

    def then_clockwise(self, degrees: int) -> _Orientation:
        turn = self
        for _ in range(degrees // 90):
            turn = _Orientation(not turn.transposes, not turn.flips_down, turn.flips_across)
        return turn


@dataclass(frozen=True, slots=True)
class Frame:
    """A decoded frame, whose pixels are converted only if someone asks for them."""

    raw: av.VideoFrame
    stamp: int
    """Its presentation time stamp, in the stream's units."""
    lap: int
    """How many times the stream's clock had restarted."""
    time: float
    """Seconds from the start, which go on rising when the clock restarts."""
    width: int
    """In square pixels, before any turn."""
    orientation: _Orientation

    @property
    def size(self) -> tuple[int, int]:
        """The upright width and height."""
        size = self.width, self.raw.height
        return size[::-1] if self.orientation.transposes else size

    @property
    def is_mirrored(self) -> bool:
        return sum(self.orientation) % 2 == 1

    def rotated(self, degrees: int) -> Frame:
        """The same frame, turned clockwise by a multiple of 90 degrees."""
        return replace(self, orientation=self.orientation.then_clockwise(degrees))


class Converter:
    """Converts frames to arrays. It keeps FFmpeg's scalers, so each thread needs its own."""

    def __init__(self) -> None:
        from av.video.reformatter import VideoReformatter

        self._to_rgb, self._to_thumbnail = VideoReformatter(), VideoReformatter()

    def pixels(self, frame: Frame) -> NDArray[np.uint8]:
        rgb = self._to_rgb.reformat(frame.raw, width=frame.width, format="rgb24", threads=1)
        return frame.orientation.apply(rgb.to_ndarray())

    def thumbnail(self, frame: Frame) -> motion.Thumbnail:
        planes = self._to_thumbnail.reformat(
            frame.raw, motion.SIDE, motion.SIDE, "yuv444p", interpolation="AREA", threads=1
        ).to_ndarray()
        upright = frame.orientation.apply(planes.transpose(1, 2, 0))
        return np.ascontiguousarray(upright.transpose(2, 0, 1), np.int16)


class Decoder:
    """Decodes the stream that FFmpeg takes for the picture, and notes what it can't read."""

    def __init__(self, container: InputContainer) -> None:
        self.container = container
        self._streams = _moving_streams(container)
        if not self._streams:
            raise InputError("it has no video stream")
        best = container.streams.best("video")
        self.stream = next((each for each in self._streams if each is best), self._streams[0])
        self.stream.codec_context.thread_type = "NONE"
        self.tick = float(self.stream.time_base or 1)
        self.step = 1 / float(self.stream.guessed_rate or 1 / _USUAL_STEP)
        self._clock = _Clock(self.stream.start_time, self.tick, self.step)
        self._orientations: dict[int, _Orientation] = {}
        self._damaged_at: float | None = None
        self._reached = 0.0
        self._last_byte = 0

    @property
    def has_stamps(self) -> bool:
        """False for a raw stream, whose frames we number ourselves."""
        return _has_stamps(self.container.format)

    def use_threads(self, *, above_width: int, count: int = 0) -> None:
        """For small frames, threads cost more than they save: the detector has the cores."""
        codec = self.stream.codec_context
        if codec.width > above_width:
            codec.thread_type, codec.thread_count = "AUTO", count

    def packets(self) -> Iterator[av.Packet[Any]]:
        """The picture's packets."""
        return (packet for packet in self.all_packets() if packet.stream is self.stream)

    def all_packets(self) -> Iterator[av.Packet[Any]]:
        """The packets of every stream, going on past any that are malformed."""
        from av import InvalidDataError

        gaps = _Gaps(self.step / self.tick, max(0.5, 4 * self.step) / self.tick)
        # An MP4 has an index in place of an order, and its damage shows in the decoder.
        has_order = "mp4" not in self.container.format.name
        errors = 0
        while errors < _MOST_ERRORS:
            try:
                for packet in self.container.demux():
                    errors = 0
                    if packet.pts is not None:
                        end = (packet.pts + (packet.duration or 0)) * packet.time_base
                        self._reached = max(self._reached, float(end))
                    self._last_byte = max(self._last_byte, (packet.pos or 0) + packet.size)
                    is_picture = packet.stream is self.stream
                    if has_order and gaps.precede(packet, is_picture):
                        self._note_damage()
                    yield packet
                return
            except InvalidDataError:
                errors += 1
                self._note_damage()

    def frames(self, packets: Iterable[av.Packet[Any]] | None = None) -> Iterator[Frame]:
        import av

        delay = 0
        for packet in self.packets() if packets is None else packets:
            try:
                decoded = self.stream.decode(packet)
            except av.FFmpegError:
                self._note_damage()
                continue
            delay = 0 if decoded or packet.is_discard else delay + 1
            if delay > _LONGEST_DELAY:  # some decoders pass over another codec's data in silence
                self._note_damage()
            for raw in decoded:
                stamp, lap, time = self._clock.read(raw)
                width = round(raw.width * (self.stream.sample_aspect_ratio or 1))
                yield Frame(raw, stamp, lap, time, width, self._orientation_of(raw))

    def samples(self, fps: float) -> Iterator[Frame]:
        """The sampled frames, with as little as possible decoded in between."""
        # Only here do packets surely have their frames' stamps, and say if others depend on them.
        is_plain = self.container.format.name.startswith(("mov", "matroska"))
        can_skip = is_plain and self.stream.codec_context.name == "h264"
        return sampled(self.frames(self._packets_with_skipping(fps) if can_skip else None), fps)

    def _packets_with_skipping(self, fps: float) -> Iterator[av.Packet[Any]]:
        """Let FFmpeg skip a frame that no other depends on, if an earlier one fills its slot."""
        start, codec = self.stream.start_time, self.stream.codec_context
        earliest: dict[int, int] = {}
        for packet in self.packets():
            is_spare = False
            if start is not None and packet.pts is not None and not packet.is_discard:
                if packet.is_keyframe:
                    earliest.clear()
                slot = _slot((packet.pts - start) * self.tick, fps)
                earliest[slot] = min(earliest.get(slot, packet.pts), packet.pts)
                is_spare = earliest[slot] < packet.pts
                earliest.pop(slot - _LONGEST_REORDERING, None)
            codec.skip_frame = "NONREF" if is_spare else "DEFAULT"
            yield packet

    def unread(self, file: BinaryIO | None = None) -> list[str]:
        """What was left out, once the frames have run out. With the file, its end is checked."""
        import av

        parts = []
        duration = (self.container.duration or 0) / av.time_base if self.has_stamps else 0
        if self._clock.is_unread or self._reached < duration - max(1, 2 * self.step):
            parts.append(f"truncated video: it ends at {self._clock.time:.1f} s")
        elif self._damaged_at is not None:
            parts.append(f"damaged video: frames are missing, first at {self._damaged_at:.1f} s")
        if file and self._is_followed_in(file):
            parts.append(
                f"a second recording follows after {self._clock.time:.1f} s, and isn't read"
            )
        if others := [str(each.index) for each in self._streams if each is not self.stream]:
            parts.append(
                f"only video stream {self.stream.index} was read, and not {' or '.join(others)}"
            )
        return parts

    def _is_followed_in(self, file: BinaryIO) -> bool:
        """Whether another file starts after the last packet, and the index that may follow it."""
        signature = _SIGNATURES.get(self.container.format.name.split(",")[0])
        if not (signature and self._last_byte):
            return False
        file.seek(self._last_byte)
        return signature in file.read(_LONGEST_INDEX)

    def _note_damage(self) -> None:
        if self._damaged_at is None:
            self._damaged_at = self._clock.time

    def _orientation_of(self, raw: av.VideoFrame) -> _Orientation:
        # Side data ties its frame into a cycle that waits for the collector, so read it seldom.
        if raw.rotation not in self._orientations:
            matrix = raw.side_data.get("DISPLAYMATRIX")
            a, b, _, c, d = (
                np.frombuffer(bytes(matrix), np.int32)[:5].tolist() if matrix else [0] * 5
            )
            # The matrix takes (x, y) to (ax + cy, bx + dy).
            steps = (True, c < 0, b < 0) if abs(b) > abs(a) else (False, a < 0, d < 0)
            self._orientations[raw.rotation] = _Orientation(*steps)
        return self._orientations[raw.rotation]


class _Clock:
    """Times frames whose stamps may be missing, or start again where two recordings were joined."""

    def __init__(self, start: int | None, tick: float, step: float) -> None:
        self.time = 0.0
        self._tick, self._step = tick, max(1, round(step / tick))
        self._start, self._lap_time, self._lap = start, 0.0, 0
        self._first: int | None = None
        self._latest, self._is_running = 0, False

    @property
    def is_unread(self) -> bool:
        return self._first is None

    def read(self, raw: av.VideoFrame) -> tuple[int, int, float]:
        stamp = raw.dts if raw.pts is None else raw.pts
        if self._first is None:
            self._first = self._latest = stamp = stamp or 0
        elif stamp is None or (stamp == self._first and not self._is_running):
            stamp = self._latest + (raw.duration or self._step)
        elif self._has_restarted(stamp, self._first):
            self._lap, self._lap_time = self._lap + 1, self.time + self._step * self._tick
            self._start = self._first = self._latest = stamp
        else:
            self._is_running = True
        if self._start is None:
            self._start = stamp
        self._latest = max(self._latest, stamp)
        time = self._lap_time + (stamp - self._start) * self._tick
        self.time = max(self.time, time)
        return stamp, self._lap, time

    def _has_restarted(self, stamp: int, first: int) -> bool:
        return stamp <= first or self._latest - stamp > _LONGEST_REORDERING * self._step


class _Gaps:
    """Finds damage that FFmpeg steps over without an error.

    A jump in time is not enough, since a camera may pause. Bytes must be missing too.
    """

    def __init__(self, step_ticks: float, longest_ticks: float) -> None:
        self._step, self._longest = step_ticks, longest_ticks
        self._last: tuple[int, int] | None = None
        self._bytes_read = 0
        self._recent: deque[tuple[int, bool]] = deque(maxlen=3)

    def precede(self, packet: av.Packet[Any], is_picture: bool) -> bool:
        found = is_picture and self._were_dropped(packet)
        if is_picture and packet.pts is not None and packet.pos is not None:
            if self._last:
                ticks, span = packet.pts - self._last[0], packet.pos - self._last[1]
                # A container's own headers and padding can take as much room as its packets.
                found |= ticks > self._longest and span > 2 * self._bytes_read + 2048
            self._last, self._bytes_read = (packet.pts, packet.pos), 0
        self._bytes_read += packet.size
        return found

    def _were_dropped(self, packet: av.Packet[Any]) -> bool:
        """A transport stream numbers its packets, so that even one missing frame shows.

        FFmpeg flags a packet up to two before the hole. It does so at a clean join as well, where
        no frame is missing.
        """
        if packet.dts is None:
            return False
        has_jumped = bool(self._recent) and packet.dts - self._recent[-1][0] > 1.5 * self._step
        self._recent.append((packet.dts, packet.is_corrupt))
        return has_jumped and any(is_flagged for _, is_flagged in self._recent)


def sampled(frames: Iterable[Frame], fps: float) -> Iterator[Frame]:
    """The first frame of each 1/`fps` of a second, and the first after the clock restarts."""
    filled, lap = -1, 0
    for frame in frames:
        if (slot := _slot(frame.time, fps)) > filled or frame.lap != lap:
            filled, lap = slot, frame.lap
            yield frame


def _slot(time: float, fps: float) -> int:
    return math.floor((time + 1e-3) * fps)


def open_container(source: Any, options: dict[str, str], **settings: Any) -> InputContainer:
    """`settings` are the keywords of `av.open`."""
    import av

    # PyAV 18, the last for Python 3.11, fails on tags that aren't UTF-8 unless told not to.
    lenient: Any = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}
    opened: InputContainer = av.open(source, "r", options=options, **settings, **lenient)
    return opened


def open_sealed(file: BinaryIO, **options: str) -> InputContainer:
    """Open a file of ours. FFmpeg gets no protocol, so nothing in it can lead anywhere else."""
    sealed = {"protocol_whitelist": "none", "format_whitelist": ",".join(_video_formats())}
    return open_container(file, sealed | options)


def holds_video(path: Path, header: bytes, *, named: bool) -> bool:
    """Whether FFmpeg finds moving pictures in a file.

    Asking it costs a hundred times as much as listing a file. So of a folder's files it is asked
    about those that start like a video, or are named like a bare stream.
    """
    if kinds.is_audio(header) or kinds.is_text(header):
        return False
    if not (named or kinds.may_be_video(header) or path.suffix.lower() in _bare_extensions()):
        return False
    try:
        with decoding(), path.open("rb", buffering=0) as file, open_sealed(file) as container:
            return any(each.codec_context.width for each in _moving_streams(container))
    except InputError:
        return False


def holds_motion_jpeg(path: Path) -> bool:
    """Whether a JPEG is followed by another of its size. A photo may have smaller ones."""
    try:
        with decoding(), path.open("rb", buffering=0) as file, open_sealed(file) as container:
            packets = [p for p in itertools.islice(container.demux(video=0), 2) if p.size]
            frames = [frame for p in packets for frame in p.decode()] if len(packets) > 1 else []
            return len(frames) > 1 and len({(f.width, f.height) for f in frames}) == 1
    except InputError:
        return False


def _moving_streams(container: InputContainer) -> list[av.VideoStream]:
    """The video streams that can be decoded, without covers and thumbnails."""
    from av.stream import Disposition

    stills = Disposition.attached_pic | Disposition.timed_thumbnails
    return [s for s in container.streams.video if s.codec_context and not s.disposition & stills]


@cache
def _video_formats() -> list[str]:
    import av

    refused = f"{_LINKING_FORMATS} {_NOT_VIDEO}".split()
    allowed = [n for n in av.formats_available if n not in refused and not n.endswith("_pipe")]
    return [*allowed, "jpeg_pipe"]  # which is how FFmpeg may take Motion JPEG


@cache
def _bare_extensions() -> frozenset[str]:
    """Those of streams without a container, which may begin anywhere and so have no signature."""
    if not find_spec("av"):
        return frozenset()
    import av

    formats = [av.ContainerFormat(name) for name in _video_formats()]
    bare = [each for each in formats if each.is_input and not _has_stamps(each)]
    return frozenset(f".{extension}" for each in bare for extension in each.extensions)


def _has_stamps(format: av.ContainerFormat) -> bool:
    from av.format import Flags

    return not format.flags & Flags.no_timestamps.value


@contextmanager
def decoding() -> Iterator[None]:
    """Turns FFmpeg's errors into ours. They leave out its file name, which may hold a password."""
    try:
        import av
    except ImportError:
        raise InputError(str(missing_extra("video", "video"))) from None
    try:
        yield
    except (av.FFmpegError, OSError) as error:
        raise InputError(f"damaged video ({error.strerror})") from None
