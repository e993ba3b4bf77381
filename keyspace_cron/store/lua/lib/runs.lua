-- An active run, and the places where it can be. `run.place` names the sorted set that holds it:
--   running:<session>   on that node
--   queue:<target>      waiting for a node, or for the time of its retry
--   parked:<gate>       stopped by a pause or a group's limits
--   ""                  in no set: behind another run of its job, under overlap=queue
local runs, touched_queues = {}, {}

local function decode_run(id, record)
  local incarnation, fire_ms, ready_ms, started_ms, duration_ms, serial, size, attempt, keep, failures,
    recoveries, status, flags, job_id, group, host, target, notify, place, node, error =
    unpack_record(RUN, record)
  return {
    id = id, incarnation = incarnation, fire_ms = fire_ms, ready_ms = ready_ms, started_ms = started_ms,
    duration_ms = duration_ms, serial = serial, size = size, attempt = attempt, keep = keep,
    failures = failures, recoveries = recoveries, status = status, flags = flags, job_id = job_id,
    group = group, host = host, target = target, notify = notify, place = place, node = node, error = error,
  }
end

local function encode_run(run)
  return pack(RUN, run.incarnation, run.fire_ms, run.ready_ms, run.started_ms, run.duration_ms, run.serial,
    run.size, run.attempt, run.keep, run.failures, run.recoveries, run.status, run.flags, run.job_id,
    run.group, run.host, run.target, run.notify, run.place, run.node, run.error)
end

local function save_run(run)
  hset(key.runs, run.id, encode_run(run))
end

-- The runs that exist and can be read, with their jobs loaded. Ids that name none are taken out of `place`.
local function load_runs(ids, place)
  local found, job_ids = {}, {}
  for index, record in ipairs(call_for("HMGET", key.runs, ids)) do
    local id = ids[index]
    local run = runs[id]
    if run == nil and record then
      local readable, decoded = pcall(decode_run, id, record)
      run = readable and decoded
      runs[id] = run
    end
    if run then
      found[#found + 1], job_ids[#job_ids + 1] = run, run.job_id
    elseif place then
      zadd(key[place], id, false)
      if record then hset(key.broken, "run:" .. id, "the run's record cannot be read") end
    end
  end
  load_jobs(job_ids)
  return found
end

local function active_runs(job)
  local ids = {}
  for id in job.runs:gmatch("%S+") do ids[#ids + 1] = id end
  return load_runs(ids)
end

-- The run's job, unless that was deleted; a new job with the same id is another incarnation.
local function job_of(run)
  local job = jobs[run.job_id]
  return job and job.incarnation == run.incarnation and job
end

local function is_running(run)
  return band(run.flags, RUN_RUNNING) ~= 0
end

local function leave_place(run)
  if run.place == "" then return end
  zadd(key[run.place], run.id, false)
  if is_running(run) then
    run.flags = run.flags - RUN_RUNNING
    if run.group ~= "" then refund_group(run.group) end
  elseif run.place == "queue:" .. run.target then
    touched_queues[run.target] = true
  end
  run.place = ""
end

local function move(run, place)
  if run.place ~= "" then leave_place(run) end
  run.place = place
  zadd(key[place], run.id, run.ready_ms)
end

local function enqueue(run)
  move(run, "queue:" .. run.target)
  touched_queues[run.target] = true
  save_run(run)
end

local function park(run, gate_name, until_ms)
  move(run, "parked:" .. gate_name)
  reopen_at(gate_name, until_ms)
  save_run(run)
end

local function start(run, node)
  move(run, node.place)
  if run.attempt > 0 then set_flag(run, RUN_RETRYING + RUN_OVERDUE, false) end
  run.flags = run.flags + RUN_RUNNING
  run.attempt, run.started_ms, run.duration_ms, run.node = run.attempt + 1, now, 0, node.name
  if run.group ~= "" then charge_group(run.group) end
  save_run(run)
end

-- A run that is in no place yet. Its call, the definition that it keeps, is text that Lua never decodes.
local function new_run(id, job, plan, call_text)
  hset(key.calls, id, call_text)
  return {
    id = id, incarnation = job.incarnation, fire_ms = plan.fire_ms, ready_ms = now, started_ms = 0,
    duration_ms = 0, serial = plan.serial, size = #call_text, attempt = 0, keep = plan.keep, failures = 0,
    recoveries = 0, status = 0, flags = plan.run_flags, job_id = job.id, group = job.group, host = job.host,
    target = plan.target, notify = plan.notify, place = "", node = "", error = "",
  }
end

-- What a node needs to make attempts: {id, record, call, ...}
local function with_calls(started)
  local ids, reply = {}, {}
  for index, run in ipairs(started) do ids[index] = run.id end
  for index, call_text in ipairs(call_for("HMGET", key.calls, ids)) do
    reply[3 * index - 2], reply[3 * index - 1], reply[3 * index] = ids[index], encode_run(started[index]), call_text or ""
  end
  return reply
end

-- `queues` has each target that runs wait for, scored by the first of them.
local function index_queues()
  for target in pairs(touched_queues) do
    local first_ms = head(key["queue:" .. target])
    if first_ms < (tonumber(call("ZSCORE", key.queues, target)) or NEVER) then announce_take(first_ms) end
    zadd(key.queues, target, first_ms < NEVER and first_ms)
  end
  touched_queues = {}
end

local function flush()
  write_gathered()
  if next(touched_queues) then
    index_queues()
    write_gathered()
  end
  write_minute()
  write_timers()
end
