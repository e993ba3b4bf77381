-- Store jobs, all or none, and arm their first fires.
-- ARGV: mode ("write", "create", "restore" or "check"), manifest or "", the digest that the spec must have or "",
--       then for each job: id, spec, ENTRY record
-- Returns a letter for each job. Stored: (c)reated, (e)dited, (u)nchanged. Refused, and so is the batch:
-- unknown (G)roup, unknown (H)ost, (D)eclared by a node, (X) exists and differs, (M)odified since it was read,
-- (R)esend with the fire that it goes on from, since only its bounds or jitter have changed.
local mode, manifest, expected = ARGV[1], ARGV[2], ARGV[3]
local ids, entries = {}, {}
for index = 4, #ARGV, 3 do
  local fire_ms, last_fire_ms, paused_until, shift_change_ms, fired, max_runs, flags, hold, group, host =
    unpack_record(ENTRY, ARGV[index + 2])
  local number, id, spec = (index - 1) / 3, ARGV[index], ARGV[index + 1]
  -- An entry has all the fields of a job, since a new job is made of it.
  ids[number], entries[number] = id, {
    id = id, incarnation = 0, revision = 0, fire_ms = fire_ms, last_fire_ms = last_fire_ms, fired = fired,
    size = #spec, flags = flags, group = group, host = host, runs = "",
    spec = spec, paused_until = paused_until, hold = hold, max_runs = max_runs, shift_change_ms = shift_change_ms,
  }
end
local old_specs = call_for("HMGET", key.spec, ids)
load_jobs(ids)

-- The first line of a spec is its schedule.
local function schedule_line(spec)
  return spec and spec:match("^[^\n]*")
end

local function has_same_rule(old_line, new_line)
  local old, new = cjson.decode(old_line), cjson.decode(new_line)
  if new.cron then return old.cron == new.cron and old.timezone == new.timezone end
  if new.every then return old.every == new.every and old.start == new.start end
  if new.at then return old.at == new.at end
  local a, b = old.solar, new.solar
  return a and b and a.event == b.event and a.latitude == b.latitude and a.longitude == b.longitude
end

local function edit_verdict(old_spec, entry)
  local old_line, new_line = schedule_line(old_spec), schedule_line(entry.spec)
  if mode == "check" or old_line == new_line or entry.shift_change_ms ~= NEVER then return "e" end
  local readable, same = pcall(has_same_rule, old_line, new_line)
  return readable and same and "R" or "e"
end

local function judge(job, old_spec, entry)
  if entry.group ~= "" and not load_gate("group:" .. entry.group).exists then return "G" end
  if entry.host ~= "" and not load_gate("host:" .. entry.host).exists then return "H" end
  if expected ~= "" and (not old_spec or redis.sha1hex(old_spec) ~= expected) then return "M" end
  if not job then return "c" end
  if old_spec == entry.spec then return "u" end
  if manifest ~= "" then return is_declared("job:" .. job.id, manifest) and "u" or edit_verdict(old_spec, entry) end
  if mode == "create" then return "X" end
  if has(job, JOB_DECLARED) and not has(job, JOB_RETIRED) then return mode == "restore" and "u" or "D" end
  return edit_verdict(old_spec, entry)
end

local verdicts, created = {}, 0
for index, entry in ipairs(entries) do
  verdicts[index] = judge(jobs[ids[index]], old_specs[index], entry)
  if verdicts[index] == "c" then created = created + 1 end
end
local letters = table.concat(verdicts)
if mode == "check" or letters:find("%u") then return letters end

-- A node must be able to start on a full Redis, or nothing would drain it.
if manifest == "" and letters:find("[ce]") then write_unless_full() else write_even_if_full() end
ensure_epoch()
local incarnation = created > 0 and call("HINCRBY", key.meta, "incarnation", int(created)) - created

local function schedule(job, entry)
  job.fire_ms = entry.max_runs > 0 and job.fired >= entry.max_runs and NEVER or entry.fire_ms
  if job.fire_ms < now - 1000 then set_flag(job, JOB_BACKDATED, true) end
  if job.fire_ms == NEVER then expire_if_finished(job, false) end
end

local function create(job)
  local id = job.id
  incarnation = incarnation + 1
  job.incarnation = incarnation
  if job.paused_until > now then
    set_flag(job, JOB_GATED, true)
    pause_gate(load_gate("job:" .. id), job.paused_until, job.hold == 1)
  end
  if unreadable[id] then hset(key.broken, id, false) end
  if has(job, JOB_DECLARED) then
    zadd(key.declared, id, 0)
    -- From an export: it goes on a manifest that no node has, to be retired unless one declares it.
    if manifest == "" then declare("imported", "job:" .. id, job.spec) end
  end
  schedule(job, job)
  list_job("index", job, true)
  arm(id, job.fire_ms ~= NEVER and job.fire_ms)
  save_job(job)
end

local function edit(job, old_spec, entry)
  unhold(job)
  for _, listed in ipairs({ false, true }) do
    if listed then job.group, job.host, job.size = entry.group, entry.host, #entry.spec end
    list_job("index", job, listed)
    if has(job, JOB_FAILING) then list_job("failing", job, listed) end
  end
  if has(job, JOB_BROKEN) then
    set_flag(job, JOB_BROKEN, false)
    hset(key.broken, job.id, false)
  end
  if schedule_line(old_spec) == schedule_line(entry.spec) then return end
  if entry.shift_change_ms == NEVER then
    set_flag(job, JOB_HELD + JOB_CATCHING_UP + JOB_BACKDATED + JOB_MANUAL, false)
    set_flag(job, band(entry.flags, JOB_MANUAL), true)
    if job.last_fire_ms > now then job.last_fire_ms = -1 end -- a skip belongs to the old schedule
  elseif job.last_fire_ms >= 0 then
    job.last_fire_ms = job.last_fire_ms + entry.shift_change_ms
  end
  zadd(key.expiry, job.id, false)
  schedule(job, entry)
end

-- A job that a file, `sync` or a node takes over stays even when finished. Returns whether anything changed.
local function adopt(job, entry)
  local before = job.flags
  if has(job, JOB_RETIRED) and (manifest ~= "" or not has(entry, JOB_DECLARED)) then
    set_flag(job, JOB_RETIRED + JOB_DECLARED, false)
    reopen_at("job:" .. job.id, now)
  end
  set_flag(job, band(entry.flags, manifest ~= "" and JOB_KEPT + JOB_DECLARED or JOB_KEPT), true)
  if job.flags == before then return false end
  zadd(key.expiry, job.id, false)
  if manifest ~= "" then zadd(key.declared, job.id, 0) end
  return true
end

for index, entry in ipairs(entries) do
  local id, verdict = ids[index], verdicts[index]
  local job = jobs[id]
  if manifest ~= "" then declare(manifest, "job:" .. id, entry.spec) end
  if verdict == "e" then edit(job, old_specs[index], entry) end
  if verdict ~= "u" then hset(key.spec, id, entry.spec) end
  if verdict == "c" then
    create(entry)
  elseif adopt(job, entry) or verdict == "e" then
    revise(job)
    rearm(job)
    save_job(job)
  end
end
return letters
