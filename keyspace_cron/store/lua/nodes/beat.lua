-- Renew a node's lease, and tell it what needs doing.
-- ARGV: session, JSON report
-- Returns a text that changes when declared jobs need checking, the sessions found dead, whether there is
-- tidying to do, the runs to cancel, and the gauges: jobs, failing jobs, live nodes and the oldest wait (ms).
local gates = require("gates")
local nodes = require("nodes")

local node, report = nodes.load_caller(ARGV[1]), ARGV[2]
if not node then return nodes.LEASE_GONE end
write_even_if_full()

-- A gap between beats counts as an outage if it is longer than usual and could have cost any node its lease.
local all, shortest_ms = nodes.load_all(), node.lease_ms
for _, other in ipairs(all) do shortest_ms = math.min(shortest_ms, other.lease_ms) end
if now - node.beat_ms > math.max(shortest_ms / 2, math.min(node.lease_ms / 2, 1500)) then node.steady_ms = now end
node.beat_ms = now
nodes.save(node)
hset(key.node_reports, node.id, report)
if has(node, NodeFlag.PAUSED) then zadd(key.paused_nodes, node.name, now) end
flush()

local dead, live = {}, 0
for _, stored in ipairs(all) do
  local other = stored.id == node.id and node or stored
  if nodes.is_dead(other, node.steady_ms) then dead[#dead + 1] = other.id end
  if nodes.is_live(other) then live = live + 1 end
end

local roster = table.concat(nodes.live_manifests(), " ") .. " " .. (call("HGET", key.counters, "roster_changes") or "")
local untidy = head(key.expiry) <= now or nodes.abandoned_manifest()
return {
  roster, dead, untidy and 1 or 0, call("ZINTER", 2, key.cancels, key[node.place]),
  call("ZCARD", key.index), call("ZCARD", key.failing), live, gates.oldest_wait_ms(),
}
