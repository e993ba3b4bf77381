-- How runs and jobs end. Every run ends in `end_run`, whatever caused it and whatever stopped it.
local PlanRecord = require("PlanRecord")
local history = require("history")
local jobs = require("jobs")
local runs = require("runs")

local MAX_RECOVERIES = 2
local endings = {}

-- A notice is a run with a cause of its own, so it is retried and outlives its node like any other.
-- It belongs to no group or host, is not among its job's runs, and leaves no history.
local function send_notice(job, run, change)
  local call_text = run.notify ~= "" and call("HGET", key.calls, run.id)
  if not call_text then return end
  local about = { change = change, run_id = run.id, scheduled_ms = int(run.fire_ms), error = run.error }
  local plan = PlanRecord.new({
    run_id = run.id .. "-" .. change, cause = "notice", fire_ms = now, target = run.notify,
    run_flags = RunFlag.RECOVER + RunFlag.UNTIMED,
  })
  local notice = runs.new(job, plan, call_text:match("^[^\n]*") .. "\n" .. cjson.encode(about))
  notice.group, notice.host = "", ""
  runs.enqueue(notice)
end

function endings.set_failing(job, run, failing)
  if has(job, JobFlag.FAILING) == failing then return end
  set_flag(job, JobFlag.FAILING, failing)
  jobs.list("failing", job, failing)
  send_notice(job, run, failing and "failing" or "recovered")
end

local function forget_run(run)
  runs.leave_place(run)
  runs.loaded[run.id] = false
  hset(key.run_states, run.id, false)
  hset(key.calls, run.id, false)
  if has(run, RunFlag.CANCELLING) then zadd(key.cancels, run.id, false) end
end

-- Drops the runs that have ended or cannot be read from the job's list, and returns the rest.
-- If all of those wait for an earlier run, the first has its turn.
function endings.refresh_runs(job)
  local active, ids, all_wait = runs.of(job), {}, true
  for index, run in ipairs(active) do
    ids[index], all_wait = run.id .. " ", all_wait and run.place == ""
  end
  job.runs = table.concat(ids)
  if active[1] and all_wait then
    active[1].ready_ms = now
    runs.enqueue(active[1])
  end
  return active
end

function endings.end_run(run, status)
  forget_run(run)
  if run.cause == "notice" then return end
  local job = runs.job_of(run)
  if not job then return zadd(prefix .. "orphans:" .. run.job_id, run.id, false) end

  history.add_run(run, status)
  if status ~= "cancelled" then endings.set_failing(job, run, status ~= "succeeded") end
  local was_only_run = #job.runs == #run.id + 1
  if was_only_run then job.runs = "" else endings.refresh_runs(job) end
  if has(job, JobFlag.POSTPONED) then jobs.rearm(job) end
  if job.fire_ms == NEVER then jobs.expire_if_finished(job, status == "succeeded") end
  jobs.save(job)
end

-- Gives the run another attempt, unless it was cancelled or its job deleted. Then it ends as `status`.
function endings.try_again(run, status, wait_ms)
  local job = runs.job_of(run)
  if has(run, RunFlag.CANCELLING) then return endings.end_run(run, "cancelled") end
  if not job and run.cause ~= "notice" then return endings.end_run(run, status) end
  run.status, run.ready_ms = status, now + wait_ms
  runs.enqueue(run)
  if job and has(job, JobFlag.POSTPONED) then -- The fire that waits for this run may now supersede it.
    jobs.rearm(job)
    jobs.save(job)
  end
end

-- Gives the run of a node that has stopped or died to the others. Only a death uses up a recovery.
function endings.requeue(run, died, reason)
  run.error = reason
  if died then run.recoveries = run.recoveries + 1 end
  if has(run, RunFlag.RECOVER) and run.recoveries <= MAX_RECOVERIES then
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
    for _, run in ipairs(runs.of(job)) do
      if runs.is_running(run) then zadd(prefix .. "orphans:" .. id, run.id, 0) else forget_run(run) end
    end
  end
  jobs.loaded[id] = false
  jobs.arm(id, false)
  for _, name in ipairs({ "spec", "job_states", "broken", "last_failure" }) do hset(key[name], id, false) end
  for _, name in ipairs({ "index", "failing", "failed", "expiry", "declared" }) do zadd(key[name], id, false) end
  hset(key.gates, "job:" .. id, false)
  zadd(key.reopen, "job:" .. id, false)
  call("UNLINK", key["history:"] .. id)
end

return endings
