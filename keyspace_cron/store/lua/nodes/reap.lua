-- Give a dead node's runs to the others, a batch at a time, and then forget the node.
-- A node leaves by reaping itself.
-- ARGV: the caller's session, and the dead node's
-- Returns "more" if it should be called again or else "done", and how many runs it dealt with.
local endings = require("endings")
local nodes = require("nodes")
local runs = require("runs")

local BATCH = 250
local caller, node = nodes.load(ARGV[1]), nodes.load(ARGV[2])
if not node then return { "done", 0 } end
if ARGV[1] ~= ARGV[2] and not (caller and nodes.is_dead(node, caller.steady_ms)) then return { "done", 0 } end
write_even_if_full()

local ids = call("ZRANGE", key[node.place], 0, BATCH - 1)
for _, run in ipairs(runs.load_all(ids, node.place)) do
  run.duration_ms = math.min(math.max(node.beat_ms - run.started_ms, 0), 2 ^ 32 - 1)
  endings.requeue(run, true, "node " .. node.name .. " was lost during the attempt")
end
if #ids == BATCH then
  set_flag(node, NodeFlag.DEAD, true)
  nodes.save(node)
  return { "more", #ids }
end
for _, name in ipairs({ "nodes", "node_reports", "node_features" }) do hset(key[name], node.id, false) end
wake.beat = node.manifest ~= "" -- An older definition of its jobs may be the newest now.
return { "done", #ids }
