"""The GETs that a worker is sent every few seconds."""

import asyncio
from contextlib import asynccontextmanager

import httpx
import pytest

from gateway.engines.transport import connections
from gateway.engines.transport.client import WorkerClient

KEPT_OPEN = b"HTTP/1.1 200 OK\r\ncontent-length: 4\r\n\r\npage"


@asynccontextmanager
async def client_of(*answers):
    """A client, and the requests that it sent. Each connection closes after its list of answers."""
    planned = list(answers)
    heads = []

    async def serve(reader, writer):
        for answer in planned.pop(0):
            heads.append(await reader.readuntil(b"\r\n\r\n"))
            writer.write(answer)
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        client = WorkerClient(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/llm", "key")
        try:
            yield client, heads
        finally:
            await client.close()


@pytest.mark.parametrize(
    "answer",
    [
        KEPT_OPEN,
        b"HTTP/1.0 200 OK\r\n\r\npage",
        b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n2\r\npa\r\n2\r\nge\r\n0\r\n\r\n",
    ],
)
async def test_a_page_is_read_whole_however_it_is_framed(answer):
    async with client_of([answer]) as (client, heads):
        page = await client.poll("/health")
    assert (page.status_code, page.content) == (200, b"page")
    assert heads[0].startswith(b"GET /llm/health HTTP/1.1\r\n")
    assert b"\r\nauthorization: Bearer key\r\n" in heads[0]


async def test_a_poll_on_a_connection_that_the_worker_just_closed_is_sent_again():
    async with client_of([KEPT_OPEN, b""], [KEPT_OPEN]) as (client, heads):
        assert [(await client.poll("/health")).content for _ in range(2)] == [b"page", b"page"]
    assert len(heads) == 3


async def test_failures_are_raised_as_httpx_raises_them():
    refusal = b"HTTP/1.1 503 Busy\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"
    async with client_of([refusal], [b"SSH-2.0-OpenSSH\r\n"]) as (client, _):
        with pytest.raises(httpx.HTTPStatusError):
            (await client.poll("/health")).raise_for_status()
        with pytest.raises(httpx.TransportError, match="not HTTP"):
            await client.poll("/health")


async def test_a_poll_waits_for_its_connection_as_long_as_the_option_says(monkeypatch):
    connect = connections.start_connection

    async def connect_slowly(*arguments, **options):
        await asyncio.sleep(0.03)
        return await connect(*arguments, **options)

    monkeypatch.setattr(connections, "start_connection", connect_slowly)
    monkeypatch.setattr("gateway.engines.transport.client._ANSWER_SECONDS", 0.01)
    async with client_of([KEPT_OPEN]) as (client, _):
        assert (await client.poll("/health")).content == b"page"
