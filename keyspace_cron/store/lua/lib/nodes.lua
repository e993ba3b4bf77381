-- Nodes, each under a session id that lasts as long as its lease, and the jobs that they declare.
local NodeRecord = require("NodeRecord")

local nodes = { LEASE_GONE = redis.error_reply("KCRON_GONE the lease is gone") }
nodes.WITHDRAWN = 0 -- This is the score of a manifest that is left over, though no node of it has died.

-- A node whose record cannot be read counts as dead, so that its runs go to the others.
local function decode(session, record)
  local readable, node = pcall(NodeRecord.decode, record, session)
  if not readable then node = NodeRecord.new({ id = session, name = session, flags = NodeFlag.DEAD }) end
  node.place = "running:" .. session
  return node
end

function nodes.save(node)
  hset(key.nodes, node.id, NodeRecord.encode(node))
end

function nodes.load(session)
  local record = call("HGET", key.nodes, session)
  return record and decode(session, record)
end

-- Returns the calling node, unless it was given up for dead.
function nodes.load_caller(session)
  local node = nodes.load(session)
  return node and not has(node, NodeFlag.DEAD) and node
end

-- Returns every node, newest first.
function nodes.load_all()
  local found, records = {}, call("HGETALL", key.nodes)
  for index = 1, #records, 2 do found[#found + 1] = decode(records[index], records[index + 1]) end
  table.sort(found, function(a, b) return a.started_us > b.started_us end)
  return found
end

function nodes.is_live(node)
  return not has(node, NodeFlag.DEAD) and node.beat_ms + node.lease_ms > now
end

function nodes.may_start(node)
  return nodes.is_live(node) and not has(node, NodeFlag.PAUSED)
end

-- When a node that may not start runs should ask again. One that is not paused is about to renew its lease.
function nodes.ask_again_ms(node)
  return has(node, NodeFlag.PAUSED) and NEVER or now + 100
end

-- A node's silence proves nothing while the observer could not reach Redis either, so it is counted only
-- from `steady_ms`, since when the observer has been connected. A node's own is later than its last beat if
-- `join` has given it time to come back.
function nodes.is_dead(node, steady_ms)
  return has(node, NodeFlag.DEAD) or math.max(node.beat_ms, node.steady_ms, steady_ms) + node.lease_ms <= now
end

-- Whether the node has a feature: one of its handlers, or a field or a choice that its release knows.
function nodes.knows(node, feature)
  return call("ZSCORE", key["features:" .. node.id], feature) ~= false
end

local all_nodes
function nodes.any_knows(feature)
  all_nodes = all_nodes or nodes.load_all()
  for _, node in ipairs(all_nodes) do
    if nodes.is_live(node) and nodes.knows(node, feature) then return true end
  end
  return false
end

-- Whether a node that starts runs has the feature, or without one, whether there is any such node.
-- Every node has "agent@<tag>" in effect, with an empty tag unless it is an agent.
local works = {}
function nodes.any_works(feature)
  if works[feature or ""] == nil then
    all_nodes = all_nodes or nodes.load_all()
    local found, tag = false, feature and (feature:match("^[^:]*@([^:]*)") or feature:find("^handler:") and "")
    for _, node in ipairs(all_nodes) do
      found = found or (not tag or node.agent == tag) and nodes.may_start(node)
        and (not feature or feature:find("^agent@") ~= nil or nodes.knows(node, feature))
    end
    works[feature or ""] = found
  end
  return works[feature or ""]
end

-- `agents` has, for each host, when its newest agent started and that agent's manifest.
function nodes.standing_manifest(host)
  local started_us, manifest = (call("HGET", key.agents, host) or ""):match("^(%d+) (.*)")
  return manifest, tonumber(started_us)
end

-- Returns the hosts that have had an agent, but have no live one among `all`.
function nodes.absent_agents(all)
  local present, absent = {}, {}
  for _, node in ipairs(all) do
    local host = node.agent:gsub("%%(%x%x)", function(code) return string.char(tonumber(code, 16)) end)
    present[host] = present[host] or nodes.is_live(node)
  end
  local standing = call("HGETALL", key.agents)
  for index = 1, #standing, 2 do
    if not present[standing[index]] then absent[#absent + 1] = standing[index] end
  end
  return absent
end

-- A manifest is the set of gate names that one version of a service declares. The newest comes first.
-- Those of agents that are away come last, as they stand until a newer agent replaces them.
local manifests
function nodes.live_manifests()
  if not manifests then
    manifests = {}
    local all, seen, steady_ms = nodes.load_all(), { [""] = true }, 0
    for _, node in ipairs(all) do steady_ms = math.max(steady_ms, node.steady_ms) end
    for _, node in ipairs(all) do
      if not nodes.is_dead(node, steady_ms) and not seen[node.manifest] then
        manifests[#manifests + 1], seen[node.manifest] = node.manifest, true
      end
    end
    for _, standing in ipairs(call("HVALS", key.agents)) do
      local manifest = standing:match(" (.*)")
      if not seen[manifest] then manifests[#manifests + 1], seen[manifest] = manifest, true end
    end
  end
  return manifests
end

local function is_declared_in(some, name)
  for _, manifest in ipairs(some) do
    if call("HEXISTS", key["manifest:" .. manifest], name) == 1 then return true end
  end
  return false
end

-- Each declared fire asks this, so it first tries what takes no look at every node: the manifest of the agent of
-- the job's host, and `manifest_leases`, which has those of other nodes by the end of a lease.
local leased
function nodes.any_declares(name, host)
  leased = leased or call("ZRANGEBYSCORE", key.manifest_leases, "(" .. int(now), "+inf")
  return host and host ~= "" and is_declared_in({ (nodes.standing_manifest(host)) }, name)
    or is_declared_in(leased, name) or is_declared_in(nodes.live_manifests(), name)
end

-- Whether the last node of a manifest with that name in it has died. Ask this only if no live node declares it.
function nodes.has_died_declaring(name)
  return is_declared_in(call("ZRANGEBYSCORE", key.manifests, "(" .. nodes.WITHDRAWN, "+inf"), name)
end

function nodes.declare(manifest, name, definition)
  hset(key["manifest:" .. manifest], name, redis.sha1hex(definition):sub(1, 8))
end

-- Settles whose definition of a name holds, now that this manifest has another one than is stored: the newest
-- live node's does. "overruled:<manifest>" notes the manifests that it has lost to, because only when one of
-- those goes do its nodes have to declare again. Returns whether this manifest has won.
function nodes.contest(name, manifest)
  local is_older = false
  for _, other in ipairs(nodes.live_manifests()) do
    if other == manifest then
      is_older = true
    elseif call("HEXISTS", key["manifest:" .. other], name) == 1 then
      if not is_older then
        zadd(key["overruled:" .. manifest], other, 0)
        return false
      end
      zadd(key["overruled:" .. other], manifest, 0)
    end
  end
  return true
end

-- Returns a manifest that no live node has, if there is one.
function nodes.abandoned_manifest()
  local live = {}
  for _, manifest in ipairs(nodes.live_manifests()) do live[manifest] = true end
  for _, manifest in ipairs(call("ZRANGE", key.manifests, 0, -1)) do
    if not live[manifest] then return manifest end
  end
end

return nodes
