"""Pictures, and small models that can see them."""

import base64
from functools import cache
from io import BytesIO

import PIL.Image

from tests.support.vocabulary import K3_CONTROLS, write_tiktoken_model

MEDIA = ["<|media_begin|>", "<|media_content|>", "<|media_pad|>", "<|media_end|>"]


def write_seeing_k3(folder):
    return write_tiktoken_model(folder, [*K3_CONTROLS, *MEDIA], vision_config={})


@cache
def picture(width=64, height=48, kind="PNG", **options):
    file = BytesIO()
    PIL.Image.linear_gradient("L").resize((width, height)).save(file, kind, **options)
    return file.getvalue()


def data_url(data, kind="png"):
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def url_of(width=64, height=48):
    return data_url(picture(width, height))


def image(url=None):
    return {"type": "image_url", "image_url": {"url": url or url_of()}}


def _parts(parts):
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]


def user(*parts):
    return {"role": "user", "content": _parts(parts)}


def result(call_id, *parts):
    return {"role": "tool", "tool_call_id": call_id, "content": _parts(parts)}


def called(*ids):
    function = {"name": "run", "arguments": "{}"}
    calls = [{"id": call_id, "type": "function", "function": function} for call_id in ids]
    return {"role": "assistant", "tool_calls": calls}


def shown(gateway):
    """The worker's prompt, with each control token in ⟦⟧."""
    tokenizer = gateway.model.tokenizer
    pieces = (
        f"⟦{tokenizer.controls[token]}⟧".encode() if token in tokenizer.controls else data
        for token in gateway.worker.prompt
        for data in [tokenizer.bytes[token]]
    )
    return b"".join(pieces).decode()
