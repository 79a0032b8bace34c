"""vLLM's handoff, with NixlConnector: the prefill worker answers first, and says where to read.

It holds those blocks for a lease of 30 seconds. Before 0.36, a decode worker that reads them later
gets another prompt's blocks, answers with no error, and keeps them in its own cache.
"""

from __future__ import annotations

import asyncio
import re
from time import monotonic
from typing import Self

import msgspec
from msgspec.structs import replace

from gateway.core.params import SamplingParams
from gateway.engines.attempt import Attempt
from gateway.engines.base import Engine
from gateway.engines.handoff.base import SplitStream
from gateway.engines.token_stream import LONGEST_EVENT, TokenStream
from gateway.engines.transport.connections import TooLateError
from gateway.engines.transport.protocol import HttpConnection
from gateway.errors import GatewayError, HandoffError, HandoffExpiredError, WorkerError
from renderers.conversation import Json

SEND_SECONDS = 10.0  # An older handoff is not sent.
ACCEPT_SECONDS = 25.0  # A decode worker renews the lease only once it has accepted the request.
_TICKS = 10  # In each `SEND_SECONDS`.
_FIELD = "kv_transfer_params"
_RECEIVED = re.compile(
    rb'\nvllm:prompt_tokens_by_source_total\{.*source="external_kv_transfer".*\} (\S+)'
)


class VllmSplitStream(SplitStream):
    """One attempt on two vLLM workers, each in its turn."""

    is_concurrent = False
    advice = (
        "Both workers need the same model and release, and NixlConnector in --kv-transfer-config. "
        "The decode worker must reach the prefill worker's VLLM_NIXL_SIDE_CHANNEL_HOST."
    )

    async def __aenter__(self) -> Self:
        self._engine.request(self.attempt, "")  # If it is refused, no blocks should be held for it.
        side = self._prefill
        try:
            async with side.in_use():
                self._answer = _PrefillRequest(side.engine, _prompt_only(self.attempt, side.rank))
                self.handoff = {_FIELD: await self._answer.handoff()}
        except GatewayError as error:
            self.prefill_error = error
            raise
        return await super().__aenter__()

    async def __aexit__(self, *_: object) -> None:
        await super().__aexit__()
        self.cached_tokens = self._answer.cached_tokens  # Ours may count all that it was handed.

    async def _send(self, body: Json, send_by: float | None = None) -> HttpConnection:
        made_after = self._answer.unanswered_at
        age = monotonic() - made_after
        try:
            if age > SEND_SECONDS:
                raise TooLateError
            async with asyncio.timeout(ACCEPT_SECONDS - age):
                return await super()._send(body, made_after + SEND_SECONDS)
        except TooLateError as error:
            raise HandoffExpiredError("The handoff became too old to send. Try again.") from error
        except TimeoutError as error:
            raise HandoffError("The decode worker did not accept a handoff in time.") from error

    @classmethod
    async def tokens_received(cls, engine: Engine) -> float | None:
        page = await engine.client.control.get("/metrics", follow_redirects=True)
        counts = _RECEIVED.findall(page.content)
        return sum(map(float, counts)) if counts else None


def _prompt_only(attempt: Attempt, rank: int | None) -> Attempt:
    """The prefill worker's token is thrown away, so nothing about sampling concerns it."""
    return replace(
        attempt, params=SamplingParams(), limit=1, seed=None, structural_tag=None, rank=rank
    )


class _Answer(msgspec.Struct):
    kv_transfer_params: Json | None = None  # Its keys change from release to release.


class _PrefillRequest(TokenStream):
    """The request to the prefill worker. It is not streamed, since a stream has no handoff."""

    unanswered_at = 0.0  # The answer came later than this.

    async def handoff(self) -> Json:
        self._tick(monotonic())
        try:
            async with self:
                return self._handoff_in(bytes(await self._whole_body(LONGEST_EVENT)))
        finally:
            self._ticker.cancel()

    def _tick(self, polled_after: float) -> None:
        """Keep `unanswered_at`, since an answer lies unread for as long as this process is held up.

        The event loop reads its sockets between any two ticks.
        """
        self.unanswered_at = polled_after
        loop = asyncio.get_running_loop()
        self._ticker = loop.call_later(SEND_SECONDS / _TICKS, self._tick, monotonic())

    async def _send(self, body: Json, send_by: float | None = None) -> HttpConnection:
        del body["stream"], body["stream_options"]
        return await super()._send(body | {_FIELD: {"do_remote_decode": True}})

    def _handoff_in(self, body: bytes) -> Json:
        self._read_event(body)
        if self._failure:
            raise self._failure
        try:
            handoff = msgspec.json.decode(body, type=_Answer).kv_transfer_params
        except ValueError:
            handoff = None
        if not handoff:
            raise WorkerError(
                "The prefill worker gave no handoff. Start it with NixlConnector in its "
                "--kv-transfer-config, on vLLM 0.32 or later."
            )
        cached = handoff.get("remote_prefill_cached_tokens")
        if self.cached_tokens is None and isinstance(cached, int):  # The Rust server gave no usage.
            self.cached_tokens = cached
        return handoff
