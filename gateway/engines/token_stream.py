"""An attempt under way: a worker's events, read into token ids."""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import Literal, Self

from gateway.core.request import Backpressure
from gateway.engines.attempt import Attempt
from gateway.engines.base import Engine
from gateway.engines.errors import UNREACHABLE, NoEncoderError, no_images, read_error
from gateway.engines.transport.connections import ConnectError, repeated_if_stale
from gateway.engines.transport.protocol import HttpConnection, TransportError
from gateway.errors import (
    GatewayError,
    NoAdapterError,
    WorkerError,
    WorkerStatusError,
    WorkerUnreachableError,
)
from parsers.events import Logprob
from renderers.conversation import Json

USAGE_SECONDS = 0.25  # How long a reply that is complete waits for the worker's last counts.
_OTHER_LINES = (b":", b"\r", b"event:", b"id:", b"retry:")  # Any other is a damaged event.
LONGEST_EVENT = 128 << 20  # SGLang may repeat the whole reply, with its logprobs, in each.
_DAMAGED = "The worker sent an event that cannot be read."
_NEWLINE = ord("\n")
_STALL_CHECKS = 4  # In each `stall_seconds`, so a stall is noticed at most a quarter late.
_SLOW_WORKER_CHECKS = 5 * _STALL_CHECKS


class TokenStream:
    """One attempt on one worker. Leaving the `async with` block, by any way, stops the worker."""

    def __init__(self, engine: Engine, attempt: Attempt) -> None:
        if attempt.prompt.images and not engine.image_support:  # It joined after the rendering.
            raise no_images()
        self.attempt = attempt
        self.ids: list[int] = []  # Those of the latest read, as are `logprobs`.
        self.logprobs: list[Logprob] = []
        self.received = 0  # Before the latest read.
        self.finish: Literal["stop", "length"] | None = None
        self.cached_tokens: int | None = None
        self.prompt_tokens: int | None = None  # By the worker's count.
        self._engine = engine
        self._wants_logprobs = attempt.params.top_logprobs is not None
        self._running: str | None = None  # The request's id, while the worker may be busy with it.
        self._partial = bytearray()
        self._paused = False
        self._failure: GatewayError | None = None
        self._quiet: int | None = None  # Stall checks during this wait. None while not waiting.
        self._worker_quiet = 0  # Stall checks since the worker sent a token on any stream.
        self._worker_reads = 0
        self._watchdog: asyncio.TimerHandle | None = None

    async def __aenter__(self) -> Self:
        try:
            self._connection = await repeated_if_stale(self._post, self.abort)
        except BaseException as error:
            if isinstance(error, ConnectError):
                self._running = None  # Nothing was sent.
            self.abort()
            if isinstance(error, TransportError):
                kind = WorkerUnreachableError if isinstance(error, ConnectError) else WorkerError
                raise kind(UNREACHABLE, 503) from error
            raise
        if self.attempt.stall_seconds:
            self._watch(self.attempt.stall_seconds)
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._watchdog:
            self._watchdog.cancel()
        self._engine.client.release(self._connection)
        self.abort()

    async def relay(self, take: Callable[[list[int]], Backpressure]) -> None:
        """Call `take` with the ids of each socket read, until the finish or a `pause`.

        It is called from the socket's callback. What it returns is awaited before more is read.
        """
        backpressure = None

        def read(data: bytes) -> bool:
            """Handle one socket read, and say whether the loop below must wake."""
            nonlocal backpressure
            self.received += len(self.ids)
            self.ids = []
            self.logprobs = []
            self._parse(data)
            if self.ids or self.finish:
                if self._wants_logprobs and len(self.logprobs) != len(self.ids):
                    raise WorkerError("The worker did not send a logprob for each token.")
                if (over := self.received + len(self.ids) - self.attempt.limit) > 0:
                    del self.ids[-over:], self.logprobs[-over:]
                    self.finish = "length"
                self._quiet = 0
                self._engine.reads += 1
                backpressure = take(self.ids)
            return bool(backpressure or self.finish or self._paused or self._failure)

        self._paused = False
        while not (self.finish or self._paused):
            if self._failure:  # Raised only now, so that the ids before it were delivered.
                raise self._failure
            if self._connection.at_end:
                raise WorkerError("The worker ended its stream without finishing the reply.")
            backpressure = None
            self._quiet = 0
            try:
                await self._connection.read(read)
            except TransportError as error:
                broke = WorkerError(f"The connection to the worker broke: {error}.")
                raise self._failure or broke from error
            finally:
                self._quiet = None
            if backpressure:
                await backpressure

    def pause(self) -> None:
        self._paused = True

    async def read(self) -> list[int]:
        """All the ids that have arrived, waiting for the next event if there is none."""
        await self.relay(lambda _: self.pause())
        return self.ids

    async def drain_usage(self) -> None:
        """Want no more ids, and read on for the usage, which some engines send last."""
        finish = self.finish
        self.abort()
        will_report = finish or (self._engine.abort_route and self._engine.reports_after_abort)
        if will_report and not self._connection.at_end:
            with suppress(TransportError, TimeoutError):  # The reply is whole without it.
                async with asyncio.timeout(USAGE_SECONDS):
                    await self._connection.read(self._read_to_the_end)
        self.finish = finish

    async def _whole_body(self, longest: int) -> bytearray:
        """The reply to a request that is not streamed. It is cut off soon after `longest` bytes."""
        body = bytearray()
        try:
            await self._connection.read_into(body, longest)
        except TransportError as error:
            raise WorkerError(f"The connection to the worker broke: {error}.") from error
        self._running = None
        return body

    def _read_to_the_end(self, data: bytes) -> bool:
        self._parse(data)
        return False

    def _watch(self, seconds: float) -> None:
        """One slow timer for the whole stream, so that a read costs no timer and no clock."""
        if self._engine.reads != self._worker_reads:
            self._worker_reads = self._engine.reads
            self._worker_quiet = 0
        self._worker_quiet += 1
        if self._quiet is not None and (self.received or self.ids):
            self._quiet += 1
            # A worker that has slowed down, as under many prefills, takes long to fill a message.
            may_be_slow = self.attempt.stream_interval > 1 and self._worker_quiet <= _STALL_CHECKS
            if self._quiet > (_SLOW_WORKER_CHECKS if may_be_slow else _STALL_CHECKS):
                self._failure = WorkerError(f"The worker sent nothing for {seconds:g} seconds.")
                self._connection.close()
                return
        loop = asyncio.get_running_loop()
        self._watchdog = loop.call_later(seconds / _STALL_CHECKS, self._watch, seconds)

    async def _post(self) -> HttpConnection:
        engine = self._engine
        request_id = secrets.token_hex(16)  # New and of one length: SGLang aborts by prefix.
        body = engine.request(self.attempt, request_id)
        self._running = request_id
        connection = await self._send(body)
        if connection.status == 200:
            return connection
        self._running = None
        error = await read_error(connection)
        raise self._noted(engine.errors.translate(connection.status, error, WorkerStatusError))

    async def _send(self, body: Json, send_by: float | None = None) -> HttpConnection:
        engine = self._engine
        return await engine.client.post(engine.path, body, engine.headers(self.attempt), send_by)

    def _noted(self, error: GatewayError) -> GatewayError:
        if self.attempt.prompt.images and isinstance(error, NoEncoderError):
            self._engine.disable_images()
            return no_images()
        if self.attempt.adapter and self._engine.errors.is_no_adapter(error):
            return NoAdapterError(self.attempt.adapter)
        return error

    def _parse(self, data: bytes) -> None:
        if self._partial or data[-1] != _NEWLINE:
            head, newline, tail = data.rpartition(b"\n")
            if not newline:
                self._partial += tail
                if len(self._partial) > LONGEST_EVENT:
                    self._failure = WorkerError("The worker sent an event that does not end.")
                return
            data = bytes(self._partial) + head
            self._partial = bytearray(tail)
        for line in filter(None, data.split(b"\n")):
            if line[:5] == b"data:":
                self._read_event(line[5:])
            elif not line.startswith(_OTHER_LINES):
                self._failure = WorkerError(_DAMAGED)
            if self._failure and not self.finish and self._running:
                return
        if self.finish:
            self._running = None

    def _read_event(self, data: bytes) -> None:
        try:
            chunk = self._engine.read_event(data, self.received + len(self.ids))
        except (ValueError, LookupError, RecursionError):
            if data.strip() != b"[DONE]":
                self._failure = WorkerError(_DAMAGED)
            return
        self.ids += chunk.ids
        if chunk.logprobs:
            self.logprobs += chunk.logprobs
        if chunk.finish:
            self.finish = chunk.finish
        if chunk.prompt_tokens is not None:
            self.prompt_tokens = chunk.prompt_tokens
        if chunk.cached_tokens is not None:
            self.cached_tokens = chunk.cached_tokens
        if chunk.error:
            self._failure = self._noted(chunk.error)

    def abort(self) -> None:
        """Tell the worker to stop, and leave the connection open."""
        if self._running:
            self._engine.abort(self._running)
            self._running = None
