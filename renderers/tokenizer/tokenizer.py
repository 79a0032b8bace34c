"""A tokenizer in which text and control tokens never mix."""

from __future__ import annotations

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import fastokens
import numpy as np

from renderers.tokenizer.kimi import read_tiktoken
from renderers.tokenizer.tekken import read_tekken
from renderers.tokenizer.tokenizer_json import read_tokenizer_json
from renderers.tokenizer.vocabulary import Prefix, Vocabulary, byte_level_bytes, piece_bytes

Ids = np.ndarray[tuple[int], np.dtype[np.uint32]]
_ID = np.dtype(np.uint32)

_SURROGATE = re.compile("[\ud800-\udfff]")
# Unicode's White_Space, which `tokenizers` strips. Python would also strip U+001C to U+001F.
_BLANKS = (
    "\t\n\v\f\r \x85\xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a"
    "\u2028\u2029\u202f\u205f\u3000"
)


class TokenBytes(dict[int, bytes]):
    """Each id's bytes, looked up on first use. An id outside the vocabulary has none."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        # An added token is not spelled in a byte-level vocabulary's alphabet.
        added_bytes = str.encode if vocabulary.is_byte_level else piece_bytes
        super().__init__((entry.id, added_bytes(entry.content)) for entry in vocabulary.text_tokens)
        self.update((token, entry.content.encode()) for token, entry in vocabulary.controls.items())
        self._backend = vocabulary.backend
        self._bytes_of = byte_level_bytes if vocabulary.is_byte_level else piece_bytes

    def __missing__(self, token: int) -> bytes:
        spelling = self._backend.id_to_token(token) if 0 <= token < 2**32 else None
        if spelling is None:
            return b""
        data = self[token] = self._bytes_of(spelling)
        return data


class Tokenizer:
    """Encodes text as ordinary tokens, whatever it spells. Control tokens go by id alone."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        """Raises ValueError if a text could become one of the vocabulary's control tokens."""
        added = vocabulary.controls
        self._backend = vocabulary.backend
        self.kind = "byte-level BPE" if vocabulary.is_byte_level else "SentencePiece BPE"
        self._split = vocabulary.split
        self._prefix = vocabulary.prefix
        self._lstrip = {token for token, entry in added.items() if entry.lstrip}
        self._rstrip = {token for token, entry in added.items() if entry.rstrip}
        # `tokenizers` finds these along with the control tokens, so stripping stops at one.
        blanks = [
            t.content for t in vocabulary.text_tokens if t.content.isspace() and not t.normalized
        ]
        self._blank_token = re.compile("|".join(sorted(blanks, key=len, reverse=True)) or "(?!)")
        self._absorbing = self._prefix.absorbed_by if self._prefix else frozenset()
        self.trims_before = bool(self._lstrip or self._absorbing)
        """Whether `trim_before` changes any text."""
        self.drops_space = vocabulary.drops_space
        """Whether a text's first token loses one leading space when it is decoded."""
        self.controls = {token: entry.content for token, entry in added.items()}
        """Every added token that is not everyday text, whatever its flags."""
        self.special = {token for token, entry in added.items() if entry.special}
        self.control_ids = {spelling: token for token, spelling in self.controls.items()}
        self.bytes = TokenBytes(vocabulary)
        self.size: int = max(self._backend.vocab_size, max(self.bytes, default=0) + 1)
        self.encode("warm up")  # The backend builds its tables on first use.
        for token, spelling in self.controls.items():
            names = {spelling, self._backend.id_to_token(token) or spelling}
            if any(each in self.controls for name in names for each in self.encode(name)):
                raise ValueError(f"a client's text could become the control token {spelling}")

    @classmethod
    def from_folder(cls, folder: Path, markup: str = "") -> Tokenizer:
        """Load a model's tokenizer. Raises OSError or ValueError if we cannot use it exactly.

        `markup` is the chat template's text. An added token that it spells is a control token.
        """
        if (folder / "tiktoken.model").exists():
            return cls(read_tiktoken(folder))
        if (folder / "tokenizer.json").exists():
            return cls(
                _read(folder / "tokenizer.json", partial(read_tokenizer_json, markup=markup))
            )
        if (folder / "tekken.json").exists():
            return cls(_read(folder / "tekken.json", read_tekken))
        raise ValueError("it has no tokenizer.json, tekken.json or tiktoken.model")

    def control(self, spelling: str) -> int:
        if spelling not in self.control_ids:
            raise ValueError(f"the vocabulary has no control token {spelling}")
        return self.control_ids[spelling]

    def encode(self, text: str) -> list[int]:
        """The ids of exactly this text, as a model would write it: with no prefix or trimming."""
        return [token for ids in self.encode_in_pieces(text) for token in ids.tolist()]

    def encode_in_pieces(self, text: str) -> Iterator[Ids]:
        """The ids of `text`, split where the model's own encoder splits it. No piece is empty."""
        return self._encode(self._backend, text)

    def encode_after(self, control: int | None, text: str) -> Iterator[Ids]:
        """The ids of a prompt's text that follows `control`, or with None starts the prompt."""
        if control in self._rstrip:
            blanks = len(text) - len(text.lstrip(_BLANKS))
            token = self._blank_token.search(text, 0, blanks)
            text = text[token.start() if token else blanks :]
        if self._prefix and text:
            return self._encode_with_prefix(self._prefix, control, text)
        return self.encode_in_pieces(text)

    def trim_before(self, control: int, text: str) -> str:
        """What remains of a prompt's text when `control` follows it."""
        if control in self._lstrip:
            end = len(text.rstrip(_BLANKS))
            tokens = self._blank_token.finditer(text, end)
            return text[: max((token.end() for token in tokens), default=end)]
        return text.removesuffix(" ") if control in self._absorbing else text

    def frame(self) -> tuple[list[int], list[int]]:
        """The ids that the tokenizer's own files put before and after any text."""
        (inner,) = self.encode("a")
        framed = self._backend.encode("a", add_special_tokens=True).ids
        at = framed.index(inner)
        return framed[:at], framed[at + 1 :]

    def spelling(self, token: int) -> str:
        """The vocabulary's own name for an id, such as `Ġthe`."""
        return self.controls.get(token) or self._backend.id_to_token(token) or ""

    def decode(self, ids: list[int]) -> str:
        """The whole text that `ids` stand for. A control token looks like its spelling."""
        text = self.decode_part(ids)
        return text.removeprefix(" ") if self.drops_space else text

    def decode_part(self, ids: list[int]) -> str:
        """The text of ids from the middle of a sequence, which keeps any leading space."""
        return b"".join(map(self.bytes.__getitem__, ids)).decode(errors="replace")

    def _encode_with_prefix(self, prefix: Prefix, control: int | None, text: str) -> Iterator[Ids]:
        if prefix.backend and control not in prefix.absorbed_by:
            return self._encode(prefix.backend, text)
        if control is None and not text.startswith(prefix.unless):
            text = f" {text}"
        return self.encode_in_pieces(text)

    def _encode(self, backend: fastokens.Tokenizer, text: str) -> Iterator[Ids]:
        for piece in self._split(text) if self._split else (text,):
            try:
                data, _ = backend.encode_batch_flat([piece])
            except UnicodeEncodeError:
                data, _ = backend.encode_batch_flat([replace_surrogates(piece)])
            if data:
                yield np.frombuffer(data, _ID)


def replace_surrogates(text: str) -> str:
    """The text with U+FFFD for each half of a surrogate pair, which UTF-8 cannot hold."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def _read(path: Path, reader: Callable[[bytes], Vocabulary]) -> Vocabulary:
    """The vocabulary in a JSON file. An error names the file."""
    data = path.read_bytes().removeprefix(BOM_UTF8)
    if data.startswith(b"version https://git-lfs"):
        raise ValueError(f"{path.name} is only a Git LFS pointer, so run `git lfs pull` there")
    try:
        return reader(data)
    except ValueError as error:
        raise ValueError(f"{path.name} cannot be used: {error}") from None
