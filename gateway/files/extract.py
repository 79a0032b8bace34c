"""The program that extracts one PDF's text, under limits on its own CPU time and memory.

A small PDF can take any amount of either, and a thread can be neither capped nor stopped. This
reads the file from standard input, and writes the text, or else the problem, to standard output.
It imports only the modules that read pages, so that it starts quickly.
"""

from __future__ import annotations

import logging
import resource
import sys
from contextlib import suppress
from io import BytesIO

# Exit statuses, apart from 0. Python itself uses 1 and 2.
UNREADABLE = 10
OVER_A_LIMIT = 11

MAX_CHARACTERS = 4_000_000
_DAMAGED = "is a damaged PDF"
_TOO_LARGE = "takes too much memory to read"
_PICTURES = "[This PDF also has pictures, which are not shown.]"
_SHARE_FOR_READING = 0.8  # Of the CPU time. The rest is left for writing the text.


class _ProblemError(Exception):
    def __init__(self, status: int, problem: str) -> None:
        super().__init__(problem)
        self.status = status


def _text_of(data: bytes, max_pages: int, seconds: int) -> str:
    import pypdf  # The gateway imports this module for its constants.

    from gateway.files.page_text import Page, read_again

    reader = pypdf.PdfReader(BytesIO(data))
    # Many PDFs are encrypted only to restrict printing, and open with the empty password.
    if reader.is_encrypted and not reader.decrypt(""):
        raise _ProblemError(UNREADABLE, "is a PDF that needs a password")
    count = len(reader.pages)
    if count > max_pages:
        raise _ProblemError(OVER_A_LIMIT, f"has {count} pages, and the most is {max_pages}")
    pages: dict[int, Page] = {}
    problems: dict[int, str] = {}
    length = 0
    failure = _ProblemError(
        UNREADABLE, "is a PDF with no text, such as a scan" if count else _DAMAGED
    )
    for index, page in enumerate(reader.pages):
        try:
            pages[index] = Page(page)
        except (MemoryError, pypdf.errors.LimitReachedError):  # One map need not cost the rest.
            failure = _ProblemError(OVER_A_LIMIT, _TOO_LARGE)
            problems[index] = _TOO_LARGE
        except Exception:
            failure = _ProblemError(UNREADABLE, _DAMAGED)
            problems[index] = "is damaged"
        else:
            length += len(pages[index].text)
            _check_length(length)
    if not length:
        raise failure
    read_again(data, pages, count, until=_SHARE_FOR_READING * seconds)
    texts = {index: page.text for index, page in pages.items()}
    _check_length(sum(map(len, texts.values())))
    shown = [
        f"[Page {index + 1}]\n{texts[index]}"
        if texts.get(index)
        else f"[Page {index + 1} {problems.get(index, 'has no text')}.]"
        for index in range(count)
    ]
    if any(page.resources.has_pictures for page in pages.values()):
        shown.append(_PICTURES)
    return "\n\n".join(shown)


def _check_length(length: int) -> None:
    if length > MAX_CHARACTERS:
        raise _ProblemError(OVER_A_LIMIT, f"has over {MAX_CHARACTERS:,} characters of text")


def _outcome(max_pages: int, seconds: int) -> tuple[int, str]:
    try:
        return 0, _text_of(sys.stdin.buffer.read(), max_pages, seconds)
    except _ProblemError as error:
        return error.status, str(error)
    except MemoryError:
        return OVER_A_LIMIT, _TOO_LARGE
    except ImportError:
        raise
    except Exception:  # A parser fails in many ways, and its message may quote the file.
        return UNREADABLE, _DAMAGED


def main() -> None:
    max_pages, seconds, memory = map(int, sys.argv[1:])
    limits = {
        resource.RLIMIT_CORE: (0, 0),
        resource.RLIMIT_CPU: (seconds, seconds + 1),  # The first sends SIGXCPU, which ends it.
        resource.RLIMIT_DATA: (memory, memory),
    }
    for kind, limit in limits.items():
        with suppress(ValueError, OSError):  # It is lower already, or the system has no such limit.
            resource.setrlimit(kind, limit)
    logging.disable()
    status, text = _outcome(max_pages, seconds)
    sys.stdout.buffer.write(text.encode(errors="replace"))
    sys.exit(status)


if __name__ == "__main__":
    main()
