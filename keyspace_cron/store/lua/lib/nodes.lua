-- Nodes, each under a session id that lasts as long as its lease, and the jobs that they declare.
local function decode_node(session, record)
  local node = { session = session, place = "running:" .. session }
  -- One that cannot be read counts as dead, so that its runs are handed on.
  if not pcall(unpack_record, NODE, record) then record = pack(NODE, 0, 0, 0, 0, 0, NODE_DEAD, session, "") end
  node.started_us, node.beat_ms, node.steady_ms, node.lease_ms, node.fence, node.flags, node.name,
    node.manifest = unpack_record(NODE, record)
  node.record = record
  return node
end

local function save_node(node)
  hset(key.nodes, node.session, pack(NODE, node.started_us, node.beat_ms, node.steady_ms, node.lease_ms,
    node.fence, node.flags, node.name, node.manifest))
end

local function load_node(session)
  local record = call("HGET", key.nodes, session)
  return record and decode_node(session, record)
end

local GONE = redis.error_reply("KCRON_GONE the lease is gone")

-- The calling node, unless it was given up for dead.
local function load_caller(session)
  local node = load_node(session)
  return node and not has(node, NODE_DEAD) and node
end

-- Newest first.
local function load_nodes()
  local found, records = {}, call("HGETALL", key.nodes)
  for index = 1, #records, 2 do found[#found + 1] = decode_node(records[index], records[index + 1]) end
  table.sort(found, function(a, b) return a.started_us > b.started_us end)
  return found
end

local function is_live(node)
  return not has(node, NODE_DEAD) and node.beat_ms + node.lease_ms > now
end

local function may_start(node)
  return is_live(node) and not has(node, NODE_PAUSED)
end

-- Silence proves nothing while the judge could not reach Redis either, so it counts from `steady_ms`.
local function is_dead(node, steady_ms)
  return has(node, NODE_DEAD) or math.max(node.beat_ms, steady_ms) + node.lease_ms <= now
end

-- A manifest is the set of gate names that one version of a service declares. Newest first.
local manifests
local function live_manifests()
  if not manifests then
    manifests = {}
    local nodes, seen, steady_ms = load_nodes(), { [""] = true }, 0
    for _, node in ipairs(nodes) do steady_ms = math.max(steady_ms, node.steady_ms) end
    for _, node in ipairs(nodes) do
      if not is_dead(node, steady_ms) and not seen[node.manifest] then
        manifests[#manifests + 1], seen[node.manifest] = node.manifest, true
      end
    end
  end
  return manifests
end

-- Whether a live node declares it; with `own`, only nodes newer than that manifest count.
local function is_declared(name, own)
  for _, manifest in ipairs(live_manifests()) do
    if manifest == own then return false end
    if call("HEXISTS", key["manifest:" .. manifest], name) == 1 then return true end
  end
  return false
end

local function declare(manifest, name, definition)
  hset(key["manifest:" .. manifest], name, redis.sha1hex(definition):sub(1, 8))
  zadd(key.manifests, manifest, 0)
end

local function abandoned_manifest()
  local live = {}
  for _, manifest in ipairs(live_manifests()) do live[manifest] = true end
  for _, manifest in ipairs(call("ZRANGE", key.manifests, 0, -1)) do
    if not live[manifest] then return manifest end
  end
end
