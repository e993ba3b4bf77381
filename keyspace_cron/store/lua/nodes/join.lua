-- Start a node's session.
-- ARGV: session, name, lease (ms), manifest or "", when it first reached Redis (µs), the epoch that it knew
--       or "", "outage" if Redis was out of its reach a moment ago or "", the features that its release knows,
--       and its JSON report
-- Returns the epoch. If that is not the one that the node knew, Redis has lost its data.
local NodeRecord = require("NodeRecord")
local nodes = require("nodes")

local session, name, lease_ms, manifest, started_us, known_epoch, outage, features, report = unpack(ARGV)
write_even_if_full()
local epoch = ensure_epoch()
if known_epoch ~= "" and known_epoch ~= epoch then hset(key.meta, "emptied_ms", int(now)) end

nodes.save(NodeRecord.new({
  id = session, name = name, manifest = manifest, lease_ms = tonumber(lease_ms),
  started_us = tonumber(started_us), beat_ms = now, steady_ms = outage == "outage" and now or 0,
  flags = call("ZSCORE", key.paused_nodes, name) and NodeFlag.PAUSED or 0,
}))
hset(key.node_features, session, features)
hset(key.node_reports, session, report)
return epoch
