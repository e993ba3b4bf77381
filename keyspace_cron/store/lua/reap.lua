-- Give a dead node's runs to the others, a batch a call, then forget the node. A node leaves by reaping itself.
-- ARGV: the caller's session, the dead one's
-- Returns how many runs were handed on, and whether to call again.
local BATCH = 250
local judge, node = load_node(ARGV[1]), load_node(ARGV[2])
if not node then return { 0, 0 } end
if ARGV[1] ~= ARGV[2] and not (judge and is_dead(node, judge.steady_ms)) then return { 0, 0 } end
write_even_if_full()

local ids = call("ZRANGE", key[node.place], 0, BATCH - 1)
for _, run in ipairs(load_runs(ids, node.place)) do
  run.duration_ms = math.min(math.max(node.beat_ms - run.started_ms, 0), 2 ^ 32 - 1)
  hand_on(run, true, "node " .. node.name .. " was lost during the attempt")
end
if #ids == BATCH then
  set_flag(node, NODE_DEAD, true)
  save_node(node)
  return { #ids, 1 }
end
hset(key.nodes, node.session, false)
hset(key.node_reports, node.session, false)
news.beat = node.manifest ~= "" -- an older definition may be the newest now
return { #ids, 0 }
