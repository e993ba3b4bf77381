-- Store jobs, all or none, and arm their first fires.
-- ARGV: mode ("write", "create", "restore" or "check"), manifest or "", the version that the spec must have
--       or "", then for each job: its EntryRecord and its spec
-- Returns an outcome for each job, and {position, stored spec, JobRecord} for each one to plan again.
--   "created", "changed", "unchanged"   Nothing is stored unless every job has one of these three.
--   "unknown_group", "unknown_host"     It names one that does not exist.
--   "declared", "exists", "modified"    A node declares it, "create" found another, or the version differs.
--   "replan"                            It keeps its rule but has new bounds or jitter, so its next fire
--                                       has to be planned from the stored one.
local EntryRecord = require("EntryRecord")
local JobRecord = require("JobRecord")
local gates = require("gates")
local jobs = require("jobs")
local nodes = require("nodes")

local mode, manifest, version = ARGV[1], ARGV[2], ARGV[3]
local ids = {}
for position = 1, (#ARGV - 3) / 2 do ids[position] = EntryRecord.first_text(ARGV[2 + 2 * position]) end
local function given(position) return EntryRecord.view(ARGV[2 + 2 * position]), ARGV[3 + 2 * position] end
local old_specs = call_for("HMGET", key.spec, ids)
jobs.load_all(ids)

-- The first line of a spec is its schedule.
local function has_same_schedule(old_spec, spec)
  return old_spec and old_spec:match("^[^\n]*") == spec:match("^[^\n]*")
end

local function check(job, old_spec, entry, spec)
  if entry.group ~= "" and not gates.load("group:" .. entry.group).exists then return "unknown_group" end
  if entry.host ~= "" and not gates.load("host:" .. entry.host).exists then return "unknown_host" end
  if version ~= "" and (not old_spec or redis.sha1hex(old_spec) ~= version) then return "modified" end
  if not job then return "created" end
  if old_spec == spec then return "unchanged" end
  if manifest ~= "" then
    if nodes.any_declares("job:" .. job.id, manifest) then return "unchanged" end
  elseif mode == "create" then
    return "exists"
  elseif jobs.is_declared(job) then
    return mode == "restore" and "unchanged" or "declared"
  end
  local may_keep_rule = job.rule_digest == entry.rule_digest and not has_same_schedule(old_spec, spec)
  return may_keep_rule and not entry.replanned and mode ~= "check" and "replan" or "changed"
end

local outcomes, to_replan, totals = {}, {}, { created = 0, changed = 0, unchanged = 0 }
for position, id in ipairs(ids) do
  local job = jobs.loaded[id]
  local outcome = check(job, old_specs[position], given(position))
  outcomes[position], totals[outcome] = outcome, (totals[outcome] or 0) + 1
  if outcome == "replan" then
    to_replan[#to_replan + 1] = { position, old_specs[position], JobRecord.encode(job) }
  end
end
local reply = { outcomes, to_replan }
if mode == "check" or totals.created + totals.changed + totals.unchanged < #ids then return reply end

-- A node must be able to start on a full Redis, or nothing would drain it.
if manifest == "" and totals.unchanged < #ids then write_unless_full() else write_even_if_full() end
ensure_epoch()
local incarnation = totals.created > 0 and call("HINCRBY", key.meta, "incarnation", int(totals.created))
incarnation = incarnation and incarnation - totals.created

local function schedule(job, entry)
  job.rule_digest = entry.rule_digest
  job.fire_ms = entry.max_runs > 0 and job.run_count >= entry.max_runs and NEVER or entry.fire_ms
  if job.fire_ms < now - 1000 then set_flag(job, JobFlag.BACKDATED, true) end
  if job.fire_ms == NEVER then jobs.expire_if_finished(job, false) end
end

local new_job = JobRecord.new({}) -- One table serves for every new job, which is cheaper than making each.

local function create(entry, spec)
  local job, id = new_job, entry.job_id
  incarnation = incarnation + 1
  job.id, job.incarnation, job.size, job.flags = id, incarnation, #spec, entry.flags
  job.group, job.host = entry.group, entry.host
  job.last_fire_ms, job.run_count = entry.last_fire_ms, entry.run_count
  if entry.paused_until > now then
    set_flag(job, JobFlag.GATED, true)
    gates.pause(gates.load("job:" .. id), entry.paused_until, entry.hold)
  end
  if jobs.unreadable[id] then hset(key.broken, id, false) end
  if has(job, JobFlag.DECLARED) then
    zadd(key.declared, id, 0)
    -- One from an export goes on a manifest that no node has, so it is retired unless a node declares it.
    if manifest == "" then nodes.declare("imported", "job:" .. id, spec) end
  end
  schedule(job, entry)
  jobs.list("index", job, true)
  jobs.arm(id, job.fire_ms ~= NEVER and job.fire_ms)
  jobs.save(job)
end

local function list_everywhere(job, listed)
  jobs.list("index", job, listed)
  if has(job, JobFlag.FAILING) then jobs.list("failing", job, listed) end
end

local function change(job, entry, old_spec, spec)
  jobs.stop_waiting(job)
  list_everywhere(job, false)
  job.group, job.host, job.size = entry.group, entry.host, #spec
  list_everywhere(job, true)
  if has(job, JobFlag.BROKEN) then
    set_flag(job, JobFlag.BROKEN, false)
    hset(key.broken, job.id, false)
  end
  if has_same_schedule(old_spec, spec) then return end
  if not entry.keeps_rule then
    set_flag(job, JobFlag.HELD + JobFlag.CATCHING_UP + JobFlag.BACKDATED, false)
    set_flag(job, JobFlag.MANUAL, has(entry, JobFlag.MANUAL))
    if job.last_fire_ms > now then job.last_fire_ms = -1 end -- A skipped fire belongs to the old rule.
  elseif job.last_fire_ms >= 0 then
    job.last_fire_ms = job.last_fire_ms + entry.shift_change_ms
  end
  zadd(key.expiry, job.id, false)
  schedule(job, entry)
end

-- A job that a file, `sync` or a node takes over stays even when finished. Returns whether anything changed.
local function adopt(job, entry)
  local before = job.flags
  if has(job, JobFlag.RETIRED) and (manifest ~= "" or not has(entry, JobFlag.DECLARED)) then
    set_flag(job, JobFlag.RETIRED + JobFlag.DECLARED, false)
    gates.reopen_at("job:" .. job.id, now)
  end
  set_flag(job, band(entry.flags, manifest ~= "" and JobFlag.KEPT + JobFlag.DECLARED or JobFlag.KEPT), true)
  if job.flags == before then return false end
  zadd(key.expiry, job.id, false)
  if manifest ~= "" then zadd(key.declared, job.id, 0) end
  return true
end

for position, id in ipairs(ids) do
  local job, outcome, entry, spec = jobs.loaded[id], outcomes[position], given(position)
  if manifest ~= "" then nodes.declare(manifest, "job:" .. id, spec) end
  if outcome == "changed" then change(job, entry, old_specs[position], spec) end
  if outcome ~= "unchanged" then hset(key.spec, id, spec) end
  if outcome == "created" then
    create(entry, spec)
  elseif adopt(job, entry) or outcome == "changed" then
    jobs.revise(job)
    jobs.rearm(job)
    jobs.save(job)
  end
end
return reply
