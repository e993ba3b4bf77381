-- The trace that every fire leaves: a row in the job's history, and the totals behind the charts.
local MinuteRecord = require("MinuteRecord")
local RowRecord = require("RowRecord")
local details = require("details")
local jobs = require("jobs")
local runs = require("runs")

local FAILURES = { failed = true, timed_out = true, lost = true }
local history, last_failures = {}, {}
-- What this script adds to the current minute's totals.
local ended_runs, failures, timed, total_late_ms, latest_ms = 0, 0, 0, 0, 0

-- Returns the job's rows from that position on, as a function for a `for` loop. Each comes with its position, in a
-- table that the next one overwrites. A damaged history must not stop the job or the rest of the batch, hence pcall.
function history.rows(job_id, first)
  local records, index = redis.pcall("LRANGE", key["history:"] .. job_id, int(first), "-1"), 0
  return function()
    while records[index + 1] do
      index = index + 1
      local readable, row = pcall(RowRecord.view, records[index])
      if readable then return row, first + index - 1 end
    end
  end
end

-- `run` may also be a row or a plan.
local function is_row_of(row, run)
  return row and row.fire_ms == run.fire_ms and row.trigger_nonce == run.trigger_nonce and row.not_run == 0
end

local function find_row(job_id, run)
  for row, position in history.rows(job_id, 0) do
    if is_row_of(row, run) then return row, position end
  end
end

local function last_failure_of(job_id)
  if last_failures[job_id] == nil then
    local readable, row = pcall(RowRecord.decode, call("HGET", key.last_failure, job_id))
    last_failures[job_id] = readable and row
  end
  return last_failures[job_id]
end

-- Returns the row of a run that ended in failure, if it is still there.
function history.find_failure(job, run)
  local row = is_row_of(last_failure_of(job.id), run) and last_failure_of(job.id) or find_row(job.id, run)
  return row and FAILURES[row.status] and row
end

-- A run's details stay while it has a row, is the job's last failure, or is being retried.
local function drop_details(job, row)
  local id = runs.id_of(job, row.fire_ms, row.trigger_nonce)
  if not is_row_of(last_failure_of(job.id), row) and not runs.is_listed(job, id) then details.drop(id) end
end

function history.drop_all_details(job)
  local last_failure = last_failure_of(job.id)
  if last_failure then details.drop(runs.id_of(job, last_failure.fire_ms, last_failure.trigger_nonce)) end
  for row in history.rows(job.id, 0) do details.drop(runs.id_of(job, row.fire_ms, row.trigger_nonce)) end
end

local function push_row(job, row, limit)
  local name = key["history:"] .. job.id
  local length = redis.pcall("LPUSH", name, row)
  if type(length) ~= "number" or length <= limit then return end
  if job.has_details then
    for leaving in history.rows(job.id, limit) do drop_details(job, leaving) end
  end
  if limit == 0 then call("UNLINK", name) else call("LTRIM", name, "0", int(limit - 1)) end
end

-- Records fires that did not run. Those that follow each other with the same reason share one row.
function history.add_not_run(job_id, reason, fires, first_ms, last_ms, limit)
  local name, status = key["history:"] .. job_id, reason == "late" and "missed" or "skipped"
  count(status, fires)
  local readable, row = pcall(RowRecord.decode, redis.pcall("LINDEX", name, "0"))
  local is_streak = readable and row.status == status and row.not_run == reason
  if not is_streak then row = RowRecord.new({ status = status, not_run = reason, fire_ms = first_ms }) end
  row.amount = math.min(row.amount + fires, 2 ^ 32 - 1)
  row.fire_ms, row.started_ms = math.min(row.fire_ms, first_ms), math.max(row.started_ms, last_ms)
  local record = RowRecord.encode(row)
  if is_streak then call("LSET", name, "0", record) else push_row(jobs.load(job_id), record, limit) end
end

-- Records the fires that a plan passes over, if there are any.
function history.add_not_run_of(plan)
  if plan.not_run_count == 0 then return end
  history.add_not_run(plan.job_id, plan.not_run, plan.not_run_count, plan.not_run_first_ms, plan.not_run_last_ms,
    plan.history_limit)
end

-- A row keeps the start of its error's first line, so that a full history of failures stays under 6 KB with the
-- last failure, which keeps the whole error. The longer that is, the less room it leaves for the rows.
function history.summary(error)
  local line, most = error:match("^[^\r\n]*"), #error > 1000 and 52 or 120
  if #line <= most then return line end
  return line:sub(1, most - 2):match("^(.*)[^\128-\191]") .. "..." -- It cuts before a whole character.
end

local ended = RowRecord.new({}) -- One table serves for every run's row, which is cheaper than making each.

-- `row` is false to remove it.
local function set_last_failure(job, row)
  local replaced = job.has_details and last_failure_of(job.id)
  local record = row and RowRecord.encode(row)
  last_failures[job.id] = record and RowRecord.decode(record)
  hset(key.last_failure, job.id, record)
  zadd(key.failed, job.id, row and now)
  if row and replaced and not find_row(job.id, replaced) then drop_details(job, replaced) end
end

-- The run must no longer be listed in its job. That of a `retry` replaces the row that it had.
function history.add_run(job, run, status)
  local is_retried = has(run, RunFlag.RETRIED)
  if is_retried and run.started_ms == 0 then -- It made no new attempt, so its old row is still true.
    if not find_row(job.id, run) then drop_details(job, run) end
    return
  end
  ended.status, ended.amount, ended.trigger_nonce = status, run.attempt, run.trigger_nonce
  ended.fire_ms, ended.started_ms, ended.duration_ms = run.fire_ms, run.started_ms, run.duration_ms
  ended.node, ended.error, ended.is_backfill = run.node, run.error, run.cause == "backfill"
  count(status, 1)
  ended_runs = ended_runs + 1
  if FAILURES[status] then
    failures = failures + 1
    set_last_failure(job, ended)
  elseif is_retried and is_row_of(last_failure_of(job.id), run) then
    set_last_failure(job, false)
  end

  if run.error ~= "" then ended.error = history.summary(run.error) end
  local position = is_retried and select(2, find_row(job.id, run))
  if position then
    call("LSET", key["history:"] .. job.id, int(position), RowRecord.encode(ended))
  else
    push_row(job, RowRecord.encode(ended), run.history_limit)
  end
end

function history.add_lateness(late_ms)
  if late_ms < 0 then late_ms = 0 end
  timed, total_late_ms = timed + 1, total_late_ms + late_ms
  if late_ms > latest_ms then latest_ms = late_ms end
end

-- `minutes` is a ring: a day later, the same field is written over.
on_flush[#on_flush + 1] = function()
  if ended_runs + timed == 0 then return end
  local number = math.floor(now / 60000)
  local field = int(number % 1440)
  local readable, minute = pcall(MinuteRecord.decode, call("HGET", key.minutes, field))
  if not readable or minute.number ~= number then minute = MinuteRecord.new({ number = number }) end
  minute.runs, minute.failures, minute.timed = minute.runs + ended_runs, minute.failures + failures, minute.timed + timed
  minute.late_ms, minute.latest_ms = minute.late_ms + total_late_ms, math.max(minute.latest_ms, latest_ms)
  call("HSET", key.minutes, field, MinuteRecord.encode(minute))
  ended_runs, failures, timed, total_late_ms, latest_ms = 0, 0, 0, 0, 0
end

return history
