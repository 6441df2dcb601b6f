"""Connects to a camera through FFmpeg, and says why it can't.

No message here quotes the address: a camera's password may be in any part of it.
"""

from __future__ import annotations

import errno
import io
import itertools
import math
import os
import re
import socket
import ssl
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias
from urllib.parse import urlsplit

from owca_plugin.errors import InputError, UsageError
from owca_plugin.inputs.video.decoding import Decoder, Frame, open_container

if TYPE_CHECKING:
    import av
    from av.container import InputContainer

QUICK_START = {"analyzeduration": "200000", "fpsprobesize": "0"}
"""FFmpeg would otherwise study a stream for seconds before it gives the first frame."""
TIMEOUT = 8.0
"""Seconds without a frame after which a connection is given up."""

_LONG_TIMEOUT = 30.0
"""The same for waits that are normal: for the first key frame, and for a segment of HLS."""
_LONGEST_BACKLOG = 1.0
_FEW_TRIES = 5
"""They take about 8 s, for which a camera that is starting may refuse a password, or send junk."""
_REFUSED = "it refused the user name or password"
_TIMED_OUT, _STOPPED = "it timed out", "its video stopped"
_URL = re.compile(r"(rtsps?|rtmps?|https?|srt|tcp|udp)://(.*)", re.IGNORECASE | re.DOTALL)
_DEVICE = re.compile(r"(v4l2|avfoundation|dshow):(.+)")
_PROTOCOLS = "crypto,http,httpproxy,https,rtmp,rtmps,rtp,srt,tcp,tls,udp"
_TLS_PORTS = {"https": 443, "rtmps": 443, "rtsps": 322}

_Opener: TypeAlias = Callable[[], "InputContainer"]


class CameraFault(InputError):
    """Why a camera gives no frames.

    Args:
        tries: For a fault that no retry can mend, how often in a row it may happen.
    """

    def __init__(self, cause: str, tries: float = math.inf) -> None:
        super().__init__(cause)
        self.tries = tries


class _Server(NamedTuple):
    scheme: str
    host: str
    port: int | None
    is_insecure: bool


class Connection:
    """An open camera, or the file that a URL turned out to lead to."""

    def __init__(self, container: InputContainer) -> None:
        name = container.format.name
        self.decoder = Decoder(container)
        self.decoder.use_threads(above_width=2000, count=3)  # each thread holds back a frame
        self._may_be_still = name in ("image2", "mjpeg") or name.endswith("_pipe")
        # Motion JPEG has no clock, and FFmpeg pretends that it runs at 25 frames a second.
        is_pictures = self._may_be_still or name == "mpjpeg"
        self._is_timed = self.decoder.has_stamps and not is_pictures
        length = container.duration if name == "hls" else container.size
        self.is_file = (length or 0) > 0 and not is_pictures
        self._timeout = _LONG_TIMEOUT if name == "hls" else TIMEOUT
        self._deadline, self._count = time.monotonic() + _LONG_TIMEOUT, 0
        self.frames = self._frames()
        """A camera's frames as they come, timed from the first."""

    @property
    def was_still(self) -> bool:
        """Whether the address gave one picture, once the frames have run out."""
        return self._may_be_still and self._count == 1

    def wait_for_a_frame(self) -> bool:
        first = list(itertools.islice(self.frames, 1))
        self.frames = itertools.chain(first, self.frames)
        return bool(first)

    def _frames(self) -> Iterator[Frame]:
        first = None
        try:
            for frame in self.decoder.frames(self._packets()):
                now = frame.time if self._is_timed else time.monotonic()
                first, self._count = now if first is None else first, self._count + 1
                yield replace(frame, time=now - first)
                self._deadline = time.monotonic() + self._timeout
        except OSError as error:
            if time.monotonic() > self._deadline:  # over TLS, a timeout is only "I/O error"
                raise CameraFault(_STOPPED) from None
            if not (self.was_still and error.errno == errno.EIO):  # how a still may end
                raise

    def _packets(self) -> Iterator[av.Packet[Any]]:
        """Skip to the next key frame whenever decoding has fallen behind the camera."""
        backlog, is_skipping = 0.0, False
        for packet in self.decoder.all_packets():
            # Sound keeps FFmpeg's own timeout from firing, and so does video that won't decode.
            if time.monotonic() > self._deadline:
                raise CameraFault(_STOPPED)
            if packet.stream is not self.decoder.stream:
                continue
            lasts = (packet.duration or 0) * self.decoder.tick or self.decoder.step
            backlog = max(0.0, backlog - lasts)
            is_skipping = backlog > _LONGEST_BACKLOG or (is_skipping and not packet.is_keyframe)
            start = time.monotonic()
            if is_skipping:
                self._deadline = start + self._timeout
            else:
                yield packet
                backlog += time.monotonic() - start


class Camera:
    """A network camera or a device, with the ways in which FFmpeg may be able to open it."""

    def __init__(self, openers: list[_Opener], server: _Server | None = None) -> None:
        self._openers, self._server = openers, server
        self._working: _Opener | None = None
        """The way that last gave a frame."""

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        """Any failure, also while the connection is read, is raised as a `CameraFault`."""
        import av

        try:
            with ExitStack() as stack:
                yield self._open(stack)
        except (av.FFmpegError, OSError, InputError) as error:
            fault = self._fault(error)
            fault.tries = max(fault.tries, _FEW_TRIES if self._working else 1)
            raise fault from None

    def _open(self, stack: ExitStack) -> Connection:
        """Use the first way that gives a frame. It is tried first from then on."""
        import av

        errors: list[Exception] = []
        for opener in sorted(self._openers, key=lambda each: each is not self._working):
            start = time.monotonic()
            try:
                connection = Connection(stack.enter_context(opener()))
                if connection.is_file or connection.wait_for_a_frame():
                    self._working = opener
                    return connection
                errors.append(CameraFault("the stream ended"))
            except (av.InvalidDataError, OSError) as error:
                if isinstance(error, OSError) and error.errno != errno.EIO:
                    raise
                # Over RTSP or TLS, FFmpeg reports a timeout as one of these errors.
                has_timed_out = time.monotonic() - start >= TIMEOUT
                errors.append(CameraFault(_TIMED_OUT) if has_timed_out else error)
                if has_timed_out and self._working:
                    break
            stack.close()
        raise errors[0]

    def _fault(self, error: Exception) -> CameraFault:
        import av

        number = getattr(error, "errno", None)
        if isinstance(error, InputError):
            return error if isinstance(error, CameraFault) else CameraFault(str(error))
        if isinstance(error, av.HTTPUnauthorizedError | av.HTTPForbiddenError):
            return CameraFault(_REFUSED, tries=1)
        if isinstance(error, av.ExitError):
            return CameraFault(_TIMED_OUT)
        if not self._server:  # a device may yet be plugged in, or be let go by another program
            is_lasting = number in (errno.EACCES, errno.EPERM, errno.ENOTTY)
            return CameraFault(_cause_of(error), tries=1 if is_lasting else math.inf)
        if isinstance(error, av.ProtocolNotFoundError):
            cause = f"PyAV's FFmpeg was built without {self._server.scheme}, so use RTSP or HTTP"
            return CameraFault(cause, tries=1)
        if isinstance(error, av.InvalidDataError):
            is_web_page = self._server.scheme.startswith("http") and not self._working
            return CameraFault(
                "what it sends is not video", _FEW_TRIES if is_web_page else math.inf
            )
        # This is all that FFmpeg says of a bad certificate, or of an unknown host.
        is_vague = number == errno.EIO
        return _connection_fault(self._server) if is_vague else CameraFault(_cause_of(error))


def camera_at(address: str, *, insecure: bool) -> Camera | None:
    """None if the address is not a camera's."""
    if url := _URL.match(address):
        server = _server_of(url[1].lower(), url[2], insecure)
        return Camera(_network_openers(f"{server.scheme}://{url[2]}", server), server)
    if device := _DEVICE.fullmatch(address):
        return Camera(_device_openers(device[1], device[2]))
    is_linux_device = os.path.realpath(address).startswith("/dev/video")
    return Camera(_device_openers("v4l2", address)) if is_linux_device else None


def _server_of(scheme: str, rest: str, insecure: bool) -> _Server:
    """A bare #, ? or / ends the host early, and part of the password would be taken for it."""
    authority = re.split("[/?#]", rest)[0]
    if not re.match(r"[^/]*\?[^/]*@|.*#.*@", rest):
        with suppress(ValueError):
            host = urlsplit("//" + authority.rpartition("@")[2])
            return _Server(scheme, host.hostname or "", host.port, insecure)
    if "@" not in rest.removeprefix(authority):
        raise UsageError("the source's host or port is malformed")
    raise UsageError("the source's password has a bare #, ? or /: write them as %23, %3F and %2F")


def _network_openers(url: str, server: _Server) -> list[_Opener]:
    options = QUICK_START | {
        "protocol_whitelist": _PROTOCOLS,
        "allowed_media_types": "video",
        "pattern_type": "none",  # or the %40d of an escaped password would number the stills
    }
    if server.is_insecure:
        options["tls_verify"] = "0"
    else:  # also for plain HTTP, which may redirect
        options |= {"tls_verify": "1", "ca_file": _ca_file()}

    def opener(more: dict[str, str], **settings: Any) -> _Opener:
        return partial(open_container, url, options | more, **({"timeout": TIMEOUT} | settings))

    if server.scheme.startswith("rtsp"):
        # TCP loses no packets, but some cameras answer a request for it with UDP.
        return [opener({"rtsp_flags": "prefer_tcp"}), opener({"rtsp_transport": "udp"})]
    if not server.scheme.startswith("http"):
        return [opener({})]
    if ".m3u8" not in url.lower():
        # The raw format finds the pictures in Motion JPEG whose boundaries are out of order.
        return [opener({}), opener({}, format="mjpeg")]
    # Start at the newest segment, where FFmpeg would start three back.
    hls = {"live_start_index": "-1"}
    if server.scheme == "http":
        return [opener(hls, timeout=_LONG_TIMEOUT)]
    return [partial(_open_hls_over_tls, url, options | hls, server)]


def _device_openers(kind: str, name: str) -> list[_Opener]:
    import av

    if not any(kind in names.split(",") for names in av.formats_available):
        raise UsageError(f"this system has no {kind} devices")
    # A Mac's own camera refuses FFmpeg's default of 29.97 frames a second.
    rates: list[dict[str, str]] = [{"framerate": "30"}, {}] if kind == "avfoundation" else [{}]
    return [
        partial(open_container, name, QUICK_START | r, format=kind, timeout=TIMEOUT) for r in rates
    ]


def _open_hls_over_tls(url: str, options: dict[str, str], server: _Server) -> InputContainer:
    """FFmpeg would fetch the segments without the certificate settings, so we fetch them."""
    import av
    import requests

    session, verify = requests.Session(), not server.is_insecure and _ca_file()
    faults: list[CameraFault] = []
    if not verify:
        warnings.filterwarnings("ignore", f"Unverified HTTPS request .*{re.escape(server.host)}")

    def get(part: str) -> requests.Response:
        try:
            reply = session.get(part, verify=verify, timeout=_LONG_TIMEOUT)
        except requests.RequestException:
            raise _connection_fault(server) from None
        if reply.status_code in (401, 403):
            raise CameraFault(_REFUSED, tries=1)
        if not reply.ok:
            raise CameraFault(f"it answered with HTTP status {reply.status_code}")
        return reply

    def fetch(part: str, *unused: object) -> io.BytesIO:
        """PyAV would print an error that is raised here. Empty parts end the stream instead."""
        try:
            return io.BytesIO(b"" if faults else get(part).content)
        except CameraFault as fault:
            faults.append(fault)
            return io.BytesIO()

    # Segments are named relative to where a redirect leads, which FFmpeg can't learn from us.
    given, playlist = urlsplit(url), urlsplit(get(url).url)
    if playlist[:2] == ("https", given.netloc.rpartition("@")[2]):
        playlist = playlist._replace(netloc=given.netloc)  # the same server keeps its password
    options = options | {"http_persistent": "0"}
    try:
        return open_container(
            playlist.geturl(), options, format="hls", io_open=fetch, timeout=_LONG_TIMEOUT
        )
    except av.FFmpegError as error:
        raise faults[0] if faults else error from None


def _connection_fault(server: _Server) -> CameraFault:
    """Python, unlike FFmpeg, says what is wrong with a host or its certificate."""
    try:
        socket.getaddrinfo(server.host, None)
        if server.scheme in _TLS_PORTS:
            context = ssl.create_default_context(cafile=_ca_file())
            if server.is_insecure:
                context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            address = server.host, server.port or _TLS_PORTS[server.scheme]
            with socket.create_connection(address, TIMEOUT) as plain:
                context.wrap_socket(plain, server_hostname=server.host).close()
    except ssl.SSLCertVerificationError as error:
        return CameraFault(
            f"its certificate isn't trusted ({error.verify_message}). If the camera is yours, "
            "`insecure` accepts it unchecked",
            tries=1,
        )
    except ssl.SSLEOFError:  # a camera that is restarting hangs up like this
        pass
    except ssl.SSLError:
        cause = f"its TLS handshake failed: check that it serves {server.scheme} on that port"
        return CameraFault(cause, _FEW_TRIES)
    except TimeoutError:
        return CameraFault(_TIMED_OUT)
    except socket.gaierror:
        return CameraFault("its host name is unknown")
    except (OSError, UnicodeError) as error:
        return CameraFault(_cause_of(error))
    return CameraFault("the connection broke")


def _ca_file() -> str:
    """PyAV's FFmpeg looks for the trusted certificates in a file that most systems lack."""
    import certifi

    return ssl.get_default_verify_paths().cafile or certifi.where()


def _cause_of(error: Exception) -> str:
    """The error's full text has the address."""
    return getattr(error, "strerror", None) or type(error).__name__
