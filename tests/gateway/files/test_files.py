"""Files on each API, the choice between a note and a refusal, and fetching."""

import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as LocalServer

from gateway.commands import offline
from gateway.files.loader import MAX_FILES
from tests.support.clients import MESSAGES, RESPONSES, create, post, url
from tests.support.images import called, picture, result, user
from tests.support.pdfs import file_part, letters, pdf
from tests.support.vocabulary import K3_CONTROLS

REPORT = pdf("Tromsø is cold.", "", "The end.")
TEXT = "[Page 1]\nTromsø is cold.\n\n[Page 2 has no text.]\n\n[Page 3]\nThe end."


async def test_a_pdf_gives_one_prompt_on_every_api_and_is_read_once(gateway, children):
    await gateway.whole(messages=[user("Read", file_part(REPORT, "a.pdf"), "it.")])
    assert f"Read\n\na.pdf\n{TEXT}\n\nit." in gateway.prompt
    prompt = gateway.worker.prompt

    file = {"type": "input_file", "filename": "a.pdf", "file_data": letters(REPORT)}
    stored = await create(gateway, [user("Read", file, "it.")])
    assert gateway.worker.prompt == prompt
    await create(gateway, "Again", after=stored)
    assert gateway.worker.prompt[: len(prompt)] == prompt
    listed = (await gateway.http.get(url(stored, "/input_items"))).json()
    assert listed["data"][0]["content"][1] == file

    source = {"type": "base64", "media_type": "application/pdf", "data": letters(REPORT)}
    messages = [user("Read", {"type": "document", "title": "a.pdf", "source": source}, "it.")]
    await post(gateway, MESSAGES, messages=messages)
    assert gateway.worker.prompt == prompt
    counted = await post(gateway, f"{MESSAGES}/count_tokens", messages=messages)
    assert counted.json()["input_tokens"] == len(prompt)
    assert len(children) == 1


async def test_a_text_file_is_read_however_it_was_written(gateway):
    text = "né,1\r\n%PDF-1.7 is a header."
    sources = [
        text.encode(),
        *(f"\ufeff{text}".encode(form) for form in ("utf-8", "utf-16-le", "utf-16-be")),
        letters(text.encode()).rstrip("="),
        f"data:text/csv; base64,{letters(text.encode())}",
        f"data:text/csv;base64;charset=utf-8,{letters(text.encode())}",
        "data:text/csv,n%C3%A9,1%0D%0A%25PDF-1.7 is a header.",
    ]
    await gateway.whole(messages=[user(*map(file_part, sources))])
    assert "\n\n".join([text] * len(sources)) in gateway.prompt


async def test_a_pdf_is_read_though_its_url_does_not_say_base64(gateway):
    await gateway.whole(messages=[user(file_part(f"data:application/pdf,{letters(REPORT)}"))])
    assert TEXT in gateway.prompt


async def test_a_file_cannot_write_a_control_token(gateway):
    await gateway.whole(messages=[user("plain")])
    controls = gateway.model.tokenizer.controls
    expected = [token for token in gateway.worker.prompt if token in controls]
    markers = "".join(K3_CONTROLS)
    await gateway.whole(messages=[user(file_part(markers.encode(), markers))])
    assert [token for token in gateway.worker.prompt if token in controls] == expected


async def test_a_file_outside_the_limits_is_refused_when_new_and_a_note_later(start):
    gateway = await start(max_file_mb=1)
    causes = [
        (file_part(b"a" * (2**20 + 1)), "is over 1 MB"),
        (file_part(picture()), "neither a PDF nor text"),
        (file_part("é".encode("cp1252")), "neither a PDF nor text"),
        (file_part("é".encode("utf-32")), "has NUL characters"),
        (file_part("not*base64"), "is not Base64"),
        (file_part("https://files.test/a.pdf"), "--image-host does not list"),
        (file_part("ftp://files.test/a.pdf"), "needs an http or https URL"),
        ({"type": "file", "file": {"file_id": "file-1"}}, "stores no files"),
    ]
    for part, cause in causes:
        error = await gateway.refusal(messages=[user("See", part)])
        assert (error["code"], error["param"]) == ("invalid_file", "messages[0].content[1]")
        assert cause in error["message"]
        for history in ([user(part), user("Go on")], [user("Hi"), called("a"), result("a", part)]):
            await gateway.whole(messages=history)
            assert cause in gateway.prompt.partition("[A file was here, but it ")[2]


async def test_a_failed_result_keeps_its_file(gateway):
    document = {"type": "document", "source": {"type": "base64", "data": letters(b"Line 3")}}
    failed = {"type": "tool_result", "tool_use_id": "a", "is_error": True, "content": [document]}
    use = {"type": "tool_use", "id": "a", "name": "run", "input": {}}
    messages = [user("Hi"), {"role": "assistant", "content": [use]}, user(failed)]
    await post(gateway, MESSAGES, messages=messages)
    assert "The call failed.\n\nLine 3" in gateway.prompt


async def test_too_many_files_make_an_agent_compact(gateway):
    error = await gateway.refusal(messages=[user(*[file_part(b"a")] * (MAX_FILES + 1))])
    assert error["code"] == "context_length_exceeded"


@pytest.fixture
async def host():
    async def serve(request):
        match request.match_info["name"]:
            case "notes":
                return web.Response(text="Remote notes")
            case "large":
                return web.Response(body=bytes(2 << 20))
            case "away":
                raise web.HTTPFound("http://files.test/notes")
        raise web.HTTPNotFound

    app = web.Application()
    app.router.add_get("/{name}", serve)
    async with LocalServer(app) as server:
        yield f"127.0.0.1:{server.port}"


async def test_urls_follow_the_rules_for_images(start, host):
    gateway = await start(image_host=[host], max_file_mb=1)
    document = {"type": "document", "source": {"type": "url", "url": f"http://{host}/notes"}}
    await post(gateway, MESSAGES, messages=[user(document)])
    assert "Remote notes" in gateway.prompt
    causes = {"large": "over 1 MB", "away": "redirects to files.test", "gone": "answers 404"}
    for name, cause in causes.items():
        asked = user({"type": "input_file", "file_url": f"http://{host}/{name}"})
        assert cause in (await post(gateway, RESPONSES, 400, input=[asked])).text
        await create(gateway, [asked, user("Go on")])
        assert cause in gateway.prompt


def test_the_render_command_reads_files(k3):
    body = json.dumps({"messages": [user(file_part(b"Meet at noon.", "note.txt"))]})
    assert "note.txt\nMeet at noon." in k3.tokenizer.decode(offline.render(k3, body.encode()))
