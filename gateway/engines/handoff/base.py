"""What every engine's handoff has in common."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import ClassVar, NamedTuple

from gateway.engines.attempt import Attempt
from gateway.engines.base import Engine
from gateway.engines.token_stream import TokenStream
from gateway.engines.transport.connections import StaleConnectionError
from gateway.engines.transport.protocol import HttpConnection
from gateway.errors import GatewayError, HandoffError
from renderers.conversation import Json


class PrefillSide(NamedTuple):
    """Where an attempt's prompt is computed."""

    engine: Engine
    rank: int | None
    # Encloses the request to that worker, so that its pool can count and time it.
    in_use: Callable[[], AbstractAsyncContextManager[object]] = nullcontext


class HandoffStream(TokenStream):
    """An attempt whose request has a handoff, which names blocks that can be read only once."""

    handoff: Json  # The fields to add to the request.

    async def _send(self, body: Json, send_by: float | None = None) -> HttpConnection:
        try:
            return await super()._send(body | self.handoff, send_by)
        except StaleConnectionError as error:  # It may have arrived, so it cannot be sent again.
            raise HandoffError("The connection to the worker broke during a handoff.") from error


class SplitStream(HandoffStream):
    """One attempt on a pair of workers. It is read like any other, from the decode worker."""

    is_concurrent: ClassVar[bool]  # Both workers are asked at once, and wait for each other.
    advice: ClassVar[str]  # What `check` says of a pair that does not work.

    def __init__(self, engine: Engine, attempt: Attempt, prefill: PrefillSide) -> None:
        super().__init__(engine, attempt)
        self.prefill_error: GatewayError | None = None  # If that is what ended the attempt.
        self._prefill = prefill

    @property
    def has_begun(self) -> bool:
        """Whether the decode worker has given a token, which shows that the handoff is over."""
        return bool(self.received or self.ids)

    @classmethod
    async def tokens_received(cls, engine: Engine) -> float | None:
        """The prompt tokens that a decode worker has had from others, if it may compute its own."""
        return None
