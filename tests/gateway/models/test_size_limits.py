"""Each limit in docs/api.md, from both sides, on each API."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.api.http import body
from gateway.errors import GatewayError
from gateway.models import size_limits
from renderers.template import steps
from tests.support.families import write_family
from tests.support.gateway import CHAT, HI

RESPONSES, MESSAGES = "/v1/responses", "/v1/messages"


def nested(levels):
    return json.loads('{"a":' * levels + "1" + "}" * levels)


def said(count):
    return [{"role": "user", "content": "a"}] * count


def chat_tools(count=1, schema=None):
    functions = ({"name": f"f{n}", "parameters": schema} for n in range(count))
    return {"tools": [{"type": "function", "function": function} for function in functions]}


def responses_tools(count=1, schema=None):
    members = [{"type": "function", "name": f"f{n}", "parameters": schema} for n in range(count)]
    return {"tools": [{"type": "namespace", "name": "n", "tools": members}]}


def messages_tools(count=1, schema=None):
    return {"tools": [{"name": f"f{n}", "input_schema": schema} for n in range(count)]}


def loose(levels):
    return {"name": "f", "schema": nested(levels), "strict": False}


def chat_call(levels):
    call = {"function": {"name": "f", "arguments": nested(levels)}}
    return {"messages": [{"role": "assistant", "tool_calls": [call]}, *HI]}


def responses_call(levels):
    call = {"type": "function_call", "call_id": "a", "name": "f", "arguments": nested(levels)}
    return {"input": [call, *HI]}


def messages_call(levels):
    call = {"type": "tool_use", "id": "a", "name": "f", "input": nested(levels)}
    return {"messages": [{"role": "assistant", "content": [call]}, *HI]}


# The route, the limit, and the request of a given size. A schema is two levels into its tool.
LIMITS = {
    "chat messages": (CHAT, 50, lambda n: {"messages": said(n)}),
    "responses messages": (RESPONSES, 50, lambda n: {"input": said(n)}),
    "messages messages": (MESSAGES, 50, lambda n: {"messages": said(n)}),
    "chat tools": (CHAT, 4096, chat_tools),
    "late tools": (CHAT, 4096, lambda n: {"messages": [{"role": "system"} | chat_tools(n), *HI]}),
    "responses tools": (RESPONSES, 4096, responses_tools),
    "messages tools": (MESSAGES, 4096, messages_tools),
    "chat tool nesting": (CHAT, 128, lambda n: chat_tools(schema=nested(n - 2))),
    "responses tool nesting": (RESPONSES, 128, lambda n: responses_tools(schema=nested(n - 2))),
    "messages tool nesting": (MESSAGES, 128, lambda n: messages_tools(schema=nested(n - 2))),
    "chat format": (
        CHAT,
        128,
        lambda n: {"response_format": {"type": "json_schema", "json_schema": loose(n)}},
    ),
    "responses format": (
        RESPONSES,
        128,
        lambda n: {"text": {"format": {"type": "json_schema"} | loose(n)}},
    ),
    "messages format": (
        MESSAGES,
        128,
        lambda n: {"output_format": {"type": "json_schema"} | loose(n)},
    ),
    "template arguments": (CHAT, 128, lambda n: {"chat_template_kwargs": nested(n)}),
    "chat arguments": (CHAT, 256, chat_call),
    "responses arguments": (RESPONSES, 256, responses_call),
    "messages arguments": (MESSAGES, 256, messages_call),
    "stops": (CHAT, 64, lambda n: {"stop": ["x"] * n}),
    "a stop": (CHAT, 1024, lambda n: {"stop": "x" * n}),
    "stop sequences": (MESSAGES, 64, lambda n: {"stop_sequences": ["x"] * n}),
    "a stop sequence": (MESSAGES, 1024, lambda n: {"stop_sequences": ["x" * n]}),
    "n": (CHAT, 128, lambda n: {"n": n}),
}


@pytest.mark.parametrize("name", LIMITS)
async def test_a_request_is_served_at_the_limit_and_told_the_limit_past_it(
    start, monkeypatch, name
):
    monkeypatch.setattr(size_limits, "MAX_MESSAGES", 50)
    gateway = await start(store="none")
    gateway.says("Hm.", finish="length")  # An answer that is cut need fit no schema.
    route, limit, request = LIMITS[name]
    base = {"input" if route == RESPONSES else "messages": HI}
    served = await gateway.http.post(route, json=base | request(limit))
    assert served.status_code == 200, served.text
    refused = await gateway.http.post(route, json=base | request(limit + 1))
    assert refused.status_code == 400 and str(limit) in refused.json()["error"]["message"]


async def test_a_body_of_too_many_values_is_refused_but_text_that_spells_them_is_not(gateway):
    many = body.MAX_VALUES
    for route in (CHAT, RESPONSES, MESSAGES, "/v1/completions", "/tokenize", "/detokenize"):
        response = await gateway.http.post(route, content=f'{{"unknown":[{"0," * many}0]}}')
        assert response.status_code == 413 and "2,000,000" in response.text
    assert await gateway.whole(unknown="," * many)


TEXTS = st.text('",[{\\a', max_size=9)


@given(st.dictionaries(TEXTS, st.lists(TEXTS, min_size=1), min_size=1))
def test_values_are_counted_whatever_the_strings_hold(value):
    count, text = len(value) + sum(map(len, value.values())), json.dumps(value).encode()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(body, "_STRETCH_BYTES", 3)
        patch.setattr(body, "MAX_VALUES", count)
        assert body.decode(text, dict) == value
        patch.setattr(body, "MAX_VALUES", count - 1)
        with pytest.raises(GatewayError, match="JSON values"):
            body.decode(text, dict)


async def test_results_cannot_multiply_a_long_name(gateway):
    call = {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "f" * 100_000}}]}
    error = await gateway.refusal(messages=[call, *[{"role": "tool", "tool_call_id": "a"}] * 320])
    assert error["code"] == "context_length_exceeded" and "name" in error["message"]


async def test_a_template_that_takes_too_many_steps_is_refused_on_every_api(
    start, tmp_path, monkeypatch
):
    template = "{% for a in messages %}{% for b in messages %}{{ b }}{% endfor %}{% endfor %}"
    gateway = await start(folder=write_family(tmp_path, "unknown", template))
    monkeypatch.setattr(steps, "MAX_STEPS", 1000)
    messages = [*HI, {"role": "assistant", "content": "A"}] * 20 + HI
    error = await gateway.refusal(messages=messages)
    assert error["code"] == "context_length_exceeded" and "1000 steps" in error["message"]
    reply = await gateway.http.post(RESPONSES, json={"input": messages})
    assert (reply.status_code, reply.json()["error"]) == (400, error)
    reply = await gateway.http.post(MESSAGES, json={"messages": messages, "max_tokens": 9})
    assert (reply.status_code, reply.json()["error"]["message"]) == (400, error["message"])
