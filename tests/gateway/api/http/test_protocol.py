"""A request that offers an upgrade to anything but WebSocket is served as plain HTTP."""

import asyncio
import re

import pytest

BODY = b'{"prompt": "Hello"}'
OFFER = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAEAAEAA\r\n"
SIZED = b"Content-Length: %d\r\n\r\n%b" % (len(BODY), BODY)
CHUNKED = b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n" % (len(BODY), BODY)
POST = b"POST /tokenize HTTP/1.1\r\nHost: a\r\n"
LAST = POST + b"Connection: close, upgrade\r\nUpgrade: TLS/1.2\r\n" + SIZED


async def exchange(gateway, sent, piece):
    reader, writer = await asyncio.open_connection("127.0.0.1", gateway.http.base_url.port)
    for at in range(0, len(sent), piece):
        writer.write(sent[at : at + piece])
        await asyncio.sleep(0)
    received = await asyncio.wait_for(reader.read(), 10)
    writer.close()
    return received


@pytest.mark.parametrize("piece", [1, 37, 10_000])
async def test_its_body_is_read_and_its_connection_goes_on(gateway, piece):
    wanted = (await gateway.http.post("/tokenize", content=BODY)).content
    requests = [
        POST + OFFER + SIZED,
        b"GET /health HTTP/1.1\r\nHost: a\r\n" + OFFER + b"\r\n",
        POST + OFFER + CHUNKED,
        POST + SIZED,
        LAST,
    ]
    received = await exchange(gateway, b"".join(requests), piece)
    assert re.findall(rb"HTTP/1.1 (\d+)", received) == [b"200"] * 5
    assert received.count(wanted) == 4


@pytest.mark.parametrize(
    "sent",
    [
        b"CONNECT /tokenize HTTP/1.1\r\nHost: a\r\n\r\n",
        POST + OFFER + b"Transfer-Encoding: gzip\r\n\r\n",
        POST + OFFER + b"Content-Length: 5\r\n" + CHUNKED,
        b"POST /tokenize HTTP/1.1\r\n" + OFFER + SIZED,
    ],
)
async def test_one_that_is_not_valid_http_gets_a_400(gateway, sent):
    assert (await exchange(gateway, sent, len(sent))).startswith(b"HTTP/1.1 400")
