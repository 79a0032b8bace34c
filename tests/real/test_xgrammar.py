"""Our tags in real xgrammar, with no engine around it."""

import json

import jsonschema
import msgspec

from gateway.api.chat import chat_job
from gateway.api.chat_types import ChatRequest
from gateway.engines.structural_tag import structural_tag
from gateway.reply import Reply
from parsers.events import Turn
from tests.gateway.test_grammars import ODD_SCHEMAS, OFF, REQUESTS, TAG, VALUES, only_calls
from tests.real.engines import run_script, vocabulary_of
from tests.real.schemas import SCHEMAS, record
from tests.support.gateway import HI
from tests.support.vocabulary import argument, call, tool, xtml


def job_for(model, request):
    return chat_job(model, msgspec.convert({"messages": HI} | request, ChatRequest))


def in_xgrammar(model, jobs, trials):
    tokenizer = model.tokenizer
    # Favour what ends a string, so that samples stay short. Control tokens then land in JSON too.
    weights = {token: 3 for token, text in tokenizer.controls.items() if "reserved" not in text}
    weights |= {token: 0.01 for token, text in tokenizer.controls.items() if "reserved" in text}
    weights |= {token: 30 for text in '"]},' for token in tokenizer.encode(text)}
    weights[tokenizer.control("<|close|>")] = 20
    # xgrammar takes some byte sequences that are not UTF-8 for one character.
    loose = {bytes([lead]) for lead in (0xC0, 0xC1, 0xE0, 0xED, *range(0xF0, 0x100))}
    weights |= {token: 0 for token in range(tokenizer.size) if tokenizer.bytes[token] in loose}
    given = {
        "vocabulary": vocabulary_of(tokenizer),
        "stop_ids": model.output.stop_ids,
        "weights": weights,
        "trials": [
            {"tag": structural_tag(job.grammar, trial.pop("with_reasoning", True))} | trial
            for job, trial in zip(jobs, trials, strict=True)
        ],
    }
    return run_script("sample_grammars.py", given)


def test_random_outputs_parse_into_valid_calls_and_answers(k3):
    cases = []
    for name, schema in SCHEMAS.items():
        wanted = {"type": "json_schema", "json_schema": {"name": "n", "schema": schema}}
        forced = {"tools": [tool("run", schema, strict=True)], "tool_choice": "required"}
        for asked in (forced, {"response_format": wanted}):
            cases += [(name, job_for(k3, asked | switch)) for switch in ({}, OFF)]
    # All share one compiler, as on a worker. Some leave thinking to the worker's own parser.
    trials = [{"samples": 15, "with_reasoning": bool(at % 3)} for at in range(len(cases))]
    results = in_xgrammar(k3, [job for _, job in cases], trials)
    valid = 0
    for (name, job), result in zip(cases, results, strict=True):
        whole = [ids for ids in result["samples"] if ids[-1] in k3.output.stop_ids]
        assert len(whole) > 10, name
        for ids in whole:
            reply = Reply(job)
            turn = Turn(reply.feed(ids) + reply.finish(cut=False))
            assert bool(turn.calls) == job.conversation.forces_call, name
            for text in [made.arguments for made in turn.calls] or [turn.content]:
                jsonschema.validate(json.loads(text), SCHEMAS[name])
            valid += 1
    print(f"\n{valid} sampled replies validate, over {len(SCHEMAS)} schemas")


def test_xgrammar_agrees_with_the_matcher_of_the_quick_tests(k3):
    cases = list(REQUESTS.values())
    for schema, *values in VALUES.values():
        outputs = [[only_calls(call("run", argument("a", *v))) for v in vs] for vs in values]
        cases.append(({"tools": [tool("run", record(a=schema) | TAG, strict=True)]}, *outputs))
    for schema in ODD_SCHEMAS:
        forced = {"tools": [tool("odd", schema)], "tool_choice": "required"}
        cases.append((forced, [only_calls(call("odd"))], []))
    trials = [{"outputs": [xtml(k3.tokenizer, t) for t in good + bad]} for _, good, bad in cases]
    results = in_xgrammar(k3, [job_for(k3, request) for request, _, _ in cases], trials)
    for (request, good, bad), result in zip(cases, results, strict=True):
        assert result["accepted"] == [True] * len(good) + [False] * len(bad), request
