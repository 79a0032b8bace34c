"""Reads stored responses: to continue from one, to fill in references, and to list items."""

from __future__ import annotations

import re
import threading
from collections.abc import Mapping, Sequence
from functools import partial

import msgspec
from cachetools import LRUCache, cached
from msgspec.structs import replace
from xxhash import xxh3_128_intdigest

from gateway.api.body import is_heavy, prepare
from gateway.api.responses_reply import ID_DIGITS, ID_PREFIXES
from gateway.api.responses_request import HOSTED_ITEMS
from gateway.api.responses_types import Item, Part
from gateway.errors import GatewayError, invalid
from gateway.store.items import Items, marked
from gateway.store.responses import ResponseStore, Stored
from renderers.conversation import Json

MAX_REFERRED = 4096  # Responses that one request's item references may reach into.
_DECODED_BYTES = 64 << 20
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
    store: ResponseStore | None, owner: str, references: Sequence[str], limit_mb: int
) -> dict[str | None, Item]:
    """The items that are stored, by id. Only one response is held at a time."""
    tokens = {found[1] for item_id in references if (found := _ITEM_ID.fullmatch(item_id))}
    if len(tokens) > MAX_REFERRED:
        message = f"input refers to items of over {MAX_REFERRED} responses. Send the items."
        raise invalid(message, "input")
    known: dict[str | None, Item] = {}
    wanted, size = set(references), 0

    def keep(stored: Stored) -> int:
        items = {item.id: item for item in output_of(stored) if item.id in wanted}
        known.update(items)
        return len(msgspec.json.encode(list(items.values())))

    for token in tokens:
        if store and (stored := await store.load(owner, f"resp_{token}", with_history=False)):
            size += await prepare(partial(keep, stored), is_heavy(stored.record))
            _check_size(size, limit_mb)
    return known


def _check_size(size: int, limit_mb: int) -> None:
    if size > limit_mb << 20:
        message = f"The input, with the stored items that it stands for, is over {limit_mb} MB."
        raise invalid(f"{message} Send a shorter history, or see --max-body-mb.", "input")


def history_of(stored: Stored) -> list[Item]:
    return msgspec.json.decode(stored.history(), type=list[Item])


def earlier_items(owner: str, stored: Stored) -> list[Item]:
    """What a response's id stands for. Requests share these items, so they must not be changed."""
    history = [item for segment in stored.segments for item in _decoded(owner, segment)[0]]
    return history + output_of(stored)


# Each turn reads the same segments again, and the prompt cache knows these very strings.
@cached(
    LRUCache(_DECODED_BYTES, lambda entry: entry[1]),
    key=lambda owner, segment: (owner, xxh3_128_intdigest(segment)),
    lock=threading.Lock(),
)
def _decoded(owner: str, segment: bytes) -> tuple[list[Item], int]:
    """The items, and roughly the memory that they take."""
    items = msgspec.json.decode(b"[%b]" % segment, type=list[Item])
    return items, 2 * len(segment) + 500 * len(items)


def output_of(stored: Stored) -> list[Item]:
    return msgspec.json.decode(stored.record, type=_Record).output


def resolved(items: Sequence[Item], known: dict[str | None, Item]) -> list[Item]:
    # Each is used once, so that a small request cannot stand for a vast one.
    for at, item in enumerate(items := list(items)):
        if item.kind == "item_reference":
            if item.id not in known:
                message = f"input[{at}] refers to {item.id!r}, which is repeated or not stored."
                advice = "Only output items can be referred to; send an input item again."
                raise invalid(f"{message} {_GONE} {advice}", f"input[{at}]")
            items[at] = known.pop(item.id)
    return items


def to_store(owner: str, items: Sequence[Item], limit_mb: int) -> Items:
    """No history grows past the limit, which bounds all that is ever read back."""
    history = marked(owner, [item for item in items if item.type not in HOSTED_ITEMS])
    _check_size(history.size, limit_mb)
    return history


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


def _listed_part(part: Part, text_kind: str) -> Part:
    if part.type == "input_image":
        return replace(part, detail=part.detail or "auto")
    return part if part.refusal else Part(text_kind, part.text or "")


def _listed(item: Item) -> Json:
    """With the fields that a request may leave out, and a listing may not."""
    item = replace(item, type=item.kind, status=item.status or "completed")
    if item.type == "reasoning":
        item.summary = item.summary or []
    elif item.type == "message":
        kind = "output_text" if item.role == "assistant" else "input_text"
        parts = item.content if isinstance(item.content, list) else [Part(kind, item.content or "")]
        item.content = [_listed_part(part, kind) for part in parts]
    elif isinstance(item.output, list):
        item.output = [_listed_part(part, "input_text") for part in item.output]
    elif item.kind.startswith("tool_search"):
        item.execution = item.execution or "client"
    listed: Json = msgspec.to_builtins(item)
    if item.role == "assistant":
        listed["content"] = [part | {"annotations": []} for part in listed.get("content", ())]
    return listed
