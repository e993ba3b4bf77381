-- Renew a node's lease, and tell it what needs doing.
-- ARGV: session, JSON report, the budget for details in bytes or ""
-- Returns a number that changes when the node has to declare its jobs again, the sessions found dead, whether there is
-- tidying to do, the runs to cancel, when the next review is due, whether it stands by, whether it is idle, and the gauges.
--
-- Hundreds of agents must not all wake for each fire, nor each look at all the others. So only two are on duty,
-- and the rest stand by: they look for their own work when they are told of it, and when they sweep.
local gates = require("gates")
local nodes = require("nodes")
local reviews = require("reviews")

local ON_DUTY, DUTY_MS = 2, 3000
local node, report = nodes.load_caller(ARGV[1]), ARGV[2]
if not node then return nodes.LEASE_GONE end
write_even_if_full()

local stands_by = false
if node.agent ~= "" then
  call("ZREMRANGEBYSCORE", key.agents_on_duty, "-inf", int(now))
  local is_wanted = call("ZSCORE", key.agents_on_duty, node.id) or call("ZCARD", key.agents_on_duty) < ON_DUTY
  stands_by = not is_wanted
  -- A paused one keeps watch while there is room, but leaves its place to any other.
  zadd(key.agents_on_duty, node.id, not stands_by and not has(node, NodeFlag.PAUSED) and now + DUTY_MS)
elseif node.manifest ~= "" then
  zadd(key.manifest_leases, node.manifest, now + node.lease_ms)
end

-- A gap between beats counts as an outage if it is longer than usual and could have cost any node its lease.
local all, shortest_ms = stands_by and {} or nodes.load_all(), node.lease_ms
for _, other in ipairs(all) do shortest_ms = math.min(shortest_ms, other.lease_ms) end
if now - node.beat_ms > math.max(shortest_ms / 2, math.min(node.lease_ms / 2, 1500)) then node.steady_ms = now end
-- While its lease was out, other nodes may have retired or overruled its jobs.
local must_declare = not nodes.is_live(node)
node.beat_ms = now
nodes.save(node)
hset(key.node_reports, node.id, report)
if ARGV[3] ~= "" then hset(key.meta, "max_details", ARGV[3]) end
if has(node, NodeFlag.PAUSED) then zadd(key.paused_nodes, node.name, now) end
flush()

local dead, live = {}, stands_by and call("HLEN", key.nodes) or 0
for _, stored in ipairs(all) do
  local other = stored.id == node.id and node or stored
  if nodes.is_dead(other, node.steady_ms) then dead[#dead + 1] = other.id end
  if nodes.is_live(other) then live = live + 1 end
end

local overruled, newer = key["overruled:" .. node.manifest], {}
for _, manifest in ipairs(exists(overruled) and nodes.live_manifests() or {}) do
  if manifest == node.manifest then break end
  newer[manifest] = true
end
for _, winner in ipairs(call("ZRANGE", overruled, 0, -1)) do
  if not newer[winner] then
    must_declare = true
    zadd(overruled, winner, false)
  end
end
local declaration = call("ZSCORE", key.manifests, node.manifest) or ""
if node.manifest ~= "" and (must_declare or declaration == "") then
  declaration = int(now_us)
  zadd(key.manifests, node.manifest, now_us)
end

local untidy = not stands_by and nodes.abandoned_manifest()
for _, name in ipairs({ "expiry", "expiry_succeeded", "damaged_runs", "undelivered_until" }) do
  untidy = untidy or not stands_by and head(key[name]) <= now
end

local oldest_wait_ms, review_ms = gates.oldest_wait_ms(), stands_by and NEVER or reviews.next_ms()
if not stands_by and (oldest_wait_ms > 0 or not nodes.any_works()) and not reviews.is_armed("patrol", "") then
  zadd(key.reviews, "patrol:", now)
  review_ms = now
end

-- An idle node does not sweep, and has its next heartbeat later. A test may move its clock at any time.
local function is_idle()
  local next_ms = math.min(review_ms, (head(key.due)), (head(key.queues)), (head(key.reopen)))
  for _, other in ipairs(all) do next_ms = math.min(next_ms, other.beat_ms + other.lease_ms) end
  return next_ms > now + SOON_MS and not (frozen_us or shift_us)
    and call("EXISTS", key[node.place], key.left, key.untimed) == 0
end

return {
  tonumber(declaration) or 0, dead, untidy and 1 or 0, call("ZINTER", 2, key.cancels, key[node.place]), review_ms,
  stands_by and 1 or 0, is_idle() and 1 or 0,
  call("ZCARD", key.index), call("ZCARD", key.failing), live, oldest_wait_ms,
  call("ZCARD", key.retrying), call("HLEN", key.undelivered), call("ZCARD", key.awaiting),
  not stands_by and #nodes.absent_agents(all),
}
