-- After a lost reply or a new connection, find the runs that Redis gave this node without its knowledge.
-- The fence moves first, so that a `commit` or `take` which is still on its way can give it no more.
-- ARGV: session, the new fence, and JSON {run id: attempt} of the runs that the node knows it has
-- Returns some of them, as `runs.with_calls` gives them; call it again until there are none.
local nodes = require("nodes")
local runs = require("runs")

local node, fence, known = nodes.load_caller(ARGV[1]), tonumber(ARGV[2]), cjson.decode(ARGV[3])
if not node then return nodes.LEASE_GONE end
write_even_if_full()
node.fence = math.max(node.fence, fence)
nodes.save(node)

local unknown, size = {}, 0
for first = 0, call("ZCARD", key[node.place]), 1000 do
  for _, run in ipairs(runs.load_all(call("ZRANGE", key[node.place], int(first), int(first + 999)))) do
    if known[run.id] ~= run.attempt and #unknown < 1000 and size <= BATCH_BYTES then
      unknown[#unknown + 1], size = run, size + run.size
    end
  end
end
return runs.with_calls(unknown)
