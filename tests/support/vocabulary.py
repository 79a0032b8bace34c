"""A small vocabulary in Kimi K3's layout, generated so that tests need no model files."""

import base64
import json
import re

WORDS = """message role system user assistant think response tools tool call argument key type index
string number boolean null object array json name the and of to in is it Hello world city Oslo
weather path text thinking effort max high low 天气 北京 größe"""
SYMBOLS = ['="', '":', '",', '{"', '"}', "<|", "|>", "</", "  ", "    ", "\n\n", " <", "🙂"]
K3_CONTROLS = ["[BOS]", "[EOS]", "<|end_of_msg|>", "<|open|>", "<|close|>", "<|sep|>", "[PAD]"]


def ranks():
    """Every byte, then each word's prefixes, so that merges can build the word."""
    tokens = [bytes([byte]) for byte in range(256)]
    for text in [*SYMBOLS, *(lead + word for word in WORDS.split() for lead in ("", " "))]:
        data = text.encode()
        tokens += [data[:end] for end in range(2, len(data) + 1)]
    return {token: rank for rank, token in enumerate(dict.fromkeys(tokens))}


def write_tiktoken_model(folder, controls=K3_CONTROLS, **config):
    folder.mkdir(parents=True, exist_ok=True)
    vocabulary = ranks()
    lines = [b"%b %d\n" % (base64.b64encode(token), rank) for token, rank in vocabulary.items()]
    (folder / "tiktoken.model").write_bytes(b"".join(lines))
    added = {len(vocabulary) + at: {"content": name} for at, name in enumerate(controls)}
    (folder / "tokenizer_config.json").write_text(json.dumps({"added_tokens_decoder": added}))
    config = {"model_type": "kimi_k3", "text_config": {"max_position_embeddings": 2**20}} | config
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def xtml(tokenizer, text):
    """Ids for `text`, where ⟨x⟩ and ⟨/x⟩ are tags of real control tokens, and ∎ ends the turn."""
    markers = {"⟨/": "<|close|>", "⟨": "<|open|>", "⟩": "<|sep|>", "∎": "<|end_of_msg|>"}
    ids = []
    for piece in re.split("(⟨/|[⟨⟩∎])", text):
        ids += [tokenizer.control(markers[piece])] if piece in markers else tokenizer.encode(piece)
    return ids


def shown(tokenizer, ids):
    """The reverse of `xtml`."""
    markers = {"<|close|>": "⟨/", "<|open|>": "⟨", "<|sep|>": "⟩", "<|end_of_msg|>": "∎"}
    pieces = [
        markers[tokenizer.controls[token]].encode()
        if token in tokenizer.controls
        else tokenizer.bytes[token]
        for token in ids
    ]
    return b"".join(pieces).decode()


def answer(content="Hi", reasoning="Hm.", calls=""):
    """A well-formed turn, after a prompt that opened the think element."""
    calls = calls and f"⟨tools⟩{calls}⟨/tools⟩"
    return f"{reasoning}⟨/think⟩⟨response⟩{content}⟨/response⟩{calls}⟨/message⟩∎"


def call(name, body="", index=1):
    return f'⟨call tool="{name}" index="{index}"⟩{body}⟨/call⟩'


def argument(key, value, kind="string"):
    return f'⟨argument key="{key}" type="{kind}"⟩{value}⟨/argument⟩'


def tool(name="run", parameters=None, **more):
    function = {"name": name, **({} if parameters is None else {"parameters": parameters}), **more}
    return {"type": "function", "function": function}
