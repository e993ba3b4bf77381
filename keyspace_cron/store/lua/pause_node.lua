-- Stop the nodes of one name from starting runs, or let them again. The pause outlives a restart.
-- ARGV: name, "1" to pause or "0" to resume
-- Returns 1, or 0 if there is no such node.
local name, paused = ARGV[1], ARGV[2] == "1"
write_even_if_full()

local found = call("ZSCORE", key.paused_nodes, name)
for _, node in ipairs(load_nodes()) do
  if node.name == name then
    found = true
    set_flag(node, NODE_PAUSED, paused)
    save_node(node)
  end
end
if not found then return 0 end
zadd(key.paused_nodes, name, paused and now)
if not paused then news.due_ms, news.take_ms = 0, 0 end
return 1
