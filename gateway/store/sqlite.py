"""Stored responses in a SQLite file, which the processes of one machine may share."""

from __future__ import annotations

import asyncio
import sqlite3
import time
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from gateway.store.base import RESERVATION_SECONDS, ChainName, Chains, Stored, StoreError, Usage
from gateway.store.hash_chain import HashChain
from gateway.store.sqlite_file import SqliteFile
from gateway.store.sqlite_schema import cost_of

SWEEP_SECONDS = 60
_SWEEP_ROWS = 200  # In one transaction, so that requests get their turn.

# Counts down to the last hash that names a segment, which is nearly always among the last few.
_KNOWN_HASHES = """
WITH RECURSIVE walk (n) AS (
    SELECT length(:hashes) / 32
    UNION ALL
    SELECT n - 1 FROM walk WHERE n > 0 AND NOT EXISTS (
        SELECT 1 FROM segments WHERE id = CAST(substr(:hashes, n * 32 - 31, 32) AS TEXT)
    )
) SELECT min(n) FROM walk
"""
_LARGE_RECORD = 1 << 20
_CHAIN = """
WITH RECURSIVE chain (depth, row, parent) AS (
    SELECT 0, rowid, parent FROM segments WHERE id = ?
    UNION ALL
    SELECT depth + 1, s.rowid, s.parent FROM chain JOIN segments s ON s.id = chain.parent
) SELECT depth, items FROM chain JOIN segments ON segments.rowid = row
"""
# SQLite takes a blob's length from its header, and does not read it.
_SIZE = """
WITH RECURSIVE chain (parent, size) AS (
    SELECT history, length(record) FROM records WHERE key = :key AND expires > :now
    UNION ALL
    SELECT echo, 0 FROM records WHERE key = :key AND expires > :now
    UNION ALL
    SELECT s.parent, length(s.items) FROM chain JOIN segments s ON s.id = chain.parent
) SELECT sum(size) FROM chain
"""
_UNNEEDED = """
SELECT parent, length(items) FROM segments WHERE id = :id
    AND NOT EXISTS (SELECT 1 FROM records WHERE history = :id)
    AND NOT EXISTS (SELECT 1 FROM records WHERE echo = :id)
    AND NOT EXISTS (SELECT 1 FROM segments WHERE parent = :id)
"""
_CHARGE = f"""
INSERT INTO usage VALUES (:owner, :sign * {cost_of(":size")})
    ON CONFLICT (owner) DO UPDATE SET bytes = bytes + excluded.bytes
"""
_OWNED = """
SELECT total(bytes) FROM usage
    WHERE owner IN (SELECT :owner UNION SELECT former FROM former_owners WHERE owner = :owner)
"""
_RESERVED = """
SELECT total(bytes), total(bytes * (owner = ?)) FROM reservations WHERE expires > ?
"""


class _Row(NamedTuple):
    record: bytes
    history: str
    echo: str


class SqliteStore:
    """A Backend in a SQLite file. The file is made when the first response is to be stored.

    Without a `limit`, the file may grow to half of the space that its disk could give it.
    """

    def __init__(self, path: Path, seconds: float, limit: int | None = None) -> None:
        self._file = SqliteFile(path)
        self._seconds = seconds
        self._limit = limit

    @property
    def failures(self) -> int:
        return self._file.failures

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        self._file.check_writable()
        sweeping = asyncio.create_task(self._keep_sweeping())
        try:
            yield
        finally:
            sweeping.cancel()
            await self._file.close()

    async def usage(self, owner: str, share: float) -> Usage:
        def usage(db: sqlite3.Connection) -> Usage:
            db.execute("BEGIN")
            return self._usage(db, owner, share, 0)

        if found := await self._file.read(usage):
            return found
        limit = self._limit_for(0)
        return Usage(0, limit, 0, limit * share)

    async def reserve(
        self, owner: str, name: str, chains: Chains, record_bytes: int, share: float
    ) -> Usage:
        def reserve(db: sqlite3.Connection) -> Usage:
            db.execute("BEGIN IMMEDIATE")
            size = record_bytes + sum(chain.size_after(_known(db, chain)) for chain in chains)
            usage = self._usage(db, owner, share, size)
            if usage.fits():
                row = f"{owner}:{name}", owner, size, time.time() + RESERVATION_SECONDS
                db.execute("INSERT INTO reservations VALUES (?, ?, ?, ?)", row)
            return usage

        found = await self._file.write(reserve, create=True)
        assert found
        return found

    async def release(self, responses: Collection[tuple[str, str]]) -> None:
        def release(db: sqlite3.Connection) -> None:
            db.execute("BEGIN IMMEDIATE")
            db.executemany("DELETE FROM reservations WHERE key = ? || ':' || ?", responses)

        await self._file.write(release)

    async def save(self, owner: str, name: str, record: bytes, chains: Chains) -> None:
        def save(db: sqlite3.Connection) -> None:
            db.execute("BEGIN IMMEDIATE")
            sizes = [len(record)]
            for chain in chains:
                for segment in chain.segments(_known(db, chain)):
                    db.execute("INSERT INTO segments VALUES (?, ?, ?)", segment)
                    sizes.append(len(segment[-1]))
            key = f"{owner}:{name}"
            _insert_record(db, key, time.time() + self._seconds, record, chains)
            db.execute("DELETE FROM reservations WHERE key = ?", [key])
            _charge(db, owner, sizes, 1)

        await self._file.write(save, create=True)
        await self._file.sync()

    async def load(self, owner: str, name: str, chain: ChainName | None) -> Stored | None:
        def load(db: sqlite3.Connection) -> Stored | None:
            db.execute("BEGIN")
            if (found := _live(db, f"{owner}:{name}")) is None:
                return None
            rows = db.execute(_CHAIN, [getattr(found, chain)]) if chain else ()
            return Stored(found.record, [items for _, items in sorted(rows, reverse=True)])

        return await self._file.read(load)

    async def size(self, owner: str, name: str) -> int | None:
        def size(db: sqlite3.Connection) -> int | None:
            wanted = {"key": f"{owner}:{name}", "now": time.time()}
            found: int | None = db.execute(_SIZE, wanted).fetchone()[0]
            return found

        return await self._file.read(size)

    async def still_stored(self, owner: str, names: Collection[str]) -> set[str]:
        def still_stored(db: sqlite3.Connection) -> set[str]:
            query = "SELECT 1 FROM records WHERE key = ? AND expires > ?"
            now = time.time()
            return {n for n in names if db.execute(query, [f"{owner}:{n}", now]).fetchone()}

        return await self._file.read(still_stored) or set()

    async def delete(self, owner: str, name: str) -> bool:
        def delete(db: sqlite3.Connection) -> bool:
            db.execute("BEGIN IMMEDIATE")
            return _remove(db, "key = ? AND expires > ?", f"{owner}:{name}", time.time())

        was_stored = await self._file.write(delete)
        await self._file.sync()
        return bool(was_stored)

    async def link(self, pairs: Collection[tuple[str, str]]) -> None:
        def link(db: sqlite3.Connection) -> None:
            # Only an owner that has stored something leaves anything to inherit.
            owners = {owner for (owner,) in db.execute("SELECT owner FROM usage")}
            linked = set(db.execute("SELECT owner, former FROM former_owners"))
            if new := [pair for pair in pairs if pair[1] in owners and pair not in linked]:
                db.execute("BEGIN IMMEDIATE")
                db.executemany("INSERT OR IGNORE INTO former_owners VALUES (?, ?)", new)

        await self._file.write(link)

    async def former_owners(self, owner: str) -> list[str]:
        def former_owners(db: sqlite3.Connection) -> list[str]:
            rows = db.execute("SELECT former FROM former_owners WHERE owner = ?", [owner])
            return [former for (former,) in rows]

        return await self._file.read(former_owners) or []

    async def keep_adapter_names(self, entries: Collection[str]) -> None:
        def keep(db: sqlite3.Connection) -> None:
            db.execute("BEGIN IMMEDIATE")
            db.execute("DELETE FROM adapter_names WHERE expires <= ?", [time.time()])
            rows = [(entry, time.time() + self._seconds) for entry in entries]
            db.executemany("REPLACE INTO adapter_names VALUES (?, ?)", rows)

        await self._file.write(keep, create=True)

    async def adapter_names(self) -> list[str]:
        def adapter_names(db: sqlite3.Connection) -> list[str]:
            query = "SELECT entry FROM adapter_names WHERE expires > ? ORDER BY expires"
            return [entry for (entry,) in db.execute(query, [time.time()])]

        return await self._file.read(adapter_names) or []

    async def _keep_sweeping(self) -> None:
        while True:
            with suppress(StoreError):
                while await self._file.write(_sweep):
                    pass
            await asyncio.sleep(min(SWEEP_SECONDS, self._seconds))

    def _usage(self, db: sqlite3.Connection, owner: str, share: float, added: int) -> Usage:
        """The whole is measured in pages, less those that deletes have left free for reuse."""
        pages, free_pages, page_bytes = (
            db.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("page_count", "freelist_count", "page_size")
        )
        limit = self._limit_for(pages * page_bytes)
        (owned,) = db.execute(_OWNED, {"owner": owner}).fetchone()
        reserved, own_reserved = db.execute(_RESERVED, [owner, time.time()]).fetchone()
        used = (pages - free_pages) * page_bytes + reserved
        # Owners are charged the most that their rows can take, so one that is alone goes by pages.
        owned = owned + own_reserved if share < 1 else used
        return Usage(used + added, limit, owned + added, limit * share)

    def _limit_for(self, file_bytes: int) -> float:
        return self._limit or (self._file.free_bytes() + file_bytes) / 2


def _known(db: sqlite3.Connection, chain: HashChain) -> int:
    """How many of a chain's first values are stored already."""
    hashes = "".join(chain.prefix_hashes).encode()  # SQLite finds a place in text by walking it.
    known: int = db.execute(_KNOWN_HASHES, {"hashes": hashes}).fetchone()[0]
    return known


def _insert_record(
    db: sqlite3.Connection, key: str, expires: float, record: bytes, chains: Chains
) -> None:
    """SQLite makes two copies of a value that is bound, so a large record is written in place.

    Others are not, since a connection keeps a reference to every blob that it has ever opened.
    """
    is_large = len(record) > _LARGE_RECORD
    value = "zeroblob(?)" if is_large else "?"
    row = key, expires, chains.history.tip, len(record) if is_large else record, chains.echo.tip
    added = db.execute(f"INSERT INTO records VALUES (?, ?, ?, {value}, ?)", row)
    if is_large:
        with db.blobopen("records", "record", added.lastrowid or 0) as blob:
            blob.write(record)


def _charge(db: sqlite3.Connection, owner: str, sizes: list[int], sign: int) -> None:
    db.executemany(_CHARGE, ({"owner": owner, "size": size, "sign": sign} for size in sizes))


def _empty_log(db: sqlite3.Connection) -> None:
    """Empty the log, which holds deleted text. If a reader is in the way, a sweep tries again."""
    db.executescript("PRAGMA busy_timeout = 0; PRAGMA wal_checkpoint(TRUNCATE)")


def _live(db: sqlite3.Connection, key: str) -> _Row | None:
    query = "SELECT record, history, echo FROM records WHERE key = ? AND expires > ?"
    found = db.execute(query, [key, time.time()]).fetchone()
    return _Row(*found) if found else None


def _sweep(db: sqlite3.Connection) -> bool:
    """Remove some of what has expired. False if nothing had."""
    now = time.time()
    query = "SELECT 1 FROM records WHERE expires <= ?1 UNION ALL SELECT 1 FROM reservations"
    if not db.execute(f"{query} WHERE expires <= ?1 LIMIT 1", [now]).fetchall():
        _empty_log(db)
        return False
    db.execute("BEGIN IMMEDIATE")
    db.execute("DELETE FROM reservations WHERE expires <= ?", [now])
    return _remove(db, "expires <= ? LIMIT ?", now, _SWEEP_ROWS)


def _remove(db: sqlite3.Connection, condition: str, *values: object) -> bool:
    """Remove the responses that meet a condition, and end the transaction. False if none did."""
    query = f"SELECT key, length(record), history, echo FROM records WHERE {condition}"
    responses = db.execute(query, values).fetchall()
    for key, record_bytes, *tips in responses:
        db.execute("DELETE FROM records WHERE key = ?", [key])
        sizes = [record_bytes]
        for segment in tips:
            while unneeded := db.execute(_UNNEEDED, {"id": segment}).fetchone():
                db.execute("DELETE FROM segments WHERE id = ?", [segment])
                segment, size = unneeded
                sizes.append(size)
        _charge(db, key.partition(":")[0], sizes, -1)
    db.execute("DELETE FROM usage WHERE bytes <= 0")
    db.commit()
    _empty_log(db)
    return bool(responses)
