-- Read the ids of the jobs that fire next and are not paused, from a stretch of `due`. It writes nothing.
-- ARGV: the position in `due` to start at, and how many ids are wanted
-- Returns the position to go on from or false, and the ids.
local gates = require("gates")
local jobs = require("jobs")

local first, wanted = tonumber(ARGV[1]), tonumber(ARGV[2])
local span = first == 0 and math.min(wanted + 50, 1000) or 1000
local ids, found = call("ZRANGE", key.due, int(first), int(first + span - 1)), {}
jobs.load_all(ids)
for _, id in ipairs(ids) do
  local job = jobs.loaded[id]
  if #found < wanted and job and job.fire_ms ~= NEVER and not gates.first_closed(job, job) then found[#found + 1] = id end
end
return { #ids == span and first + span, found }
