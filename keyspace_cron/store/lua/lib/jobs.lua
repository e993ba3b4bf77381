-- A job's state, and its place in `due`. Its spec is text that Lua never decodes.
local JobRecord = require("JobRecord")
local gates = require("gates")
local nodes = require("nodes")
local reviews = require("reviews")
local timers = require("timers")

local loaded, changed_needs = {}, {}
local records = {} -- The latest packed record of each job that was fetched, or false if it has none.
local jobs = { loaded = loaded, unreadable = {} }

-- Reads the records of many jobs with one command, so that loading each of them takes none.
function jobs.fetch(ids)
  local found = call_for("HMGET", key.job_states, ids)
  for index = 1, #found do
    local id = ids[index]
    if records[id] == nil then records[id] = found[index] end
  end
end

-- Returns the job, or false if it is absent or unreadable. Afterwards that is also in jobs.loaded[id].
local function load(id, spare)
  if loaded[id] ~= nil then return loaded[id] end
  if records[id] == nil then jobs.fetch({ id }) end
  local readable, job = true, false
  if records[id] then readable, job = pcall(spare and JobRecord.view or JobRecord.decode, records[id], id, spare) end
  if not readable then job, jobs.unreadable[id] = false, true end
  loaded[id] = job
  return job
end
jobs.load = load

function jobs.load_all(ids)
  jobs.fetch(ids)
  for index = 1, #ids do load(ids[index]) end
end

-- Loads a job for a script that goes through many. The job that it visited before must have been saved, because
-- its table is used again.
local visited = {}
function jobs.visit(id)
  local last_id = visited.id
  if last_id and loaded[last_id] == visited then loaded[last_id] = nil end
  return load(id, visited)
end

function jobs.record_of(job)
  return records[job.id]
end

function jobs.save(job)
  local id, record = job.id, JobRecord.encode(job)
  records[id] = record
  hset(key.job_states, id, record)
end

-- A new revision voids every plan that was made from the job's earlier state.
function jobs.revise(job)
  job.revision = (job.revision + 1) % 2 ^ 32
end

-- Has nodes look at the job at that time, or never if it is false.
-- Of the jobs that are due at one instant, those with the shortest period come first, as their next fire is soonest.
-- Their score is less by a fraction of a millisecond.
function jobs.arm(id, at_ms, period_ms)
  if at_ms and period_ms and period_ms < 60000 then
    zadd(key.due, id, at_ms - (period_ms < 1000 and 0.75 or period_ms < 10000 and 0.5 or 0.25))
  else
    zadd(key.due, id, at_ms)
  end
  timers.set(id, at_ms)
  if at_ms and at_ms < wake.due_ms then wake.due_ms, wake.due_job = at_ms, id end
end

-- The job keeps its fire, and waits in "left:<feature>" for a node that has the feature. `left_jobs` notes the
-- definitions' version that it was planned with, since an edit of its group or host may remove the need.
function jobs.leave(job, feature, definitions_version)
  jobs.stop_waiting(job)
  job.needs, changed_needs[feature] = feature, true
  jobs.arm(job.id, false)
  jobs.save(job)
  zadd(key["left:" .. feature], job.id, math.min(job.fire_ms, now))
  zadd(key.left_jobs, job.id, (job.group ~= "" or job.host ~= "") and definitions_version or NEVER)
  if not announce_to_agent(feature) then wake.due_ms = 0 end
  return "left"
end

-- Takes an id out of the sets of jobs that were left for a feature.
function jobs.unleave(id, feature)
  zadd(key["left:" .. feature], id, false)
  zadd(key.left_jobs, id, false)
  changed_needs[feature] = true
end

-- Takes the job out of the sets where it waits for a pause to end, or for another node.
function jobs.stop_waiting(job)
  if job.needs ~= "" then
    jobs.unleave(job.id, job.needs)
    job.needs = ""
  end
  if not has(job, JobFlag.HELD) then return end
  for _, gate in ipairs(gates.of(job, job)) do
    zadd(prefix .. "held:" .. gate.name, job.id, false)
  end
end

-- When a node has to look at the job. After an edit of its schedule, that is at once.
function jobs.due_ms(job)
  return job.earlier == "" and job.fire_ms or math.min(job.fire_ms, now)
end

-- Arms the job for its next fire. If something should still stop that fire, `commit` finds it again.
function jobs.rearm(job)
  if job.needs ~= "" or has(job, JobFlag.HELD + JobFlag.POSTPONED) then
    jobs.stop_waiting(job)
    set_flag(job, JobFlag.POSTPONED, false)
  end
  local at_ms = jobs.due_ms(job)
  jobs.arm(job.id, at_ms ~= NEVER and not has(job, JobFlag.RETIRED) and at_ms, at_ms - job.last_fire_ms)
end

-- Adds the job to a listing ("index" or "failing") and to its group's and host's, or removes it.
-- A retired job needs nobody's attention, so it is not listed as failing.
function jobs.list(listing, job, listed)
  local score = listed and not (listing == "failing" and has(job, JobFlag.RETIRED)) and 0
  zadd(key[listing], job.id, score)
  if job.group ~= "" then zadd(key[listing .. ":group:" .. job.group], job.id, score) end
  if job.host ~= "" then zadd(key[listing .. ":host:" .. job.host], job.id, score) end
end

function jobs.is_finished(job)
  return job.fire_ms == NEVER and job.runs == "" and job.earlier == "" and not has(job, JobFlag.MANUAL)
end

-- Whether a node's own files define the job, so that nobody else may change it.
function jobs.is_declared(job)
  return has(job, JobFlag.DECLARED) and not has(job, JobFlag.RETIRED)
end

-- Whether the job came from a node's own files, and no live node has it any more.
function jobs.is_dropped(job)
  return has(job, JobFlag.DECLARED) and not nodes.any_declares("job:" .. job.id, job.host)
end

-- Brings up to date the indexes of the states that seldom change. Other finished jobs are found by their expiry.
function jobs.index_state(job)
  local is_manual = has(job, JobFlag.MANUAL)
  zadd(key.manual, job.id, is_manual and 0)
  zadd(key.retired, job.id, has(job, JobFlag.RETIRED) and 0)
  zadd(key.finished_kept, job.id, has(job, JobFlag.KEPT) and job.fire_ms == NEVER and not is_manual and 0)
end

-- `keep_ms` is the job's `keep_finished`, or -1. Jobs that succeeded are listed apart, as they can go early.
function jobs.expire_if_finished(job, succeeded, keep_ms)
  if has(job, JobFlag.KEPT) then return job.fire_ms == NEVER and jobs.index_state(job) end
  if not jobs.is_finished(job) then return end
  if keep_ms < 0 then keep_ms = (succeeded and 1 or 30) * DAY_MS end
  zadd(succeeded and key.expiry_succeeded or key.expiry, job.id, now + keep_ms)
  if succeeded then count("finished", 1) end
end

function jobs.cancel_expiry(id)
  zadd(key.expiry, id, false)
  zadd(key.expiry_succeeded, id, false)
end

function jobs.retire(job)
  reviews.arm("abandoned", job.id, nodes.has_died_declaring("job:" .. job.id) and now)
  set_flag(job, JobFlag.RETIRED, true)
  jobs.revise(job)
  jobs.rearm(job)
  jobs.save(job)
  zadd(key.expiry, job.id, now + 30 * DAY_MS)
  zadd(key.declared, job.id, false)
  if has(job, JobFlag.FAILING) then jobs.list("failing", job, false) end
  jobs.index_state(job)
end

-- Moves the job past a fire. Whatever delayed that fire does not apply to the next one.
function jobs.advance(job, plan, next_ms)
  if has(job, JobFlag.HELD + JobFlag.BACKDATED) then
    jobs.stop_waiting(job)
    set_flag(job, JobFlag.HELD + JobFlag.BACKDATED, false)
  end
  job.last_fire_ms, job.fire_ms, job.skipped = plan.fire_ms, next_ms, plan.skipped
  jobs.revise(job)
  jobs.rearm(job)
  if next_ms == NEVER then jobs.expire_if_finished(job, false, plan.keep_ms) end
  jobs.save(job)
end

-- Gives the job a next fire that does not follow from its last one. It does not arm or save the job.
function jobs.set_fire(job, fire_ms, max_runs)
  jobs.stop_waiting(job)
  set_flag(job, JobFlag.HELD + JobFlag.CATCHING_UP + JobFlag.BACKDATED, false)
  job.fire_ms = max_runs > 0 and job.run_count >= max_runs and NEVER or fire_ms
  if job.fire_ms < now - 1000 then set_flag(job, JobFlag.BACKDATED, true) end
end

function jobs.reschedule(job, plan, earlier)
  jobs.set_fire(job, plan.next_ms, plan.max_runs)
  job.last_fire_ms, job.skipped, job.earlier = plan.fire_ms, plan.skipped, earlier
  jobs.revise(job)
  jobs.rearm(job)
  jobs.expire_if_finished(job, false, plan.keep_ms)
  jobs.index_state(job)
  jobs.save(job)
  return "rescheduled"
end

-- `left` has each feature that jobs wait for, scored by the earliest of their fires.
on_flush[#on_flush + 1] = function()
  if not next(changed_needs) then return end
  for feature in pairs(changed_needs) do
    local first_ms = head(key["left:" .. feature])
    zadd(key.left, feature, first_ms < NEVER and first_ms)
  end
  changed_needs = {}
  write_gathered()
end

return jobs
