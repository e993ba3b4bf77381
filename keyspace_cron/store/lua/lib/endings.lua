-- How runs and jobs end.
local MAX_RECOVERIES = 2

-- Telling `notify` is a run of its own, so it is retried and outlives a node like any other.
local function notify(run, job, flag, suffix)
  local call_text = run.notify ~= "" and call("HGET", key.calls, run.id)
  if not call_text then return end
  local about = cjson.encode({ run_id = run.id, scheduled_ms = int(run.fire_ms), error = run.error })
  local notice = new_run(run.id .. suffix, job, {
    fire_ms = now, serial = 0, keep = 0, run_flags = flag + RUN_RECOVER + RUN_UNTIMED,
    target = run.notify, notify = "",
  }, call_text:match("^[^\n]*") .. "\n" .. about)
  notice.group, notice.host = "", ""
  enqueue(notice)
end

local function set_failing(job, run, failing)
  if has(job, JOB_FAILING) == failing then return end
  set_flag(job, JOB_FAILING, failing)
  list_job("failing", job, failing)
  notify(run, job, failing and RUN_SAYS_FAILING or RUN_SAYS_RECOVERED, failing and "-failing" or "-recovered")
end

local function forget_run(run)
  leave_place(run)
  runs[run.id] = false
  hset(key.runs, run.id, false)
  hset(key.calls, run.id, false)
  if has(run, RUN_CANCELLING) then zadd(key.cancels, run.id, false) end
end

-- Drop what has ended or cannot be read from the job's list of runs, and let a queued one have its turn.
local function relist_runs(job)
  local left, ids, all_behind = active_runs(job), {}, true
  for index, run in ipairs(left) do
    ids[index], all_behind = run.id .. " ", all_behind and run.place == ""
  end
  job.runs = table.concat(ids)
  if left[1] and all_behind then
    left[1].ready_ms = now
    enqueue(left[1])
  end
  return left
end

local function end_run(run, status)
  forget_run(run)
  if has(run, RUN_NOTICE) then return end
  local job = job_of(run)
  if not job then return zadd(prefix .. "orphans:" .. run.job_id, run.id, false) end

  record_run(run, status)
  if status ~= CANCELLED then set_failing(job, run, status ~= SUCCEEDED) end
  if #job.runs == #run.id + 1 then job.runs = "" else relist_runs(job) end
  if has(job, JOB_BEHIND) then rearm(job) end
  if job.fire_ms == NEVER then expire_if_finished(job, status == SUCCEEDED) end
  save_job(job)
end

-- Give the run another attempt if anyone still wants it; otherwise it ends as `status`.
local function try_again(run, status, wait_ms)
  local job = job_of(run)
  if has(run, RUN_CANCELLING) then return end_run(run, CANCELLED) end
  if not job and not has(run, RUN_NOTICE) then return end_run(run, status) end
  run.status, run.ready_ms = status, now + wait_ms
  enqueue(run)
  if job and has(job, JOB_BEHIND) then -- the fire that waits for this run may now supersede it
    rearm(job)
    save_job(job)
  end
end

-- The run's node is going or gone. Only a death counts against its recoveries.
local function hand_on(run, died, reason)
  run.error = reason
  if died then run.recoveries = run.recoveries + 1 end
  if has(run, RUN_RECOVER) and run.recoveries <= MAX_RECOVERIES then
    try_again(run, LOST, 0)
  else
    end_run(run, has(run, RUN_CANCELLING) and CANCELLED or LOST)
  end
end

-- Leave nothing of a job. An attempt under way is noted as an orphan, so that it can still be cancelled.
local function remove_job(id)
  local job = jobs[id]
  if job then
    unhold(job)
    list_job("index", job, false)
    if has(job, JOB_FAILING) then list_job("failing", job, false) end
    for _, run in ipairs(active_runs(job)) do
      if is_running(run) then zadd(prefix .. "orphans:" .. id, run.id, 0) else forget_run(run) end
    end
  end
  jobs[id] = false
  disarm(id)
  for _, name in ipairs({ "spec", "state", "broken", "last_failure" }) do hset(key[name], id, false) end
  for _, name in ipairs({ "index", "failing", "failed", "expiry", "declared" }) do zadd(key[name], id, false) end
  hset(key.gates, "job:" .. id, false)
  zadd(key.reopen, "job:" .. id, false)
  call("UNLINK", key["history:"] .. id)
end
