-- Writes are gathered and sent with one command a key, which is what makes a batch cheap.
-- A value or score of `false` removes. Nothing gathered is visible to a read until `write_gathered`.
local hashes, sorted_sets, counters = {}, {}, {}
local counted = {} -- {counter, amount, ...} for the reply

local function hset(name, field, value)
  local fields = hashes[name]
  if fields then fields[field] = value else hashes[name] = { [field] = value } end
end

local function zadd(name, member, score)
  local members = sorted_sets[name]
  if members then members[member] = score else sorted_sets[name] = { [member] = score } end
end

local function count(name, amount)
  counters[name] = (counters[name] or 0) + amount
end

local function send(command, name, list, length)
  for first = 1, length, 2000 do
    call(command, name, unpack(list, first, math.min(first + 1999, length)))
  end
end

local function write_each(gathered, add, remove)
  local scored = add == "ZADD"
  for name, entries in pairs(gathered) do
    local added, added_length, removed, removed_length = {}, 0, {}, 0
    for field, value in pairs(entries) do
      if not value then
        removed_length = removed_length + 1
        removed[removed_length] = field
      else
        if scored then field, value = texts[value] or int(value), field end
        added[added_length + 1], added[added_length + 2], added_length = field, value, added_length + 2
      end
    end
    send(add, name, added, added_length)
    send(remove, name, removed, removed_length)
  end
end

local function write_gathered()
  write_each(hashes, "HSET", "HDEL")
  write_each(sorted_sets, "ZADD", "ZREM")
  for name, amount in pairs(counters) do
    call("HINCRBY", key.counters, name, int(amount))
    counted[#counted + 1] = name
    counted[#counted + 1] = amount
  end
  hashes, sorted_sets, counters = {}, {}, {}
end

-- What nodes should hear of: the earliest fire that this script armed, the earliest moment at which it
-- gave a waiting run a chance, and whether they should renew their leases now to learn of something else.
local news = { due_ms = NEVER, due_job = "", take_ms = NEVER, beat = false }

local function announce_take(at_ms)
  news.take_ms = math.min(news.take_ms, at_ms)
end
