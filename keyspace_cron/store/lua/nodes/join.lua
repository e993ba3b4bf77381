-- Start a node's session.
-- ARGV: session, name, lease (ms), manifest or "", when it first reached Redis (µs), the epoch that it knew
--       or "", "outage" if Redis was out of its reach a moment ago or "", its JSON report, a random key, the host
--       whose agent it is and that host's tag or two empty texts, then its features
-- Returns the epoch, and the namespace's key for callback tokens. If the epoch is not the one that the node knew,
-- Redis has lost its data.
local NodeRecord = require("NodeRecord")
local nodes = require("nodes")

local RECENT_MS = 2500 -- A node that can reach Redis sends a heartbeat at least every two seconds.
local session, name, lease_ms, manifest, started_us, known_epoch, outage, report = unpack(ARGV, 1, 8)
local new_key, host, tag = unpack(ARGV, 9, 11)
write_even_if_full()
local epoch = ensure_epoch()
if known_epoch ~= "" and known_epoch ~= epoch then hset(key.meta, "emptied_ms", int(now)) end

-- A new node cannot know whether an outage has just ended, so it goes by the nodes that are in touch. If none
-- is, each silent one gets a lease from now to come back. It gets that only once, or a node that keeps crashing
-- soon after its start would never take over the runs of its predecessors.
local others, steady_ms = nodes.load_all(), nil
for _, other in ipairs(others) do
  if other.beat_ms > now - math.min(RECENT_MS, other.lease_ms / 2) then
    steady_ms = math.max(steady_ms or 0, other.steady_ms)
  end
end
for _, other in ipairs(steady_ms and {} or others) do
  if other.steady_ms <= other.beat_ms then
    other.steady_ms = now
    nodes.save(other)
  end
end

nodes.save(NodeRecord.new({
  id = session, name = name, manifest = manifest, agent = tag, lease_ms = tonumber(lease_ms),
  started_us = tonumber(started_us), beat_ms = now, steady_ms = outage == "outage" and now or steady_ms or 0,
  flags = call("ZSCORE", key.paused_nodes, name) and NodeFlag.PAUSED or 0,
}))
for index = 12, #ARGV do zadd(key["features:" .. session], ARGV[index], 0) end
if manifest ~= "" and (tonumber(call("ZSCORE", key.manifests, manifest)) or nodes.WITHDRAWN) == nodes.WITHDRAWN then
  zadd(key.manifests, manifest, now_us)
end
hset(key.node_reports, session, report)
if host ~= "" and tonumber(started_us) >= (select(2, nodes.standing_manifest(host)) or 0) then
  hset(key.agents, host, started_us .. " " .. manifest)
end
local callback_key = call("HGET", key.meta, "callback_key") or new_key
hset(key.meta, "callback_key", callback_key)
return { epoch, callback_key }
