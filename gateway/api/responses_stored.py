"""Reads stored responses: to continue from one, to fill in references, and to list items."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

import msgspec
from msgspec.structs import replace

from gateway.api.responses_reply import ID_DIGITS, ID_PREFIXES
from gateway.api.responses_request import HOSTED_ITEMS
from gateway.api.responses_types import Item, Part
from gateway.errors import GatewayError, invalid
from gateway.store.items import Items, marked
from gateway.store.responses import ResponseStore, Stored
from renderers.conversation import Json

MAX_REFERRED = 4096  # Responses that one request's item references may reach into.
_ITEM_ID = re.compile(rf"[a-z]+_([0-9a-f]{{{ID_DIGITS}}})[0-9a-f]+")
_GONE = "It may have expired, been deleted, or been made with store: false or another key."
NO_STORE = "This gateway stores no responses (--store none)."


class _Record(msgspec.Struct):
    output: list[Item]


def not_found(name: str, store: ResponseStore | None) -> GatewayError:
    return GatewayError(404, f"The response {name!r} was not found. {_why(store)}")


def _why(store: ResponseStore | None) -> str:
    return _GONE if store else NO_STORE


async def load_previous(store: ResponseStore | None, owner: str, name: str) -> Stored:
    if store and (stored := await store.load(owner, name, with_history=True)):
        return stored
    message = f"Previous response with id {name!r} not found. {_why(store)}"
    raise GatewayError(
        400, message, code="previous_response_not_found", param="previous_response_id"
    )


async def load_referred(
    store: ResponseStore | None, owner: str, references: Sequence[str]
) -> list[Stored]:
    tokens = {found[1] for item_id in references if (found := _ITEM_ID.fullmatch(item_id))}
    if len(tokens) > MAX_REFERRED:
        message = f"input refers to items of over {MAX_REFERRED} responses. Send the items."
        raise invalid(message, "input")
    if store is None:
        return []
    loaded = [await store.load(owner, f"resp_{token}", with_history=False) for token in tokens]
    return [stored for stored in loaded if stored]


def history_of(stored: Stored) -> list[Item]:
    return msgspec.json.decode(stored.history(), type=list[Item])


def output_of(stored: Stored) -> list[Item]:
    return msgspec.json.decode(stored.record, type=_Record).output


def resolved(items: Sequence[Item], referred: Sequence[Stored]) -> list[Item]:
    # Each is used once, so that a small request cannot stand for a vast one.
    known = {item.id: item for stored in referred for item in output_of(stored)}
    for at, item in enumerate(items := list(items)):
        if item.kind == "item_reference":
            if item.id not in known:
                message = f"input[{at}] refers to {item.id!r}, which is repeated or not stored."
                raise invalid(f"{message} {_GONE}", f"input[{at}]")
            items[at] = known.pop(item.id)
    return items


def to_store(owner: str, items: Sequence[Item]) -> Items:
    return marked(owner, [item for item in items if item.type not in HOSTED_ITEMS])


def page_of_items(stored: Stored, query: Mapping[str, str]) -> Json:
    order, limit, after = query.get("order", "desc"), query.get("limit", "20"), query.get("after")
    if order not in ("asc", "desc"):
        raise invalid("order must be asc or desc.", "order")
    if not re.fullmatch("[1-9][0-9]?|100", limit):
        raise invalid("limit must be from 1 to 100.", "limit")
    items, ids = history_of(stored), set()
    for at, item in enumerate(items):
        if not item.id or item.id in ids:  # Paging needs each id to be one item's.
            item.id = f"{ID_PREFIXES.get(item.kind, 'item')}_input{at}"
        ids.add(item.id)
    if order == "desc":
        items.reverse()
    if after is not None:
        if after not in ids:
            raise invalid(f"No input item has the id {after!r}.", "after")
        items = items[[item.id for item in items].index(after) + 1 :]
    page = items[: int(limit)]
    return {
        "object": "list",
        "data": [_listed(item) for item in page],
        "first_id": page[0].id if page else "",
        "last_id": page[-1].id if page else "",
        "has_more": len(items) > len(page),
    }


def _listed(item: Item) -> Json:
    """With the fields that a request may leave out, and a listing may not."""
    item = replace(item, type=item.kind, status=item.status or "completed")
    if item.type == "reasoning":
        item.summary = item.summary or []
    elif item.type == "message":
        kind = "output_text" if item.role == "assistant" else "input_text"
        parts = item.content if isinstance(item.content, list) else [Part(kind, item.content or "")]
        item.content = [part if part.refusal else Part(kind, part.text or "") for part in parts]
    elif item.kind.startswith("tool_search"):
        item.execution = item.execution or "client"
    listed: Json = msgspec.to_builtins(item)
    if item.role == "assistant":
        listed["content"] = [part | {"annotations": []} for part in listed.get("content", ())]
    return listed
