"""A SQLite file, with one thread that writes and one that reads, so reads wait for no lock."""

from __future__ import annotations

import asyncio
import logging
import os
import shutil
import sqlite3
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from gateway.store.base import StoreError
from gateway.store.sqlite_schema import FORMAT, format_of, upgrade

T = TypeVar("T")
log = logging.getLogger(__name__)

BUSY_SECONDS = 5  # How long another process's lock is waited for.


class _Lane:
    """A thread, and the connection that only it uses."""

    def __init__(self, name: str) -> None:
        self.thread = ThreadPoolExecutor(1, name)
        self.connection: sqlite3.Connection | None = None
        self.wrote_at = 0.0

    def close(self) -> None:
        if self.connection is not None:
            self.connection.close()
            self.connection = None


class SqliteFile:
    """Runs work on a file, and commits what it began. With no file yet, the result is None."""

    def __init__(self, path: Path) -> None:
        self.failures = 0
        self._path = path
        self._reader = _Lane("store-read")
        self._writer = _Lane("store-write")
        self._synced_to = 0.0  # The time of the last write that is known to be on the disk.
        self._connecting = threading.Lock()  # An upgrade may take longer than BUSY_SECONDS.

    async def read(self, work: Callable[[sqlite3.Connection], T]) -> T | None:
        return await self._run(self._reader, work, create=False)

    async def write(
        self, work: Callable[[sqlite3.Connection], T], create: bool = False
    ) -> T | None:
        return await self._run(self._writer, work, create)

    async def sync(self) -> None:
        """Wait until all that was committed is on the disk, where a power cut cannot undo it.

        SQLite would wait once for each commit. Here, the commits that queued together share a wait.
        """

        def sync(_: sqlite3.Connection) -> None:
            if self._synced_to < self._writer.wrote_at:
                with Path(f"{self._path.resolve()}-wal").open("rb") as written:
                    os.fsync(written)
                self._synced_to = self._writer.wrote_at

        await self.write(sync)

    async def close(self) -> None:
        for lane in self._reader, self._writer:
            await asyncio.wrap_future(lane.thread.submit(lane.close))

    def check_writable(self) -> None:
        """Log an error if the file could not be made or written. This leaves nothing behind."""
        try:
            tempfile.TemporaryFile(dir=self._nearest_folder()).close()
            if self._path.exists() and not os.access(self._path, os.W_OK):
                raise PermissionError(None, "The file is read-only")
        except OSError as error:
            self.failures += 1
            log.error(
                "The store %s cannot be written: %s. Requests that store a response will fail. "
                "Give --store another place, or none.",
                self._path,
                error.strerror,
            )

    def free_bytes(self) -> int:
        """The free space on the file's disk."""
        return shutil.disk_usage(self._nearest_folder()).free

    def _nearest_folder(self) -> Path:
        return next(filter(os.path.exists, self._path.absolute().parents))

    async def _run(
        self, lane: _Lane, work: Callable[[sqlite3.Connection], T], create: bool
    ) -> T | None:
        asked_at = time.monotonic()

        def run() -> T | None:
            # Time in the queue counts unless writes are getting through, so that all who wait for
            # one lock fail together.
            seconds = max(0, max(asked_at, lane.wrote_at) + BUSY_SECONDS - time.monotonic())
            try:
                if lane.connection is None:
                    if not (create or self._path.exists()):
                        return None
                    with self._connecting:
                        lane.connection = _connect(self._path, seconds)
                with lane.connection as db:
                    db.execute(f"PRAGMA busy_timeout = {seconds * 1000:.0f}")
                    changes = db.total_changes
                    result = work(db)
                if db.total_changes > changes:
                    lane.wrote_at = time.monotonic()
                return result
            except (sqlite3.Error, OSError) as error:
                log.error("The store %s failed: %s. See --store.", self._path, error)
                lane.close()
                raise StoreError from None

        try:
            return await asyncio.get_running_loop().run_in_executor(lane.thread, run)
        except StoreError:
            self.failures += 1
            raise


def _connect(path: Path, seconds: float) -> sqlite3.Connection:
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError):
        path.touch(0o600, exist_ok=False)  # SQLite gives its side files the same mode.
    db = sqlite3.connect(path, timeout=seconds, isolation_level=None)
    try:
        found = format_of(db)
        _use_log(db, seconds)
        db.executescript("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON")
        if 0 < found < FORMAT:
            log.info("Upgrading the store %s from format %d to %d.", path, found, FORMAT)
        if found < FORMAT:
            upgrade(db)
    except BaseException:
        db.close()
        raise
    return db


def _use_log(db: sqlite3.Connection, seconds: float) -> None:
    """Turn on the write-ahead log, so a commit survives a crash without waiting for the disk."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL").fetchall()
            return
        except sqlite3.OperationalError as error:
            # When two processes switch at once, SQLite fails one of them without waiting.
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
