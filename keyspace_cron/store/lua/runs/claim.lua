-- Give a node the jobs that are due, and hide them from other nodes for a moment.
-- Hiding only saves work. It is `commit` that lets one plan through, so a claim may be lost or repeated.
-- ARGV: session, how many jobs at most, "sweep" to be told when waiting runs may next start or "",
--       an instant that is about to come, to claim ahead of it (ms), or 0
-- Returns when to take, the earliest fire that is left, and its job. If any job is due, there follow the
-- definitions' version, the ids, the JobRecords, the specs, and {gate name, definition, ...}.
local JobRecord = require("JobRecord")
local gates = require("gates")
local jobs = require("jobs")
local nodes = require("nodes")

local HIDE_MS = 200
local node, limit = nodes.load_caller(ARGV[1]), tonumber(ARGV[2])
local is_sweep, until_ms = ARGV[3] == "sweep", math.max(now, tonumber(ARGV[4]))
if not node then return nodes.LEASE_GONE end

-- The other nodes sweep for themselves, so the time to take goes into the answer and wakes nobody.
local function answer(...)
  return { is_sweep and math.min((head(key.queues)), (head(key.reopen))) or NEVER, ... }
end
if not nodes.may_start(node) then return answer(nodes.ask_again_ms(node), "") end

-- Jobs that other nodes left come back if this node knows the feature that they need. They also come back
-- after any edit of a group or a host, which may have removed the need.
for _, feature in ipairs(call("ZRANGE", key.left, 0, 99)) do
  local left = key["left:" .. feature]
  local ids = members_until(left, nodes.knows(node, feature) and NEVER or gates.definitions_version() - 1, limit)
  write_even_if_full()
  jobs.load_all(ids)
  for _, id in ipairs(ids) do
    zadd(left, id, false)
    if jobs.loaded[id] then jobs.rearm(jobs.loaded[id]) end
  end
  flush()
  if call("EXISTS", left) == 0 then zadd(key.left, feature, false) end
  if ids[1] then break end
end

local due = members_until(key.due, until_ms, limit)
if not due[1] then return answer(head(key.due)) end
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

local ids, records, hidden, hidden_until, seen, claimed = {}, {}, {}, int(until_ms + HIDE_MS), 0, 0
for index, record in ipairs(call_for("HMGET", key.job_states, due)) do
  local id = due[index]
  local readable, job = pcall(JobRecord.view, record)
  if not readable then
    jobs.arm(id, false)
    if record or call("HEXISTS", key.spec, id) == 1 then
      hset(key.broken, id, "its state cannot be read; store the job again to repair it")
    end
  elseif job.fire_ms > until_ms then
    jobs.rearm(jobs.load(id)) -- `due` disagrees with the job's state, and the state is right.
  elseif has(job, JobFlag.DECLARED) and not nodes.any_declares("job:" .. id) then
    jobs.retire(jobs.load(id))
  else
    claimed, size = claimed + 1, size + job.size
    ids[claimed], records[claimed] = id, record
    hidden[2 * claimed - 1], hidden[2 * claimed] = hidden_until, id
    if job.group ~= "" then add_definition("group:" .. job.group) end
    if job.host ~= "" then add_definition("host:" .. job.host) end
  end
  seen = index
  if size > BATCH_BYTES then break end
end

local following = call("ZRANGE", key.due, int(seen), int(seen), "WITHSCORES")
call_for("ZADD", key.due, hidden)
return answer(tonumber(following[2]) or NEVER, following[1] or "", gates.definitions_version(),
  ids, records, call_for("HMGET", key.spec, ids), definitions)
