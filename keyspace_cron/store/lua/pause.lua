-- Pause or resume a job, a group or a host: one write, however many jobs it covers.
-- ARGV: "job", "group" or "host"; its name; until when (ms), or 0 to resume; "1" to hold fires
-- Returns 1, or 0 if there is no such thing.
local kind, name = ARGV[1], ARGV[2]
local gate = load_gate(kind .. ":" .. name)
local job = kind == "job" and load_job(name)
if not (job or (kind ~= "job" and gate.exists)) then return 0 end
write_even_if_full()

pause_gate(gate, tonumber(ARGV[3]), ARGV[4] == "1")
if job and gate.paused_until > now then
  set_flag(job, JOB_GATED, true)
  save_job(job)
end
return 1
