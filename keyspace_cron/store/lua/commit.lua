-- Turn claimed fires into runs, and arm each job's next fire.
-- A plan holds only for the revision that it was made from, which is why a fire makes at most one run.
-- ARGV: session, fence, the count of edits seen at the claim, what woke the node, then for each job:
--       PLAN record, call (or, with PLAN_UNREADABLE, the reason)
-- Returns a letter for each plan: (s)tarted on this node, or "-".
local LOOK_AGAIN_MS = 60000 -- at a job that cannot go on now, in case its group was mended
local node, edits_seen, woken_by = load_caller(ARGV[1]), tonumber(ARGV[3]), ARGV[4]
if not node then return GONE end
if node.fence ~= tonumber(ARGV[2]) then return "" end
write_even_if_full()

local plans, ids = {}, {}
for index = 5, #ARGV, 2 do
  local plan = decode_plan(ARGV[index])
  plans[#plans + 1], ids[#ids + 1] = plan, plan.job_id
end
load_jobs(ids)

-- Whether older runs are ready under that name. A new run does not pass them.
local waiting = {}
local function has_backlog(index, name, by_ms)
  if waiting[name] == nil then waiting[name] = (tonumber(call("ZSCORE", index, name)) or NEVER + 1) <= by_ms end
  return waiting[name]
end

local function place(run, here)
  if run.group ~= "" then
    local limit = "limit:" .. run.group
    if capacity(load_gate("group:" .. run.group)) == 0 or has_backlog(key.reopen, limit, NEVER) then
      return park(run, limit, now)
    end
  end
  if not here or has_backlog(key.queues, run.target, now) then return enqueue(run) end
  start(run, node)
  return true
end

-- Set the job down with its fire still to come, until a gate opens or a run ends.
local function postpone(job, flag, at_most_until_ms)
  set_flag(job, flag, true)
  revise(job)
  arm(job.id, at_most_until_ms)
  save_job(job)
end

-- Returns "stale" if a definition changed, "held" or "paused" if a pause covers the fire, or nothing.
local function ask_gates(job, plan)
  local paused
  for _, gate in ipairs(gates_of(job, job)) do
    if gate.edited > edits_seen then
      local edits = tonumber(call("HGET", key.meta, "edits")) or 0
      if edits < gate.edited then call("HSET", key.meta, "edits", int(gate.edited)) end -- the count was lost
      return "stale"
    end
    local held = has(job, JOB_HELD)
    local fell_inside = gate.paused_since <= plan.fire_ms and plan.fire_ms < gate.paused_until
    if gate.paused_until > now or (fell_inside and not held) then
      if held or has(gate, GATE_HOLD) or has(plan, PLAN_ONE_OFF) then
        postpone(job, JOB_HELD, false)
        zadd(prefix .. "held:" .. gate.name, job.id, job.fire_ms)
        reopen_at(gate.name, gate.paused_until)
        return "held"
      end
      paused = "paused"
    end
  end
  return paused
end

local created, may_start_here = 0, may_start(node)

local function commit(job, plan, call_text)
  if has(job, JOB_BROKEN + JOB_CATCHING_UP) or has(plan, PLAN_UNREADABLE) then
    set_flag(job, JOB_CATCHING_UP, has(plan, PLAN_IN_TURN))
    set_flag(job, JOB_BROKEN, has(plan, PLAN_UNREADABLE))
    hset(key.broken, job.id, has(job, JOB_BROKEN) and call_text)
    save_job(job)
    -- Another node, or a mended group, may make it readable; its fire stays as it is.
    if has(job, JOB_BROKEN) then return arm(job.id, now + LOOK_AGAIN_MS) end
  end
  if plan.fire_ms > now then return rearm(job) end -- claimed ahead, and sent too soon
  local stopped, wants_run = ask_gates(job, plan), plan.run_id ~= ""
  if stopped == "stale" then return rearm(job) end
  if stopped == "held" then return end
  if stopped == "paused" then
    local fires = plan.passed + (wants_run and 1 or 0)
    local first_ms = plan.passed > 0 and plan.first_passed_ms or plan.fire_ms
    if fires > 0 then record_passed(job.id, SKIPPED, REASON_PAUSED, fires, first_ms, plan.fire_ms, plan.keep) end
    return advance(job, plan.fire_ms, plan.next_ms)
  end

  local verdict = wants_run and job.runs ~= "" and overlap(job, plan) or "go"
  if verdict == "later" then return postpone(job, JOB_BEHIND, now + LOOK_AGAIN_MS) end
  if plan.passed > 0 then
    record_passed(job.id, plan.reason == REASON_LATE and MISSED or SKIPPED, plan.reason, plan.passed,
      plan.first_passed_ms, plan.last_passed_ms, plan.keep)
  end
  local run, next_ms = wants_run and create_run(job, plan, verdict, call_text), plan.next_ms
  if wants_run and verdict ~= "skip" then
    created, job.fired = created + 1, job.fired + 1
    if plan.max_runs > 0 and job.fired >= plan.max_runs then next_ms = NEVER end
  end
  if has(plan, PLAN_IN_TURN) then set_flag(job, JOB_CATCHING_UP, next_ms <= now) end
  advance(job, plan.fire_ms, next_ms)
  return run and place(run, may_start_here and has(plan, PLAN_HERE))
end

local letters = {}
for index, plan in ipairs(plans) do
  local job = jobs[plan.job_id]
  local current = job and job.incarnation == plan.incarnation and job.revision == plan.revision
  letters[index] = current and commit(job, plan, ARGV[4 + 2 * index]) and "s" or "-"
end
if created > 0 then count("woken_by_" .. woken_by, created) end
return table.concat(letters)
