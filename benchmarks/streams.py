"""Measures the gateway's memory for each open stream. Linux only.

uv run python -m benchmarks.streams KIMI_K3_FOLDER_OR_HUB_ID [--streams N]
"""

import argparse
import asyncio
import re
import resource
import tempfile
from pathlib import Path

import aiohttp

from tests.support.fleet import gateway_process
from tests.support.gateway import load_model
from tests.support.vocabulary import answer, xtml
from tests.support.worker import Script, ScriptedWorker


def resident_kb(pid):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


async def main(model, streams, folder):
    ids = xtml(load_model(model).tokenizer, answer("Hello there. " * 20, "Let me think. " * 50))
    async with ScriptedWorker().running() as worker:
        worker.script = script = Script(ids, sizes=[100, 100], pause_at=200)
        options = ("--model", model, "--backend", worker.url, "--api-key", "key")
        async with (
            gateway_process(folder, *options) as gateway,
            aiohttp.ClientSession(gateway.url, connector=aiohttp.TCPConnector(limit=0)) as http,
        ):
            room = asyncio.Semaphore(100)

            async def begin(number):
                body = {"stream": True, "messages": [{"role": "user", "content": f"Hi {number}"}]}
                async with room:
                    return await http.post(
                        "/v1/chat/completions", json=body, headers={"x-api-key": "key"}
                    )

            before = resident_kb(gateway.pid)
            responses = await asyncio.gather(*map(begin, range(streams)))
            assert worker.active == streams
            held = resident_kb(gateway.pid)
            script.resume.set()
            ended = [(await response.read()).endswith(b"[DONE]\n\n") for response in responses]
    print(f"{before / 1000:.0f} MB idle; {(held - before) / streams:.1f} kB for each open stream")
    print(f"{sum(ended)} of {streams} streams finished")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--streams", type=int, default=5000)
    given = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(given.model, given.streams, Path(folder)))
