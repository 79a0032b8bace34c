"""What a `response.create` event adds to a request. The route finds it in the request's scope."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from starlette.types import Scope

from gateway.api.http.request import RawRequest
from gateway.api.responses.protocol import Item
from gateway.api.responses.storage import items_in_copy, unstored_copy
from gateway.api.responses.websocket.history import ConnectionHistory
from gateway.core import footprint
from gateway.errors import invalid
from renderers.conversation import Json

SCOPE_KEY = "gateway.create_event"
MAX_STREAM_ID = 256
_CREATE = "response.create"
_FINISHED = (b'{"type":"response.completed"', b'{"type":"response.incomplete"')


class _Envelope(Struct):
    type: str | None = None
    stream_id: Annotated[str, Meta(max_length=MAX_STREAM_ID)] | None = None
    generate: bool | None = None
    previous_response_id: str | None = None
    response: dict[str, msgspec.Raw] | None = None  # Where the Realtime API has the request.


class CreateEvent:
    """One request that came over a WebSocket, and its dealings with the connection's history."""

    def __init__(self, history: ConnectionHistory) -> None:
        self.stream_id: str | None = None
        self.is_warm_up = False
        self._history = history
        self._previous_id: str | None = None
        self._given: bytes | None = None

    async def read(self, raw: RawRequest) -> None:
        envelope = await raw.parse(_Envelope)
        self.stream_id = envelope.stream_id
        if envelope.type != _CREATE:
            message = f"The only event that is served is {_CREATE!r}. Put that in type."
            raise invalid(message, "type")
        if envelope.response:
            raise invalid("Put the request's fields beside type, not in response.", "response")
        self.is_warm_up = envelope.generate is False
        self._previous_id = envelope.previous_response_id

    async def earlier_items(self, raw: RawRequest) -> list[Item] | None:
        """The history that the request continues, if its connection has that."""
        kept = self._history.find(self._previous_id) if self._previous_id else None
        if kept is None:
            return None
        await raw.add_input(len(kept))
        await raw.add_input(values=await raw.offload(footprint.count_values, kept))
        return await raw.offload(items_in_copy, kept)

    def prepare_to_keep(self, items: Sequence[Item]) -> int:
        """Encode the input of a response that will not be stored, and return its size."""
        self._given = msgspec.json.encode(items)
        return len(self._given)

    async def keep(self, response: Json, sampled_ids: str) -> None:
        """Keep a finished response on the connection, in place of storing it."""
        assert self._given is not None
        copy = unstored_copy(self._given, response, sampled_ids)
        self._history.keep(self.stream_id, response["id"], copy)

    def end(self, last_event: bytes) -> None:
        """Forget what the request has made stale, given the last event that was sent."""
        if not last_event.startswith(_FINISHED):
            if self._previous_id:
                self._history.forget(self._previous_id)
        elif self._given is None:  # Its lane's latest response is in the store.
            self._history.clear_lane(self.stream_id)


def create_event_of(scope: Scope) -> CreateEvent | None:
    """A request's event, or None if it came over HTTP."""
    return scope.get(SCOPE_KEY)
