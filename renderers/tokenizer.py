"""A byte-level vocabulary in which text and control tokens never mix."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import fastokens
import msgspec

_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
KIMI_PATTERN = "|".join(
    (
        r"[\p{Han}]+",
        f"{_LEAD}{_UPPER}*{_LOWER}+{_CONTRACTION}",
        f"{_LEAD}{_UPPER}+{_LOWER}*{_CONTRACTION}",
        r"\p{N}{1,3}",
        r" ?[^\s\p{L}\p{N}]+[\r\n]*",
        r"\s*[\r\n]+",
        r"\s+(?!\S)",
        r"\s+",
    )
)
KIMI_RESERVED_IDS = 256
# Moonshot's encoder cuts its input at these lengths, in code points, and the cuts change the ids.
LONGEST_PIECE = 400_000
LONGEST_RUN = 25_000

_RUN = re.compile(r"\s+|\S+")
_SURROGATE = re.compile("[\ud800-\udfff]")
# A byte-level vocabulary spells each unprintable byte as a character from U+0100 up.
_UNPRINTABLE = [byte for byte in range(256) if not chr(byte).isprintable() or byte == 0x20]
_TO_LATIN_1 = {0x100 + rank: byte for rank, byte in enumerate(_UNPRINTABLE)}


class _AddedToken(msgspec.Struct):
    content: str


class _Config(msgspec.Struct):
    added_tokens_decoder: dict[str, _AddedToken]


class TokenBytes(dict[int, bytes]):
    """Each id's bytes, looked up on first use. An id outside the vocabulary has none."""

    def __init__(self, backend: fastokens.Tokenizer, controls: Mapping[int, str]) -> None:
        super().__init__((token, spelling.encode()) for token, spelling in controls.items())
        self._backend = backend

    def __missing__(self, token: int) -> bytes:
        spelling = self._backend.id_to_token(token) if 0 <= token < 2**32 else None
        if spelling is None:
            return b""
        data = self[token] = spelling.translate(_TO_LATIN_1).encode("latin-1")
        return data


class Tokenizer:
    """Encodes text as ordinary tokens, whatever it spells. Control tokens go by id alone."""

    def __init__(self, backend: fastokens.Tokenizer, controls: Mapping[int, str]) -> None:
        self._backend = backend
        self.controls = controls
        self.control_ids = {spelling: token for token, spelling in controls.items()}
        self.bytes = TokenBytes(backend, controls)
        self.size: int = max(backend.vocab_size, max(controls, default=0) + 1)
        self.encode("warm up")  # The backend builds its tables on first use.

    @classmethod
    def from_tiktoken(cls, folder: Path) -> Tokenizer:
        """Read Kimi's `tiktoken.model`, and the names of the reserved ids that follow it."""
        config = msgspec.convert(
            json.loads((folder / "tokenizer_config.json").read_bytes()), _Config
        )
        backend = fastokens.Tokenizer.from_tiktoken(str(folder / "tiktoken.model"), KIMI_PATTERN)
        reserved = range(backend.vocab_size, backend.vocab_size + KIMI_RESERVED_IDS)
        controls = {token: f"<|reserved_token_{token}|>" for token in reserved}
        for token, entry in config.added_tokens_decoder.items():
            if int(token) not in reserved:
                raise ValueError(f"tiktoken.model does not fit the added token {token}")
            controls[int(token)] = entry.content
        return cls(backend, controls)

    def control(self, spelling: str) -> int:
        if spelling not in self.control_ids:
            raise ValueError(f"the vocabulary has no control token {spelling}")
        return self.control_ids[spelling]

    def encode(self, text: str) -> list[int]:
        return [token for ids in self.encode_in_pieces(text) for token in ids]

    def encode_in_pieces(self, text: str) -> Iterator[list[int]]:
        """The ids of `text`, a bounded number at a time."""
        for piece in _cut(text) if len(text) > LONGEST_RUN else (text,):
            try:
                yield self._backend.encode_ordinary(piece).ids
            except UnicodeEncodeError:
                yield self._backend.encode_ordinary(_SURROGATE.sub("\ufffd", piece)).ids

    def decode(self, ids: list[int]) -> str:
        """The text of `ids`, for people to read: a control token looks like its spelling."""
        return b"".join(map(self.bytes.__getitem__, ids)).decode(errors="replace")


def _cut(text: str) -> Iterator[str]:
    """Cut every LONGEST_PIECE characters, and inside unbroken runs every LONGEST_RUN."""
    for offset in range(0, len(text), LONGEST_PIECE):
        piece = text[offset : offset + LONGEST_PIECE]
        start, at = 0, LONGEST_RUN
        while at < len(piece):  # `at` is the first place where a run could pass the limit.
            run = next(_RUN.finditer(piece[at - LONGEST_RUN : at + 1][::-1])).end()
            if run > LONGEST_RUN:
                yield piece[start:at]
                start, run = at, 1
            at += LONGEST_RUN + 1 - run
        yield piece[start:]
