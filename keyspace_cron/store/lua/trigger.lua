-- Make a run now, outside the schedule. It ignores pauses, but not `overlap` or its group's limits.
-- ARGV: PLAN record, call
-- Returns "go", "behind", "skip", or "stale" if the job is gone.
local plan = decode_plan(ARGV[1])
local job = load_job(plan.job_id)
if not job or job.incarnation ~= plan.incarnation then return "stale" end
write_unless_full()

local verdict = overlap(job, plan)
local run = create_run(job, plan, verdict, ARGV[2])
if run then enqueue(run) end
save_job(job)
return verdict
