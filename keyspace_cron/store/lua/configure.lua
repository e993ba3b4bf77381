-- Store a group or a host. Its jobs are not touched: each fire reads the definition when it is claimed.
-- ARGV: "group" or "host", name, JSON definition, concurrency or 0, ms between starts or 0,
--       a host's switch ("on", "off" or ""), mode ("write", "create" or "restore"), manifest or "",
--       the digest that the stored definition must have or ""
-- Returns (c)reated, (e)dited, (u)nchanged, (X) exists and differs, or (M)odified since it was read.
local kind, name, definition, switch, mode, manifest, expected =
  ARGV[1], ARGV[2], ARGV[3], ARGV[6], ARGV[7], ARGV[8], ARGV[9]
local gate = load_gate(kind .. ":" .. name)
local old = call("HGET", key.definitions, gate.name)
if expected ~= "" and (not old or redis.sha1hex(old) ~= expected) then return "M" end
if mode == "create" and old and old ~= definition then return "X" end

if manifest == "" then write_unless_full() else write_even_if_full() end
ensure_epoch()
if manifest ~= "" then
  declare(manifest, gate.name, definition)
  if gate.exists and is_declared(gate.name, manifest) then return "u" end
  -- A restart must not undo what an operator switched, so a file acts only when its own value changes.
  local off = switch == "off"
  switch = off == has(gate, GATE_DECLARED_OFF) and "" or off and "off" or "on"
  set_flag(gate, GATE_DECLARED_OFF, off)
end

if mode == "restore" and old and is_declared(gate.name) then definition = old end
local verdict = not old and "c" or (old ~= definition or not gate.exists) and "e" or "u"
if verdict ~= "u" then
  local interval_ms = tonumber(ARGV[5])
  gate.next_start_ms = math.min(gate.next_start_ms, now + interval_ms)
  gate.edited = call("HINCRBY", key.meta, "edits", 1)
  gate.concurrency, gate.interval_ms = tonumber(ARGV[4]), interval_ms
  hset(key.definitions, gate.name, definition)
  zadd(key[kind .. "s"], name, 0)
  if kind == "group" and old then reopen_at("limit:" .. name, now) end
end
if switch ~= "" and (switch == "off") ~= (gate.paused_until > now) then
  pause_gate(gate, switch == "off" and NEVER or 0, false)
  if verdict == "u" then verdict = "e" end
end
save_gate(gate)
return verdict
