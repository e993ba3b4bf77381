-- Record how attempts ended. A result counts only from the node and the attempt that hold the run,
-- so one that is stale, or sent twice, changes nothing.
-- ARGV: session, then a RESULT record for each attempt
-- Returns how many results were accepted.
local node = load_caller(ARGV[1])
if not node then return GONE end
write_even_if_full()

local results, ids = {}, {}
for index = 2, #ARGV do
  local status, attempt, started_ms, duration_ms, retry_ms, id, error = unpack_record(RESULT, ARGV[index])
  ids[index - 1] = id
  results[index - 1] = {
    status = status, attempt = attempt, started_ms = started_ms, duration_ms = duration_ms,
    retry_ms = retry_ms, error = error,
  }
end
load_runs(ids)

local function mark_overdue(run)
  set_flag(run, RUN_OVERDUE, true)
  save_run(run)
  local job = job_of(run)
  if job then
    set_failing(job, run, true)
    save_job(job)
  end
end

local function finish(run, result)
  local status = result.status
  run.started_ms, run.duration_ms = result.started_ms, result.duration_ms
  set_error(run, result.error)
  if status == OVERDUE then return mark_overdue(run) end
  if run.attempt == 1 and not has(run, RUN_UNTIMED) then
    record_lateness(math.max(run.started_ms - run.fire_ms, 0))
  end
  if status == LOST then return hand_on(run, false, result.error) end
  if result.retry_ms == NEVER then return end_run(run, status) end
  run.failures = run.failures + 1
  set_flag(run, RUN_RETRYING, true)
  count("retries", 1)
  try_again(run, status, result.retry_ms)
end

local accepted = 0
for index, result in ipairs(results) do
  local run = runs[ids[index]]
  if run and run.place == node.place and run.attempt == result.attempt then
    finish(run, result)
    accepted = accepted + 1
  end
end
return accepted
