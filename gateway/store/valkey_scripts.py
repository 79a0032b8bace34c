"""The Lua scripts behind stored responses in Valkey. Each is atomic, and takes one round trip.

Every key has an expiry, so nothing tells us when one goes. Space is therefore counted in ledgers,
which are hashes from a time of expiry to the bytes that expire then. A response, a segment and a
reservation each note their `cost`, and the time that it is `charged` to.
"""

# How responses and turns divide the server's memory.
MEMORY = """
-- Turns have a format of their own. Those of format 1 have no context, so they are never read.
local turns = 'xtml:turns:2:'

-- The server's memory in use and its limit, which is 0 if it has none or will not say.
local function server_memory()
    local info = redis.pcall('INFO', 'memory')
    if type(info) ~= 'string' then return 0, 0 end
    local function field(name) return tonumber(info:match('\\n' .. name .. ':(%d+)')) or 0 end
    return field('used_memory') - field('mem_not_counted_for_evict'), field('maxmemory')
end

-- The room that turns have, and that responses leave free.
local function turn_room(wanted, maxmemory)
    return maxmemory > 0 and math.min(wanted, maxmemory / 8) or wanted
end

-- About what a key takes: the allocator has four sizes to each doubling, and the key has indexes.
local function cost(bytes)
    local unit = 2 ^ math.floor(math.log(bytes + 64) / math.log(2) - 2)
    return math.ceil((bytes + 64) / unit) * unit + 640
end
"""
_LEDGERS = """
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local function ledger(owner) return 'xtml:usage:owner:' .. owner end
local stored, reserved = 'xtml:usage:stored', 'xtml:usage:reserved'
local function formers(owner) return 'xtml:former:' .. owner end
local function response(owner, name) return 'xtml:response:' .. owner .. ':' .. name end
local function reservation(owner, name) return 'xtml:reservation:' .. owner .. ':' .. name end

-- A write that changes nothing. A replica refuses it, and the client then connects anew. A full
-- server allows it, and after it the script's other writes too.
local function begin_writing() redis.call('DEL', 'xtml:nothing') end

local function keep_until(key, expires)
    if now + redis.call('PTTL', key) < expires then redis.call('PEXPIREAT', key, expires) end
end

-- Notes a change to an owner's ledger and to a total. `settle` writes all the changes.
local changes = {}
local function charge(owner, total, expires, bytes)
    expires = tonumber(expires or '')
    if not expires or expires <= now then return end
    for _, key in ipairs({ledger(owner), total}) do
        changes[key] = changes[key] or {}
        changes[key][expires] = (changes[key][expires] or 0) + bytes
    end
end

local function settle()
    for key, times in pairs(changes) do
        for expires, bytes in pairs(times) do
            if redis.call('HINCRBY', key, expires, bytes) <= 0 then
                redis.call('HDEL', key, expires)
            elseif bytes > 0 then
                keep_until(key, expires)
            end
        end
    end
end

local function balance(key)
    local fields, sum = redis.call('HGETALL', key), 0
    for at = 1, #fields, 2 do
        if tonumber(fields[at]) > now then
            sum = sum + fields[at + 1]
        else
            redis.call('HDEL', key, fields[at])
        end
    end
    return sum
end

-- Takes back what a key was charged, if anything.
local function refund(owner, total, key)
    local charged, bytes = unpack(redis.call('HMGET', key, 'charged', 'cost'))
    if bytes then charge(owner, total, charged, -bytes) end
    return bytes
end

local function release(owner, name)
    local key = reservation(owner, name)
    if refund(owner, reserved, key) then redis.call('DEL', key) end
end
"""
# Beside each segment is the set of responses and segments that hold it, scored by their expiry.
_SEGMENTS = """
local function segment(id) return 'xtml:segment:' .. id end
local function holders(id) return 'xtml:holders:' .. id end

-- A response's long key turns the set of holders that it joins into a skip list.
local function response_cost(bytes) return cost(bytes) + 1024 end

local function read_segment(id)
    return unpack(redis.call('HMGET', segment(id), 'parent', 'expires', 'charged', 'cost'))
end

-- Moves a segment's charge to a new expiry. One that 0.3.0 wrote has no cost yet.
local function recharge(owner, id, charged, bytes, expires)
    bytes = bytes or cost(redis.call('HSTRLEN', segment(id), 'items'))
    charge(owner, stored, charged, -bytes)
    charge(owner, stored, expires, bytes)
    redis.call('HSET', segment(id), 'expires', expires, 'charged', expires, 'cost', bytes)
end

-- Holds a segment until `expires`, or with nil lets it go. Each ancestor then follows its last
-- holder, as far up as anything changes. False if one is missing.
local function hold(owner, id, holder, expires)
    while id ~= '' do
        local parent, old, charged, bytes = read_segment(id)
        if not parent then return false end
        redis.call('ZADD', holders(id), expires or 0, holder)
        redis.call('ZREMRANGEBYSCORE', holders(id), 0, now)
        expires = redis.call('ZRANGE', holders(id), -1, -1, 'WITHSCORES')[2]
        if expires then
            redis.call('PEXPIREAT', holders(id), expires)
            if expires == old and expires == charged then break end
            recharge(owner, id, charged, bytes, expires)
            redis.call('PEXPIREAT', segment(id), expires)
        else
            refund(owner, stored, segment(id))
            redis.call('DEL', segment(id))
        end
        holder, id = id, parent
    end
    return true
end
"""
PRELUDE = MEMORY + _LEDGERS + _SEGMENTS

KNOWN_HASHES = """
local function known(hashes)
    for n = #hashes / 32, 1, -1 do
        local id = string.sub(hashes, n * 32 - 31, n * 32)
        if redis.call('EXISTS', segment(id)) == 1 then return n end
    end
    return 0
end
return {known(ARGV[1]), known(ARGV[2])}
"""
# Gives the fields of a Usage, with -1 for no limit. A size above 0 is reserved if it fits.
# The whole is the server's own figure, so it covers whatever else is kept there. A sixteenth stays
# free for long replies, rate limits and connections. With --store-mb, the tighter limit is given.
RESERVE = """
local owner, name = ARGV[1], ARGV[2]
local function number(at) return tonumber(ARGV[at]) end
local size, life, share, most, turns_wanted = number(3), number(4), number(5), number(6), number(7)
size = size > 0 and cost(size) or 0
local in_use, maxmemory = server_memory()
local pending = balance(reserved) + size
local used = math.max(0, in_use - (redis.call('GET', turns .. 'bytes') or 0)) + pending
local limit, whole = math.huge, math.huge
if maxmemory > 0 then
    limit, whole = maxmemory * 15 / 16 - turn_room(turns_wanted, maxmemory), maxmemory
end
if most > 0 or maxmemory == 0 then
    local ours = balance(stored) + pending
    most = most > 0 and most or math.huge
    if most - ours <= limit - used then used, limit = ours, most end
    whole = math.min(whole, most)
end
local owned = balance(ledger(owner)) + size
for _, former in ipairs(redis.call('HKEYS', formers(owner))) do
    owned = owned + balance(ledger(former))
end
limit, whole = math.floor(limit), math.floor(whole * share)

if size > 0 and used <= limit and owned <= whole then
    local key, expires = reservation(owner, name), math.ceil((now + life) / 60000) * 60000
    refund(owner, reserved, key)
    redis.call('HSET', key, 'charged', expires, 'cost', size)
    redis.call('PEXPIREAT', key, expires)
    charge(owner, reserved, expires, size)
    settle()
elseif size > 0 then
    begin_writing()  -- Only the primary may refuse.
end
local function finite(bytes) return bytes < math.huge and bytes or -1 end
return {used, finite(limit), owned, finite(whole)}
"""
RELEASE = """
begin_writing()
for at = 1, #ARGV, 2 do release(ARGV[at], ARGV[at + 1]) end
settle()
"""
# Both chains are held before either can fail the save, so that each new segment has an expiry.
# A segment that is written again may begin elsewhere, and then lets its old parent go.
SAVE = """
local owner, name, format, record, tip, echo, life, step = unpack(ARGV, 1, 8)
local key, left = response(owner, name), {}
for at = 9, #ARGV, 3 do
    local id, parent, items = unpack(ARGV, at, at + 2)
    local old, _, charged, bytes = read_segment(id)
    if old and old ~= parent then left[id] = old end
    if bytes then charge(owner, stored, charged, -bytes) end
    redis.call('HSET', segment(id), 'parent', parent, 'items', items,
        'expires', '', 'charged', '', 'cost', cost(#items))
end
local expires = math.ceil((now + life) / step) * step
local has_history, has_echo = hold(owner, tip, key, expires), hold(owner, echo, key, expires)
for id, old in pairs(left) do hold(owner, old, id, nil) end
if has_history and has_echo then
    refund(owner, stored, key)  -- The client sends a script again if its connection breaks.
    redis.call('HSET', key, 'format', format, 'record', record, 'tip', tip, 'echo', echo,
        'charged', expires, 'cost', response_cost(#record))
    redis.call('PEXPIREAT', key, now + life)
    charge(owner, stored, expires, response_cost(#record))
    release(owner, name)
end
settle()
return has_history and has_echo
"""
# A server that has been demoted may lack a response, so only the primary can say that it is gone.
LOAD = """
local key = response(ARGV[1], ARGV[2])
local format, record, id = unpack(redis.call('HMGET', key, 'format', 'record', ARGV[3]))
if not format then begin_writing() return {} end
local found = {format, record}
while id and id ~= '' do
    local parent, items = unpack(redis.call('HMGET', segment(id), 'parent', 'items'))
    if not parent then return {} end
    table.insert(found, items)
    id = parent
end
return found
"""
SIZE = """
local key = response(ARGV[1], ARGV[2])
local tip, echo = unpack(redis.call('HMGET', key, 'tip', 'echo'))
if not tip then begin_writing() return nil end
local size = redis.call('HSTRLEN', key, 'record')
for _, id in ipairs({tip, echo}) do
    while id and id ~= '' do
        size = size + redis.call('HSTRLEN', segment(id), 'items')
        id = redis.call('HGET', segment(id), 'parent')
    end
end
return size
"""
STILL_STORED = """
begin_writing()
local found = {}
for at = 2, #ARGV do found[at - 1] = redis.call('EXISTS', response(ARGV[1], ARGV[at])) end
return found
"""
# DEL comes first, as a full server refuses a script whose first write could take memory.
DELETE = """
local owner, key = ARGV[1], response(ARGV[1], ARGV[2])
local tip, echo = unpack(redis.call('HMGET', key, 'tip', 'echo'))
refund(owner, stored, key)
local found = redis.call('DEL', key)
hold(owner, tip or '', key, nil)
hold(owner, echo or '', key, nil)
settle()
return found
"""
# A link lasts for a response's life, or for as long as a former owner has anything stored.
LINK = """
begin_writing()
for at = 2, #ARGV, 2 do
    local key, life = formers(ARGV[at]), tonumber(ARGV[1])
    redis.call('HSET', key, ARGV[at + 1], '')
    for _, former in ipairs(redis.call('HKEYS', key)) do
        life = math.max(life, redis.call('PTTL', ledger(former)))
    end
    keep_until(key, now + life)
end
"""
FORMER_OWNERS = "return redis.call('HKEYS', formers(ARGV[1]))"
# A sorted set, by time of expiry.
KEEP_ADAPTER_NAMES = """
begin_writing()
local key, expires = 'xtml:adapters', now + ARGV[1]
redis.call('ZREMRANGEBYSCORE', key, 0, now)
for at = 2, #ARGV do redis.call('ZADD', key, expires, ARGV[at]) end
keep_until(key, expires)
"""
ADAPTER_NAMES = "return redis.call('ZRANGEBYSCORE', 'xtml:adapters', now, '+inf')"
# Charges the responses that an earlier release wrote, for one step of a scan. Gives the cursor.
COUNT = """
local cursor, keys = unpack(redis.call('SCAN', ARGV[1], 'MATCH', 'xtml:response:*', 'COUNT', 500))
for _, key in ipairs(keys) do
    local charged, tip, echo = unpack(redis.call('HMGET', key, 'charged', 'tip', 'echo'))
    if tip and not charged then
        begin_writing()
        local owner = key:match('^xtml:response:([^:]*)')
        local bytes = response_cost(redis.call('HSTRLEN', key, 'record'))
        local expires = math.ceil((now + redis.call('PTTL', key)) / ARGV[2]) * ARGV[2]
        redis.call('HSET', key, 'charged', expires, 'cost', bytes)
        charge(owner, stored, expires, bytes)
        for _, id in ipairs({tip, echo or ''}) do
            while id ~= '' do
                local parent, expires, charged, bytes = read_segment(id)
                if not parent or expires == charged then break end
                recharge(owner, id, charged, bytes, expires)
                id = parent
            end
        end
    end
end
settle()
return cursor
"""
