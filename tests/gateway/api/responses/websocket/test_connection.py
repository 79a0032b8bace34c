"""A connection's handshake, its requests' limits and records, and its end."""

import asyncio
import json

import openai
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from gateway.api.responses.websocket import connection
from tests.support.clients import RESPONSES, RUN, named_events, post
from tests.support.gateway import until
from tests.support.vocabulary import answer, argument, call
from tests.support.websocket import connected, error_in
from tests.support.worker import ScriptedWorker


async def rejection(gateway, **options):
    with pytest.raises(InvalidStatus) as raised:
        async with connected(gateway, **options):
            pass
    response = raised.value.response
    assert json.loads(response.body)["error"]["message"]
    return response.status_code


async def check_told_to_reconnect(client):
    assert error_in(await client.event())["code"] == "websocket_connection_limit_reached"
    with pytest.raises(ConnectionClosed, match="1001"):
        await client.event()


async def test_the_sdks_helper_runs_a_tool_loop(gateway):
    gateway.says(answer("", calls=call("run", argument("city", "Oslo"))))
    sdk = openai.AsyncOpenAI(base_url=f"{gateway.url}/v1", api_key="none")
    async with sdk, sdk.responses.connect() as socket:

        async def create(**body):
            await socket.response.create(model="m", tools=[RUN], store=False, **body)
            async for event in socket:
                assert event.type != "error"
                if event.type == "response.completed":
                    return event.response
            return None

        first = await create(input="Weather?")
        gateway.says(answer("Rain"))
        result = {"type": "function_call_output", "call_id": first.output[-1].call_id}
        last = await create(previous_response_id=first.id, input=[result | {"output": "Wet"}])
    assert last.output_text == "Rain"
    assert all(text in gateway.prompt for text in ("Weather?", "Oslo", "Wet"))


async def test_the_events_are_those_of_http_whatever_stream_says(gateway):
    # Frames have three forms, by their length.
    gateway.says(answer("data: 🙂\n\n\u2028", calls=call("run")), sizes=[1000])
    body = {"input": "Hi", "tools": [RUN], "instructions": "ab " * 30_000, "store": False}
    over_http = named_events((await post(gateway, RESPONSES, stream=True, **body)).text)
    async with connected(gateway) as client:
        events = await client.events(stream=False, stream_options={}, **body)
    assert [(e["type"], e.get("delta")) for e in events] == [
        (e["type"], e.get("delta")) for e in over_http
    ]


async def test_the_handshake_needs_a_key_and_an_allowed_origin(start):
    gateway = await start(api_key=["one"], allow_origin=["https://ours.example"])
    assert await rejection(gateway) == 401
    assert await rejection(gateway, key="one", origin="https://theirs.example") == 403
    assert await rejection(gateway, key="one", path="/responses") == 404
    async with connected(gateway, "one", origin="https://ours.example") as client:
        await client.create()


async def test_a_handshake_that_lost_its_upgrade_header_gets_a_426(gateway):
    response = await gateway.http.get(RESPONSES)
    assert response.status_code == 426 and "Upgrade" in response.json()["error"]["message"]


async def test_a_key_that_is_withdrawn_stops_working_on_an_open_connection(
    start, tmp_path, monkeypatch
):
    monkeypatch.setattr("gateway.access.keys.FILE_CHECK_SECONDS", 0)
    file = tmp_path / "keys.yaml"
    file.write_text("ann: one\n")
    gateway = await start(key_file=str(file))
    async with connected(gateway, "one") as client:
        await client.create()
        file.write_text("bob: other\n")
        await client.refusal(401)


async def test_each_request_is_limited_counted_and_logged(start, capfd):
    gateway = await start(requests_per_minute=1)
    async with connected(gateway, headers={"x-request-id": "mine"}) as client:
        await client.create(input="SECRET")
        # It is refused before it is read, and its lane comes last.
        (event,) = await client.events(input="a" * 500_000, stream_id="late")
        assert int(error_in(event, 429)["headers"]["retry-after"]) and event["stream_id"] == "late"
        metrics = (await gateway.http.get("/metrics")).text
    assert "xtml_websocket_connections 1.0" in metrics
    assert 'xtml_requests_total{api="responses",key="",model="m",status="200"} 1.0' in metrics
    log = capfd.readouterr().out
    lines = [json.loads(line) for line in log.splitlines()]
    seen = [(line["id"], line["status"], line["tokens"]["output"] > 0) for line in lines]
    assert seen == [("mine", 101, False), ("mine.1", 200, True), ("mine.2", 429, False)]
    assert "SECRET" not in log


async def test_bad_messages_get_errors_and_leave_the_connection_open(start):
    gateway = await start(ScriptedWorker(window=1000), max_body_mb=1)
    async with connected(gateway, user_agent_header="codex_exec") as client:
        for message in ("", "[1]", "{", '{"type":"response.steer"}', '{"input":"Hi"}', b"\xff"):
            await client.socket.send(message)
            error_in(await client.event())
        assert "--max-body-mb" in (await client.refusal(413, input="a" * (2 << 20)))["message"]
        assert (await client.refusal(input="ab " * 2000))["code"] == "context_length_exceeded"
        await client.refusal(404, model="absent")
        await client.refusal(stream_id="a" * 257)
        assert (await client.refusal(response={"input": "Hi"}))["param"] == "response"
        await client.create()
    assert gateway.server._admission.memory.used == 0


async def test_requests_that_are_sent_together_run_in_order_and_name_their_lanes(gateway):
    lanes = ['a"é', None, "c"]
    async with connected(gateway) as client:
        for lane in lanes:
            await client.send(stream_id=lane, metadata={"stream_id": "no"}, input="ab " * 30_000)
        for lane in lanes:
            events = await client.rest()
            assert events[-1]["type"] == "response.completed"
            assert {event.get("stream_id") for event in events} == {lane}


async def test_leaving_aborts_the_reply_and_drops_the_requests_behind_it(gateway):
    gateway.says(answer(), pause_at=2)
    async with connected(gateway) as client:
        await client.send()
        await client.send()
        await client.event()
    admission = gateway.server._admission
    await until(lambda: gateway.worker.aborted and not admission.websockets)
    assert len(gateway.worker.requests) == 1 and admission.memory.used == 0


async def test_a_worker_that_fails_in_mid_reply_fails_only_that_response(gateway):
    gateway.says("Hm", error={"message": "Bad", "code": 400})
    async with connected(gateway) as client:
        assert (await client.events())[-1]["type"] == "response.failed"
        gateway.says(answer())
        await client.create()


async def test_a_shutdown_lets_the_reply_finish_and_then_says_to_reconnect(gateway):
    script = gateway.says(answer(), pause_at=2)
    async with connected(gateway) as busy, connected(gateway) as idle:
        await busy.send()
        await busy.event()
        gateway.server.stop()
        await check_told_to_reconnect(idle)
        script.resume.set()
        assert (await busy.rest())[-1]["type"] == "response.completed"
        await check_told_to_reconnect(busy)


async def test_a_reply_that_outlasts_the_drain_fails(start):
    gateway = await start(drain_seconds=0)
    gateway.says(answer(), pause_at=2)
    async with connected(gateway) as client:
        await client.send()
        await client.event()
        gateway.server.stop()
        assert "shutting down" in (await client.rest())[-1]["response"]["error"]["message"]


async def test_an_old_connection_is_ended_between_requests(gateway, monkeypatch):
    monkeypatch.setattr(connection, "LIFETIME_SECONDS", 0)
    async with connected(gateway) as client:
        await check_told_to_reconnect(client)


async def test_a_message_that_is_still_arriving_counts_toward_the_memory_budget(start):
    gateway = await start(memory_budget_mb=8)
    memory = gateway.server._admission.memory
    go_on = asyncio.Event()

    async def fragments():
        yield '{"type":"response.create","input":"' + "a" * 300_000
        await go_on.wait()
        yield "a" * 1_000_000 + '"}'

    async with connected(gateway) as client:
        sending = asyncio.create_task(client.socket.send(fragments()))
        await until(lambda: memory.used > 300_000)
        go_on.set()
        await sending
        assert "--memory-budget-mb" in error_in(await client.event(), 413)["message"]
        await client.create()


async def test_a_message_that_stalls_gets_a_408_and_its_rest_is_dropped(start, monkeypatch):
    monkeypatch.setattr("gateway.api.responses.websocket.exchange._SEARCH_SECONDS", 0)
    gateway = await start(slow_client_seconds=0.2)

    async def fragments():
        yield '{"type":'
        error_in(await client.event(), 408)
        yield '"response.create","input":"Late"}'

    async with connected(gateway) as client:
        await client.socket.send(fragments())
        await client.create()
    assert len(gateway.worker.requests) == 1


async def test_a_client_that_stops_reading_is_disconnected(start):
    gateway = await start(slow_client_seconds=0.2, keep_alive_seconds=0.1)
    gateway.says(answer(), pause_at=2)
    async with connected(gateway, close_timeout=0) as client:
        client.socket.transport.pause_reading()
        # Each keep-alive repeats the metadata, so the socket's buffers soon fill.
        await client.send(metadata={"filler": "a" * 4_000_000})
        await until(lambda: gateway.worker.aborted and not gateway.server._admission.websockets)


async def test_an_incomplete_handshake_gets_a_400(gateway):
    headers = {"connection": "upgrade", "upgrade": "websocket"}
    response = await gateway.http.get(RESPONSES, headers=headers)
    assert response.status_code == 400 and "version 13" in response.text
