-- Read groups or hosts, up to a batch's worth of bytes. It writes nothing.
-- ARGV: "group" or "host", then the names
-- Returns for each name in turn {definition or false, GateRecord, jobs, failing jobs, parked runs, held fires}.
local GateRecord = require("GateRecord")
local gates = require("gates")

local kind, found, size = ARGV[1], {}, 0
for index = 2, #ARGV do
  local name = kind .. ":" .. ARGV[index]
  local definition = call("HGET", key.definitions, name)
  local parked = call("ZCARD", key["parked:" .. name])
  if kind == "group" then parked = parked + call("ZCARD", key["parked:limit:" .. ARGV[index]]) end
  found[index - 1] = {
    definition, GateRecord.encode(gates.load(name)), call("ZCARD", key["index:" .. name]),
    call("ZCARD", key["failing:" .. name]), parked, call("ZCARD", key["held:" .. name]),
  }
  size = size + (definition and #definition or 0)
  if size > BATCH_BYTES then break end
end
return found
