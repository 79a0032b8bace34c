"""Kimi K3's vocabulary on real vLLM and SGLang, with random weights, through the gateway."""

import asyncio
import json
from contextlib import AsyncExitStack
from functools import partial

import jsonschema
import pytest

from gateway.engines.token_stream import TokenStream
from gateway.errors import WorkerError
from tests.support.attempts import attempt, finished, ids_of
from tests.support.gateway import calls_of, load_model
from tests.support.vocabulary import tool
from tests.system.real.engines import (
    K3,
    check,
    running_sglang,
    running_vllm,
    running_vllm_rust,
    until_loads,
    write_random_model,
)
from tests.system.real.schemas import SCHEMAS

OFF = {"thinking": {"type": "disabled"}}
SLOTS = 8
ENDLESS = {"limit": 8000, "options": {"ignore_eos": True}}
# xgrammar 0.2.1 ignores a rule of these schemas, cannot compile them, or runs to the limit in them.
BEYOND_OLD_XGRAMMAR = ("multiple", "number range", "odd keys")
VLLM_QUEUE = f"--scheduling-policy priority --max-num-seqs {SLOTS}"
SGLANG_QUEUE = f"--enable-priority-scheduling --max-running-requests {SLOTS}"
WORKERS = {
    "python-generate": (running_vllm, "--enable-scale-out"),
    "python-generate+reasoning-parser": (
        running_vllm,
        "--enable-scale-out --reasoning-parser kimi_k3",
    ),
    "python-completions": (running_vllm, VLLM_QUEUE),
    "python-completions+reasoning-parser": (running_vllm, "--reasoning-parser kimi_k3"),
    "rust-completions": (running_vllm_rust, VLLM_QUEUE),
    "rust-completions+reasoning-parser": (running_vllm_rust, "--reasoning-parser kimi_k3"),
    "sglang-1.0.1": (running_sglang, f"{SGLANG_QUEUE} --incremental-streaming-output"),
    "sglang-0.5.17": (partial(running_sglang, release="0.5.17"), SGLANG_QUEUE),
}


@pytest.fixture(scope="module", params=WORKERS)
def worker(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("random-k3")
    write_random_model(folder, load_model(K3))
    running, flags = WORKERS[request.param]
    with running(folder, *flags.split()) as worker:
        worker.kind = request.param
        worker.has_priorities = "priority" in flags
        worker.defers_grammars = worker.kind.endswith("completions+reasoning-parser")
        yield worker


def brief(gateway):
    """Random weights never end a string by themselves, so favour the tokens that do."""
    tokenizer = gateway.model.tokenizer
    bias = {token: 10 for text in ('"', "]", "}", ",") for token in tokenizer.encode(text)}
    bias[tokenizer.control("<|close|>")] = 10
    if gateway.worker.kind == "sglang-0.5.17":  # Its xgrammar puts no limit on whitespace.
        bias |= {n: -20 for n in range(tokenizer.size) if tokenizer.bytes[n].isspace()}
    return {"logit_bias": bias, "max_tokens": 1500, "temperature": 1, "top_p": 1}


def requests_for(schema):
    named = {"type": "function", "function": {"name": "run"}}
    wanted = {"type": "json_schema", "json_schema": {"name": "n", "schema": schema}}
    return {
        "required": {"tools": [tool("run", schema)], "tool_choice": "required"},
        "named": {"tools": [tool("other"), tool("run", schema)], "tool_choice": named},
        "strict": {"tools": [tool("run", schema, strict=True)], "parallel_tool_calls": False},
        "format": {"response_format": wanted},
    }


async def test_constrained_replies_validate(gateway, worker):
    if worker.defers_grammars:
        pytest.skip("this worker waits for the end of thinking, which random weights never write")
    room, options, tokenizer = asyncio.Semaphore(16), brief(gateway), gateway.model.tokenizer

    async def validate(seed, name, kind, request):
        request = request | options | (OFF if (seed + seed // 4) % 2 else {})
        if kind == "strict":  # A call is optional there, so favour it.
            request["logit_bias"] = request["logit_bias"] | {tokenizer.control("<|open|>"): 11}
        for again in range(30):
            async with room:
                send = gateway.streamed if seed % 3 else gateway.whole
                try:
                    (choice,) = (await send(seed=seed + 1000 * again, **request))["choices"]
                except AssertionError as error:
                    # xgrammar's ipv4 allows leading zeros, and the gateway refuses such a reply.
                    if name == "formats" and "does not satisfy" in str(error):
                        continue
                    raise
            if choice["finish_reason"] == "tool_calls" or kind != "strict":
                break
        assert choice["finish_reason"] == ("stop" if kind == "format" else "tool_calls"), (
            name,
            kind,
        )
        values = [arguments for _, arguments in calls_of(choice)]
        for value in values or [json.loads(choice["message"]["content"])]:
            jsonschema.validate(value, SCHEMAS[name])
        assert len(values) <= 1 or kind == "required"

    ignored = BEYOND_OLD_XGRAMMAR if worker.kind == "sglang-0.5.17" else ()
    names = [name for name in SCHEMAS if name not in ignored]
    cases = [(name, *asked) for name in names for asked in requests_for(SCHEMAS[name]).items()]
    async with asyncio.TaskGroup() as group:
        for seed, case in enumerate(cases):
            group.create_task(validate(seed, *case))
    print(f"\n{worker.kind}: {len(cases)} replies validate, over {len(names)} schemas")


async def test_a_grammar_holds_or_is_refused_under_any_reasoning_parser(gateway, worker):
    request = requests_for(SCHEMAS["enum"])["named"] | brief(gateway)
    if not worker.defers_grammars:
        assert calls_of((await gateway.whole(**request))["choices"][0])
        return
    assert "--enable-scale-out" in (await gateway.refusal(**request, **OFF))["message"]
    # Lead the random weights to the end of thinking, where the worker starts the grammar.
    request["logit_bias"] = dict.fromkeys(gateway.ids("⟨/think⟩"), 30)
    choices = (await gateway.whole(**request, n=8, seed=1))["choices"]
    called = [calls_of(choice) for choice in choices if choice["finish_reason"] == "tool_calls"]
    assert called
    for ((_, arguments),) in called:
        jsonschema.validate(arguments, SCHEMAS["enum"])


async def test_logprobs_and_choices(gateway):
    request = {"n": 3, "seed": 7, "max_tokens": 12, "logprobs": True, "top_logprobs": 3, **OFF}
    for reply in (await gateway.whole(**request), await gateway.streamed(**request)):
        assert reply["usage"]["completion_tokens"] == 36
        assert len({choice["message"]["content"] for choice in reply["choices"]}) == 3
        for choice in reply["choices"]:
            entries = choice["logprobs"]["content"]
            data = b"".join(bytes(entry["bytes"]) for entry in entries)
            assert data.decode(errors="replace") == choice["message"]["content"]
            assert all(len(e["top_logprobs"]) == 3 and e["logprob"] < 0 for e in entries)


async def test_a_repeated_prompt_reports_cached_tokens(gateway, worker):
    request = {"messages": [{"role": "user", "content": "cache me " * 500}], "max_tokens": 2}
    first, second = [(await gateway.whole(**request))["usage"] for _ in range(2)]
    cached = [usage["prompt_tokens_details"]["cached_tokens"] for usage in (first, second)]
    assert cached[0] < 200 and cached[1] > 0.8 * second["prompt_tokens"]
    if "completions" not in worker.kind:
        stopped = await gateway.whole(**request | OFF | {"max_tokens": 4000, "stop": "e"})
        stopped = await gateway.whole(**request | OFF | {"max_tokens": 4000, "stop": "e"})
        assert stopped["usage"]["prompt_tokens_details"]["cached_tokens"] > 800


async def test_the_worker_stops_when_the_client_leaves(gateway, engine):
    await until_loads(engine, [0])
    async with gateway.streaming(max_tokens=7000, ignore_eos=True):
        await until_loads(engine, [1])
    async with asyncio.timeout(15):  # No worker here could finish the reply in that time.
        await until_loads(engine, [0])


def test_check_finds_only_what_the_flags_explain(worker):
    status, report = check(K3, worker, "--max-images", "0", "--api-key", "k", "--isolate-caches")
    grammar = "deferred (!)" if worker.defers_grammars else "enforced"
    abort = "by closing" if "completions" in worker.kind else "by id"
    assert f"matches {grammar} reported {abort}" in report
    assert status == worker.defers_grammars


async def test_limits_and_refusals(gateway):
    await gateway.whole(max_tokens=10**6, logit_bias={gateway.model.output.stop_ids[0]: 100})
    error = await gateway.refusal(messages=[{"role": "user", "content": "a b " * 5000}])
    assert error["code"] == "context_length_exceeded"


async def test_routing_only_equal_salts_share_a_prefix(engine):
    cached = []
    for salt in ("a", "a", "b/@" * 99, None, ""):
        stream, _ = await finished(engine, ids=[*range(1000, 1600)], limit=1, cache_salt=salt)
        cached.append(stream.cached_tokens)
    assert cached[1] > 400 and not any([cached[0], *cached[2:]])


async def test_routing_a_priority_is_taken_under_any_policy(engine):
    for priority in (3, -3, 10**30):
        headers = {"traceparent": f"00-{'1' * 32}-{'2' * 16}-01"}
        assert await ids_of(engine, limit=2, priority=priority, rank=0, headers=headers)


async def test_routing_loads_count_the_queue_and_a_higher_priority_leaves_it_first(engine, worker):
    assert engine.ranks == 1
    if worker.kind.startswith("python"):
        assert "name[]" in engine._metrics_path
    await until_loads(engine, [0])
    async with AsyncExitStack() as stack:
        for _ in range(SLOTS - 1):
            await stack.enter_async_context(TokenStream(engine, attempt(priority=9, **ENDLESS)))
        await until_loads(engine, [SLOTS - 1])
        if not worker.has_priorities:
            return
        order = []

        async def queue(priority):
            await ids_of(engine, limit=4, priority=priority)
            order.append(priority)

        async with (
            asyncio.TaskGroup() as group,
            TokenStream(engine, attempt(priority=9, **ENDLESS)),
        ):
            await until_loads(engine, [SLOTS])
            for place, priority in enumerate((-1, 0, 5), 1):
                group.create_task(queue(priority))
                await until_loads(engine, [SLOTS + place])
        assert order == [5, 0, -1]


async def test_routing_a_rank_that_is_gone_is_the_workers_fault(engine):
    engine.ranks = 2
    assert await ids_of(engine, limit=1, rank=0)
    with pytest.raises(WorkerError, match=r"out of range|engine-core error"):
        await ids_of(engine, limit=1, rank=1)


async def test_at_the_thinking_budget_the_model_answers_under_its_grammar(gateway):
    options = brief(gateway)
    del options["logit_bias"][gateway.model.tokenizer.control("<|close|>")]  # So it thinks on.
    for kind in ("named", "format"):
        request = requests_for(SCHEMAS["enum"])[kind] | options | {"thinking_token_budget": 20}
        for reply in (await gateway.whole(**request), await gateway.streamed(**request)):
            assert reply["usage"]["completion_tokens_details"]["reasoning_tokens"] == 20
            (choice,) = reply["choices"]
            values = [arguments for _, arguments in calls_of(choice)]
            (value,) = values or [json.loads(choice["message"]["content"])]
            jsonschema.validate(value, SCHEMAS["enum"])
