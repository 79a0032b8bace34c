"""Compares the gateway's CPU time on its three APIs. Linux only.

uv run python -m benchmarks.apis KIMI_K3_FOLDER_OR_HUB_ID
"""

import argparse
import asyncio
import json
import re
import statistics
import sys
import sysconfig
import tempfile
from itertools import count
from pathlib import Path

import aiohttp
from aiohttp import web

from tests.support.gateway import load_model
from tests.support.vocabulary import answer, argument, call, xtml
from tests.support.worker import Script, ScriptedWorker

SOURCE = "".join(
    path.read_text() for path in sorted(Path(sysconfig.get_path("stdlib")).glob("[a-p]*.py"))
)
_places = count(0, 7001)


def text(size):
    at = next(_places) % (len(SOURCE) - size)
    return SOURCE[at : at + size]


def function(number):
    fields = {key: {"type": "string", "description": text(100)} for key in ("path", "text", "mode")}
    schema = {"type": "object", "properties": fields}
    return {"name": f"tool_{number}", "description": text(500) + "…", "parameters": schema}


def chat(functions, turns):
    messages = [{"role": "user", "content": "Go"}]
    for call_id, thought, said, arguments, result in turns:
        made = {"id": call_id, "function": {"name": "tool_0", "arguments": json.dumps(arguments)}}
        turn = {"content": said, "reasoning_content": thought, "tool_calls": [made]}
        messages.append({"role": "assistant"} | turn)
        messages.append({"role": "tool", "tool_call_id": call_id, "content": result})
    tools = [{"type": "function", "function": function} for function in functions]
    return {"messages": messages, "tools": tools, "stream_options": {"include_usage": True}}


def responses(functions, turns):
    items = [{"role": "user", "content": "Go"}]
    for call_id, thought, said, arguments, result in turns:
        made = {"call_id": call_id, "name": "tool_0", "arguments": json.dumps(arguments)}
        items += [
            {"type": "reasoning", "content": [{"type": "reasoning_text", "text": thought}]},
            {"role": "assistant", "content": [{"type": "output_text", "text": said}]},
            {"type": "function_call"} | made,
            {"type": "function_call_output", "call_id": call_id, "output": result},
        ]
    return {"input": items, "tools": [{"type": "function"} | function for function in functions]}


def messages(functions, turns):
    sent = [{"role": "user", "content": "Go"}]
    for call_id, thought, said, arguments, result in turns:
        blocks = [
            {"type": "thinking", "thinking": thought, "signature": "eHRtbDox"},
            {"type": "text", "text": said},
            {"type": "tool_use", "id": call_id, "name": "tool_0", "input": arguments},
        ]
        answered = [{"type": "tool_result", "tool_use_id": call_id, "content": result}]
        sent += [{"role": "assistant", "content": blocks}, {"role": "user", "content": answered}]
    tools = [
        {"name": f["name"], "description": f["description"], "input_schema": f["parameters"]}
        for f in functions
    ]
    return {"messages": sent, "tools": tools}


BY_ID = "Responses, by previous id"
APIS = {
    "Chat": ("chat/completions", chat, {}),
    "Messages": ("messages", messages, {}),
    "Responses, store: false": ("responses", responses, {"store": False}),
    "Responses, stored": ("responses", responses, {}),
    BY_ID: ("responses", responses, {}),
}


class PacedWorker(ScriptedWorker):
    gap = 0  # Seconds between tokens.

    async def _play(self, request, body, script):
        self.prompt_tokens = len(body.get("token_ids", ()))
        self.requests.clear()
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        lines = []
        for at, ids in script.batches():
            finish = "stop" if at + len(ids) == len(script.ids) else None
            event = self._vllm(body, script, at, ids, finish)
            lines.append(b"data: %b\n\n" % json.dumps(event).encode())
            if self.gap:
                await response.write(lines.pop())
                await asyncio.sleep(self.gap)
        await response.write(b"".join(lines) + b"data: [DONE]\n\n")
        return response


class Bench:
    def __init__(self, http, pid, worker, tokenizer):
        self.http, self.pid, self.worker, self.tokenizer = http, pid, worker, tokenizer

    def cpu(self):
        threads = Path(f"/proc/{self.pid}/task").glob("*/schedstat")
        return sum(int(path.read_text().split()[0]) for path in threads) / 1000

    async def ask(self, api, functions, turns):
        path, body, more = APIS[api]
        body = body(functions, turns) | more | {"stream": True}
        if api == BY_ID and turns:
            body |= {"input": body["input"][-1:], "previous_response_id": self.previous}
        body = json.dumps(body, ensure_ascii=False)
        async with self.http.post(f"/v1/{path}", data=body, raise_for_status=True) as response:
            reply = await response.text()
        assert re.search(r"\[DONE\]|message_stop|response\.completed", reply), reply[-500:]
        if api == BY_ID:
            self.previous = re.search(r"resp_\w+", reply)[0]
        return reply

    async def tokens(self, streams, size, gap):
        """Microseconds for each token, by API."""
        ids = xtml(self.tokenizer, answer(text(size), text(size)))
        self.worker.script, self.worker.gap = Script(ids), gap
        functions, spent = [function(0)], {}
        for api in APIS:
            before = self.cpu()
            await asyncio.gather(*(self.ask(api, functions, []) for _ in range(streams)))
            spent[api] = (self.cpu() - before) / streams / len(ids)
        return spent

    async def warm_turns(self):
        """Microseconds for each of the last 20 turns of an agent's loop, by API."""
        self.worker.gap = 0
        functions = [function(number) for number in range(30)]
        turns, spent = {api: [] for api in APIS}, dict.fromkeys(APIS, 0)
        for number in range(60):
            step = text(600), text(100), {"text": text(300)}
            made = call("tool_0", argument("text", step[2]["text"]))
            ids = xtml(self.tokenizer, answer(step[1], step[0], made))
            self.worker.script, result = Script(ids, sizes=[len(ids)]), text(7500)
            for at, api in enumerate(APIS):
                before = self.cpu()
                reply = await self.ask(api, functions, turns[api])
                spent[api] += (self.cpu() - before) / 20 * (number >= 40)
                # No API finds its newest result in the cache because another sent it.
                turns[api].append((re.search(r"call_\w{24}", reply)[0], *step, f"{at}{result}"))
            if number == 50:
                print(f"A warm turn has {self.worker.prompt_tokens:,} tokens.", file=sys.stderr)
        return spent


async def measure(bench, rounds):
    workloads = {
        "Token, 100 streams at 50 a second": lambda: bench.tokens(100, 500, 0.02),
        "Token, 32 streams unpaced": lambda: bench.tokens(32, 5000, 0),
        "Warm turn": bench.warm_turns,
    }
    print("| µs of CPU |", " | ".join(APIS), "|\n" + "|---" * (len(APIS) + 1) + "|")
    for name, workload in workloads.items():
        runs = [await workload() for _ in range(rounds)]
        spent = [statistics.median(run[api] for run in runs) for api in APIS]
        print(f"| {name} |", " | ".join(f"{us:.1f} ({us / spent[0]:.2f})" for us in spent), "|")


async def main(model, rounds, folder):
    async with PacedWorker().running() as worker:
        gateway = await asyncio.create_subprocess_exec(
            *(Path(sys.executable).with_name("xtml-gateway"), "serve", "--model", model),
            *("--backend", worker.url, "--port", "0", "--store", f"sqlite://{folder}/store.db"),
            stdout=asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.PIPE,
        )
        try:
            url = re.search(r"http://\S+", (await gateway.stderr.readline()).decode())[0]
            await gateway.stderr.readline()  # The worker is ready.
            async with aiohttp.ClientSession(url) as http:
                await measure(Bench(http, gateway.pid, worker, load_model(model).tokenizer), rounds)
        finally:
            gateway.terminate()
            await gateway.wait()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(options.model, options.rounds, folder))
