-- Hand a node the jobs that are due, and hide them from other nodes for a moment.
-- Hiding only saves work: it is `commit` that lets one plan through, so a claim may be lost or repeated.
-- ARGV: session, how many jobs at most, "1" to be told when waiting runs may next start,
--       an instant that is about to come, to claim ahead of it (ms), or 0
-- Returns: when to take, the earliest fire left and its job; then, if any job is due, the count of group and
--          host edits so far, ids, states, specs, and {gate name, definition, ...}
local HIDE_MS = 200
local node, limit = load_caller(ARGV[1]), tonumber(ARGV[2])
if not node then return GONE end

local function answer(...)
  -- What a node learns here is no news to the others, so it bypasses `news`.
  local take_ms = ARGV[3] == "1" and math.min((head(key.queues)), (head(key.reopen))) or NEVER
  return { take_ms, ... }
end
if not may_start(node) then return answer(has(node, NODE_PAUSED) and NEVER or now + 100, "") end

local until_ms = math.max(now, tonumber(ARGV[4]))
local due = members_until(key.due, until_ms, limit)
if not due[1] then return answer(head(key.due)) end
write_even_if_full()

local ids, states, hidden, hidden_until = {}, {}, {}, int(until_ms + HIDE_MS)
local definitions, described, size, seen, claimed = {}, {}, 0, 0, 0
local function describe(name)
  if not described[name] then
    described[name] = call("HGET", key.definitions, name) or ""
    definitions[#definitions + 1] = name
    definitions[#definitions + 1] = described[name]
  end
  size = size + #described[name]
end

for index, record in ipairs(call_for("HMGET", key.state, due)) do
  local id = due[index]
  local readable, _, _, fire_ms, _, _, job_size, flags, group, host = pcall(unpack_record, JOB, record)
  if not readable then
    disarm(id)
    if record or call("HEXISTS", key.spec, id) == 1 then
      hset(key.broken, id, "its state cannot be read; store the job again to repair it")
    end
  elseif fire_ms > until_ms then
    rearm(load_job(id)) -- the state has the last word
  elseif band(flags, JOB_DECLARED) ~= 0 and not is_declared("job:" .. id) then
    retire(load_job(id))
  else
    claimed, size = claimed + 1, size + job_size
    ids[claimed], states[claimed], hidden[2 * claimed - 1], hidden[2 * claimed] = id, record, hidden_until, id
    if group ~= "" then describe("group:" .. group) end
    if host ~= "" then describe("host:" .. host) end
  end
  seen = index
  if size > BATCH_BYTES then break end
end

local following = call("ZRANGE", key.due, int(seen), int(seen), "WITHSCORES")
call_for("ZADD", key.due, hidden)
return answer(tonumber(following[2]) or NEVER, following[1] or "", tonumber(call("HGET", key.meta, "edits")) or 0,
  ids, states, call_for("HMGET", key.spec, ids), definitions)
