-- Read jobs: those named, or a page of a listing. Writes nothing.
-- ARGV: how many history rows of each (-1 for all, with the last failure), then either
--       "ids" and the ids, or
--       "page", the listing's key, the id to go on after or "", how many, a state or "", text in the id or ""
-- Returns the id to go on after or false, {{gate name, paused until, flags}, ...}, and for each job:
--       {id, state name, spec, state, why it is broken, history rows, {run id, record, ...}}
local rows = tonumber(ARGV[1])

local function state_name(job)
  if not job or has(job, JOB_BROKEN) then return "broken" end
  if has(job, JOB_RETIRED) then return "retired" end
  if is_finished(job) then return "finished" end
  if closed_gate(job, job) then return "paused" end
  if job.runs ~= "" then
    for _, run in ipairs(active_runs(job)) do
      if is_running(run) then return "running" end
    end
    return "waiting"
  end
  if has(job, JOB_MANUAL) then return "manual" end
  return job.fire_ms < now - OVERDUE_AFTER_MS and "overdue" or "scheduled"
end

-- The ids that may be on the page, and the last id looked at if there may be more.
local function search(listing, after, limit, state, text)
  local span = state ~= "" and 1000 or text ~= "" and 10000 or limit + 1
  local ids = call("ZRANGEBYLEX", key[listing], after == "" and "-" or "(" .. after, "+", "LIMIT", 0, int(span))
  local last = #ids == span and ids[span]
  if text ~= "" then
    local matching = {}
    for _, id in ipairs(ids) do
      if id:lower():find(text, 1, true) then matching[#matching + 1] = id end
      if #matching > limit and state == "" then break end
    end
    ids = matching
  end
  return ids, last
end

local ids, go_on_after, limit, state
if ARGV[2] == "ids" then
  ids, limit, state = arguments_from(3), math.huge, ""
else
  limit, state = tonumber(ARGV[5]), ARGV[6]
  ids, go_on_after = search(ARGV[3], ARGV[4], limit, state, ARGV[7]:lower())
end
load_jobs(ids)

local function history(id)
  local found = rows ~= 0 and redis.pcall("LRANGE", key["history:"] .. id, "0", int(rows < 0 and -1 or rows - 1))
  if not found or found.err then found = {} end
  if rows < 0 then found[#found + 1] = call("HGET", key.last_failure, id) or nil end
  return found
end

local chosen, histories, size = {}, {}, 0
for index, id in ipairs(ids) do
  if state == "" or state_name(jobs[id]) == state then
    if #chosen == limit or size > BATCH_BYTES then
      go_on_after = ids[index - 1]
      break
    end
    chosen[#chosen + 1], histories[id] = id, history(id)
    -- An active run takes as long to read as a few kilobytes do.
    size = size + (jobs[id] and jobs[id].size + 50 * #jobs[id].runs or 0)
    for _, row in ipairs(histories[id]) do size = size + #row end
  end
end

local found = {}
for index, spec in ipairs(call_for("HMGET", key.spec, chosen)) do
  local id = chosen[index]
  local job, active = jobs[id], {}
  if job or spec then
    local name = state_name(job)
    for _, run in ipairs(job and job.runs ~= "" and active_runs(job) or active) do
      active[#active + 1] = run.id
      active[#active + 1] = encode_run(run)
    end
    if job then gates_of(job, job) end
    local reason = name == "broken" and call("HGET", key.broken, id)
    found[#found + 1] = { id, name, spec, job and job.record, reason, histories[id], active }
  end
end

local switches = {}
for name, gate in pairs(gates) do
  if gate.paused_until > now then switches[#switches + 1] = { name, gate.paused_until, gate.flags } end
end
return { go_on_after or false, switches, found }
