-- Give a dead node's runs to the others, a batch at a time, and then forget the node.
-- A node leaves by reaping itself, which is not a death.
-- ARGV: the caller's session, and the dead node's
-- Returns "more" if it should be called again or else "done", and how many runs it dealt with.
--
-- Any of the runs may have killed the node, so each becomes a suspect. Most deaths have other causes, so after
-- one they all start again at once. After a second, each is kept apart from other suspects for a while. A run
-- is blamed only for the death of a node on which it was the only suspect, or the only one being kept apart.
-- Even then it has the benefit of the doubt if another job's run there could as well be a killer. That ends after
-- some deaths, or a killer could hide for ever beside a job that always has a run.
local details = require("details")
local endings = require("endings")
local nodes = require("nodes")
local runs = require("runs")

local BATCH, DOUBTFUL_DEATHS = 250, 5
local caller, node, has_died = nodes.load(ARGV[1]), nodes.load(ARGV[2]), ARGV[1] ~= ARGV[2]
if not node then return { "done", 0 } end
if has_died and not (caller and nodes.is_dead(node, caller.steady_ms)) then return { "done", 0 } end
details.look_for_room()
write_even_if_full()

local function find_culprit()
  local name = key["suspects:" .. node.id]
  local suspects = call("ZRANGEBYSCORE", name, "(0", "+inf", "LIMIT", 0, 2)
  if not suspects[1] then suspects = call("ZRANGE", name, 0, 1) end
  return #suspects == 1 and suspects[1]
end

local function could_be_a_killer(run)
  local job = runs.job_of(run)
  return run.cause ~= "notice" and (run.recoveries > 0 or not job or job.run_count <= 1 or has(job, JobFlag.FAILING))
end

local function is_in_doubt(suspect, others)
  for _, other in ipairs(suspect.recoveries < DOUBTFUL_DEATHS and others or {}) do
    if other.job_id ~= suspect.job_id and could_be_a_killer(other) then return true end
  end
end

-- If an older agent of the same host is still live, as after a deploy that was rolled back, its jobs stand again.
local function hand_back_host()
  local standing = call("HGETALL", key.agents)
  for _, other in ipairs(nodes.load_all()) do
    if other.agent == node.agent and other.id ~= node.id and nodes.is_live(other) then
      for index = 2, #standing, 2 do
        if standing[index] == int(node.started_us) .. " " .. node.manifest then
          hset(key.agents, standing[index - 1], int(other.started_us) .. " " .. other.manifest)
        end
      end
      return
    end
  end
end

-- The jobs of a manifest that was withdrawn are retired quietly. An agent's absence is reported in its own way.
local function withdraw_manifest()
  for _, other in ipairs(nodes.load_all()) do
    if other.manifest == node.manifest and other.id ~= node.id then return end
  end
  zadd(key.manifests, node.manifest, nodes.WITHDRAWN)
end

local ids = call("ZRANGE", key[node.place], 0, BATCH - 1)
local is_last_batch = #ids < BATCH
-- Later batches have lost some of the suspects, so only the first can tell.
local culprit = has_died and not has(node, NodeFlag.DEAD) and find_culprit()
if culprit then table.insert(ids, 1, culprit) end
local lost, total = runs.load_all(ids, node.place), 0
if culprit and runs.loaded[culprit] and is_in_doubt(runs.loaded[culprit], lost) then culprit = nil end
for _, run in ipairs(lost) do
  if run.place == node.place then
    total, run.duration_ms = total + 1, math.min(math.max(node.beat_ms - run.started_ms, 0), 2 ^ 32 - 1)
    if has_died then run.recoveries = math.min(run.recoveries + 1, 255) end
    if run.recoveries >= 2 then set_flag(run, RunFlag.APART, true) end
    if run.id == culprit and has(run, RunFlag.RECOVER) then run.blames = run.blames + 1 end
    endings.requeue(run, "node " .. node.name .. " was lost during the attempt")
  end
end
if not is_last_batch then
  set_flag(node, NodeFlag.DEAD, true)
  nodes.save(node)
  return { "more", total }
end
if node.agent ~= "" then hand_back_host() end
if node.manifest ~= "" and (node.agent ~= "" or not has_died) then withdraw_manifest() end
hset(key.nodes, node.id, false)
hset(key.node_reports, node.id, false)
zadd(key.manifest_leases, node.manifest, false)
zadd(key.agents_on_duty, node.id, false)
call("UNLINK", key["features:" .. node.id], key["suspects:" .. node.id])
wake.beat = node.manifest ~= "" or node.agent ~= "" -- An older definition of its jobs may be the newest now, or a duty free.
return { "done", total }
