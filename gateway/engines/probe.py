"""One-token requests that show what a worker does, where nothing shows its flags."""

from __future__ import annotations

import re
import secrets

import msgspec

from gateway.engines.engine import Attempt, Engine
from gateway.engines.structural_tag import Tags
from gateway.options import Options
from parsers.grammar import Constant, Grammar
from renderers.conversation import Channel
from renderers.prompt import Prompt


def forcing(text: str, bias: dict[int, float] | None = None) -> Attempt:
    options = Options(sampling={"temperature": 0}, logit_bias=bias or {})
    prompt = Prompt(b"[72]", 1, Channel.CONTENT)
    return Attempt(prompt, options, 1, (), tags=Tags(Grammar(None, Constant(text))))


async def first_token(engine: Engine, attempt: Attempt) -> int | None:
    """Raises httpx.HTTPStatusError if the worker refuses."""
    body = engine.request(attempt, f"probe-{secrets.token_hex(8)}")
    del body["stream"], body["stream_options"]  # So that a refusal has a status.
    reply = await engine.connection.control.post(
        engine.path,
        content=msgspec.json.encode(body),
        headers={"content-type": "application/json"},
    )
    found = re.search(r'"token_ids": ?\[(\d+)\]', reply.raise_for_status().text)
    return int(found[1]) if found else None
