-- Record how attempts ended. A result counts only from the node and the attempt that hold the run,
-- so one that is stale, or sent twice, changes nothing.
-- ARGV: session, the run's id for each attempt, then a RESULT record for each
local node = load_caller(ARGV[1])
if not node then return GONE end
write_even_if_full()

local count_of_results = (#ARGV - 1) / 2
load_runs({ unpack(ARGV, 2, 1 + count_of_results) })

local function mark_overdue(run)
  set_flag(run, RUN_OVERDUE, true)
  save_run(run)
  local job = job_of(run)
  if job then
    set_failing(job, run, true)
    save_job(job)
  end
end

local function finish(run, status, attempt, started_ms, duration_ms, retry_ms, error)
  if not run or run.place ~= node.place or run.attempt ~= attempt then return end
  run.started_ms, run.duration_ms, run.error = started_ms, duration_ms, error
  if status == OVERDUE then return mark_overdue(run) end
  if attempt == 1 and not has(run, RUN_UNTIMED) then record_lateness(started_ms - run.fire_ms) end
  if status == LOST then return hand_on(run, false, error) end
  if retry_ms == NEVER then return end_run(run, status) end
  run.failures = run.failures + 1
  set_flag(run, RUN_RETRYING, true)
  count("retries", 1)
  try_again(run, status, retry_ms)
end

for index = 2, 1 + count_of_results do
  finish(runs[ARGV[index]], unpack_record(RESULT, ARGV[index + count_of_results]))
end
return false
