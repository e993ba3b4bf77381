-- A gate is the switch of a job, a group or a host, named "job:<id>", "group:<name>" or "host:<name>".
-- A pause is one write to it: a fire asks its gates when it is committed, and a run when it is taken.
-- What a closed gate stops waits in "held:<gate>" (jobs) or "parked:<gate>" (runs), and `reopen` says
-- when to look at the gate again. A group's limits park runs the same way, under "limit:<name>".
local RATE_SLACK_MS = 10 -- a start this late keeps its place in the rhythm, so high rates are reached
local gates = {}

local function load_gate(name)
  local gate = gates[name]
  if not gate then
    local record = call("HGET", key.gates, name)
    gate = { name = name, exists = record and #record == struct.size(GATE) }
    gate.edited, gate.paused_since, gate.paused_until, gate.flags, gate.concurrency, gate.running,
      gate.interval_ms, gate.next_start_ms =
      unpack_record(GATE, gate.exists and record or string.rep("\0", struct.size(GATE)))
    gates[name] = gate
  end
  return gate
end

local function save_gate(gate)
  hset(key.gates, gate.name, pack(GATE, gate.edited, gate.paused_since, gate.paused_until, gate.flags,
    gate.concurrency, gate.running, gate.interval_ms, gate.next_start_ms))
end

local function reopen_at(name, at_ms)
  zadd(key.reopen, name, at_ms < NEVER and at_ms)
  announce_take(at_ms)
end

-- Resuming ends the pause now instead of erasing it, so a fire that fell inside is still known as paused.
local function pause_gate(gate, until_ms, hold)
  if until_ms > now then
    if gate.paused_until <= now then gate.paused_since = now end
    gate.paused_until = until_ms
    set_flag(gate, GATE_HOLD, hold)
  elseif gate.paused_until > now then
    gate.paused_until = now
  else
    return
  end
  save_gate(gate)
  reopen_at(gate.name, now)
end

local NO_GATES = {}

-- `member` says which group and host apply: the job itself, or one of its runs.
local function gates_of(job, member)
  local own = has(job, JOB_GATED)
  if not own and member.group == "" and member.host == "" then return NO_GATES end
  local found = {}
  if own then found[1] = load_gate("job:" .. job.id) end
  if member.group ~= "" then found[#found + 1] = load_gate("group:" .. member.group) end
  if member.host ~= "" then found[#found + 1] = load_gate("host:" .. member.host) end
  return found
end

local function closed_gate(job, member)
  for _, gate in ipairs(gates_of(job, member)) do
    if gate.paused_until > now then return gate end
  end
end

local function rhythm_ms(gate)
  return gate.next_start_ms >= now - RATE_SLACK_MS and gate.next_start_ms or now
end

-- How many more runs the group's limits let start at this instant.
local function capacity(gate)
  local free = gate.concurrency > 0 and gate.concurrency - gate.running or math.huge
  if gate.interval_ms > 0 then
    free = math.min(free, math.floor((now - rhythm_ms(gate)) / gate.interval_ms) + 1)
  end
  return math.max(free, 0)
end

local function charge_group(group)
  local gate = load_gate("group:" .. group)
  if not gate.exists then return end
  gate.running = gate.running + 1
  if gate.interval_ms > 0 then gate.next_start_ms = rhythm_ms(gate) + gate.interval_ms end
  save_gate(gate)
end

local function refund_group(group)
  local gate = load_gate("group:" .. group)
  if not gate.exists or gate.running == 0 then return end
  if gate.running == gate.concurrency then reopen_at("limit:" .. group, now) end
  gate.running = gate.running - 1
  save_gate(gate)
end

-- How long the run that has waited longest for a node or for its group's limits has been ready.
local function oldest_wait_ms()
  local oldest_ms = head(key.queues)
  for _, name in ipairs(call("ZRANGE", key.reopen, 0, 99)) do
    if name:find("^limit:") then oldest_ms = math.min(oldest_ms, (head(key["parked:" .. name]))) end
  end
  return math.max(now - oldest_ms, 0)
end
