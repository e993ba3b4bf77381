-- How every script writes and replies.
-- Writes are gathered and then sent with one command a key, which is what makes a batch cheap.
-- A value or score of `false` removes the entry. No read sees a gathered write before `flush`.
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

local function send_in_parts(command, name, list, length)
  for first = 1, length, 2000 do
    call(command, name, unpack(list, first, math.min(first + 1999, length)))
  end
end

local function write_each(gathered, add, remove, added, removed)
  local scored = add == "ZADD"
  for name, entries in pairs(gathered) do
    local added_length, removed_length = 0, 0
    for field, value in pairs(entries) do
      if not value then
        removed_length = removed_length + 1
        removed[removed_length] = field
      elseif scored then
        local score = int_texts[value] or value % 1 == 0 and int(value) or string.format("%.2f", value)
        added[added_length + 1], added[added_length + 2] = score, field
        added_length = added_length + 2
      else
        added[added_length + 1], added[added_length + 2] = field, value
        added_length = added_length + 2
      end
    end
    send_in_parts(add, name, added, added_length)
    send_in_parts(remove, name, removed, removed_length)
  end
end

local function write_gathered()
  local added, removed = {}, {} -- These lists serve for every key, since growing each anew is slow.
  write_each(hashes, "HSET", "HDEL", added, removed)
  write_each(sorted_sets, "ZADD", "ZREM", added, removed)
  for name, amount in pairs(counters) do
    call("HINCRBY", key.counters, name, int(amount))
    counted[#counted + 1] = name
    counted[#counted + 1] = amount
  end
  hashes, sorted_sets, counters = {}, {}, {}
end

-- A module that gathers writes of its own adds the function that sends them.
local on_flush = {}

local function flush()
  write_gathered()
  for _, write in ipairs(on_flush) do write() end
end

-- What nodes should hear of: the earliest fire that this script armed, the earliest moment at which a
-- waiting run may start because of it, whether a review is due, and whether they should send a heartbeat now to
-- learn of the rest.
local wake = { due_ms = NEVER, due_job = "", take_ms = NEVER, review = false, beat = false }

-- Work for an agent wakes that agent alone. `name` is a queue or a feature. Returns whether it is an agent's.
local woken_agents = {}
local function announce_to_agent(name)
  local tag = name:match("^[^:]*@([^: ]+)")
  if tag then woken_agents[tag] = true end
  return tag ~= nil
end

local function announce_take(at_ms)
  wake.take_ms = math.min(wake.take_ms, at_ms)
end

-- Runs the script's body, writes what it gathered, and tells the nodes. Every reply holds the time (µs),
-- the state of the clock, the wake message, what was counted, and last the body's own answer.
local function respond(body, in_any_format)
  if stored_format and not in_any_format then
    local format = tonumber(stored_format) or math.huge
    if format > FORMAT then return redis.error_reply("KCRON_FORMAT " .. stored_format .. " " .. int(FORMAT)) end
    if format < FORMAT or migrating then return redis.error_reply("KCRON_MIGRATE") end
  end
  local answer = body()
  if type(answer) == "table" and answer.err then return answer end

  -- Nodes only need telling of what comes too soon for their sweeps and heartbeats, and before all that they know.
  local soon_ms = now + SOON_MS
  local tell_due = wake.due_ms < soon_ms and wake.due_ms < head(key.due)
  flush()
  if tell_due or wake.take_ms < soon_ms or wake.beat or wake.review then
    redis.pcall("PUBLISH", key.wake, string.format("%d %d %d %s",
      wake.beat and 1 or wake.review and 2 or 0, wake.take_ms, tell_due and wake.due_ms or NEVER, wake.due_job))
  end
  if next(woken_agents) then
    local tags = {}
    for tag in pairs(woken_agents) do tags[#tags + 1] = tag end
    redis.pcall("PUBLISH", key.wake, "agents:" .. table.concat(tags, ":") .. ":")
  end
  local clock = frozen_us and "frozen" or shift_us and "shifted" or "real"
  return { now_us, clock, wake.review, wake.take_ms, wake.due_ms, wake.due_job, counted, answer or false }
end
