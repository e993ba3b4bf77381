-- Make a run now, outside the schedule. It ignores pauses, but not `overlap` or its group's limits.
-- ARGV: a PlanRecord, and the call
-- Returns "waiting", "skipped" if `overlap` forbids the run, or "stale" if the job is gone.
local PlanRecord = require("PlanRecord")
local jobs = require("jobs")
local overlap = require("overlap")
local runs = require("runs")

local plan, call_text = PlanRecord.decode(ARGV[1]), ARGV[2]
local job = jobs.load(plan.job_id)
if not job or job.incarnation ~= plan.incarnation then return "stale" end
write_unless_full()

local decision = overlap.decide(job, plan)
local run = overlap.carry_out(decision, job, plan, call_text)
if run then runs.enqueue(run) end
jobs.save(job)
return decision == "skip" and "skipped" or "waiting"
