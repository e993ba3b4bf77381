-- Stop the nodes of one name from starting runs, or let them again. The pause outlives a restart.
-- ARGV: name, "pause" or "resume"
-- Returns "done", or "absent" if there is no such node.
local nodes = require("nodes")

local name, paused = ARGV[1], ARGV[2] == "pause"
write_even_if_full()

local found = call("ZSCORE", key.paused_nodes, name)
for _, node in ipairs(nodes.load_all()) do
  if node.name == name then
    found = true
    set_flag(node, NodeFlag.PAUSED, paused)
    nodes.save(node)
  end
end
if not found then return "absent" end
zadd(key.paused_nodes, name, paused and now)
if not paused then wake.due_ms, wake.take_ms = 0, 0 end
return "done"
