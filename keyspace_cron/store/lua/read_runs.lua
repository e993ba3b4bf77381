-- Read active runs, running ones first, and the latest failure of the jobs that failed last. Writes nothing.
-- ARGV: how many of each, a node's name or "" for all runs
-- Returns {run id, record, ...} and {{job id, JOB record, row}, ...}
local limit, node_name = tonumber(ARGV[1]), ARGV[2]
local ids, seen = {}, {}
local function add(found)
  for _, id in ipairs(found) do
    if #ids < limit and not seen[id] then ids[#ids + 1], seen[id] = id, true end
  end
end

for _, node in ipairs(load_nodes()) do
  if #ids < limit and (node_name == "" or node.name == node_name) then
    add(call("ZRANGE", key[node.place], 0, int(limit - 1)))
  end
end
if node_name == "" then add(call("HRANDFIELD", key.runs, int(limit))) end
local active = {}
for index, run in ipairs(load_runs(ids)) do
  active[2 * index - 1], active[2 * index] = run.id, encode_run(run)
end

local failures = {}
for index, id in ipairs(node_name == "" and call("ZREVRANGE", key.failed, 0, int(limit - 1)) or {}) do
  failures[index] = { id, call("HGET", key.state, id), call("HGET", key.last_failure, id) }
end
return { active, failures }
