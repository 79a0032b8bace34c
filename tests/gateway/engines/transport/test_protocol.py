"""The connection that carries a worker's token stream, against a server that writes raw bytes."""

import asyncio
import socket
import ssl
from contextlib import AsyncExitStack

import pytest
import trustme
import uvloop

from gateway.engines.transport import connections as module
from gateway.engines.transport.client import WorkerClient
from gateway.engines.transport.connections import ConnectError
from gateway.engines.transport.protocol import TransportError
from tests.support.gateway import until

OK = b"HTTP/1.1 200 OK\r\n"
SIZED = OK + b"content-length: 2\r\n\r\nhi"
CHUNKED = OK + b"transfer-encoding: chunked\r\n\r\n1\r\nh\r\n1;x=y\r\ni\r\n0\r\na: b\r\n\r\n"
PURPOSES = ssl.Purpose.CLIENT_AUTH, ssl.Purpose.SERVER_AUTH
TCP = socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP, ""


class Raw:
    def __init__(self, answer, step):
        self.answer, self.step = answer, step or len(answer)
        self.heads, self.writers, self.closed = [], [], 0

    async def serve(self, reader, writer):
        self.writers.append(writer)
        try:
            while True:
                self.heads.append(await reader.readuntil(b"{}"))
                for at in range(0, len(self.answer), self.step):
                    writer.write(self.answer[at : at + self.step])
                    await asyncio.sleep(0.001)
        except (asyncio.IncompleteReadError, OSError):
            self.closed += 1
            writer.close()


@pytest.fixture
async def connect():
    async with AsyncExitStack() as stack:

        async def connect(answer, step=0, path="", key=None):
            raw = Raw(answer, step)
            server = await asyncio.start_server(raw.serve, "127.0.0.1", 0)
            await stack.enter_async_context(server)
            port = server.sockets[0].getsockname()[1]
            client = WorkerClient(f"http://localhost:{port}{path}", key)
            stack.push_async_callback(client.close)
            return raw, client

        yield connect


async def exchange(client, headers=None):
    wire, body = await client.post("/go", {}, headers or {}), bytearray()
    try:
        await wire.read(body.extend)
    finally:
        client.release(wire)
    return wire.status, body


@pytest.mark.parametrize("step", [0, 1, 7])
@pytest.mark.parametrize("answer", [SIZED, CHUNKED, b"HTTP/1.1 103 Early Hints\r\n\r\n" + CHUNKED])
async def test_a_body_arrives_whole_and_its_connection_is_used_again(connect, answer, step):
    raw, client = await connect(answer, step)
    assert [await exchange(client) for _ in range(2)] == [(200, b"hi")] * 2
    assert len(raw.writers) == 1


async def test_a_request_has_the_urls_path_and_host_and_the_key(connect):
    raw, client = await connect(SIZED, path="/a b", key="secret")
    await exchange(client, {"traceparent": "x"})
    first, *lines = raw.heads[0].decode().split("\r\n")
    assert first == "POST /a%20b/go HTTP/1.1"
    host = client.url.split("/")[2]
    assert {f"host: {host}", "authorization: Bearer secret", "traceparent: x"} < set(lines)
    assert lines[-3:] == ["content-length: 2", "", "{}"]


async def test_a_header_cannot_add_a_line(connect):
    raw, client = await connect(SIZED)
    with pytest.raises(ValueError, match="one line"):
        await exchange(client, {"tracestate": "a\r\nx: y"})
    assert not raw.writers


async def test_a_connection_that_the_worker_ends_is_not_used_again(connect):
    raw, client = await connect(SIZED.replace(OK, OK + b"connection: close\r\n"))
    await exchange(client)
    raw.answer = SIZED
    await exchange(client)
    raw.writers[-1].write(b"HTTP/1.1 408 Request Timeout\r\ncontent-length: 0\r\n\r\n")
    await until(lambda: raw.closed == 2)
    assert await exchange(client) == (200, b"hi")
    assert len(raw.writers) == 3


async def test_an_idle_connection_is_closed(connect, monkeypatch):
    monkeypatch.setattr(module, "IDLE_SECONDS", 0.01)
    raw, client = await connect(SIZED)
    await exchange(client)
    await until(lambda: raw.closed)


@pytest.mark.parametrize("answer", [b"SSH-2.0\r\n", CHUNKED.replace(b"1;x=y", b"zz")])
async def test_what_is_not_http_is_an_error(connect, answer):
    _, client = await connect(answer)
    with pytest.raises(TransportError, match="not HTTP"):
        await exchange(client)


async def test_a_body_that_nobody_reads_waits_at_the_worker(connect):
    size = 32 << 20
    raw, client = await connect(OK + b"content-length: %d\r\n\r\n" % size + bytes(size))
    wire, body = await client.post("/go", {}, {}), bytearray()
    await asyncio.sleep(0.2)
    assert raw.writers[0].transport.get_write_buffer_size() > size // 4
    await wire.read(body.extend)
    client.release(wire)
    assert len(body) == size


@pytest.mark.parametrize("run", [uvloop.run, asyncio.run])
def test_a_reader_that_is_behind_loses_nothing_when_a_tls_worker_closes(run):
    authority = trustme.CA()
    serving, trusting = (ssl.create_default_context(purpose) for purpose in PURPOSES)
    authority.issue_cert("localhost").configure_cert(serving)
    authority.configure_trust(trusting)

    async def serve(reader, writer):
        await reader.readuntil(b"{}")
        for piece in (OK + b"content-length: 3\r\n\r\n", b"a", b"b", b"c"):
            writer.write(piece)
            await asyncio.sleep(0.01)
        writer.transport.abort()

    async def main():
        async with await asyncio.start_server(serve, "127.0.0.1", 0, ssl=serving) as server:
            port = server.sockets[0].getsockname()[1]
            client = WorkerClient(f"https://localhost:{port}", tls=trusting)
            wire, body = await client.post("/go", {}, {}), bytearray()
            await asyncio.sleep(0.2)
            await wire.read(body.extend)
            wire.close()
            await client.close()
            misnamed = WorkerClient(f"https://127.0.0.1:{port}", tls=trusting)
            with pytest.raises(ConnectError):
                await exchange(misnamed)
            await misnamed.close()
            return body

    assert run(main()) == b"abc"


async def test_a_burst_shares_one_look_up_and_gets_past_a_dead_address(connect, monkeypatch):
    _, client = await connect(SIZED)
    names = []

    async def find(name, port, **_):
        names.append(name)
        return [(*TCP, ("127.0.0.1", each)) for each in (closed.getsockname()[1], port)]

    monkeypatch.setattr(asyncio.get_running_loop(), "getaddrinfo", find)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        replies = await asyncio.gather(*(exchange(client) for _ in range(5)))
    assert (replies, names) == ([(200, b"hi")] * 5, ["localhost"])
