"""Workers that die, stall or refuse."""

import asyncio

import pytest

from gateway.fleet import health
from gateway.fleet.retry_budget import RetryBudget
from tests.support.fleet import metric, until_metric
from tests.support.gateway import calls_of, comparable, events_of, until
from tests.support.matcher import accepts
from tests.support.vocabulary import answer, argument, call, tool
from tests.support.worker import ENGINES, Script, ScriptedWorker

TOOLS = [tool("run", {"type": "object", "properties": {"a": {"type": "string"}}})]
TURN = answer("Hello 🦩 world", "Hm, 思 think.", call("run", argument("a", "x\ny")))
AS_JSON = {"response_format": {"type": "json_object"}}


def says(number):
    return [{"role": "user", "content": f"Question {number}"}]


async def test_a_reply_goes_on_from_any_token_with_no_seam(start_fleet, monkeypatch):
    monkeypatch.setattr(health, "MOST_FAILURE_RATE", 1)
    monkeypatch.setattr(RetryBudget, "spend", lambda _: True)
    gateway = await start_fleet([ScriptedWorker(engine) for engine in ENGINES[:3]])
    request = {"tools": TOOLS, "logprobs": True, "max_tokens": 500}
    gateway.says(TURN)
    wanted = comparable(await gateway.whole(**request))
    for at in range(len(gateway.ids(TURN)) + 1):
        gateway.says(TURN, breaks=[at, 3])
        send = gateway.streamed if at % 2 else gateway.whole
        assert comparable(await send(**request)) == wanted, at
    assert await metric(gateway, "xtml_worker_in_flight") == 0


async def test_the_next_worker_gets_what_is_left_of_the_limit(start_fleet):
    gateway = await start_fleet()
    gateway.says(TURN, breaks=[7], cached=32)
    usage = (await gateway.whole(max_tokens=100))["usage"]
    first, second = sorted(gateway.fleet.requests, key=lambda body: len(body["token_ids"]))
    assert second["token_ids"] == first["token_ids"] + gateway.ids(TURN)[:7]
    assert second["sampling_params"]["max_tokens"] == 93
    assert usage["prompt_tokens"] == len(first["token_ids"])
    assert await metric(gateway, 'failovers.*kind="resume"') == 1


async def test_a_fatal_request_moves_at_most_twice(start_fleet):
    gateway = await start_fleet(5)
    gateway.says(TURN, breaks=[2] * 5)
    assert "error" in events_of((await gateway.post(stream=True)).text)[-1]
    assert len(gateway.fleet.requests) == 3


async def test_killing_two_of_three_workers_under_200_streams_changes_no_reply(start_fleet):
    gateway = await start_fleet()
    text = answer("Hello world " * 12, "the weather is " * 12)
    gateway.says(text)
    wanted = (await gateway.streamed())["choices"]
    resume = asyncio.Event()  # Each attempt pauses after six tokens, however slow the machine is.
    gateway.says(text, pause_at=6, resume=resume, sizes=[3] * 99)
    replies = asyncio.gather(*(gateway.streamed(messages=says(number)) for number in range(200)))
    first, second, last = gateway.fleet.workers
    await until(lambda: first.active + second.active + last.active == 200, 30)
    assert min(first.active, second.active, last.active) > 30
    await gateway.fleet.kill(first)
    await until(lambda: second.active + last.active == 200, 30)
    gateway.says(text)
    await gateway.fleet.kill(second)
    resume.set()
    assert [reply["choices"] for reply in await replies] == [wanted] * 200


async def test_under_a_grammar_a_reply_moves_while_it_thinks(start_fleet):
    gateway = await start_fleet(2)
    text = answer('{"a":1}', "Hm, let me think.")
    gateway.says(text, breaks=[3])
    reply = await gateway.streamed(**AS_JSON)
    assert reply["choices"][0]["message"]["content"] == '{"a":1}'
    resumed = max(gateway.fleet.workers, key=lambda worker: len(worker.prompt))
    assert accepts(resumed.tag, gateway.model.tokenizer, gateway.ids(text)[3:-1])


async def test_inside_constrained_json_it_starts_again_unless_some_was_sent(start_fleet):
    gateway = await start_fleet(2)
    text, inside = answer('{"a":1}'), len(gateway.ids('Hm.⟨/think⟩⟨response⟩{"a'))
    wanted = len(gateway.ids(text))
    gateway.says(text, breaks=[inside])
    reply = await gateway.whole(**AS_JSON)
    assert reply["choices"][0]["message"]["content"] == '{"a":1}'
    assert reply["usage"]["completion_tokens"] == wanted
    assert len({len(body["token_ids"]) for body in gateway.fleet.requests}) == 1

    gateway.says(text, breaks=[inside])
    reply = await gateway.streamed(**AS_JSON)
    assert reply["choices"][0]["message"]["content"] == '{"a":1}'
    assert max(gateway.fleet.workers, key=lambda worker: len(worker.prompt)).tag is None


SHORT = {"type": "object", "properties": {"a": {"type": "string", "maxLength": 3}}}
NAMED = {"type": "function", "function": {"name": "run"}}
CONSTRAINED = {
    "strict": {"tools": [tool("run", SHORT, strict=True)]},
    "required": {"tools": TOOLS, "tool_choice": "required"},
    "named": {"tools": [*TOOLS, tool("other")], "tool_choice": NAMED},
    "one call at most": {"tools": TOOLS, "parallel_tool_calls": False},
}
RUN = call("run", argument("a", "x\ny"))
THOUGHT = "Hm.⟨/think⟩⟨response⟩"


@pytest.mark.parametrize("name", CONSTRAINED)
async def test_a_streamed_call_under_a_grammar_goes_on_from_any_token(
    start_fleet, monkeypatch, name
):
    monkeypatch.setattr(health, "MOST_FAILURE_RATE", 1)
    gateway = await start_fleet(2)
    text = answer("", calls=RUN)
    gateway.says(text)
    wanted = comparable(await gateway.streamed(**CONSTRAINED[name]))
    for at in range(1, len(gateway.ids(text)), 3):
        gateway.says(text, breaks=[at])
        assert comparable(await gateway.streamed(**CONSTRAINED[name])) == wanted, at


@pytest.mark.parametrize(
    ("asked", "text"),
    [
        (CONSTRAINED["strict"], answer("", calls=call("run", argument("a", "too long")))),
        (CONSTRAINED["required"], answer("No call.")),
        (CONSTRAINED["required"], answer("", calls=call("undeclared"))),
        (CONSTRAINED["named"], answer("", calls=call("other"))),
        (AS_JSON, answer("Prose")),
        (AS_JSON, answer("[1]")),
    ],
)
async def test_what_the_grammar_would_have_barred_is_an_error_without_it(start_fleet, asked, text):
    gateway = await start_fleet(2)
    gateway.says(text, breaks=[len(gateway.ids(THOUGHT)) + 1])
    stream = (await gateway.post(stream=True, **asked)).text
    assert events_of(stream)[-1]["error"]["code"] == "invalid_output"
    assert not any(part in stream for part in ('"other"', '"undeclared"', '"arguments":"}"'))
    assert await metric(gateway, "xtml_worker_failures") == 1


def not_strict(schema):
    form = {"name": "a", "schema": schema, "strict": False}
    return {"response_format": {"type": "json_schema", "json_schema": form}}


@pytest.mark.parametrize("is_call", [True, False])
@pytest.mark.parametrize("can_be_checked", [True, False])
async def test_a_schema_that_is_not_strict_is_checked_once_its_grammar_is_gone(
    start_fleet, monkeypatch, is_call, can_be_checked
):
    monkeypatch.setattr(health, "MOST_FAILURE_RATE", 1)
    gateway = await start_fleet(2)
    schema = {"type": "object", "properties": {"a": {"enum": ["one two"]}}}
    if not can_be_checked:
        schema["properties"]["b"] = {"$ref": "#/nowhere"}
    forced = {"tools": [tool("run", schema)], "tool_choice": "required"}
    asked = forced if is_call else not_strict(schema)
    for value in "one two", "one more":
        text = answer("", calls=call("run", argument("a", value)))
        text = text if is_call else answer(f'{{"a": "{value}"}}')
        inside = len(gateway.ids(text[: text.index("one") + 3]))
        for at in len(gateway.ids(THOUGHT)) + 1, inside:
            gateway.says(text, breaks=[at])
            stream = (await gateway.post(stream=True, **asked)).text
            is_refused = can_be_checked and value == "one more"
            assert ("does not satisfy 'enum'" in stream) == is_refused
            assert ('"finish_reason":"' in stream) != is_refused


@pytest.mark.parametrize("name", ["named", "one call at most"])
async def test_without_its_grammar_a_reply_still_has_one_call_at_most(start_fleet, name):
    gateway = await start_fleet(2)
    text = answer("", calls=RUN + call("other", index=2) + call("run", index=3))
    gateway.says(text, breaks=[len(gateway.ids(THOUGHT + "⟨/response⟩⟨tools⟩" + RUN)) - 9])
    (choice,) = (await gateway.streamed(**CONSTRAINED[name]))["choices"]
    assert (calls_of(choice), choice["finish_reason"]) == ([("run", {"a": "x\ny"})], "tool_calls")
    assert await metric(gateway, "call_not_allowed") == 2


@pytest.mark.parametrize("ending", [{"finish": None}, {"finish": None, "reset": True}])
async def test_a_reply_whose_last_token_has_arrived_is_complete_with_one_worker(gateway, ending):
    gateway.says(TURN, **ending)
    assert (await gateway.choice(tools=TOOLS))["finish_reason"] == "tool_calls"
    gateway.says("Hm, let me", **ending)
    limit = len(gateway.ids("Hm, let me"))
    assert (await gateway.choice(max_tokens=limit))["finish_reason"] == "length"


async def test_a_stream_that_stalls_moves(start_fleet):
    gateway = await start_fleet(2, stall_seconds=0.1)
    ids = gateway.ids(answer())
    stalled, rest = Script(ids, pause_at=2), Script(ids[2:])
    scripts = [stalled, rest]
    for worker in gateway.fleet.workers:
        worker.script = lambda _: scripts.pop(0)
    assert (await gateway.whole())["choices"][0]["message"]["content"] == "Hi"
    await until(lambda: any(worker.aborted for worker in gateway.fleet.workers))


async def test_a_failing_worker_is_rested_but_never_the_last(start_fleet):
    gateway = await start_fleet(2, routing="least-loaded")
    bad, good = gateway.fleet.workers
    bad.script = Script(status=500, error="broken")
    for _ in range(40):
        await gateway.whole()
    assert 3 <= len(bad.requests) <= 5
    await gateway.fleet.kill(good)
    bad.script = Script(gateway.ids(answer()))
    await gateway.whole()


@pytest.mark.parametrize("status", [400, 429, 503])
async def test_refusals_and_back_pressure_trip_nothing_and_retries_are_few(start_fleet, status):
    gateway = await start_fleet()
    for worker in gateway.fleet.workers:
        worker.script = Script(status=status, error="no")
    replies = [await gateway.post() for _ in range(40)]
    assert {reply.status_code for reply in replies} == {status}
    assert (status == 400) != ("retry-after" in replies[0].headers)
    assert (
        len(gateway.fleet.requests) == 40
        if status == 400
        else 50 <= len(gateway.fleet.requests) < 70
    )
    await until_metric(gateway, 'state="ready"', 3)
    assert await metric(gateway, "xtml_worker_failures") == 0


async def test_an_engine_crash_loses_none_of_the_requests_that_had_no_token(start_fleet):
    gateway = await start_fleet(2)
    crashing = gateway.fleet.workers[0]
    crashing.script = crash = Script(pause_at=0, error={"message": "engine died", "code": 500})
    replies = asyncio.gather(*(gateway.whole(messages=says(number)) for number in range(90)))
    await until(lambda: len(gateway.fleet.requests) == 90)
    crash.resume.set()
    assert len(await replies) == 90


async def test_back_pressure_in_mid_reply_counts_as_a_move(start_fleet):
    gateway = await start_fleet(5)
    for worker in gateway.fleet.workers:
        worker.script = Script(gateway.ids("Hm"), error={"message": "full", "code": 503})
    assert (await gateway.post()).status_code == 503 and len(gateway.fleet.requests) == 3


@pytest.mark.parametrize(("stall_seconds", "lost_seconds"), [(0.1, 1000), (1000, 0.1)])
async def test_a_request_leaves_a_worker_that_froze_before_its_first_token(
    start_fleet, monkeypatch, stall_seconds, lost_seconds
):
    monkeypatch.setattr("gateway.fleet.worker.READY_CHECK_SECONDS", 0.01)
    monkeypatch.setattr("gateway.fleet.pool.LOST_SECONDS", lost_seconds)
    # Only the failed health checks may move the request, not the limit on any prefill.
    monkeypatch.setattr("gateway.fleet.pool.STALLS_BEFORE_A_TOKEN", 10**6)
    monkeypatch.setattr("gateway.fleet.health.OVERDUE_STALLS", 10**6)
    gateway = await start_fleet(2, stall_seconds=stall_seconds)
    scripts = [Script(pause_at=-1), Script(gateway.ids(answer()), sizes=[99])]
    for worker in gateway.fleet.workers:
        worker.script = lambda _: scripts.pop(0)
    reply = asyncio.create_task(gateway.whole())
    await until(lambda: gateway.fleet.requests)
    await asyncio.sleep(0.3)  # A long prefill on a healthy worker is no failure.
    (frozen,) = [worker for worker in gateway.fleet.workers if worker.requests]
    assert not reply.done()
    frozen.healthy = False
    await until(reply.done)
    assert (await reply)["choices"][0]["message"]["content"] == "Hi"


async def test_a_request_that_kills_workers_before_they_answer_is_not_taken_for_unsent(start_fleet):
    gateway = await start_fleet(5, routing="least-loaded")
    await asyncio.gather(*(gateway.whole(n=5) for _ in range(4)))  # Each has a pooled connection.
    killings = []
    for worker in gateway.fleet.workers:

        def die(_, worker=worker):
            killings.append(asyncio.create_task(gateway.fleet.kill(worker)))
            return Script(pause_at=-1)

        worker.script = die
    assert (await gateway.post()).status_code in (502, 503) and len(killings) == 3
    await asyncio.gather(*killings)


async def test_what_one_engine_cannot_do_goes_to_a_worker_that_can(start_fleet):
    unable = ScriptedWorker("tensorrt_llm")
    able = ScriptedWorker()
    gateway = await start_fleet([unable, able])
    # Routing depends on the workers' ports, so a plain request shows where each key goes first.
    for key in map(str, range(64)):
        await gateway.whole(prompt_cache_key=key)
        served = len(able.requests)
        await gateway.whole(logprobs=True, top_logprobs=2, prompt_cache_key=key)
        assert len(able.requests) == served + 1
        assert await metric(gateway, 'failovers.*kind="retry"') == len(unable.requests)
        if unable.requests and int(key) >= 7:
            break
    assert unable.requests
    assert await metric(gateway, "xtml_worker_failures") == 0
