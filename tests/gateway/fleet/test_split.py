"""A model that is served by prefill workers and decode workers."""

import asyncio
import logging
import random
import time
from collections import Counter
from contextlib import AsyncExitStack
from functools import partial

import pytest

from gateway.engines.handoff import vllm
from gateway.engines.transport.client import WorkerClient
from gateway.fleet import worker as fleet_worker
from gateway.fleet.retry_budget import RetryBudget
from tests.support.fleet import metric, until_metric
from tests.support.gateway import calls_of, comparable, running_gateway, until
from tests.support.images import image, user, write_seeing_k3
from tests.support.split import (
    SPLIT_ENGINES,
    SplitWorker,
    prompt_in,
    running_split,
    transfer_failure,
)
from tests.support.vocabulary import answer, argument, call, tool
from tests.support.worker import BARE_SERVER_ERROR, Script, ScriptedWorker, logprob_of

TOOLS = [tool("run", {"type": "object", "properties": {"a": {"type": "string"}}}, strict=True)]
TURN = answer("Hello world", "Let me think.", call("run", argument("a", "x")))
LEASE_SECONDS = 30
both_engines = pytest.mark.parametrize("engine", ["vllm", "sglang"])


@pytest.fixture
async def split(k3_folder):
    """Starts a split whose decode workers go on with `TURN` from wherever a prompt stops."""
    async with AsyncExitStack() as stack:

        async def start(*arguments, folder=k3_folder, **options):
            gateway = await stack.enter_async_context(running_split(folder, *arguments, **options))

            def says(text, breaks=(), **script):
                opener = gateway.ids('⟨message role="assistant"⟩⟨think⟩')[-4:]
                gateway.fleet.continue_with(gateway.ids(text), opener, breaks, **script)
                for worker in gateway.prefills:
                    worker.script = Script([0])

            gateway.says = says
            says(TURN)
            return gateway

        yield start


@pytest.fixture
def skip(monkeypatch):
    """Moves the handoffs' clock on by some seconds, as if the gateway had been held up."""
    skipped = []
    for module in (
        "gateway.engines.handoff.vllm",
        "gateway.engines.transport.connections",
        "tests.support.split",
    ):
        monkeypatch.setattr(f"{module}.monotonic", lambda: time.monotonic() + sum(skipped))
    return skipped.append


def asking(number):
    return {"messages": [{"role": "user", "content": f"Question {number}"}]}


async def failures(gateway):
    """Those that count against the prefill workers, and against the decode workers."""
    sides = ("prefill", "decode")
    return [await metric(gateway, f'^xtml_worker_failures.*role="{side}"') for side in sides]


def fail_once(workers, script):
    """Whichever of them is asked first plays this."""
    left = [script]

    def instead_of(usual):
        return lambda body: left.pop() if left else usual(body) if callable(usual) else usual

    for worker in workers:
        worker.script = instead_of(worker.script)


@pytest.mark.parametrize("engine", SPLIT_ENGINES)
async def test_a_reply_is_that_of_one_worker(split, gateway, engine):
    request = {"tools": TOOLS, "logprobs": True, "top_logprobs": 2, "n": 2, "seed": 1}
    gateway.says(TURN, cached=16)
    wanted = comparable(await gateway.whole(**request))

    pair = await split(engine)
    (prefill,), (decode,) = pair.prefills, pair.decodes
    pair.says(TURN, cached=999)  # As the Rust server counts what it was handed.
    prefill.script = Script([0], cached=16)
    assert comparable(await pair.whole(**request)) == wanted
    assert comparable(await pair.streamed(**request)) == wanted
    assert [len(handoff.ages) for handoff in pair.handoffs.values()] == [1] * 4
    assert decode.tag
    if engine == "sglang":  # Its prefill worker samples the first token.
        assert prefill.tag == decode.tag and prefill.requests[-1]["return_logprob"]
        place = {name: decode.requests[-1][f"bootstrap_{name}"] for name in ("host", "port")}
        assert place == {"host": "127.0.0.1", "port": 9001}
    else:
        assert prefill.sampling["max_tokens"] == 1
        assert not prefill.tag and "logprobs" not in prefill.sampling
    await until_metric(pair, "^xtml_worker_in_flight", 0)


@both_engines
async def test_both_sides_get_the_images_the_salt_and_the_adapter(split, engine, tmp_path):
    folder = write_seeing_k3(tmp_path / "k3")
    gateway = await split(engine, 2, folder=folder, api_key=["k"], isolate_caches=True)
    gateway.http.headers["x-api-key"] = "k"
    sides = gateway.prefills[1], gateway.decodes[0]
    for worker in sides:
        worker.adapters = ["sql"]
    for number in range(4):
        await gateway.whole(model="sql", messages=[user(str(number), image())])
    assert not gateway.prefills[0].requests
    for worker in sides:
        body = worker.requests[-1]
        assert worker.images == [image()["image_url"]["url"]]
        assert body.get("lora_path", body.get("model")) == "sql"
        assert body["cache_salt"] == sides[0].requests[-1]["cache_salt"]


@both_engines
async def test_the_answer_after_a_thinking_budget_has_its_own_prefill(split, engine):
    gateway = await split(engine)
    thoughts = Script(gateway.ids("Let me think on and on and on."))
    gateway.decodes[0].queue += [thoughts, Script(gateway.ids(answer("Done", None)))]
    reply = await gateway.whole(thinking_token_budget=3)
    assert reply["usage"]["completion_tokens_details"]["reasoning_tokens"] == 3
    first, second = (handoff.prompt for handoff in gateway.handoffs.values())
    assert second[: len(first) + 3] == first + thoughts.ids[:3]


@both_engines
async def test_each_side_keeps_a_conversation_on_a_rank_of_its_own_choosing(split, engine):
    gateway = await split(engine, 2, 2, ranks=2)
    for number in [*range(24)] * 2:
        await gateway.whole(**asking(number), max_tokens=1)
    sides = []
    for workers in (gateway.prefills, gateway.decodes):
        places = {
            (tuple(prompt_in(body)), worker.url, rank)
            for worker in workers
            for body, rank in zip(worker.requests, worker.routed, strict=True)
        }
        assert len(places) == 24 and len({place[1:] for place in places}) > 2
        sides.append([rank for *_, rank in sorted(places)])
    assert sides[0] != sides[1]


async def test_a_request_counts_on_a_prefill_worker_only_until_it_answers(split):
    gateway = await split(prefill=2)
    held = Script([0], pause_at=0)
    for worker in gateway.prefills:
        worker.script = held
    decoding = gateway.decodes[0].script = Script(gateway.ids(TURN), pause_at=1)
    replies = asyncio.gather(*(gateway.whole() for _ in range(20)))
    await until_metric(gateway, '^xtml_worker_in_flight.*role="prefill"', 20)
    await until(lambda: all(worker.requests for worker in gateway.prefills))  # The load bound.
    held.resume.set()
    await until_metric(gateway, '^xtml_worker_in_flight.*role="prefill"', 0)
    assert await metric(gateway, '^xtml_worker_in_flight.*role="decode"') == 20
    decoding.resume.set()
    await replies


@both_engines
async def test_a_client_that_leaves_during_prefill_stops_every_worker_that_was_asked(split, engine):
    gateway = await split(engine)
    asked = gateway.prefills + gateway.decodes * (engine == "sglang")
    gateway.prefills[0].script = Script([0], pause_at=-1)
    reply = asyncio.create_task(gateway.post())
    await until(lambda: all(worker.active for worker in asked))
    reply.cancel()
    await until(lambda: all(worker.aborted and not worker.active for worker in asked))
    await until_metric(gateway, "^xtml_worker_in_flight", 0)
    assert await failures(gateway) == [0, 0]


@both_engines
async def test_a_failure_counts_against_the_side_that_failed(split, engine):
    gateway = await split(engine, 2, 2)
    wanted = comparable(await gateway.whole())

    fail_once(gateway.prefills, Script(reset=True))
    assert comparable(await gateway.whole()) == wanted
    before = await failures(gateway)
    assert before[1] == 0

    fail_once(gateway.prefills, Script(status=500, error="broken"))
    assert comparable(await gateway.whole()) == wanted
    assert await failures(gateway) == [before[0] + 1, 0]

    gateway.says(TURN, breaks=[5])
    assert comparable(await gateway.whole()) == wanted
    assert await failures(gateway) == [before[0] + 1, 1]


@both_engines
async def test_a_prefill_worker_that_dies_before_the_read_is_the_one_at_fault(split, engine):
    gateway = await split(engine, 2)
    wanted = comparable(await gateway.whole())
    (chosen,) = (worker for worker in gateway.prefills if worker.requests)
    chosen.after_handoff = lambda: setattr(chosen, "healthy", False)
    assert comparable(await gateway.whole()) == wanted
    assert await failures(gateway) == [1, 0]


async def test_a_prefill_worker_is_not_at_fault_once_tokens_have_come(split, capfd):
    gateway = await split("vllm", 1, 2)
    (prefill,) = gateway.prefills
    broken = Script(gateway.ids(TURN)[:5], pause_at=5, reset=True)
    fail_once(gateway.decodes, broken)
    async with gateway.streaming() as reply:
        prefill.healthy = False
        prefill.after_handoff = lambda: setattr(prefill, "healthy", True)
        broken.resume.set()
        assert b"world" in await reply.aread()
    assert await failures(gateway) == [0, 1]
    assert f'"prefill_worker":"{prefill.url}"' in capfd.readouterr().out


@pytest.mark.parametrize("side", ["Prefill", "Decode"])
async def test_a_lone_sglang_pair_tries_a_failed_transfer_again_in_a_new_room(split, side):
    gateway = await split("sglang")
    failing, other = (gateway.prefills + gateway.decodes)[:: 1 if side == "Prefill" else -1]
    failing.queue.append(transfer_failure(side))
    assert calls_of((await gateway.whole(tools=TOOLS))["choices"][0])
    assert len({body["bootstrap_room"] for body in failing.requests}) == 2
    await until(lambda: other.aborted and not other.active)


@both_engines
async def test_a_refusal_from_either_side_is_the_clients(split, engine):
    gateway = await split(engine, 2, 2)
    for workers in (gateway.decodes, gateway.prefills):
        gateway.says(TURN)
        for worker in workers:
            worker.script = Script(status=400, error="no such thing")
        assert "no such thing" in (await gateway.refusal())["message"]
    assert await failures(gateway) == [0, 0]


async def test_nothing_is_prefilled_for_a_request_that_no_decode_worker_can_serve(split):
    gateway = await split("vllm-rust")
    assert (await gateway.refusal(logit_bias={"1": 1}))["param"] == "logit_bias"
    assert not gateway.prefills[0].requests


async def test_a_prompt_is_scored_by_a_vllm_prefill_worker_and_not_by_sglang(split):
    request = {"prompt": [5, 6, 7], "echo": True, "logprobs": 1, "max_tokens": 0}
    gateway = await split("vllm")
    (choice,) = (await gateway.http.post("/v1/completions", json=request)).json()["choices"]
    assert choice["logprobs"]["token_logprobs"] == [None, logprob_of(6), logprob_of(7)]
    assert not gateway.handoffs and not gateway.decodes[0].requests

    gateway = await split("sglang")
    response = await gateway.http.post("/v1/completions", json=request)
    assert response.status_code == 400 and "one side of a split" in response.text


@both_engines
async def test_a_clients_own_grammar_and_masks_reach_the_workers_that_sample(split, engine):
    gateway = await split(engine)
    gateway.says(answer("aa", "Hm."))
    await gateway.whole(structured_outputs={"regex": "a+"})
    samplers = gateway.decodes + gateway.prefills * (engine == "sglang")
    assert all("a+" in str(worker.tag) for worker in samplers)
    gateway.decodes[0].script = Script([5])
    await gateway.http.post("/v1/completions", json={"prompt": "Hi", "allowed_token_ids": [5]})
    for worker in samplers:
        assert {"allowed_token_ids", "logit_bias"} & worker.sampling.keys()


async def test_a_clients_own_handoff_is_refused_on_every_api(split):
    gateway = await split()
    bodies = {
        "chat/completions": asking(0),
        "completions": {"prompt": "Hi"},
        "responses": {"input": "Hi"},
        "messages": asking(0) | {"max_tokens": 5},
    }
    for path, body in bodies.items():
        own = {"kv_transfer_params": {"do_remote_prefill": True}}
        response = await gateway.http.post(f"/v1/{path}", json=body | own)
        assert response.status_code == 400 and "kv_transfer_params" in response.text
    assert not gateway.fleet.requests


async def test_the_two_sides_share_a_replys_failovers(split):
    gateway = await split("vllm", 4, 4)
    fail_once(gateway.prefills, Script(status=500, error="broken"))
    for worker in gateway.decodes:
        worker.script = Script(status=500, error="broken")
    assert (await gateway.post()).status_code == 502
    assert await failures(gateway) == [1, 2]


async def test_a_handoff_is_not_sent_again_on_a_new_connection(split):
    gateway = await split()
    wanted = comparable(await gateway.whole())
    gateway.decodes[0].drop_next = 1
    assert comparable(await gateway.whole()) == wanted
    assert [len(handoff.ages) for handoff in gateway.handoffs.values()] == [1, 0, 1]


async def test_a_handoff_that_lay_unread_while_the_gateway_was_held_up_is_dropped(split, skip):
    gateway = await split()
    delays = [0, 11]
    gateway.prefills[0].after_handoff = lambda: skip(delays.pop())
    await gateway.whole()
    assert [len(handoff.ages) for handoff in gateway.handoffs.values()] == [0, 1]
    assert await failures(gateway) == [0, 0]


async def test_a_long_prefill_does_not_age_its_handoff(split, skip, monkeypatch):
    monkeypatch.setattr(vllm, "_TICKS", 100_000)
    gateway = await split()
    held = gateway.prefills[0].script = Script([0], pause_at=0)
    reply = asyncio.create_task(gateway.whole())
    await until(lambda: gateway.prefills[0].active)
    skip(100)
    for _ in range(3):  # For two ticks.
        await asyncio.sleep(0.001)
    held.resume.set()
    await reply
    assert len(gateway.handoffs) == 1


async def test_a_reply_is_not_taken_from_a_worker_that_accepts_its_handoff_late(split, monkeypatch):
    gateway = await split()

    def frozen(_):
        monkeypatch.setattr(vllm, "ACCEPT_SECONDS", 25)
        return Script(gateway.ids(answer("Wrong")), pause_at=-1)

    monkeypatch.setattr(vllm, "ACCEPT_SECONDS", 0.2)
    gateway.decodes[0].queue.append(frozen)
    assert (await gateway.whole())["choices"][0]["message"]["content"] == "Hello world"
    await until(lambda: gateway.decodes[0].aborted)


async def test_a_silent_prefill_worker_is_ejected_and_its_decode_workers_are_not(split):
    gateway = await split("vllm", 2, 2, stall_seconds=1)
    gateway.prefills[0].script = Script([0], pause_at=-1)
    await asyncio.gather(*(gateway.whole(**asking(number)) for number in range(16)))
    assert await metric(gateway, '^xtml_worker_state.*role="prefill".*"tripped"') == 1
    assert await metric(gateway, '^xtml_worker_state.*role="decode".*"ready"') == 2
    assert (await failures(gateway))[1] == 0


async def test_an_ejected_sglang_worker_comes_back_without_a_partner(split):
    gateway = await split("sglang", 1, 2, stall_seconds=2)
    gateway.decodes[0].script = Script(status=500, error="broken")
    gateway.decodes[0].generates = False
    await asyncio.gather(*(gateway.post(**asking(number)) for number in range(24)))
    await until_metric(gateway, '^xtml_worker_state.*"tripped"', 1)
    gateway.decodes[0].generates = True
    await until_metric(gateway, '^xtml_worker_state.*"tripped"', 0)


async def test_a_prefill_worker_with_no_connector_is_named(split):
    gateway = await split()
    gateway.prefills[0].has_connector = False
    assert "--kv-transfer-config" in (await gateway.refusal(502))["message"]
    assert not gateway.decodes[0].requests


async def test_with_no_prefill_worker_the_model_is_not_ready(split, monkeypatch):
    monkeypatch.setattr(fleet_worker, "READY_CHECK_SECONDS", 0.02)
    gateway = await split()
    await gateway.fleet.kill(gateway.prefills[0])
    await gateway.until_ready(503)
    await gateway.refusal(503)
    assert not gateway.decodes[0].requests


async def test_workers_are_paired_only_with_their_own_engine(split):
    gateway = await split("vllm", ["vllm", "sglang"], ["vllm-rust", "sglang"])
    await asyncio.gather(*(gateway.whole(**asking(number)) for number in range(20)))
    for prefill, decode in zip(gateway.prefills, gateway.decodes, strict=True):
        assert len(prefill.requests) == len(decode.requests) > 0
    await gateway.fleet.kill(gateway.prefills[1])
    await asyncio.gather(*(gateway.whole(**asking(number)) for number in range(20)))


@pytest.mark.parametrize(
    ("engine", "mode", "option", "advice"),
    [
        ("sglang", "prefill", None, "--prefill-backend"),
        ("sglang", "decode", None, "--prefill-backend"),
        ("sglang", "prefill", "backend", "--disaggregation-mode decode"),
        ("sglang", "null", "prefill_backend", "--disaggregation-mode prefill"),
        ("tensorrt_llm", "", "prefill_backend", "only on vLLM and SGLang"),
    ],
)
async def test_a_worker_in_the_wrong_role_is_reported_and_not_used(
    k3_folder, caplog, engine, mode, option, advice
):
    wrong = SplitWorker(engine, mode, {})
    async with wrong.running(), ScriptedWorker().running() as other:
        sides = {"backend": [other.url], "prefill_backend": [other.url]} if option else {}
        sides[option or "backend"] = [wrong.url]
        with caplog.at_level(logging.WARNING):
            async with running_gateway(k3_folder, wrong, wait=False, **sides) as gateway:
                await gateway.refusal(503)
    assert f"{wrong.url} cannot be used" in caplog.text and advice in caplog.text
    assert not wrong.requests and not other.requests


@both_engines
async def test_under_random_failures_no_handoff_is_late_or_repeated(
    split, engine, skip, monkeypatch
):
    """`running_split` checks that each was sent at most once, and with its own prompt."""
    monkeypatch.setattr(RetryBudget, "spend", lambda _: True)
    gateway = await split(engine, 3, 3, max_failovers=4)
    request = {"tools": TOOLS, "logprobs": True}
    (wanted,), _ = comparable(await gateway.whole(**request))
    chance = random.Random(engine)
    faults = Counter()

    def maybe_hold_up(when):
        if engine == "vllm" and chance.random() < 0.1:  # SGLang's handoff has no lease.
            faults[when] += 1
            skip(chance.uniform(5, 60))

    def unreliable(worker, usual):
        def play(body):
            script = usual(body) if callable(usual) else usual
            if chance.random() > 0.25:
                return script
            options = {
                "status": Script(status=500, error="broken"),
                "busy": Script(status=503, error="full"),
                "reset": Script(script.ids[: chance.randrange(len(script.ids))], reset=True),
                "transfer": transfer_failure(worker.role.title())
                if engine == "sglang"
                else Script(error=BARE_SERVER_ERROR, reset=worker.role == "prefill"),
            }
            name = chance.choice(list(options))
            faults[worker.role, name] += 1
            return options[name]

        return play

    for worker in gateway.fleet.workers:
        worker.script = unreliable(worker, worker.script)
        worker.after_handoff = partial(maybe_hold_up, "reading")
    post = WorkerClient.post

    def post_slowly(*arguments):
        maybe_hold_up("connecting")
        return post(*arguments)

    monkeypatch.setattr(WorkerClient, "post", post_slowly)
    statuses = Counter()
    for number in range(70):
        gateway.decodes[number % 3].drop_next = int(number % 10 == 0)
        response = await gateway.post(**request, **asking(number))
        statuses[response.status_code] += 1
        if response.is_success:
            assert comparable(response.json())[0] == [wanted]

    ages = [age for handoff in gateway.handoffs.values() for age in handoff.ages]
    print(
        f"{faults.total()} faults, {len(ages)} handoffs, the oldest {max(ages):.1f} s, {statuses}"
    )
    assert statuses[200] > 55 and statuses.keys() <= {200, 502, 503} and len(faults) >= 7
    assert max(ages) < LEASE_SECONDS / 2
    await until_metric(gateway, "^xtml_worker_in_flight", 0)
    await until(lambda: not any(worker.active for worker in gateway.fleet.workers))
