"""Runs groups of cases. Models and APIs take turns, so that a busy machine slows all alike."""

import asyncio
import gc
from contextlib import AsyncExitStack
from dataclasses import replace
from itertools import product
from statistics import median

from benchmarks.apis import APIS, CHAT
from benchmarks.cases import COLD
from benchmarks.client import Client
from benchmarks.process import running
from benchmarks.worker import ReplayWorker

_WARM_UP = replace(COLD, prompt=5000, strict=True)  # What is built on first use is no case's cost.


async def start_up(models):
    """`models` has each model by its folder or hub id."""
    rows = []
    async with ReplayWorker("vllm").running() as worker:
        for source, model in models.items():
            async with running(source, worker) as gateway:
                rows.append(
                    {
                        "model": model.name,
                        "vocabulary": model.tokenizer.size,
                        "seconds": gateway.start_seconds,
                        "cpu_seconds": await gateway.cpu_seconds(),
                        "idle_mb": gateway.memory_mb("VmRSS"),
                        "peak_mb": gateway.memory_mb("VmHWM"),
                    }
                )
    return rows


async def measure(name, group, models, seed):
    """A row for each case, model and API."""
    pairs = [
        (source, api)
        for at, source in enumerate(models)
        for api in APIS
        if (api is CHAT or at == 0 or group.crossed) and any(map(api.serves, group.cases))
    ][: 1 if group.alone else None]
    # Memory that one API has freed would hide what the next one takes.
    homes = {(source, api): (source, api if group.grows else None) for source, api in pairs}
    async with AsyncExitStack() as stack:
        worker = await stack.enter_async_context(ReplayWorker(group.engine).running())
        async with asyncio.TaskGroup() as tasks:
            started = {
                home: tasks.create_task(stack.enter_async_context(running(home[0], worker)))
                for home in set(homes.values())
            }
        targets = [(started[homes[s, api]].result(), models[s], api) for s, api in pairs]
        for gateway, model, api in targets:
            await Client(gateway, worker, model, api, _WARM_UP, seed).round()
        idle = {gateway: gateway.memory_mb("VmRSS") for gateway, _, _ in targets}
        rows = [
            {"group": name} | row
            for case in group.cases
            for row in await _case(case, targets, worker, idle, seed)
        ]
    if not (group.grows or group.alone):  # Where APIs share a process, it is no one's own.
        for row in rows:
            del row["added_mb"]
    return rows


def _turns(case):
    """Rounds' numbers, a few at a time: after another process, the processor's caches are cold."""
    numbers = range(-case.warm, case.rounds)
    size = 1 if case.rate else 5
    return [numbers[at : at + size] for at in range(0, len(numbers), size)]


async def _case(case, targets, worker, idle, seed):
    clients = {
        (gateway, model, api): Client(gateway, worker, model, api, case, seed)
        for gateway, model, api in targets
        if api.serves(case) and (model.eyes.are_open or not case.images)
    }
    rounds, added = {target: [] for target in clients}, {}
    for gateway in idle:
        gateway.forget_peak()
    for numbers in _turns(case):
        gc.collect(0)  # Here, and not in the middle of a measure.
        for (target, client), number in product(clients.items(), numbers):
            gateway, model, api = target
            try:
                rounds[target].append(await client.round())
            except AssertionError as error:
                error.add_note(f"In {case.name}, on {model.name}, {api.name}")
                raise
            if number == 0:  # Later rounds add what the caches keep of earlier ones.
                added[target] = gateway.memory_mb("VmHWM") - idle[gateway]
    return [
        {"case": case.name, "model": model.name, "api": api.name}
        | _figures(case, rounds[gateway, model, api])
        | {"added_mb": added[gateway, model, api], "peak_mb": gateway.memory_mb("VmHWM")}
        for gateway, model, api in clients
    ]


def _figures(case, rounds):
    gap = {"gap_ms": 1000 * max(each.gap_seconds for each in rounds)} if case.watched else {}
    rounds = rounds[case.warm :]  # The first was cold, and only its gap counts.
    units = [case.clients * (each.output_tokens if case.unit == "token" else 1) for each in rounds]
    return {
        "unit": case.unit,
        "cpu_us": median(1e6 * r.cpu_seconds / n for r, n in zip(rounds, units, strict=True)),
        "wall_ms": median(1000 * each.wall_seconds for each in rounds),
        "prompt_tokens": round(median(each.prompt_tokens for each in rounds)),
        "output_tokens": round(median(each.output_tokens for each in rounds)),
    } | gap
