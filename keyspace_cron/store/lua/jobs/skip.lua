-- Leave out a job's next fire.
-- ARGV: a PlanRecord with the fire to leave out and the one after it
-- Returns "skipped", or "stale" if the job has moved on since it was read.
local PlanRecord = require("PlanRecord")
local history = require("history")
local jobs = require("jobs")

local plan = PlanRecord.decode(ARGV[1])
local job = jobs.load(plan.job_id)
if not job or job.incarnation ~= plan.incarnation or job.revision ~= plan.revision then return "stale" end
write_even_if_full()

history.add_not_run(job.id, "request", 1, plan.fire_ms, plan.fire_ms, plan.history_limit)
jobs.advance(job, plan.fire_ms, plan.next_ms)
return "skipped"
