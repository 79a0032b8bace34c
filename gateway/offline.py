"""The pipeline's two ends with no worker: a request to its prompt, and output ids to a reply."""

from __future__ import annotations

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from itertools import groupby

from gateway.api.body import decode
from gateway.api.chat import chat_job
from gateway.api.chat_reply import ChatReply
from gateway.api.chat_types import ChatMessage, ChatRequest
from gateway.errors import SetupError
from gateway.model import Model
from gateway.pipeline import Usage
from gateway.reply import Reply
from parsers.events import Turn
from renderers.conversation import Json

_IDS = re.compile(rb"\s*\[?([\d\s,]*+)\]?\s*")


def render(model: Model, body: bytes) -> list[int]:
    return chat_job(model, decode(body, ChatRequest)).prompt.ids()


def stretches(model: Model, ids: list[int]) -> Iterator[tuple[bool, str]]:
    """The ids as control tokens (True) and the texts between them (False)."""
    tokenizer = model.tokenizer
    for are_controls, run in groupby(ids, tokenizer.controls.__contains__):
        if are_controls:
            yield from ((True, tokenizer.controls[token]) for token in run)
        else:
            yield False, tokenizer.decode(list(run))


def parse(model: Model, output: bytes, body: bytes | None, cut: bool) -> Json:
    """The reply to the request in `body`, or to a plain question, and the parser's recoveries."""
    listed = _IDS.fullmatch(output.removeprefix(BOM_UTF8))
    if listed is None or not listed[1].strip():
        raise SetupError("Give the ids as a JSON list, or as numbers with spaces between them.")
    ids = [int(number) for number in re.findall(rb"\d{1,18}", listed[1])]
    if ids and max(ids) >= model.tokenizer.size:
        raise SetupError(f"The id {max(ids)} is outside the vocabulary. Check --model.")
    if body is None:
        # Calls are read only where a tool is on offer, whatever its name.
        tools = [{"type": "function", "function": {"name": "tool"}}]
        request = ChatRequest(messages=[ChatMessage("user", "")], tools=tools)
    else:
        request = decode(body, ChatRequest)
        request.logprobs = request.top_logprobs = None
    job = chat_job(model, request)
    reply = Reply(job)
    turn = Turn(reply.feed(ids) + reply.finish(cut))
    prompt_tokens = job.prompt.length if body else 0
    usage = Usage(prompt_tokens, output=len(reply.ids), reasoning=reply.parser.reasoning_tokens)
    return ChatReply(request, job).completion([turn], usage) | {"recoveries": turn.recoveries}
