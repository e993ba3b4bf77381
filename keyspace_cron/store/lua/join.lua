-- Start a node's session.
-- ARGV: session, name, lease (ms), manifest or "", JSON report, the epoch that the node knew or "",
--       "1" if Redis was out of its reach a moment ago, when it first reached Redis (µs)
-- Returns the epoch. Another than the node knew means that Redis lost its data.
local session, name, known_epoch = ARGV[1], ARGV[2], ARGV[6]
write_even_if_full()
local epoch = ensure_epoch()
if known_epoch ~= "" and known_epoch ~= epoch then hset(key.meta, "emptied_ms", int(now)) end

save_node({
  session = session, name = name, manifest = ARGV[4], lease_ms = tonumber(ARGV[3]), fence = 0,
  started_us = tonumber(ARGV[8]), beat_ms = now, steady_ms = ARGV[7] == "1" and now or 0,
  flags = call("ZSCORE", key.paused_nodes, name) and NODE_PAUSED or 0,
})
hset(key.node_reports, session, ARGV[5])
return epoch
