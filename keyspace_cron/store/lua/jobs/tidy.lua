-- Remove jobs whose time is up, and retire those that only departed nodes declared, a batch at a time.
-- Returns "more" if it should be called again, and otherwise "done".
local endings = require("endings")
local jobs = require("jobs")
local nodes = require("nodes")

local BATCH = 200
write_even_if_full()
call("ZREMRANGEBYSCORE", key.paused_nodes, "-inf", int(now - 30 * DAY_MS))

local expired = members_until(key.expiry, now, BATCH)
jobs.load_all(expired)
for _, id in ipairs(expired) do
  local job = jobs.loaded[id]
  if job and (has(job, JobFlag.RETIRED) or jobs.is_finished(job)) then
    endings.remove_job(id)
  else
    zadd(key.expiry, id, false)
  end
end
if expired[1] then return "more" end

local manifest = nodes.abandoned_manifest()
if not manifest then return "done" end
local names = call("HRANDFIELD", key["manifest:" .. manifest], int(BATCH))
for _, name in ipairs(names) do
  hset(key["manifest:" .. manifest], name, false)
  local job = name:find("^job:") and jobs.load(name:sub(#"job:" + 1))
  if job and jobs.is_declared(job) and not nodes.any_declares(name) then jobs.retire(job) end
end
if #names < BATCH then zadd(key.manifests, manifest, false) end
-- A node that was only silent must declare its manifest again when it returns.
count("roster_changes", 1)
return "more"
