-- Cancel active runs: waiting ones at once, and running ones through their nodes.
-- ARGV: the id of a job, which may have been deleted, or of a run; the id of one run, or "" for all
-- Returns {"cancelled", how many}, or {"absent", 0} if the id names nothing.
local endings = require("endings")
local jobs = require("jobs")
local runs = require("runs")

local id, only = ARGV[1], ARGV[2]
write_even_if_full()

local job = jobs.load(id)
local listed = job and job.runs
local found = job and endings.refresh_runs(job) or runs.load_all({ id })
if job and job.runs ~= listed then -- It had a damaged run, which has now ended.
  jobs.expire_if_finished(job, false, -1)
end
if job then jobs.save(job) end
for _, run in ipairs(runs.load_all(call("ZRANGE", prefix .. "orphans:" .. id, 0, 999))) do found[#found + 1] = run end
if not job and not found[1] then return { "absent", 0 } end

local cancelled = 0
for _, run in ipairs(found) do
  if only == "" or only == run.id then
    cancelled = cancelled + 1
    if runs.is_running(run) then
      set_flag(run, RunFlag.CANCELLING, true)
      runs.save(run)
      zadd(key.cancels, run.id, now)
      wake.beat = true
    else
      endings.end_run(run, "cancelled")
    end
  end
end
return { "cancelled", cancelled }
