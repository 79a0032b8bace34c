"""Mixed traffic, with faults in clients, workers and the store. Then, is the gateway as it was?"""

import asyncio
import json
import random
import shutil
import signal
import socket
import sys
import tempfile
import traceback
from contextlib import AsyncExitStack
from itertools import cycle
from pathlib import Path
from time import monotonic

import click
import httpx

from tests.support.fleet import gateway_process, metric, until_metric
from tests.support.gateway import until
from tests.support.stores import Address, Valkey
from tests.support.vocabulary import write_tiktoken_model
from tests.support.worker import ENGINES
from tests.system.soak.visits import KEYS, MIX, Clients, StoreRefusedError, Visit

KEY = KEYS["alice"]
VISITS_A_SECOND = 4
FAULT_SECONDS, FAILOVER_SECONDS = 20, 100
SETTLE_SECONDS = 100
CACHES_FULL_MINUTES = 10  # In a shorter run they grow in the second half, so memory is not judged.
# Over the second half. Resident memory also rises with each new peak of load, since a page that is
# partly in use cannot be returned.
MOST_GROWTH = {"allocated MB": 0.01, "objects": 0.01, "resident MB": 0.1}
# The caches and the store fill early, and responses expire after three minutes.
OPTIONS = """--prompt-cache-mb=2 --turn-memory-mb=1 --store-mb=16
    --store-days=0.002 --stall-seconds=20 --slow-client-seconds=30"""


class WorkerProcess:
    def __init__(self, engine, model):
        self._held = socket.socket()  # Bound, so that nothing takes the port during a restart.
        self._held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._held.bind(("127.0.0.1", 0))
        port = self._held.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}"
        self._command = sys.executable, "-m", "tests.system.soak.worker", engine, str(port), model

    async def __aenter__(self):
        pipe = asyncio.subprocess.PIPE
        self._process = await asyncio.create_subprocess_exec(
            *self._command, stdin=pipe, stdout=pipe
        )
        assert await self._process.stdout.readline(), "A worker did not start."
        return self

    async def __aexit__(self, *_):
        if self._process.returncode is None:
            self._process.kill()
        await self._process.wait()


class ValkeyPair:
    """A primary and its replica, behind an address that leads to whichever is the primary."""

    async def start(self, stack, folder):
        program = shutil.which("valkey-server")
        assert program, "The soak needs valkey-server, or --sqlite."
        self._servers = []
        for name in ("first", "second"):
            (folder / name).mkdir()
            server = Valkey(program, folder / name, "--save", "", "--repl-diskless-sync-delay", "0")
            await server.start()
            stack.push_async_callback(server.stop)
            self._servers.append(server)
        primary, replica = self._servers
        await replica.client.replicaof("127.0.0.1", primary.port)
        self.address = await stack.enter_async_context(Address().listening())
        self.address.target = primary

    async def fail_over(self):
        """The two change places. Open connections stay with the one that is now the replica."""
        await self._servers[0].client.execute_command("FAILOVER")
        self._servers.reverse()
        async with asyncio.timeout(30):
            while (await self._servers[0].client.info("replication"))["role"] != "master":  # noqa: ASYNC110
                await asyncio.sleep(0.01)
        self.address.target = self._servers[0]


class Soak:
    def __init__(self, gateway, http, workers, valkey, reading_file):
        self._gateway, self._valkey, self._file = gateway, valkey, reading_file
        self._workers = workers
        self.http = http
        self._clients = Clients(http)
        self._counts = self._clients.counts
        self._chance = random.Random(0)
        kinds = [kind for kind, share in MIX.items() for _ in range(share)]
        self._chance.shuffle(kinds)
        self._visits = enumerate(cycle(kinds), 1)
        self._faults = zip(cycle(workers), cycle(["killed", "hung", "503"]))

    async def run(self, minutes):
        await Visit(self._clients, 0).stored_conversation()  # The store opens on first use.
        await asyncio.sleep(10)  # Idle connections close.
        before = await self._held()
        readings = []
        for _ in range(2):
            await self._send_traffic(monotonic() + 30 * minutes)
            await self._check_return_to(before)
            readings.append(await self._least_reading())
            print(f"At rest: {readings[-1]}\n{json.dumps(self._counts)}", flush=True)
        for name in ("xtml_failovers_total", "xtml_store_failures_total"):
            print(name, int(await metric(self, name, KEY)))
        assert await metric(self, 'xtml_requests_total.*status="500"', KEY) == 0
        assert not self._counts["failed"], "Some visits failed. Their errors are above."
        self._check_memory(minutes, *readings)

    async def _send_traffic(self, end):
        async with asyncio.TaskGroup() as group:
            group.create_task(self._break_workers(end))
            if self._valkey:
                group.create_task(self._fail_over(end))
            while monotonic() < end:
                group.create_task(self._visit(*next(self._visits)))
                await asyncio.sleep(self._chance.expovariate(VISITS_A_SECOND))

    async def _visit(self, seed, kind):
        try:
            async with asyncio.timeout(300):
                await kind(Visit(self._clients, seed))
        except StoreRefusedError:
            self._counts["refused by the store"] += 1
        except Exception:
            traceback.print_exc()
            self._counts["failed"] += 1
        self._counts[kind.__name__] += 1

    async def _break_workers(self, end):
        while monotonic() + 2 * FAULT_SECONDS < end:
            await asyncio.sleep(FAULT_SECONDS)
            worker, fault = next(self._faults)
            self._counts[f"workers {fault}"] += 1
            if fault == "killed":
                await worker.__aexit__()
                await worker.__aenter__()
                continue
            (await self.http.post(f"{worker.url}/fault/{fault}")).raise_for_status()
            await asyncio.sleep(FAULT_SECONDS)
            (await self.http.post(f"{worker.url}/fault/none")).raise_for_status()

    async def _fail_over(self, end):
        while monotonic() + 1.5 * FAILOVER_SECONDS < end:
            await self._valkey.fail_over()
            self._counts["Valkey failovers"] += 1
            stored = self._counts["stored"]
            await asyncio.sleep(FAILOVER_SECONDS)
            if self._counts["stored"] == stored:
                print("Nothing has been stored since the last failover.")
                self._counts["failed"] += 1

    async def _least_reading(self):
        """The least of several readings, since a health check may be under way at any one."""
        readings = []
        for _ in range(5):
            self._file.unlink(missing_ok=True)
            self._gateway.send_signal(signal.SIGUSR1)
            await until(self._file.exists, 60)
            readings.append(json.loads(self._file.read_text()))
            await asyncio.sleep(0.3)
        return {name: min(each[name] for each in readings) for name in readings[0]}

    async def _held(self):
        reading = await self._least_reading()
        held = {name: reading[name] for name in ("sockets", "files", "tasks")}
        if self._valkey:  # The pool keeps its connections, up to its limit.
            held["sockets"] -= self._valkey.address.connections
        load = "xtml_(requests_(in_flight|queued|uploading)|worker_in_flight|memory_reserved)"
        held["load"] = await metric(self, load, KEY)
        async with httpx.AsyncClient() as http:
            active = [(await http.get(f"{each.url}/active")).json() for each in self._workers]
        return held | {"generating": sum(active)}

    async def _check_return_to(self, before):
        end = monotonic() + SETTLE_SECONDS
        while True:
            after = await self._held()
            if all(after[name] <= before[name] for name in before):
                break
            if monotonic() > end:
                print(f"Something was not let go.\nBefore: {before}\nAfter:  {after}")
                self._counts["failed"] += 1
                break
        await until_metric(self, 'state="ready"', len(self._workers), KEY)

    def _check_memory(self, minutes, middle, end):
        growth = {name: end[name] / middle[name] - 1 for name in MOST_GROWTH}
        print("Growth over the second half:", {name: f"{growth[name]:.2%}" for name in growth})
        if minutes < CACHES_FULL_MINUTES:
            print(f"Memory was not judged. That takes {CACHES_FULL_MINUTES} minutes.")
            return
        assert all(growth[name] < most for name, most in MOST_GROWTH.items()), "It still grows."


async def soak(folder, minutes, sqlite):
    model, reading_file = write_tiktoken_model(folder / "model"), folder / "reading.json"
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        workers = await asyncio.gather(*(enter(WorkerProcess(engine, model)) for engine in ENGINES))
        valkey = None if sqlite else ValkeyPair()
        if valkey:
            await valkey.start(stack, folder)
        store = valkey.address.url if valkey else f"sqlite://{folder}/responses.db"
        gateway = await enter(
            gateway_process(
                folder,
                *("--model", model, "--store", store, *OPTIONS.split()),
                *(f"--backend={worker.url}" for worker in workers),
                *(f"--named-key={name}={key}" for name, key in KEYS.items()),
                env={"SOAK_READING": str(reading_file)},
                command=(sys.executable, "-m", "tests.system.soak.observed"),
            )
        )
        limits = httpx.Limits(max_connections=None, keepalive_expiry=2)
        http = await enter(httpx.AsyncClient(base_url=gateway.url, timeout=None, limits=limits))
        try:
            await Soak(gateway, http, workers, valkey, reading_file).run(minutes)
        except BaseException:
            print((folder / "err").read_text()[-4000:], file=sys.stderr)
            raise
    log = (folder / "err").read_text()
    errors = [line for line in log.splitlines() if " ERROR " in line and "(--store)" not in line]
    assert not errors and "Traceback" not in log, log
    print("Passed.")


@click.command()
@click.argument("minutes", type=click.FloatRange(0, min_open=True), default=20)
@click.option("--sqlite", is_flag=True, help="Store responses in SQLite, instead of Valkey.")
def main(minutes, sqlite):
    """Soak a gateway for MINUTES, by default 20."""
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(soak(Path(folder), minutes, sqlite))


main()
