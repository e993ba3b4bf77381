-- Move jobs to other next fires without running anything: after an edit of the schedule, or to skip a fire.
-- ARGV: for each job, its PlanRecord and the earlier schedules that still have fires to deal with; last, the actor
-- Returns for each "rescheduled", or "stale" if the job has moved on since it was read.
local PlanRecord = require("PlanRecord")
local audit = require("audit")
local history = require("history")
local jobs = require("jobs")

audit.take_actor()
local ids, outcomes = PlanRecord.ids(1, 2), {}
jobs.load_all(ids)
write_even_if_full()

for position, id in ipairs(ids) do
  local job, plan = jobs.loaded[id], PlanRecord.view(ARGV[2 * position - 1])
  outcomes[position] = "stale"
  if job and job.incarnation == plan.incarnation and job.revision == plan.revision then
    history.add_not_run_of(plan)
    if plan.not_run == "request" then audit.add("skip_next", "job", id) end
    outcomes[position] = jobs.reschedule(job, plan, ARGV[2 * position])
  end
end
return outcomes
