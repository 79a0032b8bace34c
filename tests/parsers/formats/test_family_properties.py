"""What holds for every family that renders through a template."""

import json
import re
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from parsers import Turn
from parsers.events import CallEnd, Finish
from tests.support import shared
from tests.support.families import FAMILIES, marked, turn
from tests.support.gateway import load_model
from tests.support.matcher import accepts
from tests.support.replies import HI, job_for, read, said
from tests.support.shared import SHARED, needs_shared
from tests.support.vocabulary import answer, argument, call, tool, xtml

KNOWN = [family for family in FAMILIES if family != "unknown"]
REAL = [family for family in shared.FAMILIES if family != "kimi-k3"]
TYPES = {"text": "string", "path": "string", "n": "integer", "ok": "boolean", "items": "array"}
SCHEMA = {"type": "object", "properties": {key: {"type": kind} for key, kind in TYPES.items()}}
TOOLS = [tool("run", SCHEMA, description="d"), tool("read-file.v2", SCHEMA, description="d")]

QUOTED = sorted({marker for markers, _, _ in FAMILIES.values() for marker in markers})
AWKWARD = [
    "</parameter> and",
    "</invoke>",
    "<|func_end|>",
    " to=bob ",
    '"',
    "\\",
    "{",
    "}",
    "\n",
    " ",
]
texts = st.lists(st.sampled_from([*QUOTED, *AWKWARD, "🙂", "é", "a", "null", "1"]), max_size=6)
# Formats keep inner whitespace. They differ on the outer.
prose = texts.map(lambda pieces: "".join(["a", *pieces, "z"]))
arguments = st.fixed_dictionaries(
    {},
    optional={
        "text": texts.map("".join).filter(lambda text: not text.rstrip().endswith("</invoke>")),
        "n": st.integers(),
        "ok": st.booleans(),
        "items": st.lists(prose, max_size=2),
    },
)
calls = st.lists(st.tuples(st.sampled_from(["run", "read-file.v2"]), arguments), max_size=3)


@pytest.mark.parametrize("family", KNOWN)
@settings(max_examples=60)
@given(prose, prose | st.just(""), calls)
def test_a_written_turn_parses_back_to_itself(small, family, reasoning, content, made):
    model = small(family)
    ids = marked(model, turn(family, reasoning, content, made))
    kept = "" if family == "kimi-k2-instruct" else reasoning
    assert said(job_for(model, {"tools": TOOLS}), ids) == (kept, content, made)


@needs_shared
@pytest.mark.parametrize("family", REAL)
@settings(max_examples=40)
@given(prose, prose.filter(lambda text: "</think>" not in text), calls.filter(bool))
def test_a_turn_in_the_models_own_template_parses_back_to_itself(family, reasoning, content, made):
    model = load_model(SHARED / "models" / family)
    made = made[:1] if family == "gpt-oss" else made
    past = [
        {"id": str(at), "function": {"name": n, "arguments": json.dumps(a)}}
        for at, (n, a) in enumerate(made)
    ]
    message = {"role": "assistant", "content": content, "reasoning": reasoning, "tool_calls": past}
    job = job_for(model, {"tools": TOOLS})
    closed = job_for(model, {"tools": TOOLS, "messages": [*HI, message]}).prompt.ids()
    assert closed[: job.prompt.length] == job.prompt.ids()
    kept_reasoning = "" if family in ("kimi-k2-instruct", "deepseek-v3.1") else reasoning
    kept_content = "" if family == "muse-glimmer" else content
    reply = closed[job.prompt.length :]
    if family == "glm-4.7":  # Its turn ends with the next one's first token.
        reply = reply[: reply.index(model.tokenizer.control("<|assistant|>"))]
    assert said(job, reply) == (kept_reasoning, kept_content, made)


def scrambled(model, family):
    """Pieces of a well-formed turn and of other framing, in any order, with any ids among them."""
    example = turn(family, "Hm", "Ok", [("run", {"text": "a", "n": 1})]) or '[{"name":"run"}]∎'
    pieces = [
        *re.split(r"(⟦.+?⟧|∎|\n|(?<=>))", example),
        *AWKWARD,
        "<|func_start|>",
        "天气",
        "<think>",
    ]
    parts = st.sampled_from([marked(model, piece) for piece in pieces if piece])
    noise = st.integers(0, model.tokenizer.size - 1).map(lambda token: [token])
    whole = marked(model, example)
    starts = st.integers(0, len(whole)).map(lambda end: whole[:end])
    rest = st.lists(parts | parts | noise, max_size=25)
    return st.builds(lambda start, more: start + [t for ids in more for t in ids], starts, rest)


@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=120)
@given(st.data(), st.lists(st.integers(1, 7), max_size=30), st.booleans(), st.booleans())
def test_any_ids_give_one_orderly_reply_however_they_are_batched(
    small, family, data, sizes, cut, forced
):
    model = small(family, **({"reasoning_parser": "basic"} if family == "unknown" else {}))
    choice = "required" if forced else "none" if family == "unknown" else "auto"
    job, ids = (
        job_for(model, {"tools": TOOLS, "tool_choice": choice}),
        data.draw(scrambled(model, family)),
    )

    def outcome(sizes):
        reply, events = read(job, ids, sizes, cut)
        folded = Turn(events)
        finished = [event.index for event in events if isinstance(event, CallEnd)]
        assert finished == list(range(len(finished)))
        assert len(folded.calls) - len(finished) <= (folded.finish.reason == "length")
        assert [event for event in events if isinstance(event, Finish)] == [events[-1]]
        made = [(made.name, made.arguments) for made in folded.calls]
        json.dumps([folded.reasoning, folded.content, made], ensure_ascii=False).encode()
        return folded.reasoning, folded.content, made, folded.finish, reply.parser.reasoning_tokens

    assert outcome(sizes) == outcome([]) == outcome([1] * len(ids))


@pytest.mark.parametrize("family", ["qwen3", "qwen3.5", "minimax-m2", "deepseek-v4"])
def test_a_call_that_ends_the_reasoning_is_not_counted_as_reasoning(small, family):
    model = small(family)
    written = turn(family, "Hm", "", [("run", {"text": "a" * 99})]).replace("⟦</think>⟧", "")
    job, ids = job_for(model, {"tools": TOOLS}), marked(model, written)
    batchings = [[1] * len(ids), *([first, len(ids)] for first in range(1, 60))]
    counts = {read(job, ids, sizes, False)[0].parser.reasoning_tokens for sizes in batchings}
    assert len(counts) == 1 and counts.pop() < 40


@pytest.mark.parametrize("family", KNOWN)
def test_a_forced_calls_grammar_allows_just_valid_calls(small, family):
    model = small(family)

    def allows(request, content, made):
        job = job_for(model, {"tools": TOOLS} | request)
        tag = json.loads(json.loads(bytes(job.structural_tag.serialized)))["format"]
        return accepts(tag, model.tokenizer, marked(model, turn(family, "Hm", content, made))[:-1])

    good, bad = [("run", {"text": "<b> \n", "n": 1})], [("run", {"n": "x"})]
    required, strict = {"tool_choice": "required"}, {"tools": [tool("run", SCHEMA, strict=True)]}
    assert allows(required, "", good) and allows(required, "", [("run", {})])
    assert allows(required, "", good * 2) == (family != "gpt-oss")
    assert not allows(required | {"parallel_tool_calls": False}, "", good * 2)
    assert not any(allows(required, *turn) for turn in (("Hi", []), ("Hi", good), ("", bad)))
    assert allows(strict, "Hi", []) and allows(strict, "Hi", good) and not allows(strict, "", bad)
    assert allows({"tool_choice": "none"}, "Hi", []) and not allows(
        {"tool_choice": "none"}, "", good
    )
    as_json = {"response_format": {"type": "json_object"}}
    assert allows(as_json, "{}", []) and allows(as_json, "", good) and not allows(as_json, "Hi", [])


def control_ids(model, s):
    schema = {
        "type": "object",
        "properties": {s: {"type": "string", "enum": [s], "description": s}},
    }
    past = [{"id": s, "function": {"name": s, "arguments": json.dumps({s: s, f"{s}2": [s]})}}]
    request = {
        "messages": [
            {"role": "system", "content": s, "name": s},
            {"role": "user", "content": [{"type": "text", "text": s}] * 2, "name": s},
            {"role": "assistant", "content": s, "reasoning": f"{s}.", "tool_calls": past},
            {"role": "tool", "tool_call_id": s, "name": s, "content": s},
            {"role": "system", "content": s},
            {"role": "assistant", "content": s, "reasoning": s, "partial": True},
        ],
        "tools": [tool(s, schema, description=s)],
        "tool_choice": "required",
        "response_format": {"type": "json_schema", "json_schema": {"name": s, "schema": schema}},
        "chat_template_kwargs": {"model_identity": s, "knowledge_cutoff": s, "bos_token": s},
    }
    return [
        token for token in job_for(model, request).prompt.ids() if token in model.tokenizer.controls
    ]


def check_injection(model):
    plain = control_ids(model, "plain")
    markers = [text for text in model.tokenizer.control_ids if "reserved" not in text]
    for marker in markers:
        for text in (marker, marker[:-1], marker[:-2], marker[1:], marker[2:], f"a{marker}b"):
            assert control_ids(model, text) == plain, text


@pytest.mark.parametrize("family", FAMILIES)
def test_no_client_string_changes_the_control_ids(small, family):
    check_injection(small(family))


@needs_shared
@pytest.mark.parametrize("family", REAL)
def test_no_client_string_changes_the_control_ids_in_the_models_own_template(family):
    check_injection(load_model(SHARED / "models" / family))


@pytest.mark.parametrize("family", ["kimi-k3", *KNOWN])
def test_twice_the_output_takes_twice_the_steps_and_the_bytes(small, k3, family):
    def cost(repeats):
        text = 'if a < b: print("x")\n' * repeats
        if family == "kimi-k3":
            model, ids = (
                k3,
                xtml(k3.tokenizer, answer(text, text, call("run", argument("text", text)))),
            )
        else:
            model = small(family)
            ids = marked(model, turn(family, text, text, [("run", {"text": text})]))
        job, steps, copied = (
            job_for(model, {"tools": TOOLS, "stop": "END", "ignore_eos": True}),
            0,
            0,
        )

        def count(frame, event, _):
            nonlocal steps, copied
            steps += 1
            if event == "return" and "/tests/" not in frame.f_code.co_filename:
                copied += sum(len(v) for v in frame.f_locals.values() if type(v) in (str, bytes))

        sys.setprofile(count)
        try:
            read(job, ids, [1] * len(ids))
        finally:
            sys.setprofile(None)
        return steps, copied

    assert all(large < 2.1 * little for little, large in zip(cost(40), cost(80), strict=True))
