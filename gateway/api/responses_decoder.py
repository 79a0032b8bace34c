"""Puts a Responses request together from its body, recent turns and the store."""

from __future__ import annotations

from functools import partial

from gateway.api.body import prepare, slow_to_decode
from gateway.api.responses_recent import Recent, Sent, Turn
from gateway.api.responses_reply import ResponsesEncoder, Save, echo_of
from gateway.api.responses_request import Reading, conversation_of, options_of
from gateway.api.responses_stored import (
    NO_STORE,
    Previous,
    history_to_store,
    load_previous,
    load_referred,
    record_of,
    resolved,
    shared_of,
)
from gateway.api.responses_types import Item
from gateway.api.service import Asked, Incoming
from gateway.errors import invalid
from gateway.store.responses import Chains, ResponseStore
from renderers.conversation import Json


class ResponsesDecoder:
    """`saves` is false for a route that makes no response."""

    def __init__(self, store: ResponseStore | None, recent: Recent, saves: bool) -> None:
        self._store, self._recent, self._saves = store, recent, saves

    async def __call__(self, incoming: Incoming) -> Asked:
        store, owner, limit = self._store, incoming.owner, incoming.max_body_mb
        decoding = partial(self._decode, incoming)
        sent, references = await prepare(decoding, slow_to_decode(incoming.size))
        if sent.request.store and store is None:
            raise invalid(f"{NO_STORE} Leave store out, or send false.", "store")
        previous, referred = None, None
        if name := sent.request.previous_response_id:
            known = self._recent.take_history(owner, name)
            previous = await load_previous(store, owner, name, known)
            incoming.size += previous.size
        if references:
            referred, size = await load_referred(store, owner, references, limit)
            incoming.size += size
        reading = partial(self._read, incoming, sent, previous, referred)
        return await prepare(reading, slow_to_decode(incoming.size))

    def _decode(self, incoming: Incoming) -> tuple[Sent, list[str]]:
        """The request, and the ids of the items that it only refers to."""
        sent = self._recent.decode(incoming.owner, incoming.body)
        new = sent.request.items()[sent.known :]
        return sent, [item.id or "" for item in new if item.kind == "item_reference"]

    def _read(
        self,
        incoming: Incoming,
        sent: Sent,
        previous: Previous | None,
        referred: dict[str | None, Item] | None,
    ) -> Asked:
        request, last, owner = sent.request, sent.last, incoming.owner
        items = request.items() if referred is None else resolved(request.items(), referred)
        options, earlier = options_of(request), previous.items() if previous else []
        begun = last.reading if last else Reading.begun(request, earlier)
        reading = begun.extended(items, sent.known)
        conversation = conversation_of(request, reading)
        echo, chains, save = last.echo if last else echo_of(request), None, None
        if self._saves and self._store and request.store is not False:
            known, shared = (last and last.chains) or (previous and previous.history, None)
            history = history_to_store(owner, known, earlier + items, incoming.max_body_mb)
            chains = Chains(history, shared or shared_of(owner, echo))
            save = self._saver(self._store, owner, chains, by_id=previous is not None)
        if referred is None:  # What is referred to may be deleted by the next turn.
            turn = Turn(items, request.tools, reading, echo, chains)
            self._recent.keep_turn(owner, sent, turn, incoming.size)
        toolbox = reading.toolbox
        return Asked(
            model=request.model,
            conversation=conversation,
            options=options,
            stream=request.stream,
            store=request.store,
            conversation_key=request.prompt_cache_key,
            encoder=partial(ResponsesEncoder, request, echo, toolbox, incoming.user_agent, save),
            as_given=toolbox.as_given,
        )

    def _saver(self, store: ResponseStore, owner: str, chains: Chains, by_id: bool) -> Save:
        async def save(response: Json) -> None:
            await store.save(owner, response["id"], record_of(response, chains.echo), chains)
            if by_id:  # So will the next turn be.
                self._recent.keep_history(owner, response["id"], chains.history)

        return save
