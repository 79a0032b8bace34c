"""Our tags in real xgrammar, with no engine around it."""

import json
from collections import Counter

import jsonschema
import pytest

from gateway.engines.structural_tag import structural_tag
from parsers import Turn
from parsers.json_text import as_json
from tests.gateway.api.chat.test_grammars import (
    NOT_IN_GRAMMARS,
    ODD_SCHEMAS,
    OFF,
    REQUESTS,
    TAG,
    VALUES,
    only_calls,
)
from tests.gateway.pipeline.test_validation import streamed_arguments
from tests.parsers.grammar.test_lengths import EVERYWHERE
from tests.parsers.grammar.test_order import ALLOWED, NESTED, OWN, calling, nested
from tests.support import shared
from tests.support.families import FAMILIES, marked, shown
from tests.support.families import turn as written_turn
from tests.support.gateway import events_of, load_model
from tests.support.handwritten import HANDWRITTEN, write_handwritten
from tests.support.published import TEMPLATES, write_published
from tests.support.replies import job_for, read
from tests.support.vocabulary import answer, argument, call, tool, xtml
from tests.support.worker import Script
from tests.system.real.engines import run_script, vocabulary_of
from tests.system.real.schemas import CHECKED_SCHEMAS, SCHEMAS, STRING, array, record

TEXT_CLOSERS = ("</parameter>", "</atem:parameter>", "</arg_value>", "]]>")


def in_xgrammar(model, jobs, trials):
    tokenizer = model.tokenizer
    ends = '"]},>' + "':=)" * (model.family.name in HANDWRITTEN)
    # Favour what ends a string, so that samples stay short. Control tokens then land in JSON too.
    weights = {token: 3 for token, text in tokenizer.controls.items() if "reserved" not in text}
    weights |= {token: 0.01 for token, text in tokenizer.controls.items() if "reserved" in text}
    weights |= {token: 30 for text in ends for token in tokenizer.encode(text)}
    weights |= {token: 20 for token in tokenizer.controls if weights[token] == 3}
    # xgrammar takes some byte sequences that are not UTF-8 for one character.
    loose = {bytes([lead]) for lead in (0xC0, 0xC1, 0xE0, 0xED, *range(0xF0, 0x100))}
    weights |= {token: 0 for token in range(tokenizer.size) if tokenizer.bytes[token] in loose}
    weights |= dict.fromkeys(model.output.stop_ids, 60)
    given = {
        "vocabulary": vocabulary_of(tokenizer),
        "stop_ids": model.output.stop_ids,
        "weights": weights,
        "closers": [tokenizer.encode(text) for text in TEXT_CLOSERS],
        "trials": [
            {"tag": structural_tag(job.grammar, trial.pop("with_reasoning", True))} | trial
            for job, trial in zip(jobs, trials, strict=True)
        ],
    }
    return run_script("sample_grammars.py", given)


@pytest.mark.parametrize("family", ["kimi-k3", *FAMILIES, *HANDWRITTEN])
def test_random_outputs_parse_into_valid_calls_and_answers(k3, small, tmp_path, family):
    if family in HANDWRITTEN:
        model = load_model(write_handwritten(tmp_path, family))
    else:
        model = k3 if family == "kimi-k3" else small(family)
    cases = []
    for name, schema in SCHEMAS.items():
        wanted = {"type": "json_schema", "json_schema": {"name": "n", "schema": schema}}
        strict = {"tools": [tool("run", schema, strict=True)]}
        named = {"tool_choice": {"type": "function", "function": {"name": "run"}}}
        requests = [strict | {"tool_choice": "required"}, strict | named | OFF]
        requests += [{"response_format": wanted}, {"response_format": wanted, **OFF}]
        # Free text can spell a call that no token opens, so its grammar binds only when forced.
        requests += [strict] * (family not in ("unknown", "llama-3", "llama-4"))
        cases += [(name, job_for(model, request)) for request in requests]
    # All share one compiler, as on a worker. Some leave thinking to the worker's own parser.
    trials = [
        {"samples": 6, "with_reasoning": at % 3 > 0 or model is not k3} for at in range(len(cases))
    ]
    results = in_xgrammar(model, [job for _, job in cases], trials)
    valid = 0
    for (name, job), result in zip(cases, results, strict=True):
        whole = [ids for ids in result["samples"] if ids[-1] in model.output.stop_ids]
        assert whole, name
        for ids in whole:
            turn = Turn(read(job, ids)[1])
            assert turn.calls or not job.conversation.forces_call, shown(model, ids)
            texts = [turn.content] if job.conversation.response_format else []
            for text in texts + [made.arguments for made in turn.calls]:
                validator = jsonschema.Draft202012Validator(SCHEMAS[name])
                assert validator.is_valid(json.loads(text)), (name, text, shown(model, ids))
                valid += 1
    print(f"\n{family}: {valid} sampled calls and answers validate")


@pytest.mark.parametrize("family", ["kimi-k3", "qwen3", "gpt-oss", "muse-glimmer"])
def test_random_outputs_think_freely_and_then_follow_a_text_grammar(k3, small, family):
    model = k3 if family == "kimi-k3" else small(family)
    forms = [{"choice": ["a1", "b22"]}, {"regex": "a1|b22"}, {"grammar": 'root ::= "a1" | "b22"'}]
    requests = [{"structured_outputs": form} | off for form in forms for off in ({}, OFF)]
    jobs = [job_for(model, request) for request in requests]
    results = in_xgrammar(model, jobs, [{"samples": 12} for _ in jobs])
    turns = [
        Turn(read(job, ids)[1])
        for job, result in zip(jobs, results, strict=True)
        for ids in result["samples"]
        if ids[-1] in model.output.stop_ids
    ]
    assert {turn.content for turn in turns} == {"a1", "b22"}
    assert any(turn.reasoning for turn in turns)


@pytest.mark.parametrize("name", TEMPLATES)
def test_random_outputs_of_a_published_templates_forced_grammar_are_valid_calls(tmp_path, name):
    model = load_model(write_published(tmp_path, name))
    schema = record(city=STRING, days={"type": "integer"}, tags=array(STRING))
    request = {
        "tools": [tool("run", schema, strict=True, description="d")],
        "chat_template_kwargs": TEMPLATES[name].get("arguments", {}),
    }
    choices = ["required", {"type": "function", "function": {"name": "run"}}]
    jobs = [job_for(model, request | {"tool_choice": choice}) for choice in choices]
    results = in_xgrammar(model, jobs, [{"samples": 6} for _ in jobs])
    for job, result in zip(jobs, results, strict=True):
        whole = [ids for ids in result["samples"] if ids[-1] in model.output.stop_ids]
        assert whole or job.conversation.allows_many_calls  # A list may never end by chance.
        for ids in whole:
            turn = Turn(read(job, ids)[1])
            assert turn.finish.reason == "tool_calls", shown(model, ids)
            for made in turn.calls:
                assert made.name == "run"
                jsonschema.validate(json.loads(made.arguments), schema)


@pytest.mark.parametrize("family", shared.FAMILIES)
def test_a_forced_grammar_allows_the_reference_calls_on_the_models_own_vocabulary(family):
    model = load_model(shared.SHARED / "models" / family)
    wanted = ("one-call", "call", "parallel-calls", "value-verbatim", "recipient-first")
    cases = [c for c in shared.cases(family, "parse") if c["id"].split("/")[-1] in wanted]
    jobs = [job_for(model, case["request"] | {"tool_choice": "required"}) for case in cases]
    results = in_xgrammar(model, jobs, [{"outputs": [case["output_token_ids"]]} for case in cases])
    assert cases and [result["accepted"] for result in results] == [[True]] * len(cases)


def test_xgrammar_agrees_with_the_matcher_of_the_quick_tests(k3):
    cases = list(REQUESTS.values())
    for schema, *values in VALUES.values():
        outputs = [[only_calls(call("run", argument("a", *v))) for v in vs] for vs in values]
        cases.append(({"tools": [tool("run", record(a=schema) | TAG, strict=True)]}, *outputs))
    for schema in ODD_SCHEMAS + NOT_IN_GRAMMARS:
        forced = {"tools": [tool("odd", schema)], "tool_choice": "required"}
        cases.append((forced, [only_calls(call("odd"))], []))
    trials = [{"outputs": [xtml(k3.tokenizer, t) for t in good + bad]} for _, good, bad in cases]
    results = in_xgrammar(k3, [job_for(k3, request) for request, _, _ in cases], trials)
    for (request, good, bad), result in zip(cases, results, strict=True):
        assert result["accepted"] == [True] * len(good) + [False] * len(bad), request


def as_format(schema):
    return {
        "response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": schema}}
    }


@pytest.mark.parametrize("family", ["kimi-k3", *(name for name in FAMILIES if name != "unknown")])
def test_bounded_strings_hold_quotes_and_newlines_in_the_prompts_order(k3, small, family):
    model = k3 if family == "kimi-k3" else small(family)
    text = 'a "b"\n\\c'
    bounded = STRING | {"minLength": 1, "maxLength": 20}
    schema = record(bare=bounded, inner=array(bounded))
    value = {"bare": text, "inner": [text]}
    if family == "kimi-k3":
        arguments = argument("bare", text) + argument("inner", json.dumps([text]), "array")
        made = xtml(k3.tokenizer, only_calls(call("run", arguments)))
        answered = xtml(k3.tokenizer, answer(json.dumps(value)))
    else:
        made = marked(model, written_turn(family, "Hm.", "", [("run", value)]))
        answered = marked(model, written_turn(family, "Hm.", json.dumps(value), []))
    orders = ALLOWED.get(family, [OWN])
    ordered = [calling(model, family, nested(a, b)) for a in orders for b in orders]
    cases = [
        ({"tools": [tool("run", schema, strict=True)]}, [made]),
        (as_format(schema), [answered]),
        ({"tools": [tool("read", NESTED, strict=True)]}, ordered),
    ]
    jobs = [job_for(model, request) for request, _ in cases]
    results = in_xgrammar(model, jobs, [{"outputs": outputs} for _, outputs in cases])
    assert [result["accepted"] for result in results] == [[True] * len(ids) for _, ids in cases]


@pytest.mark.parametrize("family", ["kimi-k3", "kimi-k2", "qwen3.5", "glm-4.7", "gpt-oss"])
async def test_sampled_strict_replies_validate_in_full_or_do_not_finish(
    start, k3_folder, family_folders, family
):
    """Over 1,000 replies in all, sampled under their grammars and sent through the gateway."""
    gateway = await start(folder=family_folders.get(family, k3_folder))
    cases = []
    for schema in CHECKED_SCHEMAS.values():
        forced = {"tools": [tool("run", schema, strict=True)], "tool_choice": "required"}
        cases += [(schema, forced), (schema, as_format(schema))]
    jobs = [job_for(gateway.model, request) for _, request in cases]
    results = in_xgrammar(gateway.model, jobs, [{"samples": 10} for _ in jobs])
    outcomes = Counter()
    for (schema, request), job, result in zip(cases, jobs, results, strict=True):
        is_valid = jsonschema.Draft202012Validator(schema).is_valid
        for ids in result["samples"]:
            is_cut = ids[-1] not in gateway.model.output.stop_ids
            gateway.worker.script = Script(ids, "length" if is_cut else "stop", sizes=[7] * 999)
            *chunks, last = events_of((await gateway.post(stream=True, **request)).text)
            sent = streamed_arguments(chunks)
            if is_cut:
                assert chunks[-1]["choices"][0]["finish_reason"] == "length"
                outcomes["cut"] += 1
            elif last == "[DONE]":
                content = "".join(c["choices"][0]["delta"].get("content", "") for c in chunks)
                assert all(is_valid(json.loads(text)) for text in sent or [content])
                outcomes["valid"] += 1
            else:
                assert last["error"]["code"] == "invalid_output"
                assert not (sent and as_json(sent[-1])), "the call must stay open"
                turn = Turn(read(job, ids)[1])
                texts = [made.arguments for made in turn.calls] or [turn.content]
                assert not all(is_valid(json.loads(text)) for text in texts)
                outcomes["refused"] += 1
    print(f"\n{family}: {dict(outcomes)}")
    assert outcomes.total() >= 200 and outcomes["valid"] and outcomes["refused"]


def test_objects_that_differ_only_in_order_each_keep_their_own(small):
    model = small("qwen3")
    schema = record(a=record([], x=STRING, y=STRING), b=record([], y=STRING, x=STRING))
    value = {"a": {"x": "", "y": ""}, "b": {"y": "", "x": ""}}
    ids = marked(model, written_turn("qwen3", "Hm.", json.dumps(value), []))
    (result,) = in_xgrammar(model, [job_for(model, as_format(schema))], [{"outputs": [ids]}])
    assert result["accepted"] == [True]


def test_what_is_left_of_a_schema_compiles_as_json(k3):
    wanted = {"name": "n", "schema": EVERYWHERE, "strict": False}
    requests = [{"response_format": {"type": "json_schema", "json_schema": wanted}}]
    requests += [as_format(schema | {"type": "object"}) for schema in NOT_IN_GRAMMARS]
    trials = [{"outputs": [xtml(k3.tokenizer, answer("{}"))]} for _ in requests]
    results = in_xgrammar(k3, [job_for(k3, request) for request in requests], trials)
    assert [result["accepted"] for result in results] == [[True]] * len(requests)
