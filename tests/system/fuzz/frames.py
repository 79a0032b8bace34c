"""What holds for whatever a client sends on a WebSocket, from sound requests to broken frames."""

import asyncio
import json
from contextlib import suppress
from urllib.parse import urlsplit

from wsproto import ConnectionType, WSConnection, events

from tests.support.gateway import until
from tests.support.websocket import LAST_EVENTS, error_in
from tests.support.worker import Script
from tests.system.fuzz.outputs import some_reply, strict_json
from tests.system.fuzz.requests import PIECES, blames_the_script, some_request

ENVELOPE = ("type", "stream_id", "generate", "previous_response_id", "store", "stream")


def check_frames(rig, draw):
    """Each whole message gets one ending, in order. A closed connection leaves nothing held."""
    gateway = rig.gateway(draw.pick(rig.models))
    bodies = [_some_event(rig, gateway, draw) for _ in range(1 + draw.below(3))]
    ids = some_reply(draw, gateway.model)
    rig.worker.script = Script(ids, sizes=[len(ids)])
    rig.run(_converse(gateway, bodies, draw))


def _some_event(rig, gateway, draw):
    body = {"input": "Hi"} if draw.one_in(2) else some_request("responses", rig, gateway, draw)
    body = {"type": "response.create", "store": False, "generate": not draw.one_in(4)} | body
    for name in draw.some(lambda: draw.pick(ENVELOPE), 1):
        body[name] = draw.value(lambda: draw.text(PIECES))
    return body


async def _converse(gateway, bodies, draw):
    address = urlsplit(gateway.url)
    reader, writer = await asyncio.open_connection(address.hostname, address.port)
    wire = WSConnection(ConnectionType.CLIENT)
    received = _events_from(reader, wire)
    try:
        writer.write(wire.send(events.Request(address.netloc, "/v1/responses")))
        assert isinstance(await anext(received), events.AcceptConnection)
        latest = None
        for body in bodies:
            if latest and draw.one_in(2):
                body["previous_response_id"] = latest
            copies = 1 + draw.one_in(4)  # The second is sent before the first is answered.
            data = b"".join(_frames(wire, json.dumps(body), draw) for _ in range(copies))
            if draw.one_in(6):
                await _send_damaged(reader, writer, data, draw)
                break
            cut = draw.below(len(data))
            writer.write(data[:cut])
            await asyncio.sleep(0)
            writer.write(data[cut:])
            for _ in range(copies):
                latest = await _read_reply(received, body) or latest
    finally:
        writer.close()
        await received.aclose()
    admission = gateway.server._admission
    await until(lambda: not (admission.websockets or admission.tickets))
    assert admission.memory.used == admission.memory.cache.size == 0


def _frames(wire, text, draw):
    """A message in fragments, as text or as bytes, with pings between them."""
    if draw.one_in(16):
        text = text[: draw.below(len(text))] + draw.text(PIECES)
    data = text.encode(errors="replace")
    cuts = sorted(draw.some(lambda: draw.below(len(data) + 1), 3))
    is_binary = draw.one_in(8)
    frames = b""
    for start, end in zip([0, *cuts], [*cuts, None], strict=True):
        piece = data[start:end] if is_binary else data[start:end].decode(errors="ignore")
        frames += wire.send(events.Message(piece, message_finished=end is None))
        if draw.one_in(4):
            frames += wire.send(events.Ping(b"?")) * draw.pick((1, 70))
    return frames


async def _send_damaged(reader, writer, data, draw):
    at = draw.below(draw.pick((8, len(data))))
    junk = bytes(draw.some(lambda: draw.below(256), 12))
    writer.write(data[:at] + junk + data[at + draw.below(3) :])
    with suppress(OSError):  # The gateway may have closed the connection already.
        writer.write_eof()
        await reader.read()


async def _events_from(reader, wire):
    while data := await reader.read(1 << 16):
        wire.receive_data(data)
        for event in wire.events():
            yield event


async def _read_reply(received, sent):
    """Checks one reply, and returns its id if it can be continued."""
    text = ""
    async for frame in received:
        if isinstance(frame, events.Ping | events.Pong):
            continue
        assert isinstance(frame, events.TextMessage), (frame, sent)
        text += frame.data
        if not frame.message_finished:
            continue
        event = strict_json(text)
        if blames_the_script(text):
            return None
        text = ""
        if event["type"] == "error":
            assert event["status"] < 500 and error_in(event, event["status"]), (event, sent)
            return None
        if event["type"] in LAST_EVENTS:
            assert event["type"] != "response.failed", (event, sent)
            return event["response"]["id"]
    raise AssertionError(f"The connection closed after {sent}")
