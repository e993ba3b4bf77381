-- After a lost reply or a new connection, find the runs that Redis gave this node without its knowledge.
-- The fence moves first, so a `commit` or `take` still on its way can no longer give it more.
-- ARGV: session, the new fence, JSON {run id: attempt} of what the node knows that it has
-- Returns {id, record, call, ...}; call again until that is empty.
local node, fence, known = load_caller(ARGV[1]), tonumber(ARGV[2]), cjson.decode(ARGV[3])
if not node then return GONE end
write_even_if_full()
node.fence = math.max(node.fence, fence)
save_node(node)

local unknown, size = {}, 0
for first = 0, call("ZCARD", key[node.place]), 1000 do
  for _, run in ipairs(load_runs(call("ZRANGE", key[node.place], int(first), int(first + 999)))) do
    if known[run.id] ~= run.attempt and #unknown < 1000 and size <= BATCH_BYTES then
      unknown[#unknown + 1], size = run, size + run.size
    end
  end
end
return with_calls(unknown)
