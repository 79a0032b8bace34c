"""The routes under /v1/responses."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import cast

from fastapi import APIRouter, Request, Response

from gateway.api.body import INLINE_JSON_BYTES, decode, prepare
from gateway.api.delivery import json_response
from gateway.api.guard import owner_of
from gateway.api.openapi import documented
from gateway.api.responses_reply import ResponsesEncoder
from gateway.api.responses_request import conversation_of, options_of
from gateway.api.responses_stored import (
    NO_STORE,
    Threads,
    load_previous,
    load_referred,
    not_found,
    page_of_items,
    resolved,
    to_store,
)
from gateway.api.responses_tools import Toolbox
from gateway.api.responses_types import Item, ResponsesRequest
from gateway.api.service import Asked, Incoming, Service
from gateway.errors import invalid
from gateway.store.responses import ResponseStore, Stored
from renderers.conversation import ConversationError

# Renderers name a field as Chat does.
_PARAMS: dict[str | None, str] = {
    "messages": "input",
    "reasoning_effort": "reasoning.effort",
    "response_format": "text.format",
}


@contextmanager
def _own_params() -> Iterator[None]:
    try:
        yield
    except ConversationError as error:
        raise invalid(str(error), _PARAMS.get(error.param, error.param)) from None


async def _decode(
    store: ResponseStore | None, threads: Threads | None, incoming: Incoming, saves: bool
) -> Asked:
    owner, limit = incoming.owner, incoming.max_body_mb
    decoding = partial(decode, incoming.body, ResponsesRequest)
    request = await prepare(decoding, incoming.size > INLINE_JSON_BYTES)
    if request.store and store is None:
        raise invalid(f"{NO_STORE} Leave store out, or send false.", "store")
    name = request.previous_response_id
    previous = await load_previous(threads, owner, name) if name else None
    incoming.size += previous.size if previous else 0
    references = [item.id or "" for item in request.items() if item.kind == "item_reference"]
    if references:
        referred, size = await load_referred(store, owner, references, limit)
        request.input, incoming.size = resolved(request.items(), referred), incoming.size + size

    def read() -> Asked:
        earlier = previous.items(owner) if previous else None
        items = cast("list[Item]", earlier.values) if earlier else []
        toolbox, save = Toolbox(), None
        options, conversation = options_of(request), conversation_of(request, items, toolbox)
        keeper = threads if previous else store
        if saves and keeper and request.store is not False:
            history = to_store(owner, earlier, request.items(), limit)
            save = partial(keeper.save, owner, history=history)
        return Asked(
            model=request.model,
            conversation=conversation,
            options=options,
            stream=request.stream,
            store=request.store,
            conversation_key=request.prompt_cache_key,
            encoder=partial(ResponsesEncoder, request, toolbox, incoming.user_agent, save),
            as_given=toolbox.as_given,
        )

    return await prepare(read, incoming.size > INLINE_JSON_BYTES)


def add_routes(router: APIRouter, service: Service, store: ResponseStore | None) -> None:
    described = documented(ResponsesRequest, {"input": "Hello"})
    threads = Threads(store) if store else None

    async def load(http: Request, name: str, with_history: bool) -> Stored:
        if store and (stored := await store.load(owner_of(http), name, with_history)):
            return stored
        raise not_found(name, store)

    @router.post("/v1/responses", openapi_extra=described)
    async def create_response(http: Request) -> Response:
        """OpenAI's Responses."""
        with _own_params():
            return await service.reply(http, partial(_decode, store, threads, saves=True))

    @router.post("/v1/responses/input_tokens", openapi_extra=described)
    async def count_input_tokens(http: Request) -> Response:
        """The length of a request's prompt. It needs no worker."""
        with _own_params():
            count = await service.count(http, partial(_decode, store, threads, saves=False))
        return json_response({"object": "response.input_tokens", "input_tokens": count})

    @router.get("/v1/responses/{response_id}")
    async def get_response(http: Request, response_id: str) -> Response:
        if http.query_params.get("stream") == "true":
            raise invalid("A stored response cannot be streamed again. Leave stream out.", "stream")
        stored = await load(http, response_id, with_history=False)
        return Response(stored.record, media_type="application/json")

    @router.delete("/v1/responses/{response_id}")
    async def delete_response(http: Request, response_id: str) -> Response:
        if threads:
            threads.forget(owner_of(http), response_id)
        if not (store and await store.delete(owner_of(http), response_id)):
            raise not_found(response_id, store)
        return json_response({"id": response_id, "object": "response.deleted", "deleted": True})

    @router.get("/v1/responses/{response_id}/input_items")
    async def list_input_items(http: Request, response_id: str) -> Response:
        """All that the response was given, earlier turns too. Takes `after`, `limit`, `order`."""
        stored = await load(http, response_id, with_history=True)
        page = partial(page_of_items, stored, http.query_params)
        return json_response(await prepare(page, heavy=True))
