-- Record how attempts ended. A result counts only if it is from the node and the attempt that hold the run,
-- so one that is stale, or is sent twice, changes nothing.
-- ARGV: session, "details" if any result may add to a run's details or "", then a ResultRecord for each attempt
local ResultRecord = require("ResultRecord")
local details = require("details")
local endings = require("endings")
local history = require("history")
local nodes = require("nodes")
local runs = require("runs")

local node = nodes.load_caller(ARGV[1])
if not node then return nodes.LEASE_GONE end
if ARGV[2] == "details" then details.look_for_room() end
write_even_if_full()

-- The node's release does not know a feature of the run, so it made no attempt.
local function decline(run, feature)
  run.attempt, run.needs, run.started_ms, run.node = run.attempt - 1, feature, 0, ""
  set_flag(run, RunFlag.RETRYING, run.failures > 0 and run.status ~= "lost")
  endings.try_again(run, run.status ~= 0 and run.status or "lost", 0)
end

-- The attempt has timed out but cannot be stopped, so the run stays on its node.
local function mark_overdue(run)
  set_flag(run, RunFlag.OVERDUE, true)
  runs.save(run)
  endings.set_failing(run, "overdue")
end

local function await(run, result)
  local job = runs.job_of(run)
  if not job or has(run, RunFlag.CANCELLING) then return endings.end_run(run, "cancelled") end
  if result.output ~= "" or result.value ~= "" then
    details.add_attempt(job, run, "awaiting", result.output, result.value)
  end
  runs.await(run, run.started_ms + result.retry_ms)
end

local function finish(run, result)
  local status = result.status
  if status == "declined" then return decline(run, result.error) end
  run.started_ms, run.duration_ms, run.error = result.started_ms, result.duration_ms, result.error
  if status == "overdue" then return mark_overdue(run) end
  if run.attempt == 1 and not has(run, RunFlag.UNTIMED) then history.add_lateness(run.started_ms - run.fire_ms) end
  if status == "lost" then return endings.requeue(run, result.error, result.output) end
  if status == "awaiting" then return await(run, result) end
  endings.end_attempt(run, result)
end

runs.visit_all(ResultRecord.ids(3, 1), function(run, position)
  local result = ResultRecord.view(ARGV[2 + position])
  if run.place == node.place and run.attempt == result.attempt then finish(run, result) end
end)
