"""How many tokens a worker is asked to put in each message."""

import asyncio
import random
import time

import pytest
from pydantic import ValidationError

from gateway.config.settings import ServerSettings
from gateway.fleet import health, stream_interval
from gateway.fleet.retry_budget import RetryBudget
from gateway.fleet.stream_interval import LoopLoad, StreamIntervals
from tests.support.fleet import metric
from tests.support.gateway import comparable, until
from tests.support.vocabulary import answer, argument, call, tool
from tests.support.worker import Script, ScriptedWorker

WORDS = ["the", "weather", "is", "Hello", "world", "🦩", "思", "a", "b", ".", "\n"]


class Clocks:
    """The time and the loop's CPU time, which move only when a test says so."""

    def __init__(self, monkeypatch):
        self.now = self.cpu = 0.0
        monkeypatch.setattr(stream_interval, "monotonic", lambda: self.now)
        monkeypatch.setattr(stream_interval, "thread_time", lambda: self.cpu)

    def run(self, intervals, streams, rate, cost):
        """A second in which streams get their tokens one at a time."""
        for _ in range(streams * rate):
            intervals.gaps.count(1 / rate, 1)
        self.now += 1
        self.cpu += streams * rate * cost
        intervals.for_unstreamed(False, None)


@pytest.fixture
def clocks(monkeypatch):
    return Clocks(monkeypatch)


def open_streams(intervals, count):
    chosen = []
    for _ in range(count):
        chosen.append(intervals.for_streamed())
        intervals.opened(chosen[-1], streamed=True)
    return chosen


def test_a_burst_is_batched_before_anything_is_measured(clocks):
    intervals = StreamIntervals("auto", LoopLoad())
    chosen = open_streams(intervals, 2000)
    assert set(chosen[:170]) == {1} and set(chosen[180:]) == {10}
    for interval in chosen[100:]:
        intervals.closed(interval, streamed=True)
    assert intervals.for_streamed() == 1


def test_under_steady_load_the_loop_stays_about_half_busy(clocks):
    intervals = StreamIntervals("auto", LoopLoad())
    chosen = open_streams(intervals, 1000)
    for _ in range(3000):
        intervals.closed(chosen.pop(0), streamed=True)
        chosen += open_streams(intervals, 1)
    assert 0.3 < sum(50 * 45e-6 / interval for interval in chosen) < 0.5 and min(chosen) > 1


@pytest.mark.parametrize(
    ("rate", "cost", "singly", "longest"),
    [(50, 10e-6, 800, 10), (50, 80e-6, 100, 10), (20, 40e-6, 500, 4), (100, 20e-6, 200, 16)],
)
def test_the_measured_speed_and_cost_decide(clocks, rate, cost, singly, longest):
    intervals = StreamIntervals("auto", LoopLoad())
    chosen = open_streams(intervals, 60)
    for _ in range(4):
        clocks.run(intervals, 60, rate, cost)
    chosen += open_streams(intervals, 1000)
    assert chosen.count(1) == pytest.approx(singly, abs=2) and chosen[-1] == longest


def test_a_moment_of_other_work_is_not_taken_for_the_cost_of_messages(clocks):
    intervals = StreamIntervals("auto", LoopLoad())
    open_streams(intervals, 150)
    clocks.run(intervals, 150, 50, 90e-6)
    assert intervals.for_streamed() == 1


def test_catching_up_after_a_delay_is_not_taken_for_a_faster_worker(clocks):
    intervals = StreamIntervals("auto", LoopLoad())
    open_streams(intervals, 2000)
    chosen = []
    for rate in (80, 50, 75, 75, 75, 75, 30):
        clocks.run(intervals, 100, rate, 45e-6)
        chosen.append(intervals.for_streamed())
    # A higher speed counts once it has lasted, and a lower one at once.
    assert chosen == [10, 10, 10, 10, 10, 15, 6]


def test_models_share_the_loop_and_keep_their_own_speeds(clocks):
    load = LoopLoad()
    slow, busy = StreamIntervals("auto", load), StreamIntervals("auto", load)
    clocks.run(slow, 1, 10, 0)
    open_streams(busy, 500)
    assert (slow.for_streamed(), busy.for_streamed()) == (2, 10)


def test_an_idle_workers_speed_is_not_trusted_in_a_burst(clocks):
    intervals = StreamIntervals("auto", LoopLoad())
    clocks.run(intervals, 1, 200, 0)
    assert max(open_streams(intervals, 500)) == 10


def test_an_unstreamed_reply_comes_in_messages_of_about_five_seconds(clocks):
    intervals = StreamIntervals(1, LoopLoad())
    assert intervals.for_unstreamed(False, 120) == 16
    clocks.run(intervals, 1, 40, 0)
    assert intervals.for_unstreamed(False, 120) == 200
    assert intervals.for_unstreamed(False, 5) == 11
    assert intervals.for_unstreamed(True, 120) == 4
    clocks.run(intervals, 1, 2, 0)
    assert intervals.for_unstreamed(False, 120) == 10


def test_the_option_is_auto_or_a_number():
    for given, meant in [(" Auto ", "auto"), ("8", 8), (128, 128)]:
        assert ServerSettings(stream_interval=given).stream_interval == meant
    for wrong in (0, "129", "200ms", 1.5, True, ""):
        with pytest.raises(ValidationError, match="give auto, or a number of tokens"):
            ServerSettings(stream_interval=wrong)


@pytest.mark.parametrize(
    ("engine", "version", "info", "is_asked"),
    [
        ("vllm", None, {}, True),
        ("vllm-completions", None, {}, True),
        ("vllm-rust", None, {}, True),
        ("vllm", "0.24.0", {}, False),
        ("sglang", "0.5.17", {}, True),
        ("sglang", "0.5.17", {"speculative_algorithm": "EAGLE"}, False),
        ("sglang", "1.0.1", {"speculative_algorithm": "EAGLE"}, True),
        ("tensorrt_llm", None, {}, False),
    ],
)
async def test_only_a_worker_that_takes_an_interval_is_asked_for_one(
    start_fleet, engine, version, info, is_asked
):
    worker = ScriptedWorker(engine, version=version)
    worker.server_info = info
    gateway = await start_fleet([worker])
    await gateway.whole()
    assert worker.sampling.get("stream_interval") == (16 if is_asked else None)
    await gateway.streamed()
    assert "stream_interval" not in worker.sampling


async def test_a_worker_holds_little_back_where_the_gateway_may_stop_it(start_fleet, monkeypatch):
    monkeypatch.setattr(stream_interval, "MEASURE_SECONDS", 1000)
    gateway = await start_fleet(1)
    for fields, interval in [
        ({"stop": "never"}, 5),
        ({"thinking_token_budget": 1000}, 5),
        ({"bad_words": ["never said"]}, 5),
        ({"stop_token_ids": [7], "response_format": {"type": "json_object"}}, 5),
        ({"stop_token_ids": [7]}, 16),  # With no grammar, the worker is told of them.
    ]:
        await gateway.post(**fields)
        assert gateway.worker.sampling["stream_interval"] == interval, fields


async def test_streams_get_longer_intervals_only_while_many_are_open(start_fleet, monkeypatch):
    monkeypatch.setattr(stream_interval, "USUAL_MESSAGE_SECONDS", 0.003)
    monkeypatch.setattr(stream_interval, "MEASURE_SECONDS", 1000)
    gateway = await start_fleet(1)
    resume = asyncio.Event()
    gateway.says(answer(), pause_at=1, resume=resume)
    replies = asyncio.gather(*(gateway.streamed() for _ in range(5)))
    await until(lambda: gateway.worker.active == 5)
    asked = [body["sampling_params"].get("stream_interval", 1) for body in gateway.fleet.requests]
    assert sorted(asked) == [1, 1, 1, 10, 10]
    assert await metric(gateway, "xtml_stream_interval") == 10
    resume.set()
    await replies
    assert await metric(gateway, "xtml_stream_interval") == 1


async def test_the_gap_metric_counts_tokens_however_they_come(start_fleet):
    gateway = await start_fleet(1)
    resume = asyncio.Event()
    gateway.says(answer(), sizes=[1, 1000], pause_at=1, resume=resume)
    async with gateway.streaming() as response:
        resume.set()
        await response.aread()
    assert await metric(gateway, "token_gap_seconds_count") == len(gateway.ids(answer())) - 1


async def test_the_stall_limit_allows_for_the_interval(start_fleet, monkeypatch):
    monkeypatch.setattr(stream_interval, "SLOW_TOKEN_SECONDS", 0.03)
    gateway = await start_fleet(1, stream_interval=11, stall_seconds=0.1)
    gateway.worker.script = Script(gateway.ids(answer())[:12], "length", [1, 11], rate=55)
    assert (await gateway.streamed())["usage"]["completion_tokens"] == 12
    gateway.says(answer(), pause_at=1)
    assert "sent nothing for 0.19 seconds" in (await gateway.post()).text


async def test_a_worker_that_serves_others_has_longer_to_fill_a_message(start_fleet, monkeypatch):
    monkeypatch.setattr(stream_interval, "SLOW_TOKEN_SECONDS", 0.01)
    gateway = await start_fleet(1, stall_seconds=0.1)
    ids = gateway.ids(answer())
    gateway.worker.queue.append(Script(ids, pause_at=1))
    slow = asyncio.create_task(gateway.post())
    await until(lambda: gateway.worker.active)
    began = time.monotonic()
    while not slow.done():
        await gateway.whole()
        await asyncio.sleep(0.01)
    assert time.monotonic() - began > 0.6 and "sent nothing" in slow.result().text


async def test_the_worker_is_stopped_while_it_holds_tokens_back(start_fleet):
    gateway = await start_fleet(1)
    gateway.says(answer(), pause_at=1)
    reply = asyncio.create_task(gateway.whole())
    await until(lambda: gateway.worker.active)
    reply.cancel()
    await until(lambda: gateway.worker.aborted and not gateway.worker.active)


class GreedyModel:
    """Writes one turn from wherever a prompt stops, in messages as long as the request asks."""

    def __init__(self, gateway, text, honours_interval, breaks):
        self._ids = gateway.ids(text)
        self._after_thinking = gateway.ids(text.partition("⟨response⟩")[2])
        self._honours_interval = honours_interval
        self._breaks = list(breaks)  # The nth request dies after it has generated so many.
        self._prompt_length = None

    def __call__(self, body):
        prompt = body.get("token_ids") or body["input_ids"]
        self._prompt_length = self._prompt_length or len(prompt)
        said = prompt[self._prompt_length :]
        sampling = body["sampling_params"]
        limit = sampling.get("max_tokens") or sampling["max_new_tokens"]
        is_own = said == self._ids[: len(said)]
        rest = self._ids[len(said) :] if is_own else self._after_thinking
        ids = rest[:limit]
        finish = "stop" if ids == rest else "length"
        interval = sampling.get("stream_interval", 1) if self._honours_interval else 1
        if self._breaks and (generated := self._breaks.pop(0)) < len(ids):
            ids = ids[: generated - (generated - 1) % interval]  # What it held back is lost.
            finish = None
        # At a rate, so that messages are read one by one.
        return Script(ids, finish, [1] + [interval] * len(ids), cached=16, rate=1e9)


def draw_case(draw):
    def text():
        return " ".join(draw.choices(WORDS, k=draw.randint(1, 12)))

    calls = call("run", argument("a", text())) if draw.random() < 0.4 else ""
    options = {
        "stop": draw.sample(["world", "is a", "思 ", "b ."], 2),
        "thinking_token_budget": draw.randint(0, 12),
        "max_tokens": draw.randint(1, 70),
        "logprobs": True,
        "tools": [tool("run", {"type": "object", "properties": {"a": {"type": "string"}}})],
    }
    request = {name: value for name, value in options.items() if draw.random() < 0.45}
    failures = 0 if "thinking_token_budget" in request else draw.randint(0, 2)
    return answer(text(), text(), calls), request, [draw.randint(1, 30) for _ in range(failures)]


@pytest.mark.parametrize(("engine", "interval"), [("vllm", 7), ("sglang", 128)])
async def test_the_interval_changes_no_reply(start_fleet, monkeypatch, engine, interval):
    monkeypatch.setattr(health, "MOST_FAILURE_RATE", 1)
    monkeypatch.setattr(RetryBudget, "spend", lambda _: True)
    workers = [ScriptedWorker(engine) for _ in range(3)]
    gateway = await start_fleet(workers, stream_interval=interval)
    draw = random.Random(interval)
    for _ in range(30):
        text, request, breaks = draw_case(draw)
        replies = []
        for send, honours in [
            (gateway.whole, False),
            (gateway.whole, True),
            (gateway.streamed, True),
        ]:
            model = GreedyModel(gateway, text, honours, breaks)
            for worker in workers:
                worker.script = model
            choices, usage = comparable(await send(**request))
            # A stream that has no content has no logprobs either.
            choices[0]["logprobs"] = (choices[0]["logprobs"] or {}).get("content", [])
            if breaks:  # A worker that dies has not said what it had cached.
                del usage["prompt_tokens_details"]
            replies.append((choices, usage))
        assert replies[0] == replies[1] == replies[2], (text, request, breaks)
    assert all(body["sampling_params"]["stream_interval"] > 1 for body in gateway.fleet.requests)
