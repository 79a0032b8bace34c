"""What holds for every reply that a model could write, well formed or not."""

import json
import re
from functools import cache

from families.trials import common_start
from gateway.api.completions.decode import decode_completion
from gateway.api.completions.protocol import CompletionRequest
from parsers import Turn
from parsers.events import CallArguments, CallEnd, CallStart, Finish, Reasoning, Text
from parsers.tool_calls.bodies.nested_tags import NestedTagsBody
from renderers.conversation import THINK_TAGS, json_type
from tests.support.clients import message, respond
from tests.support.families import marked, turn
from tests.support.replies import HI, job_for, read
from tests.support.vocabulary import answer, argument, call, tool, xtml
from tests.support.worker import Script
from tests.system.fuzz.templates import some_template
from tests.system.fuzz.written import by_template, keeps, shapes, trials_of

PROPERTIES = {
    "text": {"type": "string"},
    "n": {"type": "integer"},
    "ok": {"type": "boolean"},
    "items": {"type": "array"},
    "maybe": {"type": ["string", "null"]},
}
SCHEMA = {"type": "object", "properties": PROPERTIES}
NAMES = ("run", "read-file.v2")
TOOLS = [tool(name, SCHEMA) for name in NAMES]
PLAIN = ("a", " b", "é", "🙂", "天气", '"', "\\", "{", "}", "1", "null", "a\nb", "\u2028", "a<b")
ODD = (
    *PLAIN,
    *(" ", "\n", "\n\n", "\t", "\x00", "\x1c", "\xa0", "<", ">", "</", "[", "]", ",", ":", "'"),
    *("\\u", "\\ud83d", "NaN", "1e999", "-", "True", "None", "{}", '{"n":', '"name":', "STOP"),
    *('"arguments":', '"parameters":', "call_1", "functions.", " to=", "self", "&amp;", "json"),
    *("<|func_start|>", "<|func_end|>", *THINK_TAGS, *NAMES),
)
REQUESTS = (
    {},
    {"tool_choice": "required"},
    {"tool_choice": {"function": {"name": "run"}}},
    {"tool_choice": "none"},
    {"tools": None},
    {"tools": [tool("run", SCHEMA, strict=True)]},
    {"tools": [{"type": "custom", "custom": {"name": "run"}}]},
    {"response_format": {"type": "json_object"}},
    {"thinking": {"type": "disabled"}},
    {"messages": [*HI, {"role": "assistant", "content": "So", "partial": True}]},
    {"messages": [*HI, {"role": "assistant", "reasoning": "So", "partial": True}]},
    {"stop": ["STOP", "气", "\n"]},
    {"logprobs": True},
)


def check_parser(name, rig, draw):
    _check_model(rig.model(name), draw, rig, name)


def check_any_parser(names, rig, draw):
    check_parser(draw.pick(names), rig, draw)


def check_derived(rig, draw):
    """A made-up template loads, and a format that was proved on it reads any other turn too."""
    model = rig.derived(*some_template(draw))
    for _ in range(12):  # Loading takes as long as many replies.
        _check_model(model, draw)
    for cached in (markers_of, _shapes, _job, _framing, keeps, trials_of):
        cached.cache_clear()  # Each would keep the model's tokenizer alive.


def _check_model(model, draw, rig=None, name=None):
    said = _some_turn(draw, model)
    ids = _written(model, *said)
    if model.family.has_call_format:
        _check_read_back(model, ids, said, draw)

    choices = draw.below(len(REQUESTS)), draw.below(len(REQUESTS))
    truncated, through_the_apis = draw.one_in(3), draw.one_in(64)
    job, ids = _job(model, choices), _damaged(draw, model, ids)
    sizes = draw.some(lambda: 1 + draw.below(9), 20)
    folded = _one_reply(job, ids, sizes, truncated)
    _check_no_framing(model, ids, folded)
    if through_the_apis and rig:
        rig.worker.script = Script(ids, "length" if truncated else "stop", sizes + [64] * len(ids))
        rig.run(_stream_and_fold(rig.gateway(name), _request(model, choices)))


def check_plain(rig, draw):
    model = rig.gateway(draw.pick(("kimi-k3", "qwen3"))).model
    stop = draw.some(lambda: draw.text(ODD, 2), 3)
    request = CompletionRequest(
        prompt="a", stop=stop, skip_special_tokens=draw.one_in(2), logprobs=draw.pick((None, 0))
    )
    decoded = decode_completion(request)
    job = model.prepare_raw(decoded.input, decoded.params)
    ids = _damaged(draw, model, some_reply(draw, model))
    folded = _one_reply(job, ids, draw.some(lambda: 1 + draw.below(9), 20), draw.one_in(2))
    shown = b"".join(model.tokenizer.bytes[t] for t in ids if t not in job.output.hidden)
    text, matched = shown.decode(errors="replace"), folded.finish.stop_string
    assert not any(each in folded.content for each in stop if each)
    assert text.startswith(folded.content + matched) if matched else text == folded.content


@cache
def markers_of(model):
    """Its control tokens' spellings. One reserved token stands for the hundreds."""
    named = sorted(model.tokenizer.control_ids, key=lambda text: "reserved" in text)
    return named[: 1 + sum("reserved" not in text for text in named)]


def some_reply(draw, model):
    """The ids of a sound turn."""
    return _written(model, *_some_turn(draw, model))


def _some_turn(draw, model):
    # Spelled in ordinary tokens, a marker is data.
    pieces = (*PLAIN, *markers_of(model))
    if _has_own_turns(model) and not keeps(model, "<|a|>"):
        pieces = PLAIN
    has_null = not _has_own_turns(model) or keeps(model, None)

    def prose():
        return f"a{draw.text(pieces)}z"

    makers = {
        "text": lambda: draw.text(pieces),
        "n": lambda: draw.pick((0, -7, 10**30)),
        "ok": lambda: draw.one_in(2),
        "items": lambda: draw.some(lambda: draw.value(prose, 1), 2),
        "maybe": lambda: None if draw.one_in(2) and has_null else prose(),
    }

    if isinstance(getattr(model.family.calls, "body", None), NestedTagsBody):
        # Its notation cannot write every key, nor tell an empty list from an empty string.
        makers["items"] = lambda: draw.some(lambda: draw.pick((1, prose(), {"a": [prose()]})), 2)

    def made():
        return draw.pick(NAMES), {key: make() for key, make in makers.items() if draw.one_in(3)}

    reasoning, content, calls = prose(), "" if draw.one_in(3) else prose(), draw.some(made, 2)
    if _has_own_turns(model):
        thinks, speaks, count = draw.pick(_shapes(model))
        return reasoning * thinks, prose() * speaks, [made() for _ in range(count)]
    return reasoning, content, calls


def _has_own_turns(model):
    """Whether its template writes calls as the model would. Most generated templates do not."""
    return model.format.detection.calls.is_proved


@cache
def _shapes(model):
    return shapes(model, lambda ids: read(_job(model, (0, 0)), ids)[1])


def _written(model, reasoning, content, calls):
    if model.family.name == "kimi-k3":
        made = "".join(call(name, "".join(map(_element, a.items()))) for name, a in calls)
        return xtml(model.tokenizer, answer(content, reasoning, made))
    if _has_own_turns(model):
        return by_template(model, reasoning, content, calls)
    made = json.dumps([{"name": name, "arguments": arguments} for name, arguments in calls])
    bare = f"<think>{reasoning}</think>{made if calls else content}∎"
    return marked(model, turn(model.family.name, reasoning, content, calls) or bare)


def _element(member):
    key, value = member
    return argument(key, value if isinstance(value, str) else json.dumps(value), json_type(value))


def _request(model, choices):
    request = {"tools": TOOLS} | REQUESTS[choices[0]] | REQUESTS[choices[1]]
    has_format = model.family.calls or model.family.unified_parser
    if not (request["tools"] and (has_format or "tool_choice" in request)):
        request |= {"tools": None, "tool_choice": None}
    return request


@cache
def _job(model, choices):
    return job_for(model, _request(model, choices))


@cache
def _framing(model):
    """The model's markers, whole and in parts."""
    ids = _written(model, "", "x", [("run", {"text": "x", "n": 1})])
    if model.family.name == "kimi-k3":
        ids += xtml(model.tokenizer, "⟨think⟩⟨json⟩⟨/json⟩⟨call⟩⟨other⟩")
    tokenizer, pieces = model.tokenizer, [[]]
    for token in ids:
        if token in tokenizer.controls or re.match(rb"\s?<", tokenizer.bytes[token]):
            pieces.append([])
        pieces[-1].append(token)
    runs = [
        [token for piece in pieces[at : at + length] for token in piece]
        for at in range(len(pieces))
        for length in (1, 2, 3)
    ]
    return [*runs, *([tokenizer.control(marker)] for marker in markers_of(model))]


def _damaged(draw, model, ids):
    sources = (
        list,
        lambda: draw.pick(_framing(model)),
        lambda: draw.pick(_framing(model)),
        lambda: model.tokenizer.encode(draw.text(ODD)),
        lambda: [draw.below(model.tokenizer.size)],
    )
    ids = list(ids)
    for _ in range(draw.below(8)):
        at, added = draw.below(len(ids) + 1), draw.pick(sources)()
        if len(added) < 3 and draw.one_in(16):
            added = draw.repeated(added)
        ids[at : at + draw.pick((0, 0, 0, 1, 2, 5, 12, len(ids)))] = added
    return ids


def _one_reply(job, ids, sizes, truncated):
    """The turn, which must be orderly, and the same however its ids are batched."""
    outcomes = []
    for batching in ([], sizes, [1] * len(ids)):
        reply, events = read(job, ids, batching, truncated)
        folded = Turn(events)
        _check_order(events, folded)
        calls = [(made.name, made.arguments) for made in folded.calls]
        fields = folded.reasoning, folded.content, calls
        json.dumps(fields, ensure_ascii=False).encode()  # No half of a surrogate pair.
        counts = len(reply.ids), reply.parser.reasoning_tokens
        scored = [(each.token, each.logprob) for each in folded.logprobs]
        outcomes.append((fields, folded.finish, scored, folded.recoveries, counts))
    assert outcomes[0] == outcomes[1] == outcomes[2], outcomes
    return folded


def _check_order(events, folded):
    assert [event for event in events if isinstance(event, Finish)] == [events[-1]]
    open_call = None
    for event in events:
        if isinstance(event, CallStart):
            assert open_call is None and event.name
            open_call = event.index
            has_stopped = False
        elif isinstance(event, Reasoning | Text):
            has_stopped = True  # A call that prose has followed can only stay unfinished.
        elif isinstance(event, CallArguments | CallEnd):
            assert event.index == open_call and not has_stopped
        if isinstance(event, CallEnd):
            arguments, open_call = folded.calls[event.index].arguments, None
            assert isinstance(strict_json(arguments), dict), arguments
    assert open_call is None or folded.finish.reason == "length"


def strict_json(text):
    def refuse(constant):
        raise ValueError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse, parse_int=float)


def _check_read_back(model, ids, said, draw):
    """A sound turn gives just what it holds, and when cut short, the start of that."""
    reasoning, content, calls = said
    reasoning = reasoning if model.family.think or model.family.unified_parser else ""
    job = _job(model, (0, 0))
    whole = Turn(read(job, ids)[1])
    made = [(each.name, json.loads(each.arguments)) for each in whole.calls]
    assert (whole.reasoning, whole.content, made) == (reasoning, content, calls)
    assert set(whole.recoveries) <= {"ended_in_reasoning", "loose_json"}, whole.recoveries

    part = Turn(read(job, ids[: draw.below(len(ids))], truncated=True)[1])
    for start, full in ((part.reasoning, reasoning), (part.content, content)):
        # Until it is whole, the first characters of a marker are text.
        extra = start.removeprefix("".join(common_start(start, full))).strip("\n")
        if _has_own_turns(model):
            assert len(extra) < 100 and extra in model.tokenizer.decode(ids), (start, full)
        else:
            assert extra in ("", "<"), (start, full)
    for start, full in zip(part.calls, whole.calls, strict=False):
        assert start.name == full.name and full.arguments.startswith(start.arguments)


def _check_no_framing(model, ids, folded):
    """K3's prose spells a control token only if the model did, or where a recovery says why.

    The other families keep any token that their prose mentions.
    """
    tokenizer = model.tokenizer
    kept = {"control_token_in_json", "drafted_call", "marker_in_prose", "text_inside_calls"}
    if model.family.name != "kimi-k3" or kept & set(folded.recoveries):
        return
    spelled = tokenizer.decode([token for token in ids if token not in tokenizer.controls])
    for marker in markers_of(model):
        if marker in folded.reasoning or marker in folded.content:
            # Dropped bytes or framing may have stood between its characters.
            rest = iter(spelled)
            assert all(character in rest for character in marker), (marker, folded.content)


async def _stream_and_fold(gateway, request):
    """Each of these checks its stream's shape, and that it folds to the unstreamed reply."""
    await gateway.choice(**request | {"store": False, "logprobs": None})
    if gateway.model.family.calls or gateway.model.family.unified_parser:
        function = {"type": "function", "name": NAMES[0], "parameters": SCHEMA}
        await respond(gateway, tools=[function, {"type": "custom", "name": NAMES[1]}])
        await message(gateway, tools=[{"name": NAMES[0], "input_schema": SCHEMA}], store=False)
