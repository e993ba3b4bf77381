-- Renew a node's lease, and tell it what needs doing.
-- ARGV: session, JSON report
-- Returns: a text that changes when declared jobs need checking, the sessions found dead, whether there is
--          tidying to do, the runs to cancel, and the gauges: jobs, failing jobs, live nodes, oldest wait (ms)
local node = load_caller(ARGV[1])
if not node then return GONE end
write_even_if_full()

-- A gap counts as an outage if it is longer than this node's own rhythm, and could have cost anyone a lease.
local nodes, shortest_ms = load_nodes(), node.lease_ms
for _, other in ipairs(nodes) do shortest_ms = math.min(shortest_ms, other.lease_ms) end
if now - node.beat_ms > math.max(shortest_ms / 2, math.min(node.lease_ms / 2, 1500)) then node.steady_ms = now end
node.beat_ms = now
save_node(node)
hset(key.node_reports, node.session, ARGV[2])
if has(node, NODE_PAUSED) then zadd(key.paused_nodes, node.name, now) end
write_gathered()

local dead, live = {}, 0
for _, other in ipairs(nodes) do
  if other.session == node.session then other = node end
  if is_dead(other, node.steady_ms) then dead[#dead + 1] = other.session end
  if is_live(other) then live = live + 1 end
end

local roster = table.concat(live_manifests(), " ") .. " " .. (call("HGET", key.counters, "roster_changes") or "")
local untidy = head(key.expiry) <= now or abandoned_manifest()
return {
  roster, dead, untidy and 1 or 0, call("ZINTER", 2, key.cancels, key[node.place]),
  call("ZCARD", key.index), call("ZCARD", key.failing), live, oldest_wait_ms(),
}
