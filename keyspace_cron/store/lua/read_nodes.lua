-- Read the nodes, newest first. Writes nothing.
-- Returns for each: {NODE record, JSON report, how many runs it holds}
local found = {}
for index, node in ipairs(load_nodes()) do
  found[index] = {
    node.record, call("HGET", key.node_reports, node.session) or "{}",
    call("ZCARD", key[node.place]),
  }
end
return found
