"""Checks and normalises the values of options. Each `ValueError` says what to write instead."""

import re
from urllib.parse import urlsplit

QUOTED = "the value has quotes around it. Take them off"
_API_PATH = re.compile(r"(/+v1(/chat/completions|/completions|/models)?)?/*$", re.IGNORECASE)


def worker_url(url: str) -> str:
    """Returns the worker's root URL, since people paste the one that they would give an SDK."""
    if re.search(r"[\s,]", url):
        raise ValueError("give one URL at a time: repeat the option, or write a list in the file")
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("give the worker's URL with its scheme, such as http://localhost:8001")
    if parts.username or parts.query or parts.fragment:
        raise ValueError("give the URL without a query or a login; a key goes in --backend-api-key")
    return f"{parts.scheme}://{parts.netloc.lower()}{_API_PATH.sub('', parts.path)}"


def origin(site: str) -> str:
    """Returns the origin as a browser sends it, since people paste what the address bar shows."""
    if not re.fullmatch(r"\*|null|[\w+.-]+://[^\s,/*]+/?", site):
        raise ValueError("give * or one site, with a scheme and no path: https://app.example.com")
    return re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", site.lower().rstrip("/"))


def api_key(key: str) -> str:
    if not (key and key.isascii() and key.isprintable()) or " " in key:
        raise ValueError("a key must be printable ASCII without spaces, and not empty")
    if is_quoted(key):
        raise ValueError("the key has quotes around it. Take them off")
    return key


def is_quoted(given: object) -> bool:
    """Whether a value has quotes around it, which Docker's --env-file keeps."""
    return isinstance(given, str) and bool(re.fullmatch(r"""\s*(["']).*\1\s*""", given))


def unquoted(given: str) -> str:
    if is_quoted(given):
        raise ValueError(QUOTED)
    return given


def non_blank_path(path: str) -> str:
    """Refuses a blank path, so that a script's unset variable cannot turn keys or TLS off."""
    if not path:
        raise ValueError("it is blank. Name the file, or leave the option out")
    return path


def named_key(given: str) -> str:
    name, _, key = map(str.strip, given.partition("="))
    if not (name and key.strip("= ")):
        raise ValueError("write it as NAME=KEY")
    return f"{name}={api_key(key)}"


def revision(name: str) -> str:
    """Refuses what Git would, and a blank, so that a script's unset variable cannot unpin it."""
    if not name.isprintable() or re.search(r"^$|^/|\.\.|[ ~^:?*\[\\]", name):
        raise ValueError("give a commit hash, a tag or a branch, or leave the option out")
    return unquoted(name)


def repetition_limit(tokens: int) -> int:
    if tokens and tokens < 256:
        raise ValueError("give 256 or more, or 0 to turn the guard off")
    return tokens


def stream_interval(given: object) -> str | int:
    written = str(given).strip().lower()
    if written == "auto":
        return written
    if not re.fullmatch(r"[0-9]{1,3}", written) or not 1 <= int(written) <= 128:
        raise ValueError("give auto, or a number of tokens from 1 to 128")
    return int(written)


def kubernetes_service(name: str) -> str:
    if not re.fullmatch(r"([a-z0-9-]+/)?[a-z0-9-]+(:[a-z0-9-]+(,[a-z0-9-]+)*)?", name):
        raise ValueError(
            "write it as [NAMESPACE/]NAME[:PORT,...], in lower case and without spaces"
        )
    if re.search(r"[:,]\d+-\d+(,|$)", name):
        raise ValueError("a range of ports is not read. List each one, as in NAME:8000,8001")
    return name


def image_host(host: str) -> str:
    if not re.fullmatch(r"((\*\.)?[\w-]+(\.[\w-]+)*|\[[\da-fA-F:]+\])(:\d+)?", host, re.ASCII):
        raise ValueError("write it as HOST, *.DOMAIN or HOST:PORT, with no scheme or path")
    return host.lower()


def store_url(url: str) -> str:
    url = re.sub(r"^\w+", lambda scheme: scheme[0].lower(), url)
    if not re.fullmatch(r"none|sqlite:/*[^/].*|(valkeys?|rediss?|unix)://.+", url):
        raise ValueError("give sqlite:///PATH, valkey://HOST:PORT, redis://…, unix://PATH or none")
    return url
