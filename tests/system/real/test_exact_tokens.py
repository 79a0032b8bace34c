"""Ten-turn tool loops on SmolLM2 at temperature 1, in which each prompt should extend the last."""

import asyncio
from collections import Counter
from itertools import pairwise
from random import Random

import httpx
import pytest

from tests.support.clients import post
from tests.support.gateway import running_gateway
from tests.support.token_clients import CLIENTS
from tests.support.tokenizations import spelled
from tests.support.worker import Script
from tests.system.real.engines import running_vllm
from tests.system.real.weights import hub_model

TURNS = 10
BLOCK = 32  # The worker caches whole blocks of this many tokens.
QUESTION = "Look up one odd fact about the sea after another. Say what to look up in a sentence."
RESULTS = ["Octopuses have three hearts.", "No page matches.", "The deepest trench is 11 km deep."]
SCHEMA = {
    "type": "object",
    "properties": {"query": {"type": "string", "pattern": "^[A-Za-z ]{30,60}$"}},
    "required": ["query"],
    "additionalProperties": False,
}
# SmolLM2's own template shows no tools.
TEMPLATE = """
{%- if tools %}<|im_start|>system{{ "\\nTools: " }}{{ tools | tojson }}<|im_end|>{{ "\\n" }}
{%- endif %}
{%- for m in messages %}<|im_start|>{{ m.role + "\\n" }}{{ m.content or "" }}
{%- for c in m.tool_calls %}<tool_call>{{ "\\n" }}{"name": "{{ c.function.name }}", "arguments": {{
c.function.arguments | tojson }}}{{ "\\n" }}</tool_call>{% endfor %}<|im_end|>{{ "\\n" }}
{%- endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant{{ "\\n" }}{% endif %}"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = hub_model("HuggingFaceTB/SmolLM2-135M-Instruct", tmp_path_factory.mktemp("smollm2"))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


@pytest.fixture(scope="module")
def worker(folder):
    flags = f"--max-model-len 2048 --block-size {BLOCK} --kv-cache-memory-bytes=1500000000"
    with running_vllm(folder, "--served-model-name", "m", *flags.split()) as worker:
        yield worker


async def run_loop(gateway, api):
    """Each turn's sample, and the request for it with its whole history."""
    random = Random(api)
    client = CLIENTS[api](gateway, SCHEMA, f"{api}: {QUESTION}", lambda: random.choice(RESULTS))
    options = {"tool_choice": client.required, "temperature": 1, "top_p": 1, client.limit: 120}
    options |= {"logprobs": True, "top_logprobs": 1}
    one_call = {"parallel_tool_calls": False}
    if api == "messages":
        one_call = {"tool_choice": client.required | {"disable_parallel_tool_use": True}}
    turns = []
    for turn in range(TURNS + 1):  # The last one only shows the prompt that follows the tenth.
        request = client.whole_request()
        sample = await client.step(stream=turn % 2 == 1, **options | one_call)
        spellings = [list(gateway.model.tokenizer.bytes[token]) for token in sample.ids]
        assert [entry["bytes"] for entry in sample.logprobs] == spellings
        turns.append((sample, request, client.calls, client.cached))
    return client, turns


async def fresh_prompt(scripted, path, request):
    """The prompt with every turn encoded from its text."""
    body = request | {"store": False, "return_token_ids": True}
    return (await post(scripted, path, **body)).json()["prompt_token_ids"]


async def cached_tokens(worker, salt, prompts, replies):
    """The tokens that the worker finds in its cache, for these prompts after these replies."""
    cached = 0
    async with httpx.AsyncClient(base_url=worker.url, timeout=600) as http:
        for prompt, reply in zip(prompts, replies, strict=True):
            # This leaves in the cache what generating would. The last id is never computed.
            body = {"prompt": prompt + reply[:-1], "max_tokens": 1, "cache_salt": salt}
            usage = (await http.post("/v1/completions", json=body)).json()["usage"]
            cached += (usage["prompt_tokens_details"] or {}).get("cached_tokens", 0)
    return cached


async def counts_of(gateway, scripted, api):
    tokenizer = gateway.model.tokenizer
    client, turns = await run_loop(gateway, api)
    samples, requests, calls, cached = zip(*turns, strict=True)
    fresh = [await fresh_prompt(scripted, client.path, request) for request in requests]
    counts = Counter({"cached": sum(cached[1:])})
    for at, (sample, following) in enumerate(pairwise(samples)):
        generated = sample.prompt + sample.ids
        text = spelled(tokenizer, generated)
        written = spelled(tokenizer, fresh[at + 1])
        assert spelled(tokenizer, following.prompt) == written
        is_remembered = calls[at] or api == "stored responses"
        if is_remembered and written[: len(text)] == text:
            assert following.prompt[: len(generated)] == generated
            assert cached[at + 1] >= (len(generated) - 1) // BLOCK * BLOCK
            counts["exact"] += 1
            before = fresh[at] + sample.ids
            counts["of which a fresh encoding differs"] += fresh[at + 1][: len(before)] != before
        else:
            counts["rewritten by the template" if is_remembered else "no call"] += 1
            print(f"{api}, turn {at + 1}, sampled {tokenizer.decode(sample.ids)!r}")
    replies = [sample.ids for sample in samples]
    counts["cached if encoded afresh"] = await cached_tokens(gateway.worker, api, fresh, replies)
    counts["prompt tokens"] = sum(len(sample.prompt) for sample in samples[1:])
    counts["prompt tokens if encoded afresh"] = sum(map(len, fresh[1:]))
    return counts


async def test_each_prompt_begins_with_the_last_one_and_its_sampled_ids(folder, worker, start):
    scripted = await start(folder=folder)
    scripted.worker.script = Script(list(scripted.model.output.stop_ids[:1]))
    async with running_gateway(folder, worker) as gateway:
        gateway.http.timeout = 900
        results = await asyncio.gather(*(counts_of(gateway, scripted, api) for api in CLIENTS))
    for api, counts in zip(CLIENTS, results, strict=True):
        print(api, dict(counts))
    assert all(counts["exact"] for counts in results)
    total = sum(results, Counter())
    print("in all", dict(total))
    assert total["of which a fresh encoding differs"]
