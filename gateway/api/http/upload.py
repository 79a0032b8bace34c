"""Reads a request's body, within the limits on its size, its memory and its progress."""

from __future__ import annotations

import asyncio
from contextlib import suppress

from starlette.requests import Request

from gateway.access.admission import Ticket
from gateway.config.settings import ServerSettings
from gateway.core import footprint
from gateway.errors import GatewayError

# Memory is reserved for the declared length, so that no upload gets only half of what it needs.
# One that takes longer than this keeps only what its bytes so far have earned.
PROMPT_UPLOAD_SECONDS = 2
_COMPRESSED = ("gzip", "deflate", "br", "zstd")


class Upload:
    """One body that is being read. FastAPI's own limit would answer outside the API's envelope."""

    def __init__(self, ticket: Ticket, settings: ServerSettings) -> None:
        self._ticket = ticket
        self._settings = settings
        self._loop = asyncio.get_running_loop()
        self._size = 0
        self._reserved = 0  # The size that memory is reserved for.
        self._is_paused = False
        self._progress_at = self._loop.time()

    async def read(self, request: Request) -> bytes:
        if request.headers.get("content-encoding") in _COMPRESSED:
            raise GatewayError(415, "The body is compressed. Send it without a Content-Encoding.")
        self._reserved = self._checked(int(request.headers.get("content-length", 0)))
        await self._ticket.reserve(footprint.preparing(self._reserved))
        self._progress_at = self._loop.time()
        wait = min(PROMPT_UPLOAD_SECONDS, self._settings.slow_client_seconds)
        self._timer = self._loop.call_later(wait, self._check_progress)
        pieces = []
        try:
            with self._ticket.waiting():
                async for piece in request.stream():
                    pieces.append(piece)
                    self._size = self._checked(self._size + len(piece))
                    if self._size > self._reserved:
                        await self._reserve_more()
                    self._progress_at = self._loop.time()
        finally:
            self._timer.cancel()
        return b"".join(pieces)

    async def _reserve_more(self) -> None:
        self._reserved = self._size
        self._is_paused = True  # The wait is ours, not the client's.
        await self._ticket.reserve(footprint.preparing(self._size))
        self._is_paused = False

    def _checked(self, size: int) -> int:
        limit = self._settings.max_body_mb
        if size > limit << 20:
            raise GatewayError(413, f"The body is over {limit} MB. See --max-body-mb.")
        return size

    def _check_progress(self) -> None:
        self._reserved = self._size
        self._ticket.shrink(footprint.preparing(self._size))
        allowed = self._settings.slow_client_seconds
        left = allowed if self._is_paused else self._progress_at + allowed - self._loop.time()
        if left > 0:
            self._timer = self._loop.call_later(left, self._check_progress)
            return
        message = f"No more of the body came for {allowed:g} seconds. Send the request again."
        self._ticket.interrupt(GatewayError(408, message))


async def discard_read_ahead(request: Request) -> None:
    """Drop what the server has read of a refused body, which its connection would keep."""
    if "expect" not in request.headers:  # Such a client has sent nothing, and this would ask it to.
        with suppress(TimeoutError):
            async with asyncio.timeout(0):
                await request.receive()
