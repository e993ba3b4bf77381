-- Give a node the jobs that are due, and hide them from other nodes for a moment.
-- Hiding only saves work. It is `commit` that lets one plan through, so a claim may be lost or repeated.
-- ARGV: session, how many jobs at most, the manner, an instant that is about to come, to claim ahead of it (ms),
--       or 0, for how long to hide the jobs (ms), and "busy" if the node has no time to spare or ""
--   ""        Claim what is due.
--   "sweep"   Also tell when waiting runs may next start, and when a burst is about to be due.
--   "burst"   Claim only jobs of the burst at that instant.
-- Returns when to take, the burst's instant, the earliest fire that is left, and its job. If any job is due, there
-- follow the definitions' version, the ids, the JobRecords, the specs, and {gate name, definition, ...}.
local JobRecord = require("JobRecord")
local gates = require("gates")
local jobs = require("jobs")
local nodes = require("nodes")
local timers = require("timers")

local RECENT_MS, FORECAST_MS, MOST_CROWDS = 60000, 1700, 4
local LEAST_BURST, LEFT_OF_BURST = 300, 100
local node, limit = nodes.load_caller(ARGV[1]), tonumber(ARGV[2])
local is_sweep, is_burst, until_ms = ARGV[3] == "sweep", ARGV[3] == "burst", math.max(now, tonumber(ARGV[4]))
if not node then return nodes.LEASE_GONE end

-- If most of the coming fires share an instant, the middle one of them has it. A score with a fraction is that of a
-- frequent job, or of one that is claimed already.
local function burst_ms()
  local coming = call("ZCOUNT", key.due, "-inf", int(now + FORECAST_MS))
  if coming < LEAST_BURST then return NEVER end
  local middle = int(math.floor(coming / 2))
  local at_ms = tonumber(call("ZRANGE", key.due, middle, middle, "WITHSCORES")[2])
  local is_coming = at_ms > now and at_ms % 1 == 0
  return is_coming and call("ZCOUNT", key.due, int(at_ms), int(at_ms)) >= LEAST_BURST and at_ms or NEVER
end

-- The other nodes sweep for themselves, so the time to take goes into the answer and wakes nobody.
local function answer(...)
  if not is_sweep then return { NEVER, NEVER, ... } end
  return { math.min((head(key.queues)), (head(key.reopen))), burst_ms(), ... }
end
if not nodes.may_start(node) then return answer(nodes.ask_again_ms(node), "") end

-- Jobs that other nodes left come back if this node has the feature that they need.
local function bring_back_own()
  local features = call("ZINTER", 2, key["features:" .. node.id], key.left)
  for index = 1, math.min(#features, limit) do
    local ids = call("ZRANGE", key["left:" .. features[index]], 0, math.max(math.floor(limit / #features), 1) - 1)
    jobs.load_all(ids)
    for _, id in ipairs(ids) do
      jobs.unleave(id, features[index])
      if jobs.loaded[id] then jobs.rearm(jobs.loaded[id]) end
    end
  end
end

-- They also come back after an edit of their group or host, which may have removed the need.
local function bring_back_edited()
  local version = gates.definitions_version()
  local ids = members_until(key.left_jobs, version - 1, 2 * limit)
  jobs.load_all(ids)
  for _, id in ipairs(ids) do
    local job, is_edited = jobs.loaded[id], false
    local planned_with = tonumber(call("ZSCORE", key.left_jobs, id))
    for _, gate in ipairs(job and gates.of(job, job) or {}) do
      is_edited = is_edited or gate.definitions_version > planned_with
    end
    zadd(key.left_jobs, id, job and job.needs ~= "" and version)
    if is_edited then jobs.rearm(job) end
  end
  if ids[1] then wake.due_ms = 0 end -- There may be more.
end

if call("EXISTS", key.left) == 1 then
  write_even_if_full()
  bring_back_own()
  bring_back_edited()
  flush()
end

-- When more is due than one claim holds, the latest fires are claimed along with the earliest. So a job that
-- comes due behind a backlog is on time, and the backlog still drains in order.
-- If the latest are a crowd at one instant, the claim also looks behind that, for what came due just before it.
-- Beside an old backlog, half of the claim is for the earliest of the recent fires. Otherwise a job that once
-- failed to be among the latest would have to wait for the whole backlog.
local function choose_due()
  local oldest = members_until(key.due, until_ms, limit)
  if #oldest < limit then return oldest, 0 end
  local backlog_ms, due, is_chosen = call("ZSCORE", key.due, oldest[limit]), {}, {}
  local function choose(ids)
    for _, id in ipairs(ids) do
      if #due < limit and not is_chosen[id] then due[#due + 1], is_chosen[id] = id, true end
    end
  end
  local below, share = int(until_ms), math.floor(limit / 4)
  for _ = 1, MOST_CROWDS do
    local latest = call("ZRANGE", key.due, below, "(" .. backlog_ms, "BYSCORE", "REV", "LIMIT", 0, share)
    choose(latest)
    if #latest < math.max(share, 2) then break end
    local crowd_ms = call("ZSCORE", key.due, latest[share])
    if crowd_ms ~= call("ZSCORE", key.due, latest[share - 1]) then break end
    below, share = "(" .. crowd_ms, math.max(math.floor(limit / 20), 2)
  end
  if tonumber(backlog_ms) < now - RECENT_MS then
    choose(call("ZRANGE", key.due, int(now - RECENT_MS), int(until_ms), "BYSCORE", "LIMIT", 0, math.floor(limit / 2)))
  end
  local promoted = #due
  if promoted == 0 then return oldest, 0 end
  choose(oldest)
  return due, promoted
end

-- `promoted` is how many of them are not from the head of `due`.
local due, promoted
if is_burst then
  due, promoted = call("ZRANGE", key.due, ARGV[4], ARGV[4], "BYSCORE", "LIMIT", LEFT_OF_BURST, limit), limit
else
  due, promoted = choose_due()
end
if not due[1] then
  if until_ms == now and ARGV[6] ~= "busy" and timers.catch_up() then return answer(now, "") end
  return answer(head(key.due))
end
write_even_if_full()

local definitions, definition_of, size = {}, {}, 0
local function add_definition(name)
  if not definition_of[name] then
    definition_of[name] = call("HGET", key.definitions, name) or ""
    definitions[#definitions + 1] = name
    definitions[#definitions + 1] = definition_of[name]
  end
  size = size + #definition_of[name]
end

local hidden_until = int(until_ms + ARGV[5]) .. (is_burst and ".5" or "")
local ids, records, hidden, seen, claimed = {}, {}, {}, 0, 0
for index, record in ipairs(call_for("HMGET", key.job_states, due)) do
  local id = due[index]
  local readable, job = pcall(JobRecord.view, record, id)
  if not readable then
    jobs.arm(id, false)
    if record or call("HEXISTS", key.spec, id) == 1 then
      hset(key.broken, id, "its state cannot be read; store the job again to repair it")
    end
  elseif job.fire_ms > until_ms and job.earlier == "" then
    jobs.rearm(jobs.load(id)) -- `due` disagrees with the job's state, and the state is right.
  elseif jobs.is_dropped(job) then
    jobs.retire(jobs.load(id))
  else
    claimed, size = claimed + 1, size + job.size + #record
    ids[claimed], records[claimed] = id, record
    hidden[2 * claimed - 1], hidden[2 * claimed] = hidden_until, id
    if job.group ~= "" then add_definition("group:" .. job.group) end
    if job.host ~= "" then add_definition("host:" .. job.host) end
  end
  seen = index
  if size > BATCH_BYTES then break end
end

local rank = int(math.max(seen - promoted, 0))
local following = call("ZRANGE", key.due, rank, rank, "WITHSCORES")
call_for("ZADD", key.due, hidden)
local next_ms = math.ceil(tonumber(following[2]) or NEVER)
if next_ms > now and exists(key.untimed) then next_ms = now end -- The next claim will set timers that were put off.
return answer(next_ms, following[1] or "", gates.definitions_version(),
  ids, records, call_for("HMGET", key.spec, ids), definitions)
