"""Stored responses in a SQLite file, which the processes of one machine may share."""

from __future__ import annotations

import asyncio
import logging
import sqlite3
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TypeVar

from gateway.store.items import Items
from gateway.store.responses import FORMAT, Stored, StoreError, check_format

T = TypeVar("T")
log = logging.getLogger(__name__)

SWEEP_SECONDS = 60
BUSY_SECONDS = 5  # How long another process's lock is waited for.
_MARKS_AT_ONCE = 8
_SWEEP_ROWS = 200  # In one transaction, so that requests get their turn.

_TABLES = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS responses (
    key TEXT PRIMARY KEY, expires REAL NOT NULL, tip TEXT NOT NULL, record BLOB NOT NULL
);
CREATE TABLE IF NOT EXISTS segments (
    id TEXT PRIMARY KEY, parent TEXT NOT NULL, items BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS responses_by_expiry ON responses (expires);
CREATE INDEX IF NOT EXISTS responses_by_tip ON responses (tip);
CREATE INDEX IF NOT EXISTS segments_by_parent ON segments (parent);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_HISTORY = """
WITH RECURSIVE chain (depth, row, parent) AS (
    SELECT 0, rowid, parent FROM segments WHERE id = ?
    UNION ALL
    SELECT depth + 1, s.rowid, s.parent FROM chain JOIN segments s ON s.id = chain.parent
) SELECT depth, items FROM chain JOIN segments ON segments.rowid = row
"""
_UNNEEDED = """
SELECT parent FROM segments WHERE id = :id
    AND NOT EXISTS (SELECT 1 FROM responses WHERE tip = :id)
    AND NOT EXISTS (SELECT 1 FROM segments WHERE parent = :id)
"""


class SqliteStore:
    def __init__(self, path: Path, seconds: float) -> None:
        self._path = path
        self._seconds = seconds
        self._thread = ThreadPoolExecutor(1, "store")  # The only one that uses the connection.
        self._connection: sqlite3.Connection | None = None

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        sweeping = asyncio.create_task(self._keep_sweeping())
        try:
            yield
        finally:
            sweeping.cancel()
            await asyncio.wrap_future(self._thread.submit(self._close))

    async def save(self, owner: str, name: str, record: bytes, history: Items) -> None:
        def save(db: sqlite3.Connection) -> None:
            db.execute("BEGIN IMMEDIATE")
            segments = history.segments(_longest_known(db, history.marks))
            db.executemany("INSERT INTO segments (id, parent, items) VALUES (?, ?, ?)", segments)
            response = f"{owner}:{name}", time.time() + self._seconds, history.tip, record
            db.execute("INSERT INTO responses VALUES (?, ?, ?, ?)", response)

        await self._run(save, create=True)

    async def load(self, owner: str, name: str, with_history: bool) -> Stored | None:
        def load(db: sqlite3.Connection) -> Stored | None:
            db.execute("BEGIN")
            if (found := _live(db, f"{owner}:{name}")) is None:
                return None
            tip, record = found
            rows = db.execute(_HISTORY, [tip]) if with_history else ()
            return Stored(record, [items for _, items in sorted(rows, reverse=True)])

        return await self._run(load)

    async def delete(self, owner: str, name: str) -> bool:
        def delete(db: sqlite3.Connection) -> bool:
            db.execute("BEGIN IMMEDIATE")
            if found := _live(db, f"{owner}:{name}"):
                _remove(db, [(f"{owner}:{name}", found[0])])
            return found is not None

        return bool(await self._run(delete))

    async def _keep_sweeping(self) -> None:
        while True:
            with suppress(StoreError):
                while await self._run(_sweep):
                    pass
            await asyncio.sleep(min(SWEEP_SECONDS, self._seconds))

    async def _run(self, work: Callable[[sqlite3.Connection], T], create: bool = False) -> T | None:
        """Commits what `work` began. None if there is no file yet."""

        def run() -> T | None:
            try:
                if self._connection is None:
                    if not (create or self._path.exists()):
                        return None
                    self._connection = _connect(self._path)
                with self._connection as db:
                    return work(db)
            except (sqlite3.Error, OSError) as error:
                log.error("The store %s failed: %s. See --store.", self._path, error)
                self._close()
                raise StoreError from None

        return await asyncio.get_running_loop().run_in_executor(self._thread, run)

    def _close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None


def _connect(path: Path) -> sqlite3.Connection:
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError):
        path.touch(0o600, exist_ok=False)  # SQLite gives its side files the same mode.
    db = sqlite3.connect(path, timeout=BUSY_SECONDS, isolation_level=None)
    try:
        check_format(db.execute("PRAGMA user_version").fetchone()[0] or FORMAT)
        # Rows are tens of kilobytes, and each page costs a system call.
        db.executescript("PRAGMA page_size = 8192; PRAGMA cache_size = -32768")
        _use_log(db)
        db.executescript(f"PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON; {_TABLES}")
    except BaseException:
        db.close()
        raise
    return db


def _use_log(db: sqlite3.Connection) -> None:
    """A commit then survives the process's death without waiting for the disk."""
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL").fetchall()
            return
        except sqlite3.OperationalError as error:
            # When two processes switch at once, SQLite fails one of them without waiting.
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _empty_log(db: sqlite3.Connection) -> None:
    """Deleted text would stay in it. If a reader is in the way, the next sweep tries again."""
    db.executescript(
        "PRAGMA busy_timeout = 0; PRAGMA wal_checkpoint(TRUNCATE);"
        f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000};"
    )


def _longest_known(db: sqlite3.Connection, marks: list[str]) -> str:
    """The last of the marks that names a segment. It is nearly always among the last few."""
    for end in range(len(marks), 0, -_MARKS_AT_ONCE):
        some = marks[max(0, end - _MARKS_AT_ONCE) : end]
        query = f"SELECT id FROM segments WHERE id IN ({','.join('?' * len(some))})"
        if found := {mark for (mark,) in db.execute(query, some)}:
            return next(mark for mark in reversed(some) if mark in found)
    return ""


def _live(db: sqlite3.Connection, key: str) -> tuple[str, bytes] | None:
    query = "SELECT tip, record FROM responses WHERE key = ? AND expires > ?"
    found: tuple[str, bytes] | None = db.execute(query, [key, time.time()]).fetchone()
    return found


def _sweep(db: sqlite3.Connection) -> bool:
    query = "SELECT key, tip FROM responses WHERE expires <= ? LIMIT ?"
    if expired := db.execute(query, [time.time(), _SWEEP_ROWS]).fetchall():
        db.execute("BEGIN IMMEDIATE")
        _remove(db, expired)
    else:
        _empty_log(db)
    return bool(expired)


def _remove(db: sqlite3.Connection, responses: list[tuple[str, str]]) -> None:
    for key, segment in responses:
        db.execute("DELETE FROM responses WHERE key = ?", [key])
        while unneeded := db.execute(_UNNEEDED, {"id": segment}).fetchone():
            db.execute("DELETE FROM segments WHERE id = ?", [segment])
            (segment,) = unneeded
    db.commit()
    _empty_log(db)
