-- A notice tells a job's `notify` that the job is "failing", "recovered" or "paused". It is a run with a cause
-- of its own, so it is retried and outlives its node like any other. It belongs to no group, is not among its
-- job's runs, and leaves no history.
-- A job's notices go one at a time, and a newer one replaces any that is not being sent, so the last one that
-- a receiver gets is true. The hash `notices` has the id of the job's current notice, and of the one after it.
local PlanRecord = require("PlanRecord")
local runs = require("runs")

local notices, lists = {}, {}

local function load(job_id)
  if not lists[job_id] then
    local ids = {}
    for id in (call("HGET", key.notices, job_id) or ""):gmatch("%S+") do ids[#ids + 1] = id end
    lists[job_id] = runs.load_all(ids)
  end
  return lists[job_id]
end

local function save(job_id, current, following)
  lists[job_id] = { current, following }
  hset(key.notices, job_id, current ~= nil and current.id .. (following and " " .. following.id or ""))
end

function notices.send(job, run, change)
  local call_text = run.notify ~= "" and call("HGET", key.calls, run.id)
  if not call_text then return end
  -- A run can make its job failing once for each attempt that is overdue, and once more when it ends.
  local occasion = runs.is_running(run) and "-overdue-" .. run.attempt or ""
  local about = { change = change, run_id = run.id, scheduled_ms = int(run.fire_ms), error = run.error }
  local plan = PlanRecord.new({
    run_id = run.id .. occasion .. "-" .. change, cause = "notice", fire_ms = now, target = run.notify,
    run_flags = RunFlag.RECOVER + RunFlag.UNTIMED,
  })

  local being_sent
  for _, earlier in ipairs(load(job.id)) do
    if runs.is_running(earlier) then being_sent = earlier else runs.forget(earlier) end
  end
  local notice = runs.new(job, plan, call_text:match("^[^\n]*") .. "\n" .. cjson.encode(about))
  notice.group, notice.host, runs.loaded[notice.id] = "", run.host, notice
  if being_sent then
    runs.save(notice)
    save(job.id, being_sent, notice)
  else
    runs.enqueue(notice)
    save(job.id, notice)
  end
end

function notices.is_superseded(notice)
  local current = load(notice.job_id)
  return current[#current] ~= notice
end

-- Forgets a notice, and lets the one after it go.
function notices.finish(notice)
  local others = {}
  for _, other in ipairs(load(notice.job_id)) do
    if other ~= notice then others[#others + 1] = other end
  end
  runs.forget(notice)
  if others[1] and others[1].place == "" then runs.enqueue(others[1]) end
  save(notice.job_id, others[1])
end

return notices
