"""Checks who is calling, before any route reads a body."""

from __future__ import annotations

from hashlib import sha256
from hmac import compare_digest
from itertools import product
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from gateway.addresses import is_loopback
from gateway.api.errors import error_response
from gateway.errors import GatewayError
from gateway.settings import Settings

OPEN_PATHS = frozenset({"/health", "/ready", "/docs", "/openapi.json"})
_OWNER = "gateway.owner"


def owner_of(request: Request) -> str:
    """Stands for the caller's key, and does not reveal it. Empty where no key is needed."""
    return str(request.scope[_OWNER])


class Guard:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._keys = {
            key: sha256(key).hexdigest()[:32] for key in map(str.encode, settings.api_key)
        }
        self._origins = settings.allow_origin

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http" and scope["path"] not in OPEN_PATHS:
            try:
                scope[_OWNER] = self._check(Headers(scope=scope))
            except GatewayError as error:
                app = await error_response(Request(scope), error)
        await app(scope, receive, send)

    def _check(self, headers: Headers) -> str:
        origin = headers.get("origin")
        if origin is not None and not self._allows(origin, headers.get("host")):
            raise GatewayError(403, "Other sites' pages are refused. See --allow-origin.")
        if not self._keys:
            return ""
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        sent = (bearer if scheme.lower() == "bearer" else "", headers.get("x-api-key", ""))
        offered = [key.strip().encode("latin-1") for key in sent]
        for key, known in product(offered, self._keys):
            if compare_digest(key, known):
                return self._keys[known]
        message = "The API key is missing or wrong. Send it as Authorization: Bearer KEY."
        raise GatewayError(401, message, code="invalid_api_key")

    def _allows(self, origin: str, host: str | None) -> bool:
        if origin in self._origins or "*" in self._origins:
            return True
        try:
            site = urlsplit(origin)
        except ValueError:
            return False
        # Any site can point its own name at us, so with no key only a loopback name is ours.
        return site.netloc == host and (bool(self._keys) or is_loopback(site.hostname or ""))
