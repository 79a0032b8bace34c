"""Charges the reading of a request's files to that request's ticket."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TypeVar

from gateway.api.http.request import RawRequest
from gateway.core import footprint
from gateway.errors import GatewayError
from gateway.files.budget import FileBudget
from gateway.files.parts import FileError

T = TypeVar("T")


class RequestFileBudget(FileBudget):
    """One request's share of the memory budget and of the threads."""

    def __init__(self, raw: RawRequest) -> None:
        self._raw = raw
        self.owner = raw.owner

    async def run(self, work: Callable[[], T]) -> T:
        return await self._raw.offload(work)

    def grow(self, size: int) -> None:
        self._raw.ticket.grow(size)

    async def add_input(self, size: int) -> None:
        await self._raw.add_input(size)

    @asynccontextmanager
    async def holding(self, size: int) -> AsyncIterator[None]:
        ticket = self._raw.ticket
        held = footprint.preparing(self._raw.size, self._raw.values)
        try:
            ticket.check_size(held + size)
        except GatewayError:
            problem = "takes more memory to read than this server gives a request"
            raise FileError(problem, "See --memory-budget-mb.") from None
        await ticket.reserve(held + size)
        try:
            yield
        finally:
            ticket.shrink(held)
