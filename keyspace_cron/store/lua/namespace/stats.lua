-- Read the namespace's totals. It writes nothing.
-- Returns {name, number, ...}, {counter, value, ...}, {id, why it is set aside, ...}, and for each queue
-- {target, ready runs, all runs, when the first is ready (ms), 0 if it needs a feature that no node knows or 1}.
local gates = require("gates")
local nodes = require("nodes")
local runs = require("runs")

local all_nodes, running = nodes.load_all(), 0
for _, node in ipairs(all_nodes) do running = running + call("ZCARD", key[node.place]) end

local function any_node_knows(feature)
  for _, node in ipairs(all_nodes) do
    if nodes.may_start(node) and nodes.knows(node, feature) then return true end
  end
end

local queues, scored = {}, call("ZRANGE", key.queues, 0, 199, "WITHSCORES")
for index = 1, #scored, 2 do
  local queue, target, feature = key["queue:" .. scored[index]], runs.parse_queue(scored[index])
  queues[#queues + 1] = {
    target, call("ZCOUNT", queue, "-inf", int(now)), call("ZCARD", queue), tonumber(scored[index + 1]),
    (not feature or any_node_knows(feature)) and 1 or 0,
  }
end

local overdue = call("ZCOUNT", key.due, "-inf", int(now - OVERDUE_AFTER_MS))
for _, feature in ipairs(call("ZRANGE", key.left, 0, 99)) do
  if not any_node_knows(feature) then overdue = overdue + call("ZCARD", key["left:" .. feature]) end
end

return {
  {
    "jobs", call("ZCARD", key.index), "failing", call("ZCARD", key.failing), "broken", call("HLEN", key.broken),
    "overdue", overdue, "declared", call("ZCARD", key.declared),
    "groups", call("ZCARD", key.groups), "hosts", call("ZCARD", key.hosts),
    "running", running, "waiting", call("HLEN", key.run_states) - running,
    "oldest_wait_ms", gates.oldest_wait_ms(), "emptied_ms", tonumber(call("HGET", key.meta, "emptied_ms")) or 0,
  },
  call("HGETALL", key.counters), call("HRANDFIELD", key.broken, 50, "WITHVALUES"), queues,
}
