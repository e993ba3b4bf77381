-- What every script starts with: the clock, the key names and the format check.
-- The record layouts and flags in capitals come from records.py.
--
-- KEYS[1] is the namespace's prefix, a key that never exists. It routes the script in a Cluster, and
-- makes Redis turn the whole script away while the slot migrates, instead of failing half way.
local prefix = KEYS[1]
local call, pack, unpack_record, band = redis.call, struct.pack, struct.unpack, bit.band

local time = call("TIME")
local now_us = time[1] * 1000000 + time[2]
local now = math.floor(now_us / 1000)

-- key.due is "<prefix>due".
local key = setmetatable({}, {
  __index = function(keys, name)
    keys[name] = prefix .. name
    return keys[name]
  end,
})

local format = call("HGET", key.meta, "format")
if format and tonumber(format) ~= FORMAT then
  return redis.error_reply("KCRON_FORMAT " .. format)
end

-- Numbers go to commands as text: some servers would write them with an exponent.
local texts = {}
local function int(number)
  local text = texts[number]
  if not text then
    text = string.format("%d", number)
    texts[number] = text
  end
  return text
end

local function has(record, flag)
  return band(record.flags, flag) ~= 0
end

local function set_flag(record, flag, on)
  record.flags = on and bit.bor(record.flags, flag) or band(record.flags, bit.bnot(flag))
end

-- A command with a list of arguments of any length up to a few thousand.
local function call_for(command, name, list)
  return list[1] and call(command, name, unpack(list)) or {}
end

local function arguments_from(first)
  return { unpack(ARGV, first) }
end

-- The lowest score of a sorted set and its member.
local function head(name)
  local first = call("ZRANGE", name, 0, 0, "WITHSCORES")
  return tonumber(first[2]) or NEVER, first[1] or ""
end

local function members_until(name, until_ms, limit)
  return call("ZRANGEBYSCORE", name, "-inf", int(until_ms), "LIMIT", 0, int(limit))
end

-- A full Redis judges a script by its first write. Work that drains starts with one that cannot be
-- refused; work that adds starts with one that is refused before anything has changed.
local function write_even_if_full()
  call("DEL", prefix)
end

local function write_unless_full()
  call("HSET", key.meta, "format", int(FORMAT))
end

-- Counters start at a random point, the epoch, so that run ids differ between namespaces and after a loss.
local function ensure_epoch()
  local epoch = call("HGET", key.meta, "epoch")
  if not epoch then
    epoch = int(2 ^ 44 + tonumber(redis.sha1hex(prefix .. int(now_us)):sub(1, 11), 16))
    call("HSET", key.meta, "format", int(FORMAT), "epoch", epoch, "incarnation", epoch)
  end
  return epoch
end
