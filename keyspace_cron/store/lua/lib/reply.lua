-- Run the script's body, write what it gathered and tell the nodes.
-- Every reply is: now (µs), the earliest fire armed and its job, when to take, what was counted,
-- and the body's own reply.
local reply = main()
if type(reply) == "table" and reply.err then return reply end

-- Nodes sweep every second, so they need telling only of what comes sooner, and before all that they know.
local soon_ms = now + 2000
local tell_due = news.due_ms < soon_ms and news.due_ms < head(key.due)
flush()
local tell_take = news.take_ms < soon_ms
if tell_due or tell_take or news.beat then
  redis.pcall("PUBLISH", key.wake, string.format("%d %d %d %s",
    news.beat and 1 or 0, news.take_ms, tell_due and news.due_ms or NEVER, news.due_job))
end
return { now_us, news.due_ms, news.due_job, news.take_ms, counted, reply or false }
