"""What SQLite has on the disk when a response counts as stored or deleted."""

import asyncio
import os
from pathlib import Path

import pytest

from gateway.store.base import Chains
from gateway.store.hash_chain import EMPTY_CHAIN
from gateway.store.sqlite import SqliteStore

CHAINS = Chains(EMPTY_CHAIN, EMPTY_CHAIN)


@pytest.fixture
def synced(monkeypatch, tmp_path):
    """What the write-ahead log held at each wait for the disk."""
    contents = []

    def fsync(file):
        assert os.path.samestat(os.fstat(file.fileno()), (tmp_path / "db-wal").stat())
        contents.append(Path(file.name).read_bytes())

    monkeypatch.setattr(os, "fsync", fsync)
    return contents


async def test_a_save_and_a_delete_are_on_the_disk_when_they_return(tmp_path, synced):
    (tmp_path / "link").symlink_to(tmp_path / "db")
    store = SqliteStore(tmp_path / "link", 60)
    async with store.opened():
        await asyncio.sleep(0)  # The first sweep goes ahead, since it empties the log.
        await store.save("owner", "name", b"the record", CHAINS)
        assert len(synced) == 1 and b"the record" in synced[0]
        assert await store.delete("owner", "name")
        assert len(synced) == 2


async def test_saves_that_come_together_share_a_wait_for_the_disk(tmp_path, synced):
    store = SqliteStore(tmp_path / "db", 60)
    records = [b"record %d." % number for number in range(50)]

    async def save(record):
        await store.save("owner", record.decode(), record, CHAINS)
        assert record in synced[-1]

    async with store.opened():
        await asyncio.sleep(0)
        await asyncio.gather(*map(save, records))
    assert len(synced) == 1
