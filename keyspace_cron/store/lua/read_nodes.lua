-- Read the nodes, newest first. Writes nothing.
-- Returns for each: {NODE record, JSON report, how many runs it holds, whether it is live}
local found = {}
for index, node in ipairs(load_nodes()) do
  found[index] = {
    node.record, call("HGET", key.node_reports, node.session) or "{}",
    call("ZCARD", key[node.place]), is_live(node) and 1 or 0,
  }
end
return found
