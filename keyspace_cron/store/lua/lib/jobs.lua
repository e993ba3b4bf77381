-- A job's state, and its place in `due`. Its spec is text that Lua never decodes.
local JobRecord = require("JobRecord")
local gates = require("gates")

local loaded, timers = {}, {}
local jobs = { loaded = loaded, unreadable = {} }

-- Afterwards jobs.loaded[id] is the job, or false if it is absent or unreadable.
function jobs.load_all(ids)
  for index, record in ipairs(call_for("HMGET", key.job_states, ids)) do
    local id = ids[index]
    if loaded[id] == nil then
      local readable, job = true, false
      if record then readable, job = pcall(JobRecord.decode, record, id) end
      loaded[id] = readable and job
      if not readable then jobs.unreadable[id] = true end
    end
  end
end

function jobs.load(id)
  if loaded[id] == nil then jobs.load_all({ id }) end
  return loaded[id]
end

function jobs.save(job)
  hset(key.job_states, job.id, JobRecord.encode(job))
end

-- A new revision voids every plan that was made from the job's earlier state.
function jobs.revise(job)
  job.revision = (job.revision + 1) % 2 ^ 32
end

-- Has nodes look at the job at that time, or never if it is false.
function jobs.arm(id, at_ms)
  zadd(key.due, id, at_ms)
  timers[id] = at_ms
  if at_ms and at_ms < wake.due_ms then wake.due_ms, wake.due_job = at_ms, id end
end

-- Takes the job out of the sets where it waits for a pause to end, or for a node of a later release.
function jobs.stop_waiting(job)
  if job.needs ~= "" then
    zadd(key["left:" .. job.needs], job.id, false)
    job.needs = ""
  end
  if not has(job, JobFlag.HELD) then return end
  for _, gate in ipairs(gates.of(job, job)) do
    zadd(prefix .. "held:" .. gate.name, job.id, false)
  end
end

-- Arms the job for its next fire. If something should still stop that fire, `commit` finds it again.
function jobs.rearm(job)
  if job.needs ~= "" or has(job, JobFlag.HELD + JobFlag.POSTPONED) then
    jobs.stop_waiting(job)
    set_flag(job, JobFlag.POSTPONED, false)
  end
  jobs.arm(job.id, job.fire_ms ~= NEVER and not has(job, JobFlag.RETIRED) and job.fire_ms)
end

-- Adds the job to a listing ("index" or "failing") and to its group's and host's, or removes it.
function jobs.list(listing, job, listed)
  local score = listed and 0
  zadd(key[listing], job.id, score)
  if job.group ~= "" then zadd(key[listing .. ":group:" .. job.group], job.id, score) end
  if job.host ~= "" then zadd(key[listing .. ":host:" .. job.host], job.id, score) end
end

function jobs.is_finished(job)
  return job.fire_ms == NEVER and job.runs == "" and not has(job, JobFlag.MANUAL)
end

-- Whether a node's own files define the job, so that nobody else may change it.
function jobs.is_declared(job)
  return has(job, JobFlag.DECLARED) and not has(job, JobFlag.RETIRED)
end

function jobs.expire_if_finished(job, succeeded)
  if jobs.is_finished(job) and not has(job, JobFlag.KEPT) then
    zadd(key.expiry, job.id, now + (succeeded and 1 or 30) * DAY_MS)
  end
end

function jobs.retire(job)
  set_flag(job, JobFlag.RETIRED, true)
  jobs.revise(job)
  jobs.rearm(job)
  jobs.save(job)
  zadd(key.expiry, job.id, now + 30 * DAY_MS)
  zadd(key.declared, job.id, false)
  count("roster_changes", 1)
end

-- Moves the job past a fire. Whatever delayed that fire does not apply to the next one.
function jobs.advance(job, fire_ms, next_ms)
  if has(job, JobFlag.HELD + JobFlag.BACKDATED) then
    jobs.stop_waiting(job)
    set_flag(job, JobFlag.HELD + JobFlag.BACKDATED, false)
  end
  job.last_fire_ms, job.fire_ms = fire_ms, next_ms
  jobs.revise(job)
  jobs.rearm(job)
  if next_ms == NEVER then jobs.expire_if_finished(job, false) end
  jobs.save(job)
end

-- A key lives through the millisecond of its deadline, hence one less. A past deadline would bring no event.
-- Timers only wake nodes sooner, so one that cannot be written must not fail the script.
on_flush[#on_flush + 1] = function()
  local timer = key["timer:"]
  for id, at_ms in pairs(timers) do
    if at_ms then
      redis.pcall("SET", timer .. id, "1", "PXAT", int(at_ms > now + 2 and at_ms - 1 or now + 1))
    else
      redis.pcall("DEL", timer .. id)
    end
  end
  timers = {}
end

return jobs
