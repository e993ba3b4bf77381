-- The trace that every fire leaves: a row in the job's history, and the totals behind the charts.
local status_names = STATUS_NAMES
local minute -- what this script adds to the current minute: runs, failures, timed runs, lateness

-- A damaged history must not stop the job or the rest of the batch, hence pcall.
local function push_row(job_id, row, keep)
  local name = key["history:"] .. job_id
  if keep == 0 then return call("UNLINK", name) end
  local length = redis.pcall("LPUSH", name, row)
  if type(length) == "number" and length > keep then call("LTRIM", name, "0", int(keep - 1)) end
end

-- Fires that did not run. A streak with one reason is one row.
local function record_passed(job_id, status, reason, fires, first_ms, last_ms, keep)
  count(status_names[status], fires)
  local name = key["history:"] .. job_id
  local readable, newest_status, newest_reason, earlier, _, since_ms =
    pcall(unpack_record, ROW, redis.pcall("LINDEX", name, "0"))
  local streak = readable and newest_status == status and newest_reason == reason
  if streak then fires, first_ms = fires + earlier, math.min(first_ms, since_ms) end
  local row = pack(ROW, status, reason, math.min(fires, 2 ^ 32 - 1), 0, first_ms, last_ms, 0, "", "")
  if streak then call("LSET", name, "0", row) else push_row(job_id, row, keep) end
end

local function new_minute()
  minute = { runs = 0, failures = 0, timed = 0, late_ms = 0, latest_ms = 0 }
  return minute
end

local function record_lateness(late_ms)
  local totals = minute or new_minute()
  if late_ms < 0 then late_ms = 0 end
  totals.timed, totals.late_ms = totals.timed + 1, totals.late_ms + late_ms
  if late_ms > totals.latest_ms then totals.latest_ms = late_ms end
end

local function record_run(run, status)
  local row = pack(ROW, status, 0, run.attempt, run.serial, run.fire_ms, run.started_ms,
    run.duration_ms, run.node, run.error)
  push_row(run.job_id, row, run.keep)
  count(status_names[status], 1)
  local totals = minute or new_minute()
  totals.runs = totals.runs + 1
  if status == FAILED or status == TIMED_OUT or status == LOST then
    totals.failures = totals.failures + 1
    hset(key.last_failure, run.job_id, row)
    zadd(key.failed, run.job_id, now)
  end
end

-- `minutes` is a ring: a day later, the same field is written over.
local function write_minute()
  if not minute then return end
  local number = math.floor(now / 60000)
  local field = int(number % 1440)
  local readable, stored, runs, failures, timed, late_ms, latest_ms =
    pcall(unpack_record, MINUTE, call("HGET", key.minutes, field))
  if not readable or stored ~= number then runs, failures, timed, late_ms, latest_ms = 0, 0, 0, 0, 0 end
  call("HSET", key.minutes, field, pack(MINUTE, number, runs + minute.runs, failures + minute.failures,
    timed + minute.timed, late_ms + minute.late_ms, math.max(latest_ms, minute.latest_ms)))
  minute = nil
end
