"""The routes under /v1/responses."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial

from fastapi import APIRouter, Request, Response

from gateway.api.body import decode, prepare
from gateway.api.delivery import json_response
from gateway.api.guard import owner_of
from gateway.api.openapi import documented
from gateway.api.responses_reply import ResponsesEncoder
from gateway.api.responses_request import conversation_of, options_of
from gateway.api.responses_stored import (
    NO_STORE,
    earlier_items,
    load_previous,
    load_referred,
    not_found,
    page_of_items,
    resolved,
    to_store,
)
from gateway.api.responses_tools import Toolbox
from gateway.api.responses_types import ResponsesRequest
from gateway.api.service import Asked, Incoming, Service
from gateway.errors import invalid
from gateway.store.responses import ResponseStore, Stored
from renderers.conversation import ConversationError

_QUICK_TO_DECODE = 128 << 10  # Bytes that take less time than a trip to a thread.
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


async def _decode(store: ResponseStore | None, incoming: Incoming, saves: bool) -> Asked:
    decoded = cache(partial(decode, incoming.body, ResponsesRequest))

    def read() -> Asked | tuple[ResponsesRequest, list[str]]:
        request = decoded()
        references = [item.id or "" for item in request.items() if item.kind == "item_reference"]
        if references or request.previous_response_id:
            return request, references
        return _asked(store, incoming, request, saves)  # Most need no second trip to a thread.

    only_decodes = len(incoming.body) < _QUICK_TO_DECODE and decoded().previous_response_id
    first = await prepare(read, incoming.heavy and not only_decodes)
    if isinstance(first, Asked):
        return first
    request, references = first
    name = request.previous_response_id
    previous = await load_previous(store, incoming.owner, name) if name else None
    referred = await load_referred(store, incoming.owner, references, incoming.max_body_mb)
    incoming.heavy = True

    def read_the_rest() -> Asked:
        request.input = resolved(request.items(), referred)
        return _asked(store, incoming, request, saves, previous)

    return await prepare(read_the_rest, incoming.heavy)


def _asked(
    store: ResponseStore | None,
    incoming: Incoming,
    request: ResponsesRequest,
    saves: bool,
    previous: Stored | None = None,
) -> Asked:
    if request.store and store is None:
        raise invalid(f"{NO_STORE} Leave store out, or send false.", "store")
    earlier = earlier_items(incoming.owner, previous) if previous else []
    toolbox, save = Toolbox(), None
    options, conversation = options_of(request), conversation_of(request, earlier, toolbox)
    if saves and store and request.store is not False:
        history = to_store(incoming.owner, [*earlier, *request.items()], incoming.max_body_mb)
        save = partial(store.save, incoming.owner, history=history)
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


def add_routes(router: APIRouter, service: Service, store: ResponseStore | None) -> None:
    described = documented(ResponsesRequest, {"input": "Hello"})

    async def load(http: Request, name: str, with_history: bool) -> Stored:
        if store and (stored := await store.load(owner_of(http), name, with_history)):
            return stored
        raise not_found(name, store)

    @router.post("/v1/responses", openapi_extra=described)
    async def create_response(http: Request) -> Response:
        """OpenAI's Responses."""
        with _own_params():
            return await service.reply(http, partial(_decode, store, saves=True))

    @router.post("/v1/responses/input_tokens", openapi_extra=described)
    async def count_input_tokens(http: Request) -> Response:
        """The length of a request's prompt. It needs no worker."""
        with _own_params():
            count = await service.count(http, partial(_decode, store, saves=False))
        return json_response({"object": "response.input_tokens", "input_tokens": count})

    @router.get("/v1/responses/{response_id}")
    async def get_response(http: Request, response_id: str) -> Response:
        if http.query_params.get("stream") == "true":
            raise invalid("A stored response cannot be streamed again. Leave stream out.", "stream")
        stored = await load(http, response_id, with_history=False)
        return Response(stored.record, media_type="application/json")

    @router.delete("/v1/responses/{response_id}")
    async def delete_response(http: Request, response_id: str) -> Response:
        if not (store and await store.delete(owner_of(http), response_id)):
            raise not_found(response_id, store)
        return json_response({"id": response_id, "object": "response.deleted", "deleted": True})

    @router.get("/v1/responses/{response_id}/input_items")
    async def list_input_items(http: Request, response_id: str) -> Response:
        """All that the response was given, earlier turns too. Takes `after`, `limit`, `order`."""
        stored = await load(http, response_id, with_history=True)
        page = partial(page_of_items, stored, http.query_params)
        return json_response(await prepare(page, heavy=True))
