"""Reads request bodies into a bounded amount of memory. They hold faces, so none goes to disk."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Self

from aiohttp import web

from owca_plugin.live.serve.errors import BAD_ARGUMENT, Busy, Refusal

_MB = 1_000_000
_MOST_BYTES = 20 * _MB
_LARGEST_PICTURE = 7 * _MB
"""CompreFace's limit of 5 MB, in base64. A larger body is never answered from memory."""
_LIKELY_PICTURE = 3 * _MB
"""The room first given to a body of unknown length. It fits a 4K camera's frame."""
_FREE_BYTES = 200_000
"""Read before a body needs room, so that a small frame never waits and a trickle holds none."""
_FACE_BYTES = 200_000
"""About what a waiting request holds for each of its faces."""
_LEAST_PIECE = 4096

_LEAST_PACE = 1 * _MB
"""Bytes a second that an upload must keep up while others wait for its room."""
_GRACE_SECONDS = 2
"""How far it may fall behind that pace."""
_SILENT_SECONDS = 60
_QUEUE_SECONDS = 120
_LONGEST_QUEUE = 300


class MemoryPool:
    """A number of bytes that bodies share."""

    def __init__(self, capacity: int) -> None:
        self.queue = 0
        """How many bodies are waiting for a share."""
        self._free = capacity
        self._shares: dict[Body, int] = {}
        self._freed = asyncio.Event()

    def __contains__(self, body: Body) -> bool:
        return body in self._shares

    def take(self, body: Body, size: int) -> None:
        """Give the body this share in place of any that it has, or raise `Busy`."""
        growth = size - self._shares.get(body, 0)
        if growth > self._free:
            raise Busy
        self._shares[body], self._free = size, self._free - growth
        if growth < 0:
            self._freed.set()

    async def wait_for(self, body: Body, size: int) -> None:
        """Whoever fits goes first, so a small body doesn't queue behind large ones."""
        if size > self._free and self.queue >= _LONGEST_QUEUE:
            raise Busy
        self.queue += 1
        try:
            async with asyncio.timeout(_QUEUE_SECONDS):
                while size > self._free:
                    self._freed.clear()
                    await self._freed.wait()
        except TimeoutError:
            raise Busy from None
        finally:
            self.queue -= 1
        self.take(body, size)

    def leave(self, body: Body) -> None:
        if body in self:
            self.take(body, 0)
            del self._shares[body]


class MemoryPools:
    """All the memory for bodies, divided so that no kind of request can crowd out the others."""

    def __init__(self) -> None:
        self.pictures = MemoryPool(260 * _MB)
        self.large = MemoryPool(160 * _MB)
        self.waiting = MemoryPool(210 * _MB)
        """The part of `pictures` that may wait for the upstream. The rest keeps moving, so that
        remembered faces are answered however long the upstream takes."""


class Body:
    """One request's body. Use it in a `with`, which gives its memory back."""

    def __init__(self, pools: MemoryPools) -> None:
        self.size = 0
        self._pieces: list[bytearray] = []  # one growing buffer would fragment the heap
        self._pools = pools
        self._pool: MemoryPool | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._pieces.clear()  # an error's traceback may keep this object alive
        for pool in (self._pools.pictures, self._pools.large, self._pools.waiting):
            pool.leave(self)

    @property
    def is_large(self) -> bool:
        return self.size > _LARGEST_PICTURE

    async def read(self, request: web.Request) -> None:
        """While it waits for room nothing is read, and TCP holds the client back."""
        length, allowed = request.content_length, _FREE_BYTES
        _check_size(length or 0)
        due = time.monotonic() + _GRACE_SECONDS
        while piece := await self._next_piece(request, due):
            self._append(piece)
            due = min(due + len(piece) / _LEAST_PACE, time.monotonic() + _GRACE_SECONDS)
            if self.size > allowed:
                allowed = await self._find_room(length)
                due = time.monotonic() + _GRACE_SECONDS
        if self._pool:
            self._pool.take(self, self.size)

    def reserve_for_wait(self, faces: int = 0) -> None:
        """Call this before a wait that may be long. It raises `Busy` if too much is waiting."""
        if self._pool is not self._pools.large:
            self._pools.waiting.take(self, self.size + max(1, faces) * _FACE_BYTES)

    def whole(self) -> bytes:
        return b"".join(self._pieces)

    async def pieces(self) -> AsyncIterator[bytes]:
        """The body for sending on, without a copy of all of it."""
        for piece in self._pieces:
            yield bytes(piece)

    def _append(self, piece: bytes) -> None:
        self.size += len(piece)
        _check_size(self.size)
        if self._pieces and len(self._pieces[-1]) < _LEAST_PIECE:
            self._pieces[-1] += piece
        else:
            self._pieces.append(bytearray(piece))

    async def _find_room(self, length: int | None) -> int:
        """Room for all the rest at once: bodies that each held a part could block one another."""
        pools = self._pools
        size = length or (_MOST_BYTES if self.size > _LIKELY_PICTURE else _LIKELY_PICTURE)
        pool = pools.pictures if size <= _LARGEST_PICTURE else pools.large
        if self._pool:  # it has outgrown its share of `pictures`, and holds that meanwhile
            self.reserve_for_wait()
        await pool.wait_for(self, size)
        if self._pool:
            pools.pictures.leave(self)
            pools.waiting.leave(self)
        self._pool = pool
        return size

    async def _next_piece(self, request: web.Request, due: float) -> bytes:
        for _ in range(_SILENT_SECONDS):
            try:
                async with asyncio.timeout(1):
                    piece = await request.content.readany()
            except TimeoutError:
                piece = None
            is_in_the_way = self._pool and self._pool.queue and time.monotonic() > due
            if is_in_the_way and not request.content.is_eof():
                break
            if piece is not None:
                return piece
        raise Refusal(408, "the upload is too slow")


def _check_size(size: int) -> None:
    if size > _MOST_BYTES:
        message = f"the request is over the limit of {_MOST_BYTES // _MB} MB"
        raise Refusal(413, message, BAD_ARGUMENT)
