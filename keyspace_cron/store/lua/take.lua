-- Let through what opened gates had stopped, then start the waiting runs that this node has room for.
-- ARGV: session, fence, room in all, room for a webhook origin not listed, JSON {target: room}
-- Returns: when to take again, the targets left waiting for room ("" for any), and {id, record, call, ...}
local BUDGET = 250 -- runs and jobs moved by each half
local node = load_caller(ARGV[1])
if not node then return GONE end
if node.fence ~= tonumber(ARGV[2]) or not may_start(node) then
  return { has(node, NODE_PAUSED) and NEVER or now + 100, {}, {} }
end
local room_left, origin_room, rooms = tonumber(ARGV[3]), tonumber(ARGV[4]), cjson.decode(ARGV[5])
write_even_if_full()

local budget = BUDGET

-- Returns whether any run is left. Those released ask their gates again when they are taken.
local function unpark(name, most)
  local place = "parked:" .. name
  local ids = call("ZRANGE", key[place], 0, int(most))
  local more = table.remove(ids, most + 1)
  for _, run in ipairs(load_runs(ids, place)) do enqueue(run) end
  budget = budget - #ids
  return more
end

local function reopen_limit(name)
  local gate = load_gate("group:" .. name:sub(#"limit:" + 1))
  local free = math.min(capacity(gate), budget)
  if not unpark(name, free) then return NEVER end
  -- Soon, in case no node can start those just released: they must not block the rest of the group.
  if free > 0 then return now + math.ceil(math.min(10, gate.interval_ms > 0 and gate.interval_ms or 10)) end
  -- A full group is reopened by the run that ends.
  return gate.next_start_ms > now and math.ceil(gate.next_start_ms) or now + 60000
end

local function reopen_pause(name)
  local gate = load_gate(name)
  if gate.paused_until > now then return gate.paused_until end
  local ids = call("ZRANGE", key["held:" .. name], 0, int(budget - 1))
  load_jobs(ids)
  for _, id in ipairs(ids) do
    zadd(key["held:" .. name], id, false)
    if jobs[id] then rearm(jobs[id]) end
  end
  budget = budget - #ids
  return (budget == 0 or unpark(name, budget)) and now or NEVER
end

local opened = members_until(key.reopen, now, BUDGET)
for _, name in ipairs(opened) do
  if budget <= 0 then break end
  local again_ms = name:find("^limit:") and reopen_limit(name) or reopen_pause(name)
  zadd(key.reopen, name, again_ms < NEVER and again_ms)
  budget = budget - 1
end
if opened[1] then flush() end

local started, size = {}, 0

local function take(run)
  local job = job_of(run)
  if job and not has(run, RUN_TRIGGERED + RUN_NOTICE) then
    if has(job, JOB_RETIRED) then return park(run, "job:" .. job.id, NEVER) end
    local gate = closed_gate(job, run)
    if gate then return park(run, gate.name, gate.paused_until) end
  end
  if run.group ~= "" and capacity(load_gate("group:" .. run.group)) == 0 then
    return park(run, "limit:" .. run.group, now)
  end
  start(run, node)
  started[#started + 1], size = run, size + run.size
  room_left, rooms[run.target] = room_left - 1, rooms[run.target] - 1
end

-- Visit the targets that this node can call, longest wait first, until `visit` returns something.
local function each_target(visit)
  for first = 0, 2000, 100 do
    local page = call("ZRANGE", key.queues, int(first), int(first + 99), "WITHSCORES")
    for index = 1, #page, 2 do
      local target = page[index]
      if not rooms[target] and target:find("^http") then rooms[target] = origin_room end
      local answer = rooms[target] and visit(target, tonumber(page[index + 1]))
      if answer then return answer end
    end
    if #page < 200 then break end
  end
end

budget = BUDGET
each_target(function(target, first_ms)
  if first_ms > now or budget <= 0 or room_left <= 0 or size > BATCH_BYTES then return true end
  local most, place = math.min(rooms[target], room_left, budget), "queue:" .. target
  if most <= 0 then return end
  local ids = members_until(key[place], now, most)
  touched_queues[target], budget = true, budget - math.max(#ids, 1)
  for _, run in ipairs(load_runs(ids, place)) do
    if size <= BATCH_BYTES then take(run) end
  end
end)
flush()

local starved = {}
local again_ms = each_target(function(target, first_ms)
  if first_ms > now or (rooms[target] > 0 and room_left > 0) then return first_ms end
  starved[#starved + 1] = room_left > 0 and target or ""
  if room_left <= 0 then return NEVER end
end)
return { math.min(again_ms or NEVER, (head(key.reopen))), starved, with_calls(started) }
