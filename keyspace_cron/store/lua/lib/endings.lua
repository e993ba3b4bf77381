-- How runs and jobs end. Every run ends in `end_run`, whatever caused it and whatever stopped it.
local RunRecord = require("RunRecord")
local audit = require("audit")
local backfills = require("backfills")
local details = require("details")
local failing = require("failing")
local gates = require("gates")
local history = require("history")
local jobs = require("jobs")
local nodes = require("nodes")
local notices = require("notices")
local reviews = require("reviews")
local runs = require("runs")

local MAX_BLAMES = 2
local FAILING_AFTER = 4 -- A recurring job is failing once this many attempts of one run have failed.
local KILLED_NODES = "two of its runs in a row killed their nodes"
local HASHES_OF_JOBS = { "spec", "job_states", "broken", "last_failure", "failing_reasons", "undelivered", "backfills" }
local SETS_OF_JOBS = {
  "index", "failing", "failing_latest", "failed", "declared", "undelivered_until", "paused", "manual", "retired",
  "finished_kept",
}
local endings = {}

-- A damaged record does not tell where its run is, so every node is asked. Its group is taken to be its job's.
local function forget_damaged_run(job, id)
  for _, holder in ipairs({ { place = "awaiting" }, unpack(nodes.load_all()) }) do
    if call("ZSCORE", key[holder.place], id) then
      zadd(key[holder.place], id, false)
      if job.group ~= "" then gates.count_stop(job.group) end
    end
  end
  zadd(key.awaiting_runs, job.id .. "\0" .. id, false)
  if call("ZREM", key.waiting_runs, job.id .. "\0" .. id) == 1 and job.group ~= "" then gates.count_waiting(job.group, -1) end
  runs.forget_damaged(id)
end

-- A run that its job lists, but whose record cannot be read, ends as lost. Its id still tells its fire.
local function end_damaged_run(job, id)
  local fire, nonce = id:match("^%x+-(%x+)-?(%x*)")
  local run = RunRecord.new({
    id = id, job_id = job.id, fire_ms = tonumber(fire or "0", 16), trigger_nonce = tonumber(nonce or "", 16) or 0,
    history_limit = MAX_HISTORY, error = "the run's record could not be read",
  })
  forget_damaged_run(job, id)
  history.add_run(job, run, "lost")
  failing.start(job, run, "failed")
end

-- Loads all the job's runs, and returns them. If they all wait for an earlier run, the first has its turn.
function endings.refresh_runs(job)
  local active, ids, queued = runs.of(job), {}, 0
  for id in job.runs:gmatch("%S+") do
    if not runs.loaded[id] then end_damaged_run(job, id) end
  end
  for index, run in ipairs(active) do
    ids[index], queued = run.id .. " ", queued + (run.place == "" and 1 or 0)
  end
  job.runs = table.concat(ids)
  if queued > 0 and queued == #active then
    active[1].ready_ms, queued = now, queued - 1
    runs.enqueue(active[1])
  end
  set_flag(job, JobFlag.HAS_QUEUED_RUN, queued > 0)
  return active
end

-- The second run in a row that is found to kill its nodes pauses its job. Another ending clears the job's name.
local function judge_job(job, run, status)
  local is_guilty = run.blames >= MAX_BLAMES
  if is_guilty and has(job, JobFlag.KILLED_NODES) then
    set_flag(job, JobFlag.GATED, true)
    gates.pause(gates.load("job:" .. job.id), NEVER, false, KILLED_NODES, audit.actor)
    audit.add("pause", "job", job.id, "", KILLED_NODES)
    run.error = "the job is paused, because " .. KILLED_NODES
    notices.send(job, run, "paused")
  end
  if is_guilty or status ~= "lost" then set_flag(job, JobFlag.KILLED_NODES, is_guilty) end
end

-- Fires wait behind a backfill so that none is skipped for it. A job that is slower than its schedule would never
-- catch up with them, so then later fires follow `overlap` again.
local function stop_delaying_if_slow(job, ended)
  local waiting = runs.of(job)
  if not waiting[1] or ended.duration_ms < waiting[1].fire_ms - ended.fire_ms then return end
  for _, run in ipairs(waiting) do
    set_flag(run, RunFlag.DELAYED, false)
    runs.save(run)
  end
end

function endings.end_run(run, status)
  local cause = run.cause
  if cause == "notice" then return notices.finish(run) end
  runs.forget(run)
  local job = runs.job_of(run)
  if not job then return zadd(prefix .. "orphans:" .. run.job_id, run.id, false) end

  runs.unlist(job, run.id)
  history.add_run(job, run, status)
  if status == "succeeded" and cause ~= "backfill" then
    local ended_ms = run.started_ms + run.duration_ms
    if ended_ms > job.last_success_ms then job.last_success_ms = ended_ms end
    if has(job, JobFlag.FAILING) then failing.stop(job, run) end
  elseif status ~= "cancelled" and cause ~= "backfill" then
    failing.start(job, run, "failed")
  end
  if status ~= "cancelled" and (run.blames > 0 or has(job, JobFlag.KILLED_NODES)) then judge_job(job, run, status) end
  if has(run, RunFlag.DELAYED) then stop_delaying_if_slow(job, run) end
  if has(job, JobFlag.HAS_QUEUED_RUN) then endings.refresh_runs(job) end
  if has(job, JobFlag.POSTPONED) then jobs.rearm(job) end
  if job.fire_ms == NEVER and not has(job, JobFlag.KEPT) then
    if cause ~= "schedule" then jobs.cancel_expiry(job.id) end -- It may have finished once before.
    jobs.expire_if_finished(job, status == "succeeded" and not has(job, JobFlag.FAILING), run.keep_ms)
  end
  if cause == "backfill" or has(run, RunFlag.DELAYED) then backfills.note_ending(job, run, status) end
  jobs.save(job)
end

-- Gives the run another attempt, unless it is no longer wanted. Then it ends as `status`.
function endings.try_again(run, status, wait_ms)
  local job = runs.job_of(run)
  if has(run, RunFlag.CANCELLING) then return endings.end_run(run, "cancelled") end
  if run.cause == "notice" then
    wait_ms = notices.retry_wait_ms(run, wait_ms)
  elseif not job or (run.cause == "backfill" and has(run, RunFlag.RETRYING) and has(job, JobFlag.HAS_QUEUED_RUN)) then
    wait_ms = nil -- A regular fire does not wait for the retries of a backfill.
  end
  if not wait_ms then return endings.end_run(run, status) end
  run.status, run.ready_ms = status, now + wait_ms
  runs.enqueue(run)
  if job and has(job, JobFlag.POSTPONED) then -- The fire that waits for this run may now supersede it.
    jobs.rearm(job)
    jobs.save(job)
  end
end

function endings.set_failing(run, cause)
  local job = runs.job_of(run)
  if job and run.cause ~= "notice" and run.cause ~= "backfill" then
    failing.start(job, run, cause)
    jobs.save(job)
  end
end

-- Keeps what a ResultRecord tells of an attempt, and then ends the run or has it retried.
function endings.end_attempt(run, result)
  local status, is_last = result.status, result.retry_ms == NEVER
  if run.cause == "notice" then
    notices.note_attempt(run, status)
  elseif not is_last or result.output ~= "" or result.value ~= "" or has(run, RunFlag.HAS_DETAILS) then
    local job = runs.job_of(run)
    if job then details.add_attempt(job, run, status, result.output, result.value) end
  end
  if is_last then return endings.end_run(run, status) end

  run.failures = run.failures + 1
  set_flag(run, RunFlag.RETRYING, true)
  count("retries", 1)
  if run.cause ~= "notice" then zadd(key.retrying, run.id, now) end
  endings.try_again(run, status, result.retry_ms)
  local job = runs.loaded[run.id] and run.failures >= FAILING_AFTER and runs.job_of(run)
  if job and not has(job, JobFlag.ONE_OFF + JobFlag.MANUAL) then endings.set_failing(run, "retrying") end
end

-- Gives the run of a node that has stopped or died to the others, unless it has been blamed too often.
function endings.requeue(run, reason, output)
  run.error = reason
  local job = run.cause ~= "notice" and runs.job_of(run)
  if job then details.add_attempt(job, run, "lost", output) end
  if has(run, RunFlag.RECOVER) and run.blames < MAX_BLAMES then
    endings.try_again(run, "lost", 0)
  else
    endings.end_run(run, has(run, RunFlag.CANCELLING) and "cancelled" or "lost")
  end
end

-- Leaves nothing of a loaded job. An attempt under way is noted as an orphan, so that it can still be cancelled.
function endings.remove_job(id)
  local job = jobs.loaded[id]
  if job then
    jobs.stop_waiting(job)
    jobs.list("index", job, false)
    if has(job, JobFlag.FAILING) then jobs.list("failing", job, false) end
    if job.has_details then history.drop_all_details(job) end
    runs.of(job)
    for run_id in job.runs:gmatch("%S+") do
      local run = runs.loaded[run_id]
      if job.has_details then details.drop(run_id) end
      if not run then
        forget_damaged_run(job, run_id)
      elseif runs.is_running(run) then
        zadd(prefix .. "orphans:" .. id, run_id, 0)
      else
        runs.forget(run)
      end
    end
  end
  jobs.loaded[id] = false
  jobs.arm(id, false)
  jobs.cancel_expiry(id)
  reviews.forget_job(id)
  for _, name in ipairs(HASHES_OF_JOBS) do
    if exists(key[name]) then hset(key[name], id, false) end
  end
  for _, name in ipairs(SETS_OF_JOBS) do
    if exists(key[name]) then zadd(key[name], id, false) end
  end
  hset(key.gates, "job:" .. id, false)
  zadd(key.reopen, "job:" .. id, false)
  call("UNLINK", key["history:"] .. id)
end

return endings
