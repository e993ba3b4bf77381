-- Release what gates had stopped and no longer do, then start the waiting runs that this node has room for.
-- ARGV: session, fence, the room in all, JSON {target: room}, and JSON {scheme: room} for the targets that
--       any node can call and that are not listed
-- Returns when to take again, the targets whose runs wait only for room here ("" for any target), and the
-- runs that have started: {{id, RunRecord, ...}, {call, ...}}.
local gates = require("gates")
local jobs = require("jobs")
local nodes = require("nodes")
local runs = require("runs")

local BUDGET = 250 -- Each of the two halves moves at most this many runs and jobs.
local node, fence = nodes.load_caller(ARGV[1]), tonumber(ARGV[2])
if not node then return nodes.LEASE_GONE end
if node.fence ~= fence or not nodes.may_start(node) then
  return { nodes.ask_again_ms(node), {}, runs.with_calls({}) }
end
local room_left, rooms, scheme_rooms = tonumber(ARGV[3]), cjson.decode(ARGV[4]), cjson.decode(ARGV[5])
write_even_if_full()

local budget = BUDGET

-- Returns whether any run is still parked. Those released ask their gates again when they are taken.
local function unpark(name, most)
  local place = "parked:" .. name
  local ids = call("ZRANGE", key[place], 0, int(most))
  local more = table.remove(ids, most + 1)
  for _, run in ipairs(runs.load_all(ids, place)) do runs.enqueue(run) end
  budget = budget - #ids
  return more
end

-- This function and the next return when to look at the gate again.
local function reopen_limit(name)
  local group = name:sub(#"limit:" + 1)
  local gate, free = gates.load("group:" .. group), math.min(gates.allowance(group), budget)
  if not unpark(name, free) then return NEVER end
  -- Look again soon: if no node can start the runs just released, they must not block the rest of the group.
  if free > 0 then return now + math.ceil(math.min(10, gate.interval_ms > 0 and gate.interval_ms or 10)) end
  -- A group that is at its concurrency is reopened by the next of its runs to end.
  return gate.next_start_ms > now and math.ceil(gate.next_start_ms) or now + 60000
end

local function reopen_pause(name)
  local gate = gates.load(name)
  if gate.paused_until > now then return gate.paused_until end
  local ids = call("ZRANGE", key["held:" .. name], 0, int(budget - 1))
  jobs.load_all(ids)
  for _, id in ipairs(ids) do
    zadd(key["held:" .. name], id, false)
    if jobs.loaded[id] then jobs.rearm(jobs.loaded[id]) end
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
  local job = runs.job_of(run)
  if job and run.cause ~= "trigger" and run.cause ~= "notice" then -- Those two ignore pauses.
    if has(job, JobFlag.RETIRED) then return runs.park(run, "job:" .. job.id, NEVER) end
    local gate = gates.first_closed(job, run)
    if gate then return runs.park(run, gate.name, gate.paused_until) end
  end
  if run.group ~= "" and gates.allowance(run.group) == 0 then return runs.park(run, "limit:" .. run.group, now) end
  runs.start(run, node)
  started[#started + 1], size = run, size + run.size
  room_left, rooms[run.target] = room_left - 1, rooms[run.target] - 1
end

-- Visits the queues that this node can serve, longest wait first, until `visit` returns something.
local function each_queue(visit)
  for first = 0, 2000, 100 do
    local page = call("ZRANGE", key.queues, int(first), int(first + 99), "WITHSCORES")
    for index = 1, #page, 2 do
      local target, feature = runs.parse_queue(page[index])
      rooms[target] = rooms[target] or scheme_rooms[target:match("^[^:]*")]
      if rooms[target] and (not feature or nodes.knows(node, feature)) then
        local answer = visit(page[index], target, tonumber(page[index + 1]))
        if answer then return answer end
      end
    end
    if #page < 200 then break end
  end
end

budget = BUDGET
each_queue(function(queue, target, first_ms)
  if first_ms > now or budget <= 0 or room_left <= 0 or size > BATCH_BYTES then return true end
  local most, place = math.min(rooms[target], room_left, budget), "queue:" .. queue
  if most <= 0 then return end
  local ids = members_until(key[place], now, most)
  runs.queue_changed(queue)
  budget = budget - math.max(#ids, 1)
  for _, run in ipairs(runs.load_all(ids, place)) do
    if size <= BATCH_BYTES then take(run) end
  end
end)
flush()

local starved = {}
local again_ms = each_queue(function(_, target, first_ms)
  if first_ms > now or (rooms[target] > 0 and room_left > 0) then return first_ms end
  starved[#starved + 1] = room_left > 0 and target or ""
  if room_left <= 0 then return NEVER end
end)
return { math.min(again_ms or NEVER, (head(key.reopen))), starved, runs.with_calls(started) }
