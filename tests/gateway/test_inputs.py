"""Bodies, options and files as people really send and save them."""

import gzip
import json
import subprocess
import sys
from copy import deepcopy

import msgspec
import pytest

from families import ModelError
from gateway.access.keys import KeyRing
from gateway.api.chat.protocol import ChatRequest
from gateway.api.completions.decode import CompletionRequest
from gateway.api.messages.protocol import MessagesRequest
from gateway.api.responses.protocol import ResponsesRequest
from gateway.commands import offline
from gateway.config import loader as config
from gateway.config.settings import Settings
from gateway.errors import SetupError
from tests.support.families import write_family
from tests.support.gateway import CHAT, HI, load_model
from tests.support.replies import job_for

TEXT = {"type": "text", "text": "café 😀"}
FORMAT = {"name": "f", "schema": {"type": "object"}, "strict": False}
# Each holds every kind of object that its API has an option in.
BODIES = {
    CHAT: (
        ChatRequest,
        {
            "messages": [
                {"role": "user", "content": [TEXT]},
                {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "f"}}]},
                {"role": "tool", "tool_call_id": "a"},
            ],
            "tools": [{"type": "function", "function": {"name": "f"}}],
            "tool_choice": {"function": {"name": "f"}},
            "response_format": {"type": "json_schema", "json_schema": FORMAT},
            "thinking": {},
            "stream_options": {},
        },
    ),
    "/v1/responses": (
        ResponsesRequest,
        {
            "input": [
                {"role": "user", "content": [TEXT]},
                {"type": "function_call", "call_id": "a", "name": "f"},
                {"type": "function_call_output", "call_id": "a"},
            ],
            "tools": [
                {"type": "namespace", "name": "n", "tools": [{"type": "custom", "name": "f"}]}
            ],
            "tool_choice": {"type": "allowed_tools", "tools": [{"type": "namespace", "name": "n"}]},
            "text": {"format": {"type": "json_schema"} | FORMAT},
            "reasoning": {},
            "store": False,
        },
    ),
    "/v1/messages": (
        MessagesRequest,
        {
            "system": [TEXT],
            "messages": [
                {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "f"}]},
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a"}]},
            ],
            "tools": [{"name": "f"}],
            "tool_choice": {},
            "thinking": {"type": "enabled"},
            "output_config": {},
            "context_management": {"edits": [{"type": "clear_thinking"}]},
        },
    ),
    "/v1/completions": (CompletionRequest, {"prompt": TEXT["text"], "stream_options": {}}),
}


def with_nulls(sent, decoded):
    """`sent`, with null for each field that it leaves out, at every depth."""
    if isinstance(decoded, list):
        return list(map(with_nulls, sent, decoded))
    if not isinstance(decoded, msgspec.Struct):
        return deepcopy(sent)
    return {
        field.encode_name: with_nulls(sent[field.encode_name], getattr(decoded, field.name))
        if field.encode_name in sent
        else None
        for field in msgspec.structs.fields(decoded)
    }


@pytest.fixture(params=BODIES)
async def api(request, start):
    """A body's type, the body, and a function that gives what the worker is sent for some bytes."""
    gateway = await start(store="none")

    async def sent(content, **headers):
        response = await gateway.http.post(request.param, content=content, headers=headers)
        assert response.status_code == 200, response.text
        return gateway.worker.prompt, gateway.worker.asked_sampling

    return *BODIES[request.param], sent


async def test_null_is_absent_for_every_option_at_every_depth(api):
    kind, body, sent = api
    nulled = with_nulls(body, msgspec.convert(body, kind))
    assert await sent(json.dumps(nulled)) == await sent(json.dumps(body))


async def test_a_body_is_read_whatever_its_content_type_line_ends_or_mark(api):
    _, body, sent = api
    clean = await sent(json.dumps(body))
    saved = json.dumps(body, indent="\t", ensure_ascii=False).replace("\n", "\r\n")
    assert await sent(saved.encode("utf-8-sig")) == clean
    for kind in ("application/x-www-form-urlencoded", "text/plain", "application/json; charset=x"):
        assert await sent(saved, **{"content-type": kind}) == clean


async def test_half_an_emoji_becomes_the_replacement_character(api):
    _, body, sent = api
    text = json.dumps(body)
    mended = await sent(text.replace(r"\ud83d\ude00", r"\ufffd"))
    for half in (r"\ud83d", r"\ude00"):
        assert await sent(text.replace(half, "")) == mended


async def test_a_number_may_be_written_as_text_or_with_a_point(api):
    _, body, sent = api
    clean = await sent(json.dumps(body | {"top_k": 40, "temperature": 0.5}))
    assert await sent(json.dumps(body | {"top_k": 40.0, "temperature": "0.5"})) == clean


def test_a_null_template_argument_is_absent(tmp_path):
    template = "{{ messages[-1].content }}{% if enable_thinking is defined %} given{% endif %}"
    model = load_model(write_family(tmp_path, "unknown", template))
    job = job_for(model, {"chat_template_kwargs": {"enable_thinking": None}})
    assert model.tokenizer.decode(job.prompt.ids()) == "Hi"


async def test_a_body_that_cannot_be_read_gets_the_cause(gateway):
    clean = json.dumps({"messages": HI})
    for content, cause in (
        (b"", "it is empty"),
        (f"'{clean}'", 'on line 1, at "\'"'),
        (f"\n\n```json\n{clean}\n```", "on line 3, at '`'"),
        (clean[:-1] + ",\n}", "trailing comma"),
        (clean.encode("utf-16"), "UTF-8"),
        (clean.replace("Hi", "é").encode("cp1252"), "UTF-8"),
        (json.dumps({"messages": HI, "temperature": "nan"}), "temperature"),
        (json.dumps({"messages": HI, "max_tokens": 1.5}), "max_tokens"),
        (json.dumps({"messages": HI, "cache_salt": 1}), "cache_salt"),
    ):
        response = await gateway.http.post(CHAT, content=content)
        assert response.status_code == 400 and cause in response.json()["error"]["message"]
    packed = gzip.compress(clean.encode())
    response = await gateway.http.post(CHAT, content=packed, headers={"content-encoding": "gzip"})
    assert response.status_code == 415 and "compressed" in response.text


@pytest.mark.parametrize(
    ("name", "typed", "meant"),
    [
        ("backend", [" HTTP://Host:1/V1/\r"], ["http://host:1"]),
        ("backend", ["http://a/", "http://a//v1"], ["http://a", "http://a"]),
        ("backend", ["http://a/b/v1/chat/completions"], ["http://a/b"]),
        ("backend", ["http://v1", "http://a/apiv1"], ["http://v1", "http://a/apiv1"]),
        ("routing", "Least_Loaded ", "least-loaded"),
        ("reasoning_effort", " HIGH", "high"),
        ("store", "None", "none"),
        ("store", "SQLite:///A.db", "sqlite:///A.db"),
        ("allow_origin", ["HTTPS://App.example:443/", "*"], ["https://app.example", "*"]),
        ("allow_origin", ["http://localhost:8080"], ["http://localhost:8080"]),
        ("host", "[::1]", "::1"),
        ("named_key", ["Ann = Sk-1"], ["Ann=Sk-1"]),
    ],
)
def test_an_option_is_read_as_it_was_meant(name, typed, meant):
    assert getattr(Settings(model="m", **{name: typed}), name) == meant


@pytest.mark.parametrize(
    ("name", "typed", "cause"),
    [
        ("key_file", "", "blank"),
        ("tls_cert", " ", "blank"),
        ("api_key", ['"sk-1"'], "quotes"),
        ("allow_origin", ["app.example"], "scheme"),
        ("slow_client_seconds", "inf", "finite"),
    ],
)
def test_an_option_that_would_mislead_stops_start_up(name, typed, cause):
    with pytest.raises(SetupError, match=cause):
        config.load({"model": "m", name: typed}, None)


def test_a_variable_that_is_nearly_an_options_is_named():
    names = ["xtml_api_key", "XTML_BACKENDS", "XTML_PORT", "XTML_PUBLISH", "XTML_GATEWAY_PORT"]
    assert config.misspelt_variables(names) == {
        "xtml_api_key": "XTML_API_KEY",
        "XTML_BACKENDS": "XTML_BACKEND",
    }


def test_names_in_the_files_take_any_letter_case_and_an_empty_value_is_absent(tmp_path):
    keys, settings = tmp_path / "keys.yaml", tmp_path / "c.yaml"
    keys.write_text("Zoé:\r\n  Key: Sk-1\r\n  priority:\r\n  Requests per minute: 6", "utf-8-sig")
    settings.write_text(f"Key File: {keys}\nModels:\n- Model: m\n")
    server, (pool,) = config.load({}, str(settings))
    caller = KeyRing(server).find(b"Sk-1")
    assert (pool.model, caller.name, caller.priority, caller.requests_per_minute) == (
        "m",
        "Zoé",
        0,
        6,
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: k1\nb:\xa0k2\nc: k3", "Line 2 has a no-break space"),
        ("a:\xa0k1", "Line 1 has a no-break space"),
        ("a:\n  key: k1\n  Key: k2", "line 1: a field is given twice"),
        ("a:\n  key: k1\n  Priority: high", "line 3: priority"),
        ("a: k1\nb:", "line 2: key"),
    ],
)
def test_a_mistake_in_the_key_file_is_named(tmp_path, text, cause):
    (tmp_path / "keys.yaml").write_text(text, "utf-8")
    with pytest.raises(SetupError, match=cause):
        KeyRing(Settings(model="m", key_file=str(tmp_path / "keys.yaml")))


def test_a_template_file_is_read_as_windows_saves_it_and_may_not_be_empty(family_folders, tmp_path):
    saved, empty = tmp_path / "saved.jinja", tmp_path / "empty.jinja"
    saved.write_bytes("é\r\n{{ messages[-1].content }}\r\n".encode("utf-8-sig"))
    model = load_model(family_folders["unknown"], chat_template=str(saved))
    assert model.tokenizer.decode(job_for(model, {}).prompt.ids()) == "é\nHi"
    empty.write_text("\n")
    with pytest.raises(ModelError, match="is empty"):
        load_model(family_folders["unknown"], chat_template=str(empty))


@pytest.mark.parametrize(
    "ids", [b"[72,105]", b"\xef\xbb\xbf[\r\n 72,\r\n 105,\r\n]\r\n", b"72\t105"]
)
def test_ids_are_read_however_they_are_listed(k3, ids):
    (choice,) = offline.parse(k3, ids, None, cut=True)["choices"]
    assert choice["message"]["reasoning_content"] == "Hi"


@pytest.mark.parametrize(
    ("ids", "cause"),
    [(b"[]", "no ids"), (b"[72, -1]", "Item 2, '-1'"), ("72".encode("utf-16"), "UTF-8")],
)
def test_what_is_not_an_id_is_named(k3, ids, cause):
    with pytest.raises(SetupError, match=cause):
        offline.parse(k3, ids, None, cut=False)


@pytest.mark.parametrize("words", ["--version", "--help", "serve --help", "Render --HELP"])
def test_help_and_the_version_load_nothing_heavy(words):
    program = "import sys, gateway.cli; gateway.cli.main(); print(*sys.modules, file=sys.stderr)"
    ran = subprocess.run(
        [sys.executable, "-c", program, *words.split()], capture_output=True, text=True, check=True
    )
    heavy = {"aiohttp", "fastapi", "fastokens", "httpx", "huggingface_hub", "jinja2", "uvicorn"}
    assert ran.stdout and "click" in ran.stderr and not heavy & set(ran.stderr.split())


def test_ids_are_parsed_without_a_request_for_a_model_that_has_no_call_format(small):
    model = small("unknown")
    ids = json.dumps(model.tokenizer.encode("Hello")).encode()
    assert offline.parse(model, ids, None, False)["choices"][0]["message"]["content"] == "Hello"
