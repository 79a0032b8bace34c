"""What an operator sees, TLS, and shutdown."""

import asyncio
import json
import os
import shutil
import signal
import ssl
import subprocess
from contextlib import AsyncExitStack
from urllib.parse import urlsplit

import httpx
import pytest
import trustme
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from gateway.server import listen
from tests.support.fleet import gateway_process, metric
from tests.support.gateway import Gateway, events_of, until
from tests.support.vocabulary import answer, call, tool, xtml
from tests.support.worker import Script, ScriptedWorker

TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


@pytest.fixture
async def serve(tmp_path, k3, k3_folder):
    """Starts the real command, in front of `worker` or a new one."""
    async with AsyncExitStack() as stack:
        started = []

        async def serve(*options, worker=None, env=None, verify=True):
            worker = worker or await stack.enter_async_context(ScriptedWorker().running())
            folder = tmp_path / f"gateway-{len(started)}"
            given = ("--model", k3_folder, "--backend", worker.url, *options)
            process = await stack.enter_async_context(gateway_process(folder, *given, env=env))
            client = httpx.AsyncClient(base_url=process.url, verify=verify, timeout=60)
            gateway = Gateway(process.url, await stack.enter_async_context(client), k3, worker)
            gateway.process, gateway.folder = process, folder
            started.append(gateway)
            return gateway

        yield serve


async def test_the_metrics_port_needs_no_key_and_serves_nothing_else(serve):
    with listen("127.0.0.1", 0) as free:
        port = free.getsockname()[1]
    gateway = await serve("--api-key", "one", "--metrics-port", port)
    http = gateway.http
    await http.post("/tokenize", json={"prompt": "Hi"}, headers={"x-api-key": "one"})
    text = (await http.get(f"http://127.0.0.1:{port}/metrics")).text
    assert "xtml_worker_state" in text and 'key="key-1"' in text
    for path in ("/v1/models", "/health", "/docs"):
        response = await http.get(f"http://127.0.0.1:{port}{path}", headers={"x-api-key": "one"})
        assert response.status_code == 404
    assert (await http.get("/metrics", headers={"host": f"127.0.0.1:{port}"})).status_code == 401


async def test_metrics_count_tokens_and_recoveries_and_hold_no_clients_text(gateway):
    gateway.says(f"Hm⟨tools⟩{call('SECRET')}∎", cached=8, rate=200)
    usage = (await gateway.whole(tools=[tool("SECRET")], user="SECRET"))["usage"]
    await gateway.post(model="SECRET")
    await gateway.http.request("GET", "/SECRET")
    assert "SECRET" not in (await gateway.http.get("/metrics")).text
    wanted = {
        'tokens_total.*"prompt"': usage["prompt_tokens"],
        'tokens_total.*"output"': usage["completion_tokens"],
        'tokens_total.*"cached"': 8,
        'tokens_total.*"reasoning"': 2,
        'recoveries.*"misplaced_tag"': 1,
        'requests_total.*api="chat".*"200"': 1,
        'requests_total.*"404"': 2,
        "time_to_first_token_seconds_count": 1,
    }
    assert {name: await metric(gateway, name) for name in wanted} == wanted
    assert await metric(gateway, "token_gap_seconds_count") > 0


async def test_each_request_gets_one_log_line_with_the_id_that_the_client_saw(serve):
    gateway = await serve("--named-key", "ann=sk-1")
    gateway.http.headers["x-api-key"] = "sk-1"
    gateway.says("SECRET", finish=None)
    broken = await gateway.post(stream=True, messages=[{"role": "user", "content": "SECRET"}])
    await gateway.http.get("/ready")
    await gateway.http.get("/v1/models/SECRET", headers={"x-request-id": "from-proxy"})
    await until(lambda: (gateway.folder / "out").read_text().count("\n") == 2)
    log = (gateway.folder / "out").read_text()
    first, second = map(json.loads, log.splitlines())
    assert (first["id"], first["status"], first["key"]) == (
        broken.headers["x-request-id"],
        502,
        "ann",
    )
    assert (second["id"], second["status"]) == ("from-proxy", 404)
    assert "SECRET" not in log and "sk-1" not in log


async def test_with_tracing_off_the_clients_trace_still_reaches_the_worker(gateway):
    gateway.http.headers["traceparent"] = TRACE
    await gateway.whole()
    assert gateway.worker.headers[-1]["traceparent"] == TRACE


async def test_a_span_is_exported_and_is_the_parent_of_the_workers(serve):
    spans = []

    async def collect(request):
        for resource in ExportTraceServiceRequest.FromString(await request.read()).resource_spans:
            spans.extend(span for scope in resource.scope_spans for span in scope.spans)
        return web.Response()

    runner = web.ServerRunner(web.Server(collect))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{runner.addresses[0][1]}"}
    gateway = await serve(env=env | {"OTEL_BSP_SCHEDULE_DELAY": "50"})
    gateway.says(answer("SECRET"))
    gateway.http.headers["traceparent"] = TRACE
    await gateway.streamed(messages=[{"role": "user", "content": "SECRET"}])
    await until(lambda: spans)
    await runner.cleanup()
    (span,) = spans
    assert gateway.worker.headers[-1]["traceparent"] == f"{TRACE[:35]}-{span.span_id.hex()}-01"
    assert "gen_ai.usage.output_tokens" in str(span) and "SECRET" not in str(span)


async def test_tls_both_ways_in_and_out(serve, tmp_path):
    authority, ca, pem = trustme.CA(), tmp_path / "ca.pem", tmp_path / "cert.pem"
    certificate = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(ca)
    certificate.private_key_and_cert_chain_pem.write_to_path(pem)
    theirs = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=ca)
    theirs.verify_mode = ssl.CERT_REQUIRED
    ours, anonymous = (ssl.create_default_context(cafile=ca) for _ in range(2))
    for context in (theirs, ours):
        certificate.configure_cert(context)
    async with ScriptedWorker().running(tls=theirs) as worker:
        options = (
            "--tls-cert",
            pem,
            "--tls-client-ca",
            ca,
            "--backend-ca",
            ca,
            "--backend-cert",
            pem,
        )
        gateway = await serve(*options, worker=worker, verify=ours)
        gateway.says(answer())
        assert (await gateway.choice())["message"]["content"] == "Hi"
        async with httpx.AsyncClient(verify=anonymous) as http:
            with pytest.raises(httpx.TransportError):
                await http.get(f"{gateway.url}/health")


async def test_on_sigterm_readiness_fails_and_streams_end_by_the_deadline(serve):
    gateway = await serve("--drain-delay-seconds", 2, "--drain-seconds", 0.5)
    endless = gateway.says(answer(), pause_at=2)
    gateway.worker.queue.append(endless)
    gateway.says(answer())
    async with gateway.streaming() as response:
        gateway.process.send_signal(signal.SIGTERM)
        await gateway.until_ready(503)
        assert (await gateway.http.get("/health")).status_code == 200
        await gateway.whole()
        last = events_of((await response.aread()).decode())[-1]
    assert last["error"]["code"] == "shutting_down"
    await asyncio.wait_for(gateway.process.wait(), 20)
    assert len(gateway.worker.aborted) == 1


async def test_a_second_ctrl_c_ends_streams_at_once_with_an_error(serve):
    gateway = await serve()
    gateway.says(answer(), pause_at=2)
    async with gateway.streaming() as response:
        gateway.process.send_signal(signal.SIGINT)
        await until(lambda: "Ctrl-C ends them now" in gateway.process.log.read_text())
        gateway.process.send_signal(signal.SIGINT)
        last = events_of((await response.aread()).decode())[-1]
    await asyncio.wait_for(gateway.process.wait(), 20)
    assert last["error"]["code"] == "shutting_down"
    assert "Traceback" not in gateway.process.log.read_text()


NGINX = """daemon off; master_process off; pid nginx.pid; error_log error.log; events {}
http {
  access_log off;
  client_body_temp_path .; proxy_temp_path .;
  fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  upstream gateways { server %s max_fails=0; server %s max_fails=0; }
  server { listen 127.0.0.1:%d; location / { proxy_pass http://gateways; } }
}"""


@pytest.mark.skipif(not (shutil.which("nginx") or os.environ.get("CI")), reason="needs nginx")
async def test_a_rolling_restart_behind_nginx_cuts_no_stream(serve, tmp_path, k3):
    options = ("--drain-delay-seconds", 1)
    first = await serve(*options)
    worker = first.worker
    replicas = [first, await serve(*options, worker=worker)]
    ids = xtml(k3.tokenizer, answer("Hello world " * 15))
    worker.script = Script(ids, rate=len(ids) / 2.5)  # A stream outlasts the drain delay.
    with listen("127.0.0.1", 0) as reserved:
        port = reserved.getsockname()[1]
    addresses = [urlsplit(replica.url).netloc for replica in replicas]
    (tmp_path / "nginx.conf").write_text(NGINX % (*addresses, port))
    nginx = await asyncio.create_subprocess_exec(
        "nginx", "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr", stderr=subprocess.DEVNULL
    )
    contents, restarting = [], True
    try:
        async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", timeout=60) as http:
            front = Gateway("", http, k3, worker)
            await until(lambda: (tmp_path / "nginx.pid").exists())

            async def user(number):
                await asyncio.sleep(number / 10)
                while restarting:
                    contents.append((await front.streamed())["choices"][0]["message"]["content"])

            users = asyncio.gather(*map(user, range(20)))
            for replica in replicas:
                await until(lambda: worker.active >= 15)
                replica.process.terminate()
                await replica.process.wait()
                await serve(*options, "--port", urlsplit(replica.url).port, worker=worker)
            restarting = False
            await users
    finally:
        nginx.terminate()
        await nginx.wait()
    assert len(contents) >= 40 and set(contents) == {"Hello world " * 15}


async def test_the_first_of_two_request_ids_is_used(gateway):
    ids = [("x-request-id", "first"), ("x-request-id", "second")]
    assert (await gateway.http.get("/v1/models", headers=ids)).headers["x-request-id"] == "first"
