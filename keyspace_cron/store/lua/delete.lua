-- Delete jobs with their next fires, waiting runs and history.
-- ARGV: the digest that the spec must have or "", the gate name that the job must belong to or "", then ids
-- Returns a letter for each job that it got to:
-- (d)eleted, (a)bsent, (D)eclared by a node, (M)odified since it was read.
local expected, within, ids = ARGV[1], ARGV[2], arguments_from(3)
write_even_if_full()
load_jobs(ids)

local function judge(id, job)
  if not job then return (unreadable[id] or call("HEXISTS", key.spec, id) == 1) and "d" or "a" end
  if within ~= "" and within ~= "group:" .. job.group and within ~= "host:" .. job.host then return "a" end
  if has(job, JOB_DECLARED) and not has(job, JOB_RETIRED) then return "D" end
  if expected ~= "" and redis.sha1hex(call("HGET", key.spec, id) or "") ~= expected then return "M" end
  return "d"
end

local letters, run_bytes = {}, 0
for index, id in ipairs(ids) do
  if run_bytes > 15000 then break end -- about 500 active runs
  run_bytes = run_bytes + (jobs[id] and #jobs[id].runs or 0)
  letters[index] = judge(id, jobs[id])
  if letters[index] == "d" then remove_job(id) end
  if letters[index] == "a" and within ~= "" then zadd(key["index:" .. within], id, false) end
end
return table.concat(letters)
