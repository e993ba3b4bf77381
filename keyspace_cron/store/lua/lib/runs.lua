-- An active run, and the places where it can be. `run.place` names the sorted set that holds it:
--   running:<session>   It is on that node.
--   queue:<name>        It waits for a node, or for the time of its retry.
--   awaiting            Its work will report back. It keeps its group's place until then, or until `ready_ms`.
--   parked:<gate>       A pause or a group's limits stopped it.
--   ""                  It is in no set, and waits for an earlier run of its job under overlap=queue.
local RunRecord = require("RunRecord")
local gates = require("gates")
local jobs = require("jobs")
local nodes = require("nodes")

local loaded, changed_queues = {}, {}
local runs = { loaded = loaded }

function runs.save(run)
  hset(key.run_states, run.id, RunRecord.encode(run))
end

-- This is `schema.run_id`, for a run of which only the row is left.
function runs.id_of(job, fire_ms, nonce)
  return string.format(nonce > 0 and "%x-%x-%x" or "%x-%x", job.incarnation, fire_ms, nonce)
end

function runs.forget_damaged(id)
  zadd(key.retrying, id, false)
  hset(key.run_states, id, false)
  hset(key.calls, id, false)
  hset(key.broken, "run:" .. id, false)
  zadd(key.damaged_runs, id, false)
end

-- The record does not tell whose run it was. It is reported for a day, or until its job comes across it.
local function set_aside(id)
  hset(key.broken, "run:" .. id, "the run's record cannot be read")
  zadd(key.damaged_runs, id, now + DAY_MS)
end

local function load(id, record, spare)
  if loaded[id] ~= nil or not record then return loaded[id] end
  local readable, run = pcall(spare and RunRecord.view or RunRecord.decode, record, id, spare)
  loaded[id] = readable and run
  return readable and run
end

-- Returns the runs that exist and can be read, and loads their jobs. Other ids are taken out of `place`.
function runs.load_all(ids, place)
  local found, job_ids = {}, {}
  for index, record in ipairs(call_for("HMGET", key.run_states, ids)) do
    local id = ids[index]
    local run = load(id, record)
    if run then
      found[#found + 1], job_ids[#job_ids + 1] = run, run.job_id
    elseif place then
      zadd(key[place], id, false)
      if record then set_aside(id) end
    end
  end
  jobs.load_all(job_ids)
  return found
end

-- Calls `visit(run, position)` for each of these runs that exists and can be read, with its job loaded.
-- The table of a run that has ended serves for the next one. Notices are the exception, as their module keeps them.
function runs.visit_all(ids, visit)
  local records, job_ids, spare = call_for("HMGET", key.run_states, ids), {}, nil
  for position = 1, #ids do
    local readable, job_id = pcall(RunRecord.first_text, records[position])
    job_ids[position] = readable and job_id or ""
  end
  jobs.fetch(job_ids)
  for position = 1, #ids do
    local run = load(ids[position], records[position], spare)
    if run then
      jobs.visit(run.job_id)
      visit(run, position)
    end
    spare = run and run.cause ~= "notice" and not loaded[run.id] and run
  end
end

function runs.of(job)
  local ids = {}
  for id in job.runs:gmatch("%S+") do ids[#ids + 1] = id end
  return runs.load_all(ids)
end

function runs.is_listed(job, id)
  return (" " .. job.runs):find(" " .. id .. " ", 1, true) ~= nil
end

function runs.unlist(job, id)
  local entry = id .. " "
  if job.runs == entry then
    job.runs = ""
  else
    local first = (" " .. job.runs):find(" " .. entry, 1, true)
    if first then job.runs = job.runs:sub(1, first - 1) .. job.runs:sub(first + #entry) end
  end
end

-- Returns the run's job, unless that was deleted. A new job with the same id is another incarnation.
function runs.job_of(run)
  local job = jobs.loaded[run.job_id]
  return job and job.incarnation == run.incarnation and job
end

function runs.is_running(run)
  return has(run, RunFlag.RUNNING)
end

-- A trigger ignores pauses, but its `retry` does not.
function runs.obeys_pauses(run)
  return run.cause ~= "trigger" or has(run, RunFlag.RETRIED)
end

-- A queue is named for its target. Runs that need a feature of a later release have queues of their own, and so
-- have suspects that are kept apart; nodes/reap.lua explains those.
local function queue_of(run)
  local name = run.needs == "" and run.target or "needs " .. run.needs .. " " .. run.target
  return has(run, RunFlag.APART) and "apart " .. name or name
end

-- Returns the target of a queue, the feature that its runs need if any, and whether they are kept apart.
function runs.parse_queue(name)
  local rest = name:match("^apart (.*)")
  local feature, target = (rest or name):match("^needs (%S+) (.*)")
  return target or rest or name, feature, rest ~= nil
end

function runs.scheme_of(name)
  return name:match("^[^: ]*")
end

-- A suspect is kept apart for 5 s at first, and three times as long after each further death. So even a slow
-- killer is found in the end, and long runs that are innocent do not have to wait for each other to finish.
function runs.apart_until_ms(run)
  return has(run, RunFlag.APART) and now + 5000 * 3 ^ math.min(math.max(run.recoveries - 2, 0), 12) or 0
end

-- Notes that the queue's first run may be another now, so that `queues` is brought up to date.
function runs.queue_changed(name)
  changed_queues[name] = true
end

-- Lists of runs are in order of this.
local function entry_of(run)
  return run.job_id .. "\0" .. run.id
end

-- Returns the entries of the runs on all nodes, or on those of one name. No index has them, as it would cost every run.
function runs.running_entries(node_name)
  local entries = {}
  for _, node in ipairs(nodes.load_all()) do
    for first = 0, (not node_name or node.name == node_name) and call("ZCARD", key[node.place]) - 1 or -1, 1000 do
      local ids = call("ZRANGE", key[node.place], int(first), int(first + 999))
      for index, record in ipairs(call_for("HMGET", key.run_states, ids)) do
        local readable, job_id = pcall(RunRecord.first_text, record)
        if readable then entries[#entries + 1] = job_id .. "\0" .. ids[index] end
      end
    end
  end
  return entries
end

-- It does not save the run.
function runs.set_waiting(run, is_waiting)
  if has(run, RunFlag.WAITING) == is_waiting then return end
  run.flags = run.flags + (is_waiting and RunFlag.WAITING or -RunFlag.WAITING)
  zadd(key.waiting_runs, entry_of(run), is_waiting and 0)
  if run.group ~= "" then gates.count_waiting(run.group, is_waiting and 1 or -1) end
end

function runs.leave_place(run)
  if run.place == "" then return end
  zadd(key[run.place], run.id, false)
  if runs.is_running(run) then
    run.flags = run.flags - RunFlag.RUNNING
    if run.group ~= "" then gates.count_stop(run.group) end
    if run.recoveries > 0 or has(run, RunFlag.APART) then
      zadd(key["suspects:" .. run.place:sub(#"running:" + 1)], run.id, false)
      announce_take(now)
    end
  elseif has(run, RunFlag.AWAITING) then
    set_flag(run, RunFlag.AWAITING, false)
    zadd(key.awaiting_runs, entry_of(run), false)
    if run.group ~= "" then gates.count_stop(run.group) end
  elseif run.place:find("^queue:") then
    changed_queues[run.place:sub(#"queue:" + 1)] = true
  end
  run.place = ""
end

function runs.forget(run)
  runs.leave_place(run)
  if has(run, RunFlag.WAITING) then runs.set_waiting(run, false) end
  local id = run.id
  loaded[id] = false
  hset(key.run_states, id, false)
  hset(key.calls, id, false)
  if has(run, RunFlag.CANCELLING) then zadd(key.cancels, id, false) end
  if run.failures > 0 then zadd(key.retrying, id, false) end
end

local function move(run, place)
  if run.place ~= "" then runs.leave_place(run) end
  run.place = place
  zadd(key[place], run.id, run.ready_ms)
end

-- The run's target as `queues.on_agent` names it now. Its host may have got or lost an agent since it was made.
local function present_target(run)
  if run.host == "" or run.cause == "notice" then return run.target end
  local kind, rest = run.target:match("^([^:@]*)[^:]*(.*)")
  if not has(gates.load("host:" .. run.host), GateFlag.AGENT) then return kind .. rest end
  local tag = run.host:gsub("[^A-Za-z0-9_.~-]", function(byte) return string.format("%%%02X", byte:byte()) end)
  return kind .. "@" .. tag .. rest
end

function runs.is_in_wrong_queue(run)
  return run.target ~= present_target(run) and run.place:find("^queue:") ~= nil
end

function runs.enqueue(run)
  run.target = present_target(run)
  local queue = queue_of(run)
  move(run, "queue:" .. queue)
  changed_queues[queue] = true
  runs.set_waiting(run, true)
  runs.save(run)
end

function runs.park(run, gate_name, until_ms)
  move(run, "parked:" .. gate_name)
  gates.reopen_at(gate_name, until_ms)
  runs.set_waiting(run, true)
  runs.save(run)
end

function runs.await(run, until_ms)
  if run.group ~= "" then gates.keep_place(run.group) end
  run.ready_ms = until_ms
  move(run, "awaiting")
  set_flag(run, RunFlag.AWAITING, true)
  zadd(key.awaiting_runs, entry_of(run), 0)
  wake.review = wake.review or until_ms < now + SOON_MS
  runs.save(run)
end

function runs.start(run, node)
  move(run, node.place)
  if has(run, RunFlag.WAITING) then runs.set_waiting(run, false) end
  if run.attempt > 0 then set_flag(run, RunFlag.RETRYING + RunFlag.OVERDUE, false) end
  run.flags = run.flags + RunFlag.RUNNING
  run.attempt, run.started_ms, run.duration_ms, run.node = run.attempt + 1, now, 0, node.name
  if run.group ~= "" then gates.count_start(run.group) end
  if run.recoveries > 0 or has(run, RunFlag.APART) then
    zadd(key["suspects:" .. node.id], run.id, runs.apart_until_ms(run))
  end
  runs.save(run)
end

-- Makes the run of a plan, in no place yet. Its call is the definition that it keeps, which Lua never decodes.
-- It may be given the table of an earlier new run to use again.
function runs.new(job, plan, call_text, reused)
  local run = reused or RunRecord.new({})
  hset(key.calls, plan.run_id, call_text)
  run.id, run.cause, run.trigger_nonce, run.fire_ms = plan.run_id, plan.cause, plan.trigger_nonce, plan.fire_ms
  run.target, run.notify, run.flags = plan.target, plan.notify, plan.run_flags
  run.history_limit, run.keep_ms = plan.history_limit, plan.keep_ms
  run.job_id, run.incarnation, run.group, run.host = job.id, job.incarnation, job.group, job.host
  run.size, run.ready_ms, run.attempt, run.started_ms, run.place, run.node = #call_text, now, 0, 0, "", ""
  return run
end

-- Returns {id, record, ...} for a reply.
function runs.with_records(list)
  local reply = {}
  for index, run in ipairs(list) do reply[2 * index - 1], reply[2 * index] = run.id, RunRecord.encode(run) end
  return reply
end

-- Returns what a node needs to make attempts: {{id, record, ...}, {call, ...}, {host, definition, ...}}.
-- An attempt goes to the address that its host has now, which may not be the one in its call.
function runs.with_calls(list)
  local ids, hosts, seen = {}, {}, { [""] = true }
  for index, run in ipairs(list) do
    ids[index] = run.id
    if not seen[run.host] then
      seen[run.host], hosts[#hosts + 1] = true, run.host
      hosts[#hosts + 1] = call("HGET", key.definitions, "host:" .. run.host) or ""
    end
  end
  return { runs.with_records(list), call_for("HMGET", key.calls, ids), hosts }
end

-- `queues` has each queue that holds runs, scored by the time at which its first run is ready.
-- "queues:<scheme>" has those of one scheme, so that a node need not look through queues that it cannot serve.
on_flush[#on_flush + 1] = function()
  if not next(changed_queues) then return end
  for name in pairs(changed_queues) do
    local first_ms = head(key["queue:" .. name])
    if first_ms < (tonumber(call("ZSCORE", key.queues, name)) or NEVER) and not announce_to_agent(name) then
      announce_take(first_ms)
    end
    zadd(key.queues, name, first_ms < NEVER and first_ms)
    zadd(key["queues:" .. runs.scheme_of(name)], name, first_ms < NEVER and first_ms)
  end
  changed_queues = {}
  write_gathered()
end

return runs
