"""What holds for every request, from its decoding through its prompt and grammar to its reply."""

import json
from collections import Counter

from gateway.api.responses.context_management import compaction_item
from tests.support.gateway import CHAT
from tests.support.pdfs import letters
from tests.support.worker import Script
from tests.system.fuzz import examples
from tests.system.fuzz.examples import ARGUMENTS, IDS, IMAGE, NAME, OBJECT, SCHEMA, STORED, TEXT
from tests.system.fuzz.outputs import markers_of, some_reply, strict_json
from tests.system.fuzz.schemas import some_schema

# API: (its parts, what it always has, its routes)
APIS = {
    "chat": (examples.CHAT, {}, [CHAT, CHAT, CHAT, "/inspect", "/tokenize"]),
    "responses": (
        examples.RESPONSES,
        {},
        [*["/v1/responses"] * 3, "/v1/responses/input_tokens", "/v1/responses/compact"],
    ),
    "messages": (examples.MESSAGES, {}, [*["/v1/messages"] * 3, "/v1/messages/count_tokens"]),
    "completions": (
        examples.COMPLETIONS,
        {"prompt": TEXT, "tokens": IDS},
        ["/v1/completions", "/v1/completions", "/tokenize", "/detokenize"],
    ),
}
PIECES = (
    *(
        "Hi",
        "a b",
        " ",
        "\n",
        "\r\n",
        "\x00",
        "é",
        "🙂",
        "\ud83d",
        "\u2028",
        "\U0010ffff",
        "\ue000",
    ),
    *('"', "\\", "{", "}", "{{ a }}", "{0}", "%s", "%", "<", "<|", "|>", ">", "&", ".", "0", "/"),
)
# These stand for markers. A request is sent with them spelled, and again with them misspelled.
MARKERS = "\u2460\u2461\u2462"
statuses = Counter()


def some_request(api, rig, gateway, draw):
    parts, least, _ = APIS[api]
    body = _Filler(rig, gateway, draw).filled(least | _outline(draw, parts, gateway.model))
    for _ in range(draw.pick((0, 0, 0, 1, 1, 3))):
        mutate(draw, body)
    return body


def check_request(api, rig, draw):
    *_, routes = APIS[api]
    gateway, route = rig.gateway(draw.pick(rig.models)), draw.pick(routes)
    tokenizer = gateway.model.tokenizer
    markers = [draw.pick(markers_of(gateway.model)) for _ in MARKERS]
    written = json.dumps(some_request(api, rig, gateway, draw))
    if draw.one_in(32):
        at = draw.below(len(written))
        written = written[:at] + draw.text(PIECES) + written[at + draw.below(3) :]
    ids = some_reply(draw, gateway.model)
    rig.worker.script = Script(ids, sizes=[len(ids)])

    def control_ids(spellings):
        text = written
        for stand_in, spelling in zip(MARKERS, spellings, strict=True):
            text = text.replace(_escaped(stand_in), _escaped(spelling))
        rig.worker.requests.clear()
        response = rig.run(gateway.http.post(route, content=text.encode(errors="surrogatepass")))
        kind, sent = response.headers["content-type"], (route, gateway.model.family.name, text)
        check_response(response.status_code, kind, response.text, sent)
        if response.status_code != 200 or not rig.worker.requests:
            return None
        return [t for t in rig.worker.requests[0]["token_ids"] if t in tokenizer.controls]

    spelled = control_ids(markers)
    # A raw prompt's markers are meant to become control tokens.
    if spelled and api != "completions" and any(_escaped(each) in written for each in MARKERS):
        misspelled = control_ids(f"{marker[:2]}~{marker[2:]}" for marker in markers)
        assert misspelled in (spelled, None), (gateway.model.family.name, markers, written)
    assert not rig.image_fetches


def _escaped(text):
    return json.dumps(text)[1:-1]


def blames_the_script(text):
    """Whether a reply is an error that the scripted worker's random tokens may rightly cause."""
    causes = (
        "does not follow its schema",  # It obeys no grammar.
        "cannot bind the rest of it",  # It avoids no bad word.
        "The conversation was not compacted",  # Its summary may be empty, or cut short.
    )
    return any(cause in text for cause in causes)


def check_response(status, kind, text, sent):
    """A sound reply, or a refusal that says why."""
    context = text[-600:], sent
    statuses[status] += 1
    if blames_the_script(text):
        return
    assert status < 500, context
    if "/inspect" in sent and "prompt is too long" in text:  # It shows the prompt first.
        return
    if kind.startswith("text/event-stream"):
        data = [line[6:] for line in text.splitlines() if line.startswith("data: ")]
        last = [strict_json(event) for event in data if event != "[DONE]"][-1]
        ends = ("message_stop", "response.completed", "response.incomplete")
        assert data[-1] == "[DONE]" or last.get("type") in ends, context
    else:
        body = strict_json(text)
        assert status == 200 or body["error"]["message"], context


def _outline(draw, parts, model):
    body, with_images = {}, model.image_processor.enabled or draw.one_in(16)
    for name, runs in parts.items():
        usable = [run for run in runs if with_images or "image" not in str(run)]
        count = draw.below(4) + (name in ("messages", "input"))
        chosen = [draw.pick(usable) for _ in range(count)]
        if name == "options":
            body |= {key: value for option in chosen for key, value in option.items()}
        elif chosen:
            body[name] = [item for run in chosen for item in run]
    return body


class _Filler:
    def __init__(self, rig, gateway, draw):
        def text():
            return draw.text((*PIECES, *MARKERS * 3))

        def some_object():
            return dict(draw.some(lambda: (text(), draw.value(text)), 3))

        def stored():
            rig.worker.script = Script(some_reply(draw, gateway.model))
            return rig.run(gateway.http.post("/v1/responses", json={"input": "Hi"})).json()["id"]

        pictures = (examples.PICTURE, examples.PICTURE[:60], f"{rig.worker.url}/picture.png")
        self._makers = {
            TEXT: text,
            NAME: lambda: (
                text() or "ls" if draw.one_in(4) else draw.pick(("run", "run", "read-file.v2"))
            ),
            SCHEMA: lambda: some_schema(draw, text),
            OBJECT: some_object,
            ARGUMENTS: lambda: draw.pick((lambda: json.dumps(some_object()), text, some_object))(),
            IMAGE: lambda: draw.pick((pictures[0], *pictures)),
            IDS: lambda: draw.some(lambda: draw.below(gateway.model.tokenizer.size + 9), 4),
            STORED: stored,
            examples.FILE: lambda: letters(draw.text(PIECES).encode(errors="replace")),
            examples.BLOB: lambda: _some_blob(draw),
        }

    def filled(self, node):
        if isinstance(node, dict):
            return {key: self.filled(value) for key, value in node.items()}
        if isinstance(node, list):
            return [self.filled(item) for item in node]
        return self._makers[node]() if node in self._makers else node


def _some_blob(draw):
    summary = draw.text(PIECES).encode(errors="replace").decode()
    return compaction_item("resp_1", 0, summary, replaces=draw.one_in(2))["encrypted_content"]


def _places(node):
    for key, value in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(value, dict | list):
            yield from _places(value)


def mutate(draw, body):
    """Remove a part, or put in its place anything at all, or a copy of another part."""
    if not (places := list(_places(body))):
        return
    (node, key), (other, other_key) = draw.pick(places), draw.pick(places)
    copy = json.loads(json.dumps(other[other_key]))
    match draw.below(6):
        case 0:
            del node[key]
        case 1:
            node[key] = copy
        case 2 if isinstance(node, dict):
            node[str(other_key)] = copy
        case 3:
            node[key] = draw.pick((None, "", [], {}))
        case _:
            node[key] = draw.value(lambda: draw.text(PIECES))
