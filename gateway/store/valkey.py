"""Stored responses and remembered turns in Valkey or Redis, which replicas share.

Each operation is one script, so it is atomic and takes one round trip. Every key has an expiry.
"""

from __future__ import annotations

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import ConnectionError as Disconnected
from redis.exceptions import RedisError

from gateway.store.items import Items
from gateway.store.responses import FORMAT, Stored, StoreError, check_format

log = logging.getLogger(__name__)

RESPONSE_WAIT_SECONDS = 5
TURN_WAIT_SECONDS = 0.5  # A request can do without its turns.

# Beside each segment is the set of responses and segments that hold it, scored by their expiry.
_SHARED = """
local function segment(id) return 'xtml:segment:' .. id end
local function holders(id) return 'xtml:holders:' .. id end
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
"""
_LONGEST_KNOWN = """
for at = #ARGV[1] - 31, 1, -32 do
    local id = string.sub(ARGV[1], at, at + 31)
    if redis.call('EXISTS', segment(id)) == 1 then return id end
end
return ''
"""
_SAVE = """
local format, record, tip, parent, items, life = unpack(ARGV)
local expires = now + life
local chain, id = {}, parent
while id ~= '' do
    table.insert(chain, id)
    id = redis.call('HGET', segment(id), 'parent')
    if not id then return 0 end
end
if tip ~= parent then
    redis.call('HSET', segment(tip), 'parent', parent, 'items', items)
    table.insert(chain, 1, tip)
end
redis.call('HSET', KEYS[1], 'format', format, 'record', record, 'tip', tip)
redis.call('PEXPIREAT', KEYS[1], expires)
local holder = KEYS[1]
for _, id in ipairs(chain) do
    redis.call('ZREMRANGEBYSCORE', holders(id), 0, now)
    redis.call('ZADD', holders(id), 'GT', expires, holder)
    if redis.call('PTTL', segment(id)) < tonumber(life) then
        redis.call('PEXPIREAT', segment(id), expires)
    end
    redis.call('PEXPIRE', holders(id), redis.call('PTTL', segment(id)))
    holder = id
end
return 1
"""
_LOAD = """
local format, record, id = unpack(redis.call('HMGET', KEYS[1], 'format', 'record', 'tip'))
if not format then return {} end
local found = {format, record}
while ARGV[1] == '1' and id and id ~= '' do
    local parent, items = unpack(redis.call('HMGET', segment(id), 'parent', 'items'))
    if not parent then return {} end
    table.insert(found, items)
    id = parent
end
return found
"""
_DELETE = """
local holder, id = KEYS[1], redis.call('HGET', KEYS[1], 'tip')
while id and id ~= '' do
    redis.call('ZREM', holders(id), holder)
    if redis.call('ZCOUNT', holders(id), now, '+inf') > 0 then break end
    holder, id = id, redis.call('HGET', segment(id), 'parent')
    redis.call('DEL', segment(holder), holders(holder))
end
return redis.call('DEL', KEYS[1])
"""
# Turns queue up with their sizes, and the oldest make room, so they cannot crowd out responses.
_REMEMBER = """
local key, queue, total = unpack(KEYS)
local turn, life, room = unpack(ARGV)
redis.call('SET', key, turn, 'PX', life)
redis.call('RPUSH', queue, #turn + #key .. ' ' .. key)
local used = redis.call('INCRBY', total, #turn + #key)
while used > tonumber(room) do
    local size, oldest = string.match(redis.call('LPOP', queue) or '', '(%d+) (.*)')
    if not size then redis.call('DEL', total) break end
    redis.call('DEL', oldest)
    used = redis.call('DECRBY', total, size)
end
redis.call('PEXPIRE', queue, life)
redis.call('PEXPIRE', total, life)
"""
_TURNS = f"xtml:turns:{FORMAT}"


class ValkeyStore:
    def __init__(self, url: str, seconds: float) -> None:
        # One more try, because a restarted server leaves dead connections in the pool.
        retry = Retry(NoBackoff(), 1, (Disconnected,))
        pool = BlockingConnectionPool.from_url(re.sub("^valkey", "redis", url), retry=retry)
        # This opens nothing, but refuses an unknown option in the URL.
        pool.make_connection()  # type: ignore[no-untyped-call]
        self._client = Redis.from_pool(pool)
        self._life = _milliseconds(seconds)
        self._longest_known, self._save, self._load, self._delete, self._remember = (
            self._client.register_script(_SHARED + script)
            for script in (_LONGEST_KNOWN, _SAVE, _LOAD, _DELETE, _REMEMBER)
        )

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        try:
            yield
        finally:
            await self._client.aclose()

    async def save(self, owner: str, name: str, record: bytes, history: Items) -> None:
        async def save_after(parent: str) -> Any:
            values = FORMAT, record, history.tip, parent, history.after(parent), self._life
            return await self._save([_key(owner, name)], values)

        async with _within(RESPONSE_WAIT_SECONDS):
            known = await self._longest_known([], ["".join(history.marks)])
            if not await save_after(known.decode()):  # It has been deleted or evicted since.
                await save_after("")

    async def load(self, owner: str, name: str, with_history: bool) -> Stored | None:
        async with _within(RESPONSE_WAIT_SECONDS):
            found = await self._load([_key(owner, name)], [int(with_history)])
        if not found:
            return None
        check_format(int(found[0]))
        return Stored(found[1], found[:1:-1])

    async def delete(self, owner: str, name: str) -> bool:
        async with _within(RESPONSE_WAIT_SECONDS):
            return bool(await self._delete([_key(owner, name)]))

    async def remember(self, key: str, turn: bytes, seconds: float, room: int) -> None:
        keys = f"{_TURNS}:{key}", f"{_TURNS}:queue", f"{_TURNS}:bytes"
        async with _within(TURN_WAIT_SECONDS):
            await self._remember(keys, [turn, _milliseconds(seconds), room])

    async def recall(self, keys: Sequence[str]) -> Sequence[bytes | str | None]:
        async with _within(TURN_WAIT_SECONDS):
            return await self._client.mget([f"{_TURNS}:{key}" for key in keys])


def _key(owner: str, name: str) -> str:
    return f"xtml:response:{owner}:{name}"


def _milliseconds(seconds: float) -> int:
    return max(1, round(seconds * 1000))


@asynccontextmanager
async def _within(seconds: float) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except (RedisError, OSError) as error:
        log.error("The store failed: %s. See --store.", str(error) or f"no answer in {seconds} s")
        raise StoreError from None
