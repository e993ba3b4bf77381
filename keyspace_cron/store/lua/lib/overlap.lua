-- What a job's active runs mean for a new one. Fires and triggers both make their runs here.
local endings = require("endings")
local history = require("history")
local runs = require("runs")

local MAX_OVERLAPPING = 100
local overlap = {}

-- A run that waits for a misspelt handler, say, would block the corrected job for ever.
local function is_stranded(run, job, plan)
  return not runs.is_running(run) and run.place ~= ""
    and (run.target ~= plan.target or run.group ~= job.group or run.host ~= job.host)
end

-- Ends the waiting runs that the plan supersedes, and returns what to do with it:
--   "run"        Make a run.
--   "queue"      Make a run that waits for the earlier ones.
--   "postpone"   Make no run yet, and keep the fire until an earlier run ends.
--   "skip"       Make no run.
function overlap.decide(job, plan)
  if job.runs == "" then return "run" end
  local before = runs.of(job)
  local is_exclusive = plan.overlap ~= "allow" or plan.in_turn or #before >= MAX_OVERLAPPING
  for _, run in ipairs(before) do
    if run.id == plan.run_id then return "skip" end
    if plan.overlap == "skip" and has(run, RunFlag.RETRYING) and not plan.in_turn then
      endings.end_run(run, run.status)
    elseif is_exclusive and is_stranded(run, job, plan) then
      run.error = "it was still waiting when the job fired with another target, group or host"
      endings.end_run(run, "cancelled")
    end
  end
  local active = endings.refresh_runs(job)
  if #active == 0 then return "run" end
  if plan.in_turn then return "postpone" end
  if plan.overlap == "queue" and active[#active].place ~= "" then return "queue" end
  if plan.overlap == "allow" and #active < MAX_OVERLAPPING then return "run" end
  return plan.one_off and "postpone" or "skip" -- Skipping a one-off would lose it.
end

-- Acts on "run", "queue" or "skip". Returns the new run if the caller has to give it a place.
function overlap.carry_out(decision, job, plan, call_text)
  if decision == "skip" then
    history.add_not_run(job.id, "overlap", 1, plan.fire_ms, plan.fire_ms, plan.history_limit)
    return nil
  end
  local run = runs.new(job, plan, call_text)
  job.runs = job.runs .. run.id .. " "
  if decision == "run" then return run end
  runs.save(run)
end

return overlap
