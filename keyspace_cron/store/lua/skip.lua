-- Leave out a job's next fire.
-- ARGV: PLAN record, with the fire to leave out and the one after it
-- Returns "skipped", or "stale" if the job has moved on since it was read.
local plan = decode_plan(ARGV[1])
local job = load_job(plan.job_id)
if not job or job.incarnation ~= plan.incarnation or job.revision ~= plan.revision then return "stale" end
write_even_if_full()

record_passed(job.id, SKIPPED, REASON_OPERATOR, 1, plan.fire_ms, plan.fire_ms, plan.keep)
advance(job, plan.fire_ms, plan.next_ms)
return "skipped"
