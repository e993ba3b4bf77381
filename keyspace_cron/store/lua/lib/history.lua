-- The trace that every fire leaves: a row in the job's history, and the totals behind the charts.
local MinuteRecord = require("MinuteRecord")
local RowRecord = require("RowRecord")

local history = {}
local added -- What this script adds to the current minute's totals.

local function minute_totals()
  added = added or { runs = 0, failures = 0, timed = 0, late_ms = 0, latest_ms = 0 }
  return added
end

-- A damaged history must not stop the job or the rest of the batch, hence pcall.
local function push_row(job_id, row, limit)
  local name = key["history:"] .. job_id
  if limit == 0 then return call("UNLINK", name) end
  local length = redis.pcall("LPUSH", name, row)
  if type(length) == "number" and length > limit then call("LTRIM", name, "0", int(limit - 1)) end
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
  if is_streak then call("LSET", name, "0", record) else push_row(job_id, record, limit) end
end

-- Records the fires that a plan passes over, if there are any.
function history.add_not_run_of(plan)
  if plan.not_run_count == 0 then return end
  history.add_not_run(plan.job_id, plan.not_run, plan.not_run_count, plan.not_run_first_ms, plan.not_run_last_ms,
    plan.history_limit)
end

-- A row keeps the start of its error's first line, so that a full history of failures stays under 6 KB with the
-- last failure, which keeps the whole error. The longer that is, the less room it leaves for the rows.
local function summary(error)
  local line, most = error:match("^[^\r\n]*"), #error > 1000 and 52 or 120
  if #line <= most then return line end
  return line:sub(1, most - 2):match("^(.*)[^\128-\191]") .. "..." -- It cuts before a whole character.
end

local ended = RowRecord.new({}) -- One table serves for every run's row, which is cheaper than making each.

function history.add_run(run, status)
  ended.status, ended.amount, ended.trigger_nonce = status, run.attempt, run.trigger_nonce
  ended.fire_ms, ended.started_ms, ended.duration_ms = run.fire_ms, run.started_ms, run.duration_ms
  ended.node, ended.error = run.node, run.error ~= "" and summary(run.error) or ""
  push_row(run.job_id, RowRecord.encode(ended), run.history_limit)
  count(status, 1)
  local totals = minute_totals()
  totals.runs = totals.runs + 1
  if status == "failed" or status == "timed_out" or status == "lost" then
    totals.failures = totals.failures + 1
    ended.error = run.error
    hset(key.last_failure, run.job_id, RowRecord.encode(ended))
    zadd(key.failed, run.job_id, now)
  end
end

function history.add_lateness(late_ms)
  local totals = minute_totals()
  if late_ms < 0 then late_ms = 0 end
  totals.timed, totals.late_ms = totals.timed + 1, totals.late_ms + late_ms
  if late_ms > totals.latest_ms then totals.latest_ms = late_ms end
end

-- `minutes` is a ring: a day later, the same field is written over.
on_flush[#on_flush + 1] = function()
  if not added then return end
  local number = math.floor(now / 60000)
  local field = int(number % 1440)
  local readable, minute = pcall(MinuteRecord.decode, call("HGET", key.minutes, field))
  if not readable or minute.number ~= number then minute = MinuteRecord.new({ number = number }) end
  for name, amount in pairs(added) do
    minute[name] = name == "latest_ms" and math.max(minute[name], amount) or minute[name] + amount
  end
  call("HSET", key.minutes, field, MinuteRecord.encode(minute))
  added = nil
end

return history
