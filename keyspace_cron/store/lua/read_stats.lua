-- Read the namespace's totals. Writes nothing.
-- Returns {name, number, ...}, {counter, value, ...}, {{target, ready runs, all runs, first ready (ms)}, ...}
--         and {id, why it is set aside, ...}
local running = 0
for _, node in ipairs(load_nodes()) do running = running + call("ZCARD", key[node.place]) end

local queues, targets = {}, call("ZRANGE", key.queues, 0, 199, "WITHSCORES")
for index = 1, #targets, 2 do
  local name = key["queue:" .. targets[index]]
  queues[#queues + 1] = {
    targets[index], call("ZCOUNT", name, "-inf", int(now)), call("ZCARD", name), tonumber(targets[index + 1]),
  }
end

return {
  {
    "jobs", call("ZCARD", key.index), "failing", call("ZCARD", key.failing), "broken", call("HLEN", key.broken),
    "overdue", call("ZCOUNT", key.due, "-inf", int(now - OVERDUE_AFTER_MS)), "declared", call("ZCARD", key.declared),
    "groups", call("ZCARD", key.groups), "hosts", call("ZCARD", key.hosts),
    "running", running, "waiting", call("HLEN", key.runs) - running, "oldest_wait_ms", oldest_wait_ms(),
    "emptied_ms", tonumber(call("HGET", key.meta, "emptied_ms")) or 0,
  },
  call("HGETALL", key.counters), queues, call("HRANDFIELD", key.broken, 50, "WITHVALUES"),
}
