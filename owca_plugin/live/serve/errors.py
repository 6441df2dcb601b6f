"""The errors that the server itself answers with, in CompreFace's shape."""

from __future__ import annotations

from aiohttp import web

# CompreFace's own codes, which its clients know.
BAD_ARGUMENT = 36
WORTH_RETRYING = 41


class Refusal(Exception):
    """Raised while a request is being answered, to send this error instead."""

    def __init__(self, status: int, message: str, code: int = WORTH_RETRYING) -> None:
        super().__init__(message)
        self.status, self.code = status, code

    def response(self) -> web.Response:
        return web.json_response({"message": str(self), "code": self.code}, status=self.status)


class Busy(Refusal):
    """There is no room for one more request."""

    def __init__(self) -> None:
        super().__init__(503, "too many requests are waiting; try again shortly")
