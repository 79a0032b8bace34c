"""Text, tools, turns and pictures, all drawn from a seed."""

import base64
import random
import re
import sysconfig
from functools import cache
from io import BytesIO
from pathlib import Path
from pydoc_data.topics import topics
from typing import NamedTuple

import PIL.Image

# About what Kimi's vocabulary makes of each. Every model is sent the same text.
CHARACTERS_A_TOKEN = {"english": 4.6, "code": 4.4, "chinese": 1.0}


def _english():
    return re.sub(r"\s+", " ", " ".join(topics.values())).replace(". ", ".\n")


def _code():
    paths = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py"))
    return "".join(path.read_text("utf-8") for path in paths)


def _chinese():
    """Python ships none, so these are made-up words of common characters, by Zipf's law."""
    draw = random.Random(0)
    common = b"".join(bytes((row, cell)) for row in range(176, 215) for cell in range(161, 255))
    characters = common.decode("gb2312")
    words = ["".join(draw.choices(characters, k=draw.choice((1, 2, 2, 3)))) for _ in range(20_000)]
    words = ["，", "的", "。", *words]
    return "".join(draw.choices(words, [1 / (rank + 2) for rank in range(len(words))], k=500_000))


@cache
def _corpus(language):
    return {"english": _english, "code": _code, "chinese": _chinese}[language]()


class Turn(NamedTuple):
    """What the model wrote and, if it made a call, what the call returned."""

    reasoning: str
    text: str
    arguments: dict | None = None  # For the first tool.
    call_id: str = ""
    result: str = ""


class Draw:
    def __init__(self, seed, language="english"):
        self._random, self._language = random.Random(seed), language

    def text(self, tokens):
        """It starts with a number of its own, so that no cache has seen it."""
        corpus, size = _corpus(self._language), round(tokens * CHARACTERS_A_TOKEN[self._language])
        at = self._random.randrange(len(corpus))
        text = corpus[at : at + size]
        while len(text) < size:
            text += corpus[: size - len(text)]
        return f"{self._random.randrange(10**6)} {text}."

    def function(self, number, strict):
        fields = {
            "text": {"type": "string"},
            "mode": {"type": "string", "enum": ["read", "write"]},
            "lines": {"type": "array", "items": {"type": "integer"}},
        }
        schema = {
            "type": "object",
            "properties": {k: v | {"description": self.text(20)} for k, v in fields.items()},
            "required": list(fields),
            "additionalProperties": False,
        }
        described = {"name": f"tool_{number}", "description": self.text(100), "parameters": schema}
        return described | ({"strict": True} if strict else {})

    def reply(self, tokens, argument=0):
        """Half of `tokens` are reasoning. With an `argument` of some tokens, it ends in a call."""
        made = {"text": self.text(argument), "mode": "read", "lines": [1, 20]} if argument else None
        return Turn(self.text(tokens / 2), self.text(tokens / 2), made)

    def turn(self, tokens):
        """A past turn, most of which is its result."""
        call_id = f"call_{self._random.getrandbits(96):024x}"
        reply = self.reply(tokens * 0.1, tokens * 0.05)
        return reply._replace(call_id=call_id, result=self.text(tokens * 0.85))

    def picture(self):
        """A JPEG of 1024 by 768, in base64."""
        noise, file = PIL.Image.frombytes("RGB", (64, 48), self._random.randbytes(9216)), BytesIO()
        noise.resize((1024, 768)).save(file, "JPEG")
        return base64.b64encode(file.getvalue()).decode()
