"""Puts the text of each file in its place, or else a note that says why it has none."""

from __future__ import annotations

import asyncio
import hashlib
import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from gateway.config.settings import ServerSettings
from gateway.errors import GatewayError, too_long
from gateway.files.budget import FileBudget
from gateway.files.parts import File, FileError, Section, UnreadableFileError, set_apart
from gateway.files.pdf import PdfExtractor, is_pdf
from gateway.images.data_url import BASE64_HEAD, DATA_URL, from_base64, from_percent_encoding
from gateway.images.download import Downloader, DownloadError
from renderers.cache import cache_salt
from renderers.conversation import Conversation, Message

MAX_FILES = 1000
WAIT_FACTOR = 3  # A request's files may take this many times --pdf-seconds, by the clock.
_REMOTE = re.compile(r"\s{0,256}[a-z][a-z0-9+.-]{0,31}://", re.IGNORECASE)
_UNMARKED_PDF = re.compile(r"\s*data:application/pdf,(?=JVBERi0)")  # That is %PDF- in Base64.
_HASHED_PIECE = 1 << 16  # Characters. A piece this small stays in the CPU cache.
_SEND_INLINE = "Send its content as data:application/pdf;base64,..."
_CONVERT = "Send the Base64 of a PDF, or of text in UTF-8."

_Downloads = dict[str, bytes | FileError]


def files_in(messages: Sequence[Message]) -> list[File]:
    return [part for message in messages for part in message.parts if type(part) is File]


class FileLoader:
    """Reads the files of conversations, within the server's limits."""

    def __init__(self, settings: ServerSettings) -> None:
        self._settings = settings
        self._pdfs = PdfExtractor(settings)

    async def load(self, conversation: Conversation, budget: FileBudget) -> Conversation:
        """The conversation with texts for files.

        A 400 for a file in the history would end the conversation, since the client sends it again.
        So only a file that the user has just attached is refused, if it is outside the limits.
        """
        files = files_in(conversation.messages)
        if len(files) > MAX_FILES:  # In words that make an agent compact its history.
            raise too_long(f"{len(files)} files > {MAX_FILES} maximum.")
        just_attached = set(map(id, files_in(_new_user_message(conversation))))
        downloads = await self._download(files, budget)
        seconds = WAIT_FACTOR * self._settings.pdf_seconds
        texts: dict[int, Section] = {}
        try:
            async with asyncio.timeout(seconds):
                for file in files:
                    try:
                        text = await self._text(file, downloads, budget)
                    except FileError as error:
                        if id(file) in just_attached and type(error) is not UnreadableFileError:
                            raise _refusal(file, error) from None
                        text = f"[A file was here, but it {error}.]"
                    await budget.add_input(len(text))
                    texts[id(file)] = Section("\n".join(filter(None, [str(file), text])))
        except TimeoutError:
            message = f"Reading the files took over {seconds} seconds. Try again."
            raise GatewayError(503, message, code="overloaded") from None

        def with_texts(message: Message) -> Message:
            parts = [texts.get(id(part), part) for part in message.parts]
            return replace(message, parts=set_apart(parts))

        messages = await budget.run(lambda: list(map(with_texts, conversation.messages)))
        return replace(conversation, messages=messages)

    async def _download(self, files: Sequence[File], budget: FileBudget) -> _Downloads:
        urls = {file.source for file in files if file.source and _REMOTE.match(file.source)}
        downloads: _Downloads = {}
        if not urls:
            return downloads
        downloader = Downloader(self._settings, budget.grow, "files", accept="*/*")

        async def download(url: str) -> None:
            try:
                downloads[url] = await downloader.get(url.strip(), self._check_size)
            except DownloadError as error:
                downloads[url] = FileError(str(error), error.advice or _SEND_INLINE)
            except FileError as error:
                downloads[url] = error.with_traceback(None)  # Its frames hold the bytes.

        async with downloader.client, asyncio.TaskGroup() as group:
            for url in urls:
                group.create_task(download(url))
        await budget.add_input(sum(len(d) for d in downloads.values() if isinstance(d, bytes)))
        return downloads

    async def _text(self, file: File, downloads: _Downloads, budget: FileBudget) -> str:
        if file.source is None:
            problem = "is given by an id or has no data, and this server stores no files"
            raise FileError(problem, _SEND_INLINE)
        # Looking an inline file up would hash all of it, on the event loop.
        content = downloads[file.source] if _REMOTE.match(file.source) else file.source
        if isinstance(content, FileError):
            raise content
        digest = await budget.run(partial(_digest, content))
        known = self._pdfs.cached(digest)
        if known is not None:
            return known
        opened = await budget.run(partial(self._open, content))
        return opened if isinstance(opened, str) else await self._pdfs.read(opened, digest, budget)

    def _open(self, content: str | bytes) -> str | bytes:
        """A text file's text, or a PDF's bytes. Media types are often wrong."""
        data = _inline_bytes(content) if isinstance(content, str) else content
        self._check_size(len(data))
        if not data:
            raise UnreadableFileError("is empty")
        if is_pdf(data):
            return data
        # Windows PowerShell, Notepad and Excel write UTF-16, always with this mark.
        encoding = "utf-16" if data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) else "utf-8-sig"
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            raise FileError("is neither a PDF nor text in UTF-8", _CONVERT) from None
        if "\0" in text:
            raise FileError("has NUL characters, so it is neither a PDF nor text", _CONVERT)
        return text

    def _check_size(self, size: int) -> None:
        most = self._settings.max_file_mb
        if size > most << 20:
            raise FileError(f"is over {most} MB", "Send a part of it, or see --max-file-mb.")


def _digest(content: str | bytes) -> bytes:
    """The hash of a file as it was sent, so that a PDF that is known need not even be decoded."""
    digest = hashlib.sha256(cache_salt.get().hex().encode() + b"\n")
    if isinstance(content, bytes):
        digest.update(content)
        return b"fetched" + digest.digest()
    for at in range(_base64_start(content), len(content), _HASHED_PIECE):
        digest.update(content[at : at + _HASHED_PIECE].encode())
    return digest.digest()


def _base64_start(source: str) -> int:
    head = BASE64_HEAD.match(source) or _UNMARKED_PDF.match(source)
    return head.end() if head else 0


def _inline_bytes(source: str) -> bytes:
    start = _base64_start(source)
    if not start and DATA_URL.match(source):
        return from_percent_encoding(source.partition(",")[2])
    try:
        return from_base64(source[start:])
    except ValueError:
        raise FileError("is not Base64", _SEND_INLINE) from None


def _new_user_message(conversation: Conversation) -> list[Message]:
    """The user's message that the model is to answer, if the conversation ends with one."""
    messages = conversation.messages[:-1] if conversation.prefill else conversation.messages
    last = [message for message in messages if message.role != "system"][-1:]
    return [message for message in last if message.role == "user"]


def _refusal(file: File, error: FileError) -> GatewayError:
    name = f" {file[:100]!r}" if len(file) else ""
    message = f"The file{name} at {file.param} {error}. {error.advice}"
    return GatewayError(400, message, code="invalid_file", param=file.param)
