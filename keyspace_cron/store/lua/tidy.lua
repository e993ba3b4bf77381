-- Remove jobs whose time is up, and retire those that only departed nodes declared. A batch a call.
-- Returns whether to call again.
local BATCH = 200
write_even_if_full()
call("ZREMRANGEBYSCORE", key.paused_nodes, "-inf", int(now - 30 * DAY_MS))

local expired = members_until(key.expiry, now, BATCH)
load_jobs(expired)
for _, id in ipairs(expired) do
  local job = jobs[id]
  if job and (has(job, JOB_RETIRED) or is_finished(job)) then remove_job(id) else zadd(key.expiry, id, false) end
end
if expired[1] then return 1 end

local manifest = abandoned_manifest()
if not manifest then return 0 end
local names = call("HRANDFIELD", key["manifest:" .. manifest], int(BATCH))
for _, name in ipairs(names) do
  hset(key["manifest:" .. manifest], name, false)
  local job = name:find("^job:") and load_job(name:sub(#"job:" + 1))
  if job and has(job, JOB_DECLARED) and not has(job, JOB_RETIRED) and not is_declared(name) then retire(job) end
end
if #names < BATCH then zadd(key.manifests, manifest, false) end
-- A node that was only silent must declare its manifest again when it returns.
count("roster_changes", 1)
return 1
