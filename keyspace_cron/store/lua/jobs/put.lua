-- Store jobs, all or none, and arm their first fires.
-- ARGV: mode ("write", "create", "restore" or "check"), manifest or "", the version that the spec must have
--       or "", then for each job: its EntryRecord and its spec; last, the actor
-- Returns an outcome for each job, and {position, JobRecord} for those whose next fire is still to be worked out.
--   "created", "changed", "unchanged"   Nothing is stored unless every job has one of these three.
--   "unknown_group", "unknown_host"     It names one that does not exist.
--   "declared", "exists", "modified"    A node declares it, "create" found another, or the version differs.
local EntryRecord = require("EntryRecord")
local JobRecord = require("JobRecord")
local audit = require("audit")
local backfills = require("backfills")
local gates = require("gates")
local history = require("history")
local jobs = require("jobs")
local nodes = require("nodes")
local one_offs = require("one_offs")
local reviews = require("reviews")
local runs = require("runs")

local MAX_EARLIER = 20
local MAX_RULE_CHANGE_MS = 3 * 3600000 -- By how much two releases of a time zone's rules may differ.
local SCHEDULE_FLAGS = JobFlag.MANUAL + JobFlag.ONE_OFF + JobFlag.NAMED + JobFlag.JITTERED
audit.take_actor()
local mode, manifest, version = ARGV[1], ARGV[2], ARGV[3]
local ids = EntryRecord.ids(4, 2)
local function given(position) return EntryRecord.view(ARGV[2 + 2 * position]), ARGV[3 + 2 * position] end
local old_specs = call_for("HMGET", key.spec, ids)
jobs.load_all(ids)

local function check(job, old_spec, entry, spec)
  if entry.group ~= "" and not gates.load("group:" .. entry.group).exists then return "unknown_group" end
  if entry.host ~= "" and not gates.load("host:" .. entry.host).exists then return "unknown_host" end
  if version ~= "" and (not old_spec or redis.sha1hex(old_spec) ~= version) then return "modified" end
  if not job then return "created" end
  if old_spec == spec then return "unchanged" end
  if manifest ~= "" then
    if not nodes.contest("job:" .. job.id, manifest) then return "unchanged" end
  elseif mode == "create" then
    return "exists"
  elseif jobs.is_declared(job) then
    return mode == "restore" and "unchanged" or "declared"
  end
  return "changed"
end

local outcomes, unsettled, totals = {}, {}, { created = 0, changed = 0, unchanged = 0 }
for position, id in ipairs(ids) do
  local job = jobs.loaded[id]
  local outcome = check(job, old_specs[position], given(position))
  outcomes[position], totals[outcome] = outcome, (totals[outcome] or 0) + 1
end
local reply = { outcomes, unsettled }
if mode == "check" or totals.created + totals.changed + totals.unchanged < #ids then return reply end

-- A node must be able to start on a full Redis, or nothing would drain it.
if manifest == "" and totals.unchanged < #ids then write_unless_full() else write_even_if_full() end
-- Incarnations follow the clock, so that none is used again after Redis has gone back to an older state.
local epoch = ensure_epoch()
local incarnation = math.max(tonumber(call("HGET", key.meta, "incarnation")) or 0, epoch + now_us)
if totals.created > 0 then hset(key.meta, "incarnation", int(incarnation + totals.created)) end

local function is_done(entry)
  return has(entry, JobFlag.NAMED) and one_offs.is_done(entry.job_id, entry.anchor_ms)
end

-- Gives the job the entry's first fire, unless it is a one-off that has already had it.
local function start_schedule(job, entry)
  local done = is_done(entry)
  if done and entry.fire_ms ~= NEVER then job.last_fire_ms = entry.fire_ms end
  jobs.set_fire(job, done and NEVER or entry.fire_ms, entry.max_runs)
  if job.fire_ms == NEVER then jobs.expire_if_finished(job, done, entry.keep_ms) end
end

-- A job from an export is the same job again, so attempts that were under way when it was deleted are its own.
local function adopt_orphans(job)
  local orphans = prefix .. "orphans:" .. job.id
  for _, run in ipairs(runs.load_all(call("ZRANGE", orphans, 0, 999))) do
    if run.incarnation == job.incarnation then
      job.runs = job.runs .. run.id .. " "
      zadd(orphans, run.id, false)
    end
  end
end

-- A job from an export goes on a manifest that no node has, so it is retired unless a node declares it. That of an
-- agent stands until the agent comes.
local function declare_imported(job, spec)
  local imported = "imported"
  if job.host ~= "" and has(gates.load("host:" .. job.host), GateFlag.AGENT) then
    imported = "imported " .. job.host
    if not nodes.standing_manifest(job.host) then hset(key.agents, job.host, "0 " .. imported) end
  end
  nodes.declare(imported, "job:" .. job.id, spec)
  zadd(key.manifests, imported, nodes.WITHDRAWN)
end

local function expects_success(entry)
  return entry.expects_success or entry.group ~= "" and gates.load("group:" .. entry.group).expect_ms > 0
end

local new_job = JobRecord.new({}) -- One table serves for every new job, which is cheaper than making each.

local function create(entry, spec)
  local job, id = new_job, entry.job_id
  incarnation = incarnation + 1
  job.id, job.incarnation, job.size, job.flags = id, incarnation, #spec, entry.flags
  job.group, job.host, job.anchor_ms, job.runs = entry.group, entry.host, entry.anchor_ms, ""
  job.last_fire_ms, job.run_count, job.skipped = entry.last_fire_ms, entry.run_count, entry.skipped
  job.last_success_ms = entry.last_success_ms
  if entry.incarnation > 0 then
    job.incarnation = entry.incarnation
    adopt_orphans(job)
  end
  if entry.paused_until > now then
    set_flag(job, JobFlag.GATED, true)
    local gate, at_ms = gates.load("job:" .. id), entry.paused_at > 0 and entry.paused_at
    gates.pause(gate, entry.paused_until, entry.hold, entry.pause_reason, entry.paused_by, at_ms)
  end
  if jobs.unreadable[id] then hset(key.broken, id, false) end
  if has(job, JobFlag.DECLARED) then
    zadd(key.declared, id, 0)
    if manifest == "" then declare_imported(job, spec) end
  end
  start_schedule(job, entry)
  jobs.list("index", job, true)
  jobs.arm(id, job.fire_ms ~= NEVER and job.fire_ms)
  jobs.save(job)
  if has(job, JobFlag.MANUAL) then jobs.index_state(job) end
  if expects_success(entry) then reviews.arm("expect", id, now) end
  if not has(job, JobFlag.ONE_OFF) then audit.add("create", "job", id) end
end

-- The old schedule stays in force for the fires that are due by now. The planner deals with those, and then
-- works out where the new schedule goes on. If very many edits wait for that, the latest ones count as one.
local function keep_earlier(job, old_line)
  local _, edits = job.earlier:gsub("\n", "")
  if edits >= MAX_EARLIER then
    job.earlier = job.earlier:gsub("%d+( [^\n]*\n)$", int(now) .. "%1")
  else
    job.earlier = job.earlier .. int(now) .. " " .. old_line:gsub("%z", "") .. "\n"
  end
end

-- A one-off is one piece of work, so giving it another time moves that work, even if it was due.
local function replace_one_off(job, entry)
  if has(entry, JobFlag.ONE_OFF) and entry.anchor_ms == job.anchor_ms then
    if job.fire_ms ~= NEVER then jobs.set_fire(job, entry.fire_ms, entry.max_runs) end
    return jobs.expire_if_finished(job, not has(job, JobFlag.FAILING), entry.keep_ms)
  end
  if job.fire_ms <= now then history.add_not_run(job.id, "rescheduled", 1, job.fire_ms, job.fire_ms, MAX_HISTORY) end
  one_offs.remember(job)
  if job.last_fire_ms > now then job.last_fire_ms = -1 end
  return true
end

local function change_schedule(job, entry, old_line)
  backfills.stop(job)
  jobs.cancel_expiry(job.id)
  local starts_afresh = true
  if job.earlier ~= "" then
    starts_afresh = false
  elseif has(job, JobFlag.ONE_OFF) then
    if not replace_one_off(job, entry) then return set_flag(job, band(entry.flags, JobFlag.NAMED), true) end
  elseif not has(job, JobFlag.MANUAL) then
    -- The entry's first fire was planned without knowing the job's past, which is right only if that is plain.
    local has_past = math.min(job.fire_ms, entry.fire_ms) <= now or job.last_fire_ms > now or job.skipped ~= ""
      -- A client with other rules for the zone may take the time that has just fired to be still to come.
      or (entry.fire_ms < job.fire_ms and entry.fire_ms - job.last_fire_ms <= MAX_RULE_CHANGE_MS)
    starts_afresh = not (has_past or entry.anchored or has(job, JobFlag.JITTERED) or has(entry, JobFlag.JITTERED))
  end
  if has(job, JobFlag.ONE_OFF + JobFlag.MANUAL) or has(entry, JobFlag.ONE_OFF) then job.anchor_ms = entry.anchor_ms end
  set_flag(job, SCHEDULE_FLAGS, false)
  set_flag(job, band(entry.flags, SCHEDULE_FLAGS), true)
  if starts_afresh then return start_schedule(job, entry) end
  keep_earlier(job, old_line)
  if is_done(entry) then job.skipped = job.skipped .. " " .. int(entry.anchor_ms) end
end

local function list_everywhere(job, listed)
  jobs.list("index", job, listed)
  if has(job, JobFlag.FAILING) then jobs.list("failing", job, listed) end
end

local function change(job, entry, old_spec, spec)
  if not (has(job, JobFlag.ONE_OFF) and has(entry, JobFlag.ONE_OFF)) then
    audit.add("edit", "job", job.id, audit.changed_fields(old_spec or "", spec))
  end
  jobs.stop_waiting(job)
  list_everywhere(job, false)
  job.group, job.host, job.size = entry.group, entry.host, #spec
  list_everywhere(job, true)
  if has(job, JobFlag.BROKEN) then
    set_flag(job, JobFlag.BROKEN, false)
    hset(key.broken, job.id, false)
  end
  local old_line = (old_spec or ""):match("^[^\n]*") -- The first line of a spec is its schedule.
  if old_line ~= spec:match("^[^\n]*") then
    change_schedule(job, entry, old_line)
  elseif entry.keep_ms >= 0 and jobs.is_finished(job) then -- Its `keep_finished` now counts from this edit.
    jobs.expire_if_finished(job, call("ZSCORE", key.expiry_succeeded, job.id) ~= false, entry.keep_ms)
  end
end

-- A job that a file, `sync` or a node takes over stays even when finished. Returns whether anything changed.
local function adopt(job, entry)
  local before = job.flags
  if has(job, JobFlag.RETIRED) and (manifest ~= "" or not has(entry, JobFlag.DECLARED)) then
    set_flag(job, JobFlag.RETIRED + JobFlag.DECLARED, false)
    gates.reopen_at("job:" .. job.id, now)
    if has(job, JobFlag.FAILING) then jobs.list("failing", job, true) end
  end
  set_flag(job, band(entry.flags, manifest ~= "" and JobFlag.KEPT + JobFlag.DECLARED or JobFlag.KEPT), true)
  if job.flags == before then return false end
  jobs.cancel_expiry(job.id)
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
    jobs.index_state(job)
    if expects_success(entry) or reviews.has_expectation(id) then reviews.arm("expect", id, now) end
    if job.earlier ~= "" then unsettled[#unsettled + 1] = { position, JobRecord.encode(job) } end
  end
end
return reply
