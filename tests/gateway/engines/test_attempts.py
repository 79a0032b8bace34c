"""What routing asks of an engine: ranks, loads, priorities, salts, stalls and retries."""

import asyncio
import re
import shutil
import ssl
import subprocess
from contextlib import AsyncExitStack

import httpx
import pytest

from gateway.engines.registry import detect
from gateway.engines.token_stream import TokenStream
from gateway.engines.transport.client import WorkerClient
from gateway.errors import WorkerError
from tests.support.attempts import attempt, ids_of
from tests.support.gateway import until
from tests.support.worker import ENGINES, Script, ScriptedWorker

RANKED = ("vllm", "vllm-completions", "vllm-rust", "sglang")


@pytest.fixture
async def connect():
    async with AsyncExitStack() as stack:

        async def connect(name="vllm", ranks=1, **settings):
            worker = ScriptedWorker(name, ranks=ranks)
            vars(worker).update({"script": Script([1, 2, 3])} | settings)
            await stack.enter_async_context(worker.running())
            client = WorkerClient(worker.url)
            stack.push_async_callback(client.close)
            return worker, await detect(client)

        yield connect


@pytest.mark.parametrize("name", RANKED)
async def test_a_rank_is_named_only_where_there_are_several(connect, name):
    for ranks, wanted in ((4, [None, 0, 3]), (1, [None] * 3)):
        worker, engine = await connect(name, ranks)
        assert engine.ranks == ranks
        for rank in (None, 0, 3):
            await ids_of(engine, rank=rank)
        assert worker.routed == wanted


async def test_sglangs_attention_groups_are_ranks(connect):
    _, engine = await connect("sglang", server_info={"attn_dp_size": 8})
    assert engine.ranks == 8


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("vllm", "data_parallel_rank 3 is out of range [0, 2)."),
        ("vllm-rust", "engine-core error"),
        ("sglang", "routed_dp_rank=3 out of range [0, 2)"),
    ],
)
async def test_a_rank_that_is_gone_is_the_workers_fault(connect, kind, message):
    _, engine = await connect(kind, script=Script(error={"message": message, "code": 400}))
    with pytest.raises(WorkerError, match=re.escape(message)):
        await ids_of(engine)


@pytest.mark.parametrize(
    ("name", "settings"),
    [*((name, {}) for name in RANKED), ("vllm", {"filters_metrics": False, "first_rank": 9})],
)
async def test_loads_are_running_plus_waiting_for_each_rank(connect, name, settings):
    worker, engine = await connect(name, 3, **settings)
    worker.loads = [7, 0, 120]
    assert await engine.loads() == [7, 0, 120]
    for worker.loads in ([7, 0], None):
        assert await engine.loads() is None


@pytest.mark.parametrize("name", ENGINES)
async def test_a_worker_that_reports_no_loads_is_usable(connect, name):
    _, engine = await connect(name, loads=None)
    assert (engine.ranks, await engine.loads(), await ids_of(engine)) == (1, None, [1, 2, 3])


ON = {"enable_priority_scheduling": True}


@pytest.mark.parametrize(
    ("name", "flags", "sent"),
    [
        ("vllm", {}, [-5, None, 2**31 - 1]),
        ("vllm-rust", {}, [-5, None, 2**31 - 1]),
        ("vllm-completions", {}, [-5, None, 2**31 - 1]),
        ("sglang", {}, [None] * 3),
        ("sglang", ON, [5, 0, -(2**63)]),
        ("sglang", ON | {"schedule_low_priority_values_first": True}, [-5, 0, 2**63 - 1]),
    ],
)
async def test_a_priority_is_given_in_the_engines_sense_and_range(connect, name, flags, sent):
    worker, engine = await connect(name, server_info=flags)
    for priority in (5, 0, -(10**30)):
        await ids_of(engine, priority=priority)
    assert [body.get("priority") for body in worker.requests] == sent


@pytest.mark.parametrize("name", RANKED)
async def test_any_salt_is_sent_in_a_form_that_engines_take(connect, name):
    worker, engine = await connect(name)
    for salt in (None, "team-a", "", "a/b", "a@b", "x" * 129):
        await ids_of(engine, cache_salt=salt)
    none, *salts = (body.get("cache_salt") for body in worker.requests)
    assert (none, salts[0], len(set(salts))) == (None, "team-a", 5)
    assert all(re.fullmatch(r"[\w-]{1,128}", salt) for salt in salts)


@pytest.mark.parametrize("name", ENGINES)
async def test_headers_go_with_their_own_attempt_only(connect, name):
    worker, engine = await connect(name, 2)
    await ids_of(engine, headers={"traceparent": "00-ab-cd-01"}, rank=1)
    await ids_of(engine)
    assert [headers.get("traceparent") for headers in worker.headers] == ["00-ab-cd-01", None]


async def test_a_stream_that_stalls_fails_and_is_aborted(connect):
    worker, engine = await connect(script=Script([1, 2], pause_at=1))
    async with TokenStream(engine, attempt(stall_seconds=0.02)) as stream:
        assert await stream.read() == [1]
        with pytest.raises(WorkerError, match=r"nothing for 0\.02 seconds"):
            await stream.read()
    await until(lambda: worker.aborted and not worker.active)


@pytest.mark.parametrize("pause_at", [-1, 0])
async def test_the_wait_for_the_first_token_is_no_stall(connect, pause_at):
    worker, engine = await connect(script=Script([1], pause_at=pause_at))
    asyncio.get_running_loop().call_later(0.1, worker.script.resume.set)
    assert await ids_of(engine, stall_seconds=0.01) == [1]


async def test_time_between_reads_is_no_stall(connect):
    worker, engine = await connect(script=Script([1, 2], pause_at=1))
    async with TokenStream(engine, attempt(stall_seconds=0.01)) as stream:
        await stream.read()
        await asyncio.sleep(0.1)
        worker.script.resume.set()
        await until(lambda: not worker.active)
        assert await stream.read() == [2]


async def test_a_steady_stream_may_outlast_the_stall_limit(connect):
    _, engine = await connect(script=Script([1] * 60, rate=200))
    assert await ids_of(engine, stall_seconds=0.1) == [1] * 60


async def test_only_a_pooled_connection_is_tried_again(connect):
    worker, engine = await connect(drop_next=2)
    with pytest.raises(WorkerError):
        await ids_of(engine)
    assert worker.drop_next == 1
    worker.drop_next = 0
    await ids_of(engine)
    worker.drop_next = 1
    assert await ids_of(engine) == [1, 2, 3]


@pytest.mark.parametrize("name", RANKED)
async def test_a_worker_that_is_gone_is_tried_once_and_has_no_loads(name):
    async with ScriptedWorker(name).running() as worker:
        client = WorkerClient(worker.url)
        engine = await detect(client)
    tries, request = [], engine.request
    engine.request = lambda *given: tries.append(given) or request(*given)
    with pytest.raises(WorkerError, match="cannot be reached"):
        await ids_of(engine)
    assert len(tries) == 1
    with pytest.raises(httpx.HTTPError):
        await engine.loads()
    await client.close()


async def test_connections_share_one_default_tls_context(monkeypatch):
    await WorkerClient("https://worker.test").close()
    monkeypatch.setattr(ssl.SSLContext, "load_default_certs", lambda *_: pytest.fail("made anew"))
    await WorkerClient("https://worker.test").close()


@pytest.fixture
def certificate(tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("needs the openssl command")
    command = """openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=w
        -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"""
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    return tmp_path / "cert.pem", tmp_path / "key.pem"


async def test_a_private_certificate_is_trusted_only_through_the_given_context(certificate):
    serving = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    serving.load_cert_chain(*certificate)
    async with ScriptedWorker().running(tls=serving) as worker:
        worker.script = Script([1])
        trusting = WorkerClient(worker.url, tls=ssl.create_default_context(cafile=certificate[0]))
        engine = await detect(trusting)
        assert await ids_of(engine) == [1]
        engine.client = plain = WorkerClient(worker.url)
        with pytest.raises(WorkerError):
            await ids_of(engine)
        with pytest.raises(httpx.TransportError, match="CERTIFICATE"):
            await engine.loads()
        await asyncio.gather(trusting.close(), plain.close())
