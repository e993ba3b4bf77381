-- Read groups or hosts, up to a batch's worth of bytes. Writes nothing.
-- ARGV: "group" or "host", then names
-- Returns for each name in turn: {definition or false, GATE record, jobs, failing jobs, runs parked, fires held}
local found, size = {}, 0
for index = 2, #ARGV do
  local name = ARGV[1] .. ":" .. ARGV[index]
  local definition = call("HGET", key.definitions, name)
  local parked = call("ZCARD", key["parked:" .. name])
  if ARGV[1] == "group" then parked = parked + call("ZCARD", key["parked:limit:" .. ARGV[index]]) end
  found[index - 1] = {
    definition, call("HGET", key.gates, name), call("ZCARD", key["index:" .. name]),
    call("ZCARD", key["failing:" .. name]), parked, call("ZCARD", key["held:" .. name]),
  }
  size = size + (definition and #definition or 0)
  if size > BATCH_BYTES then break end
end
return found
