-- Redis 8 counts Lua's heap against `maxmemory`, and removing jobs leaves more garbage there than it frees of data.
-- A script cannot collect its own, so this one follows.
collectgarbage()
