-- A job's state, and its place in `due`. Its spec is text that Lua never decodes.
local DAY_MS = 86400000
local jobs, unreadable, timers = {}, {}, {}

local function decode_job(id, record)
  local incarnation, revision, fire_ms, last_fire_ms, fired, size, flags, group, host, runs =
    unpack_record(JOB, record)
  return {
    id = id, record = record, incarnation = incarnation, revision = revision, fire_ms = fire_ms,
    last_fire_ms = last_fire_ms, fired = fired, size = size, flags = flags, group = group, host = host,
    runs = runs, -- the ids of its active runs, each followed by a space
  }
end

-- Afterwards jobs[id] is the job, or false if it is absent or unreadable.
local function load_jobs(ids)
  for index, record in ipairs(call_for("HMGET", key.state, ids)) do
    local id = ids[index]
    if jobs[id] == nil then
      local readable, job = true, false
      if record then readable, job = pcall(decode_job, id, record) end
      jobs[id] = readable and job
      if not readable then unreadable[id] = true end
    end
  end
end

local function load_job(id)
  if jobs[id] == nil then load_jobs({ id }) end
  return jobs[id]
end

local function save_job(job)
  hset(key.state, job.id, pack(JOB, job.incarnation, job.revision, job.fire_ms, job.last_fire_ms,
    job.fired, job.size, job.flags, job.group, job.host, job.runs))
end

-- Voids every plan made from the state as it was.
local function revise(job)
  job.revision = (job.revision + 1) % 2 ^ 32
end

local function arm(id, at_ms)
  zadd(key.due, id, at_ms)
  timers[id] = at_ms
  if at_ms and at_ms < news.due_ms then news.due_ms, news.due_job = at_ms, id end
end

local function disarm(id)
  arm(id, false)
end

local function unhold(job)
  if not has(job, JOB_HELD) then return end
  for _, gate in ipairs(gates_of(job, job)) do
    zadd(prefix .. "held:" .. gate.name, job.id, false)
  end
end

-- Put the job where its next fire says. Anything that should still stop it is found again at commit.
local function rearm(job)
  if has(job, JOB_HELD + JOB_BEHIND) then
    unhold(job)
    set_flag(job, JOB_BEHIND, false)
  end
  arm(job.id, job.fire_ms ~= NEVER and not has(job, JOB_RETIRED) and job.fire_ms)
end

-- Enter the job in a listing ("index" or "failing") and its group's and host's, or take it out.
local function list_job(listing, job, listed)
  local score = listed and 0
  zadd(key[listing], job.id, score)
  if job.group ~= "" then zadd(key[listing .. ":group:" .. job.group], job.id, score) end
  if job.host ~= "" then zadd(key[listing .. ":host:" .. job.host], job.id, score) end
end

local function is_finished(job)
  return job.fire_ms == NEVER and job.runs == "" and not has(job, JOB_MANUAL)
end

local function expire_if_finished(job, succeeded)
  if is_finished(job) and not has(job, JOB_KEPT) then
    zadd(key.expiry, job.id, now + (succeeded and 1 or 30) * DAY_MS)
  end
end

local function retire(job)
  set_flag(job, JOB_RETIRED, true)
  revise(job)
  rearm(job)
  save_job(job)
  zadd(key.expiry, job.id, now + 30 * DAY_MS)
  zadd(key.declared, job.id, false)
  count("roster_changes", 1)
end

-- Move past a fire. Whatever delayed it no longer applies to the next one.
local function advance(job, fire_ms, next_ms)
  if has(job, JOB_HELD + JOB_BACKDATED) then
    unhold(job)
    set_flag(job, JOB_HELD + JOB_BACKDATED, false)
  end
  job.last_fire_ms, job.fire_ms = fire_ms, next_ms
  revise(job)
  rearm(job)
  if next_ms == NEVER then expire_if_finished(job, false) end
  save_job(job)
end

-- A key lives through its deadline's millisecond, hence one less. A past deadline would bring no event.
-- Timers only hurry nodes along, so one that cannot be written must not fail the script.
local function write_timers()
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
