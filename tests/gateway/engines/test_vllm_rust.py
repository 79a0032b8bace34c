"""What vLLM's Rust server needs that its Python server does not."""

import pytest

from tests.support.fleet import metric, running_fleet
from tests.support.images import image, user, write_seeing_k3
from tests.support.vocabulary import answer, tool
from tests.support.worker import BARE_SERVER_ERROR, RUST_ENGINES, Script, ScriptedWorker

JSON = {"response_format": {"type": "json_object"}}
FAILURES = "^xtml_worker_failures_total"


@pytest.mark.parametrize("version", ["0.32.0", "0.33.0"])
@pytest.mark.parametrize("engine", RUST_ENGINES)
async def test_a_chat_is_served_with_its_logprobs(start, engine, version):
    gateway = await start(ScriptedWorker(engine, version=version))
    gateway.says(answer("Hello"))
    choice = await gateway.choice(logprobs=True)
    assert [entry["token"] for entry in choice["logprobs"]["content"]] == ["Hello"]
    assert gateway.worker.sampling["top_k"] == 0


async def test_a_reply_that_a_stop_string_ends_has_its_cached_tokens(start):
    gateway = await start(ScriptedWorker("vllm-rust"))
    ids = gateway.ids(answer("Hello"))
    gateway.worker.script = Script(ids, cached=3, pause_at=len(ids) - 1)
    usage = (await gateway.whole(stop="ell"))["usage"]
    assert usage["prompt_tokens_details"]["cached_tokens"] == 3


async def test_a_reply_that_spends_its_thinking_budget_has_its_cached_tokens(start):
    gateway = await start(ScriptedWorker("vllm-rust"))
    thought = gateway.model.tokenizer.encode("One, two, three, four, five, six")
    scripts = [Script(thought, cached=3, pause_at=len(thought) - 1), Script(thought[:1])]
    gateway.worker.script = lambda _: scripts.pop(0)
    usage = (await gateway.whole(thinking_token_budget=2))["usage"]
    assert not scripts and usage["prompt_tokens_details"]["cached_tokens"] == 3


@pytest.mark.parametrize(
    ("error", "status"),
    [
        ({"message": "Invalid structured outputs", "type": "BadRequestError", "code": 400}, 400),
        ({"message": "no", "type": "invalid_request_error", "code": "invalid_request_error"}, 400),
        (BARE_SERVER_ERROR, 502),
        ({"message": "Internal server error", "type": "InternalServerError", "code": 500}, 502),
    ],
)
async def test_a_bad_grammar_is_the_requests_fault_and_a_failure_the_workers(start, error, status):
    gateway = await start(ScriptedWorker("vllm-rust"))
    gateway.worker.script = Script(error=error)
    await gateway.refusal(status, **JSON)
    assert gateway.worker.tag
    assert await metric(gateway, FAILURES) == (0 if status == 400 else 2)


@pytest.mark.parametrize("version", ["0.32.0", "0.1.dev1"])
@pytest.mark.parametrize("engine", RUST_ENGINES)
async def test_a_release_without_grammars_refuses_those_that_must_hold(start, engine, version):
    gateway = await start(ScriptedWorker(engine, version=version))
    error = await gateway.refusal(**JSON)
    assert error["code"] == "worker_unable" and "vLLM 0.33 or later" in error["message"]
    await gateway.whole(tools=[tool()], tool_choice="none")
    assert not gateway.worker.tag and await metric(gateway, FAILURES) == 0


async def test_what_it_cannot_serve_goes_to_a_worker_that_can(k3_folder):
    rust = ScriptedWorker("vllm-rust", version="0.32.0")
    python = ScriptedWorker()
    async with running_fleet(k3_folder, [rust, python]) as gateway:
        python.script = Script(gateway.ids(answer("{}")))
        for number, request in enumerate([JSON, {"logit_bias": {"5": 1}}] * 4):
            await gateway.whole(messages=[{"role": "user", "content": f"{number}"}], **request)
        assert len(python.requests) == 8 and await metric(gateway, FAILURES) == 0


async def test_only_its_completions_route_takes_a_logit_bias(start):
    generate, completions = [await start(ScriptedWorker(engine)) for engine in RUST_ENGINES]
    assert (await generate.refusal(logit_bias={"5": 1}))["param"] == "logit_bias"
    await completions.whole(logit_bias={"5": 1})
    assert completions.worker.sampling["logit_bias"] == {"5": 1}


async def test_a_reasoning_parser_that_holds_grammars_back_is_noticed(start):
    worker = ScriptedWorker("vllm-rust-completions")
    worker.has_reasoning_parser = True
    gateway = await start(worker)
    error = await gateway.refusal(**JSON, thinking={"type": "disabled"})
    assert "--reasoning-parser" in error["message"]


async def test_an_image_is_marked_by_its_control_token(start, tmp_path):
    gateway = await start(ScriptedWorker("vllm-rust"), write_seeing_k3(tmp_path))
    request = {"messages": [user(image())]}
    await gateway.whole(**request)
    assert gateway.worker.prompt.count(gateway.model.tokenizer.control("<|media_pad|>")) == 1
    assert len(gateway.worker.images) == 1

    refusal = "failed to resolve content_parts: multimodal input is not supported by this renderer"
    gateway.worker.queue.append(Script(status=400, error={"message": refusal}))
    assert (await gateway.post(**request)).status_code == 503
    assert (await gateway.refusal(**request))["code"] == "invalid_image"
