-- Turn claimed fires into runs, and arm each job's next fire.
-- A plan holds only for the revision that it was made from, which is why a fire makes at most one run.
-- ARGV: session, fence, the definitions' version at the claim, what woke the node, what sort of batch it is
--       ("last", "more" if other jobs are due, or "burst" if it was claimed well ahead),
--       a digit for each job that is 1 if the node has room for its run, then for each job: its PlanRecord,
--       and its call, or the reason to set it aside, or its earlier schedules that are still in force
-- Returns "fenced" if the node has resynced since it sent this, and otherwise an outcome for each plan:
--   "started"             Its run has started on this node.
--   "waiting"             Its run waits in Redis.
--   "not_run"             The job has moved on without a run.
--   "postponed"           The fire is kept until a pause or an earlier run ends.
--   "stale"               The plan is out of date, and nothing happened.
--   "rescheduled"         The job has moved on to the first fire of its edited schedule.
--   "set_aside", "left"   The job cannot be read, or is left to a node that has a feature which this one lacks.
local PlanRecord = require("PlanRecord")
local failing = require("failing")
local gates = require("gates")
local history = require("history")
local jobs = require("jobs")
local nodes = require("nodes")
local notices = require("notices")
local overlap = require("overlap")
local runs = require("runs")
local timers = require("timers")

local LOOK_AGAIN_MS = 60000 -- A job that cannot go on is planned again after this, in case its group was mended.
local node, fence = nodes.load_caller(ARGV[1]), tonumber(ARGV[2])
local claimed_version, woken_by, has_room = tonumber(ARGV[3]), ARGV[4], { ARGV[6]:byte(1, -1) }
if not node then return nodes.LEASE_GONE end
if node.fence ~= fence then return "fenced" end
write_even_if_full()

local ids = PlanRecord.ids(7, 2)
jobs.fetch(ids)
if #ids >= 50 and ARGV[5] ~= "last" then timers.put_off_distant() end

-- Whether older runs are ready under that name. A new run must not overtake them.
local backlogs = {}
local function has_backlog(index, name, by_ms)
  if backlogs[name] == nil then backlogs[name] = (tonumber(call("ZSCORE", index, name)) or NEVER + 1) <= by_ms end
  return backlogs[name]
end

local function place(run, start_here)
  if run.group ~= "" then
    local limit = "limit:" .. run.group
    if gates.allowance(run.group) == 0 or has_backlog(key.reopen, limit, NEVER) then
      runs.park(run, limit, now)
      return "waiting"
    end
  end
  if not start_here or has(run, RunFlag.APART) or has_backlog(key.queues, run.target, now) then
    runs.enqueue(run)
    return "waiting"
  end
  runs.start(run, node)
  return "started"
end

-- Keeps the job's fire for later. The flag says what it waits for.
local function postpone(job, flag, at_most_until_ms)
  set_flag(job, flag, true)
  jobs.revise(job)
  jobs.arm(job.id, at_most_until_ms)
  jobs.save(job)
  return "postponed"
end

-- Another node, or a mended group, may make the job readable, so its fire stays as it is.
local function set_aside(job, reason)
  set_flag(job, JobFlag.BROKEN, true)
  set_flag(job, JobFlag.CATCHING_UP, false)
  hset(key.broken, job.id, reason)
  jobs.arm(job.id, now + LOOK_AGAIN_MS)
  jobs.save(job)
  return "set_aside"
end

-- Returns "stale" if a definition has changed since the claim, "skip" if any pause drops the fire, "hold" and
-- the gate if the fire has to wait for a pause to end, and nothing if it may run.
local function ask_gates(found, job, plan)
  local is_dropped, holder = nil, nil
  for index = 1, #found do
    local gate = found[index]
    if gate.definitions_version > claimed_version then
      if gates.definitions_version() < gate.definitions_version then -- The namespace's number was lost.
        call("HSET", key.meta, "definitions_version", int(gate.definitions_version))
      end
      return "stale"
    end
    local was_held = has(job, JobFlag.HELD)
    local fell_inside = gate.paused_since <= plan.fire_ms and plan.fire_ms < gate.paused_until
    local drops = not (has(gate, GateFlag.HOLD) or plan.one_off)
    if (drops and fell_inside) or (not plan.one_off and gates.skipped_earlier(gate, plan.fire_ms)) then
      is_dropped = true
    elseif gate.paused_until > now or (fell_inside and not was_held) then
      -- A fire that was held before this pause began stays held.
      if drops and not was_held then is_dropped = true else holder = holder or gate end
    end
  end
  return is_dropped and "skip" or holder and "hold", holder
end

local function skip_paused(job, plan)
  local fires = plan.not_run_count + (plan.run_id ~= "" and 1 or 0)
  local first_ms = plan.not_run_count > 0 and plan.not_run_first_ms or plan.fire_ms
  if fires > 0 then history.add_not_run(job.id, "paused", fires, first_ms, plan.fire_ms, plan.history_limit) end
  jobs.advance(job, plan, plan.next_ms)
  return "not_run"
end

local created = 0

local function fire(job, plan, call_text, start_here)
  if plan.needs ~= "" and plan.run_id ~= "" then return jobs.leave(job, plan.needs, claimed_version) end
  local decision = plan.run_id ~= "" and overlap.decide(job, plan)
  if decision == "postpone" then return postpone(job, JobFlag.POSTPONED, now + LOOK_AGAIN_MS) end
  if plan.not_run_count > 0 then
    history.add_not_run_of(plan)
    if plan.is_missed then failing.start(job, notices.occasion(job, plan, call_text), "missed") end
  end
  local run, next_ms = decision and overlap.carry_out(decision, job, plan, call_text), plan.next_ms
  if decision and decision ~= "skip" then
    created, job.run_count = created + 1, job.run_count + 1
    if plan.max_runs > 0 and job.run_count >= plan.max_runs then next_ms = NEVER end
  end
  if plan.in_turn then set_flag(job, JobFlag.CATCHING_UP, next_ms <= now) end
  jobs.advance(job, plan, next_ms)
  if run then return place(run, start_here) end
  return decision and decision ~= "skip" and "waiting" or "not_run"
end

local may_start, is_burst = nodes.may_start(node), ARGV[5] == "burst"

local function give_back(job)
  jobs.rearm(job)
  return "stale"
end

local function commit(job, plan, text, start_here)
  -- A burst was claimed long enough ago for its node to have been paused, or for a deploy to have dropped the job.
  if is_burst and (not may_start or jobs.is_dropped(job)) then return give_back(job) end
  if plan.action == "set_aside" then return set_aside(job, text) end
  if plan.action == "leave" then return jobs.leave(job, plan.needs, claimed_version) end
  if has(job, JobFlag.BROKEN + JobFlag.CATCHING_UP) then
    set_flag(job, JobFlag.BROKEN, false)
    set_flag(job, JobFlag.CATCHING_UP, plan.in_turn)
    hset(key.broken, job.id, false)
    jobs.save(job)
  end
  if plan.action == "reschedule" then return jobs.reschedule(job, plan, text) end
  local own_gates, answer, gate = gates.of(job, job), nil, nil
  if plan.fire_ms > now then -- A plan that was claimed ahead may arrive before its time.
    answer = "stale"
  elseif own_gates[1] then
    answer, gate = ask_gates(own_gates, job, plan)
  end
  if not answer then return fire(job, plan, text, start_here) end
  if answer == "skip" then return skip_paused(job, plan) end
  if answer == "hold" then
    zadd(prefix .. "held:" .. gate.name, job.id, job.fire_ms)
    gates.reopen_at(gate.name, gate.paused_until)
    return postpone(job, JobFlag.HELD, false)
  end
  return give_back(job)
end

local outcomes, YES = {}, ("1"):byte()
for position = 1, #ids do
  local job, plan, text = jobs.visit(ids[position]), PlanRecord.view(ARGV[5 + 2 * position]), ARGV[6 + 2 * position]
  local is_current = job and job.incarnation == plan.incarnation and job.revision == plan.revision
  outcomes[position] = is_current and commit(job, plan, text, may_start and has_room[position] == YES) or "stale"
end
if created > 0 then count("woken_by_" .. woken_by, created) end
return outcomes
