-- Remove a group or a host that no job uses.
-- ARGV: "group" or "host", name, the digest that its definition must have or ""
-- Returns (d)eleted, (a)bsent, (U)sed by jobs, (D)eclared by a node, or (M)odified since it was read.
local kind, name, expected = ARGV[1], ARGV[2], ARGV[3]
local gate_name = kind .. ":" .. name
local definition = call("HGET", key.definitions, gate_name)
if not definition then return "a" end
if expected ~= "" and redis.sha1hex(definition) ~= expected then return "M" end
if is_declared(gate_name) then return "D" end
if call("EXISTS", key["index:" .. gate_name]) == 1 then return "U" end
write_even_if_full()

hset(key.definitions, gate_name, false)
hset(key.gates, gate_name, false)
zadd(key[kind .. "s"], name, false)
-- Runs of jobs that have since moved elsewhere may still be parked here.
reopen_at(gate_name, now)
if kind == "group" then reopen_at("limit:" .. name, now) end
return "d"
