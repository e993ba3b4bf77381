-- Cancel active runs: waiting ones at once, running ones through their nodes.
-- ARGV: a job's id (it may have been deleted) or a run's; one run's id, or "" for all of the job's
-- Returns how many runs that was, or -1 if the id names nothing.
local id, only = ARGV[1], ARGV[2]
write_even_if_full()

local job = load_job(id)
local found = job and active_runs(job) or load_runs({ id })
for _, run in ipairs(load_runs(call("ZRANGE", prefix .. "orphans:" .. id, 0, 999))) do found[#found + 1] = run end
if not job and not found[1] then return -1 end

local cancelled = 0
for _, run in ipairs(found) do
  if only == "" or only == run.id then
    cancelled = cancelled + 1
    if is_running(run) then
      set_flag(run, RUN_CANCELLING, true)
      save_run(run)
      zadd(key.cancels, run.id, now)
      news.beat = true
    else
      end_run(run, CANCELLED)
    end
  end
end
return cancelled
