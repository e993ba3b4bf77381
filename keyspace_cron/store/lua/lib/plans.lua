-- A plan is what Python worked out for a fire or a trigger; these are the parts that both share.
local MAX_OVERLAPPING = 100

local function decode_plan(record)
  local incarnation, revision, fire_ms, next_ms, passed, first_passed_ms, last_passed_ms, reason, serial,
    max_runs, keep, flags, run_flags, job_id, run_id, target, notify = unpack_record(PLAN, record)
  return {
    incarnation = incarnation, revision = revision, fire_ms = fire_ms, next_ms = next_ms, passed = passed,
    first_passed_ms = first_passed_ms, last_passed_ms = last_passed_ms, reason = reason, serial = serial,
    max_runs = max_runs, keep = keep, flags = flags, run_flags = run_flags, job_id = job_id, run_id = run_id,
    target = target, notify = notify,
  }
end

-- A run that waits for a misspelt handler, say, would block the corrected job for ever.
local function is_stranded(run, job, plan)
  return not is_running(run) and run.place ~= ""
    and (run.target ~= plan.target or run.group ~= job.group or run.host ~= job.host)
end

-- What the job's active runs mean for a new one: "go", "behind" (as a run), "later" (as a fire) or "skip".
local function overlap(job, plan)
  local before = active_runs(job)
  local in_the_way = has(plan, PLAN_OVERLAP_SKIP + PLAN_OVERLAP_QUEUE + PLAN_IN_TURN) or #before >= MAX_OVERLAPPING
  for _, run in ipairs(before) do
    if run.id == plan.run_id then return "skip" end
    if has(plan, PLAN_OVERLAP_SKIP) and has(run, RUN_RETRYING) and not has(plan, PLAN_IN_TURN) then
      end_run(run, run.status)
    elseif in_the_way and is_stranded(run, job, plan) then
      run.error = "it was still waiting when the job fired with another target, group or host"
      end_run(run, CANCELLED)
    end
  end
  local active = relist_runs(job)
  if #active == 0 then return "go" end
  if has(plan, PLAN_IN_TURN) then return "later" end
  if has(plan, PLAN_OVERLAP_QUEUE) then
    if active[#active].place ~= "" then return "behind" end
  elseif not has(plan, PLAN_OVERLAP_SKIP) and #active < MAX_OVERLAPPING then
    return "go"
  end
  -- Skipping a one-off would lose it.
  return has(plan, PLAN_ONE_OFF) and "later" or "skip"
end

-- Returns the new run if it still needs a place.
local function create_run(job, plan, verdict, call_text)
  if verdict == "skip" then
    record_passed(job.id, SKIPPED, REASON_OVERLAP, 1, plan.fire_ms, plan.fire_ms, plan.keep)
    return nil
  end
  local run = new_run(plan.run_id, job, plan, call_text)
  job.runs = job.runs .. run.id .. " "
  if verdict == "go" then return run end
  save_run(run)
end
