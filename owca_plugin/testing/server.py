"""A loopback HTTP server that counts requests, throttles, and fails on demand."""

from __future__ import annotations

import contextlib
import json
import random
import socket
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from dataclasses import dataclass, field
from email import message_from_bytes
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, ClassVar, Self
from urllib.parse import parse_qsl, urlsplit

FAULTS = ("throttle", "server error", "bad gateway", "dropped connection", "garbled reply")


@dataclass
class Request:
    """A request as the server received it."""

    method: str
    path: str
    query: dict[str, str]
    headers: Message
    body: bytes

    def form(self) -> dict[str, bytes]:
        """The fields of a multipart or URL-encoded body."""
        if self.headers.get_content_maintype() != "multipart":
            return {name: value.encode() for name, value in parse_qsl(self.body.decode())}
        head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
        parts: Any = message_from_bytes(head + self.body).get_payload()
        return {
            part.get_param("name", header="Content-Disposition"): part.get_payload(decode=True)
            for part in parts
        }


@dataclass
class Reply:
    """A reply for the server to send."""

    status: int
    body: Any
    """Bytes are sent as they are, and anything else as JSON."""
    headers: dict[str, str] = field(default_factory=dict)


class Refusal(Exception):
    """Raised while a request is being answered, to send this reply instead."""

    def __init__(self, reply: Reply) -> None:
        self.reply = reply


@dataclass(eq=False, kw_only=True)
class StandIn(ABC):
    """A server on loopback. Use it as a context manager; its settings may be changed as it runs.

    Args:
        latency: The least number of seconds that a reply takes.
        most_at_once, qps: Requests beyond this many at once, or in a second, are throttled.
        fault_rate: The share of requests that meet one of `FAULTS`, drawn with `seed`.
        port: The port to listen on. The default is any free one.
    """

    throttled_reply: ClassVar[Reply]
    error_reply: ClassVar[Reply]

    latency: float = 0.0
    most_at_once: int | None = None
    qps: int | None = None
    fault_rate: float = 0.0
    seed: int = 0
    port: int = 0

    def __post_init__(self) -> None:
        self.requests = 0
        """Every request received, whatever the reply."""
        self.throttled = 0
        self.peak_at_once = 0
        self._random = random.Random(self.seed)
        self._planned: deque[str | Reply] = deque()
        self._at_once = 0
        self._admitted: deque[float] = deque()
        self._lock = threading.Lock()
        self._server = _Server(self, self.port)
        self.address = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self._server.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def fail_next(self, *faults: str | Reply) -> None:
        """Meet the next requests with these: names from `FAULTS`, or whole replies."""
        self._planned += faults

    @abstractmethod
    def answer(self, request: Request) -> Reply: ...

    def handle(self, request: Request) -> Reply | None:
        """None drops the connection."""
        started = time.monotonic()
        if (fault := self._admit(started)) is not None:
            return fault if isinstance(fault, Reply) else self._reply_for(fault)
        try:
            reply = self._answer_or_refusal(request)
            time.sleep(max(0.0, started + self.latency - time.monotonic()))
            return reply
        finally:
            with self._lock:
                self._at_once -= 1

    def _answer_or_refusal(self, request: Request) -> Reply:
        try:
            return self.answer(request)
        except Refusal as refusal:
            return refusal.reply

    def _admit(self, now: float) -> str | Reply | None:
        with self._lock:
            self.requests += 1
            while self._admitted and self._admitted[0] <= now - 1:
                self._admitted.popleft()
            if self._planned:
                return self._planned.popleft()
            if self._random.random() < self.fault_rate:
                return self._random.choice(FAULTS)
            is_busy = self.most_at_once is not None and self._at_once >= self.most_at_once
            if is_busy or (self.qps is not None and len(self._admitted) >= self.qps):
                self.throttled += 1
                return "throttle"
            self._admitted.append(now)
            self._at_once += 1
            self.peak_at_once = max(self.peak_at_once, self._at_once)
            return None

    def _reply_for(self, fault: str) -> Reply | None:
        return {
            "throttle": self.throttled_reply,
            "server error": self.error_reply,
            "bad gateway": Reply(502, b"<html>Bad Gateway</html>"),
            "dropped connection": None,
            "garbled reply": Reply(200, b'{"cut": "sho'),
        }[fault]


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, stand_in: StandIn, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.stand_in = stand_in
        self.connections: set[socket.socket] = set()


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        with contextlib.suppress(ConnectionError):  # clients get killed in tests
            super().handle()
        self.server.connections.discard(self.connection)

    def respond(self) -> None:
        url, length = urlsplit(self.path), int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        request = Request(self.command, url.path, dict(parse_qsl(url.query)), self.headers, body)
        reply = self.server.stand_in.handle(request) if len(body) == length else None
        if reply is None:
            self.close_connection = True
            return
        is_plain = isinstance(reply.body, bytes)
        data = reply.body if is_plain else json.dumps(reply.body).encode()
        content_type = "text/plain" if is_plain else "application/json"
        self.send_response(reply.status)
        for name, value in {"Content-Type": content_type, **reply.headers}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    do_HEAD = do_GET = do_POST = do_PUT = do_DELETE = respond

    def log_message(self, format: str, *args: Any) -> None:
        pass
