-- An active run, and the places where it can be. `run.place` names the sorted set that holds it:
--   running:<session>   It is on that node.
--   queue:<name>        It waits for a node, or for the time of its retry.
--   parked:<gate>       A pause or a group's limits stopped it.
--   ""                  It is in no set, and waits for an earlier run of its job under overlap=queue.
local RunRecord = require("RunRecord")
local gates = require("gates")
local jobs = require("jobs")

local loaded, changed_queues = {}, {}
local runs = { loaded = loaded }

function runs.save(run)
  hset(key.run_states, run.id, RunRecord.encode(run))
end

-- Returns the runs that exist and can be read, and loads their jobs. Other ids are taken out of `place`.
function runs.load_all(ids, place)
  local found, job_ids = {}, {}
  for index, record in ipairs(call_for("HMGET", key.run_states, ids)) do
    local id = ids[index]
    local run = loaded[id]
    if run == nil and record then
      local readable, decoded = pcall(RunRecord.decode, record, id)
      run = readable and decoded
      loaded[id] = run
    end
    if run then
      found[#found + 1], job_ids[#job_ids + 1] = run, run.job_id
    elseif place then
      zadd(key[place], id, false)
      if record then hset(key.broken, "run:" .. id, "the run's record cannot be read") end
    end
  end
  jobs.load_all(job_ids)
  return found
end

function runs.of(job)
  local ids = {}
  for id in job.runs:gmatch("%S+") do ids[#ids + 1] = id end
  return runs.load_all(ids)
end

-- Returns the run's job, unless that was deleted. A new job with the same id is another incarnation.
function runs.job_of(run)
  local job = jobs.loaded[run.job_id]
  return job and job.incarnation == run.incarnation and job
end

function runs.is_running(run)
  return band(run.flags, RunFlag.RUNNING) ~= 0
end

-- A queue is named for its target. Runs that need a feature of a later release have a queue of their own.
local function queue_of(run)
  return run.needs == "" and run.target or "needs " .. run.needs .. " " .. run.target
end

-- Returns the target of a queue, and the feature that its runs need, if any.
function runs.parse_queue(name)
  local feature, target = name:match("^needs (%S+) (.*)")
  return target or name, feature
end

-- Notes that the queue's first run may be another now, so that `queues` is brought up to date.
function runs.queue_changed(name)
  changed_queues[name] = true
end

function runs.leave_place(run)
  if run.place == "" then return end
  zadd(key[run.place], run.id, false)
  if runs.is_running(run) then
    run.flags = run.flags - RunFlag.RUNNING
    if run.group ~= "" then gates.count_stop(run.group) end
  elseif run.place == "queue:" .. queue_of(run) then
    changed_queues[queue_of(run)] = true
  end
  run.place = ""
end

local function move(run, place)
  if run.place ~= "" then runs.leave_place(run) end
  run.place = place
  zadd(key[place], run.id, run.ready_ms)
end

function runs.enqueue(run)
  local queue = queue_of(run)
  move(run, "queue:" .. queue)
  changed_queues[queue] = true
  runs.save(run)
end

function runs.park(run, gate_name, until_ms)
  move(run, "parked:" .. gate_name)
  gates.reopen_at(gate_name, until_ms)
  runs.save(run)
end

function runs.start(run, node)
  move(run, node.place)
  if run.attempt > 0 then set_flag(run, RunFlag.RETRYING + RunFlag.OVERDUE, false) end
  run.flags = run.flags + RunFlag.RUNNING
  run.attempt, run.started_ms, run.duration_ms, run.node = run.attempt + 1, now, 0, node.name
  if run.group ~= "" then gates.count_start(run.group) end
  runs.save(run)
end

-- Makes the run of a plan, in no place yet. Its call is the definition that it keeps, which Lua never decodes.
function runs.new(job, plan, call_text)
  hset(key.calls, plan.run_id, call_text)
  return RunRecord.new({
    id = plan.run_id, cause = plan.cause, trigger_nonce = plan.trigger_nonce, fire_ms = plan.fire_ms,
    target = plan.target, notify = plan.notify, history_limit = plan.history_limit, flags = plan.run_flags,
    job_id = job.id, incarnation = job.incarnation, group = job.group, host = job.host,
    size = #call_text, ready_ms = now, attempt = 0, place = "", needs = "",
  })
end

-- Returns {id, record, ...} for a reply.
function runs.with_records(list)
  local reply = {}
  for index, run in ipairs(list) do reply[2 * index - 1], reply[2 * index] = run.id, RunRecord.encode(run) end
  return reply
end

-- Returns what a node needs to make attempts: {{id, record, ...}, {call, ...}}.
function runs.with_calls(list)
  local ids = {}
  for index, run in ipairs(list) do ids[index] = run.id end
  return { runs.with_records(list), call_for("HMGET", key.calls, ids) }
end

-- `queues` has each queue that holds runs, scored by the time at which its first run is ready.
on_flush[#on_flush + 1] = function()
  if not next(changed_queues) then return end
  for name in pairs(changed_queues) do
    local first_ms = head(key["queue:" .. name])
    if first_ms < (tonumber(call("ZSCORE", key.queues, name)) or NEVER) then announce_take(first_ms) end
    zadd(key.queues, name, first_ms < NEVER and first_ms)
  end
  changed_queues = {}
  write_gathered()
end

return runs
