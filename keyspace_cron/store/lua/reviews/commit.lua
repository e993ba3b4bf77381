-- Carry out the reviews that a node has claimed and planned. One whose job has changed meanwhile stays due.
-- ARGV: session, then for each review: its member of `reviews`, the job's `expect_success` (0 if it has none) or
--       `grace` in ms, a PlanRecord with the job's present settings, and their call
-- Returns when to claim again, and {id, cause, detail} for each job that has begun to fail.
local ExpectationRecord = require("ExpectationRecord")
local PlanRecord = require("PlanRecord")
local backfills = require("backfills")
local failing = require("failing")
local gates = require("gates")
local jobs = require("jobs")
local nodes = require("nodes")
local notices = require("notices")
local overlap = require("overlap")
local reviews = require("reviews")
local runs = require("runs")
local unserved = require("unserved")

local LOOK_AGAIN_MS, BUSY_MS = 60000, 250
if not nodes.load_caller(ARGV[1]) then return nodes.LEASE_GONE end
write_even_if_full()
hset(key.meta, "reviewing_until_ms", false)

local failed = {}
local function fail(job, plan, call_text, cause, detail)
  if has(job, JobFlag.FAILING) then return end
  failing.start(job, notices.occasion(job, plan, call_text), cause, detail)
  failed[#failed + 1] = { job.id, cause, detail }
  jobs.save(job)
end

-- Each of these returns when to review the job again, if ever.
local review = {}

-- A success does not move the review, which would cost every run. The review finds out, and moves itself.
-- A job that is failing needs none until it has recovered.
function review.expect(job, plan, call_text, within_ms, asked_ms)
  if within_ms == 0 or has(job, JobFlag.RETIRED) then return hset(key.expectations, job.id, false) end
  local readable, expected = pcall(ExpectationRecord.decode, call("HGET", key.expectations, job.id))
  if not readable or expected.within_ms ~= within_ms then
    expected = ExpectationRecord.new({ within_ms = within_ms, since_ms = asked_ms })
    hset(key.expectations, job.id, ExpectationRecord.encode(expected))
  end
  if jobs.is_finished(job) then return end
  local deadline_ms = math.max(expected.since_ms, job.last_success_ms) + within_ms
  if deadline_ms > now then return deadline_ms end
  plan.fire_ms = deadline_ms
  fail(job, plan, call_text, "no_success", int(within_ms))
end

function review.unserved(job, plan, call_text, grace_ms)
  local since_ms, lacking = unserved.since(job)
  if not since_ms then return end
  if since_ms + grace_ms > now then return math.min(since_ms + grace_ms, now + LOOK_AGAIN_MS) end
  plan.fire_ms = since_ms
  fail(job, plan, call_text, "unserved", lacking)
end

function review.abandoned(job, plan, call_text, grace_ms)
  if not has(job, JobFlag.RETIRED) or job.fire_ms == NEVER then return end
  if job.fire_ms + grace_ms > now then return job.fire_ms + grace_ms end
  if gates.first_closed(job, job) then return now + LOOK_AGAIN_MS end
  plan.fire_ms = job.fire_ms
  fail(job, plan, call_text, "abandoned", "")
end

-- The job's regular work comes first. Runs that the backfill knows of wake it when they end; others do not.
function review.backfill(job, plan, call_text)
  local backfill = backfills.load(job.id)
  if not backfill then return end
  for _, run in ipairs(runs.of(job)) do
    if run.cause == "backfill" then return now + LOOK_AGAIN_MS end
    if plan.overlap ~= "allow" then return now + BUSY_MS end
  end
  if backfill.next_ms == NEVER then return backfills.stop(job) and nil end
  if backfill.nonce ~= plan.trigger_nonce or backfill.next_ms ~= plan.fire_ms then return now end
  if job.fire_ms <= now and not has(job, JobFlag.HELD + JobFlag.RETIRED) then return now + BUSY_MS end
  runs.enqueue(overlap.carry_out("run", job, plan, call_text))
  jobs.save(job)
  backfill.next_ms = plan.next_ms
  backfills.save(backfill, now + LOOK_AGAIN_MS)
  return now + LOOK_AGAIN_MS
end

for index = 2, #ARGV, 4 do
  local member, plan = ARGV[index], PlanRecord.view(ARGV[index + 2])
  local job, asked_ms = jobs.load(plan.job_id), tonumber(call("ZSCORE", key.reviews, member))
  if job and asked_ms and job.incarnation == plan.incarnation and job.revision == plan.revision then
    local carry_out, again_ms = review[member:match("^%a*")], now + LOOK_AGAIN_MS
    if carry_out and plan.action == "fire" then -- Otherwise it is left for a node that can read the job.
      again_ms = carry_out(job, plan, ARGV[index + 3], tonumber(ARGV[index + 1]), asked_ms)
    end
    zadd(key.reviews, member, again_ms or false)
  end
end
flush()
return { reviews.next_ms(), failed }
