"""The memory and the threads that reading one request's files may use."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TypeVar

T = TypeVar("T")


class FileBudget:
    """A budget with no limits, as a command has. The server overrides each method."""

    owner = ""

    async def run(self, work: Callable[[], T]) -> T:
        """Do work that grows with a file's size."""
        return work()

    def grow(self, size: int) -> None:
        """Account for bytes that have just been downloaded."""

    async def add_input(self, size: int) -> None:
        """Account for more input, until the request is rendered."""

    @asynccontextmanager
    async def holding(self, size: int) -> AsyncIterator[None]:
        """Hold more memory within a block."""
        yield
