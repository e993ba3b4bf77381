-- A job's timer is a key that expires at its next fire. Timers only wake nodes sooner, so one that cannot be
-- written must not fail the script.
-- They take a command each, which is a good part of what a fire costs. So while due jobs are waiting, the timers
-- of distant fires are put off: `untimed` lists their jobs, a batch to an item, until a claim finds nothing due.
local DISTANT_MS, MOST_BATCHES = 10000, 2000
local timers, instants = {}, {}
local put_off

-- `at_ms` is false to remove the timer.
function timers.set(id, at_ms)
  if put_off and at_ms and at_ms > now + DISTANT_MS then
    put_off[#put_off + 1] = id
  else
    instants[id] = at_ms or false
  end
end

function timers.put_off_distant()
  if not call("LINDEX", key.untimed, int(MOST_BATCHES)) then put_off = {} end
end

-- Sets a batch of the timers that were put off, and says whether there was one.
function timers.catch_up()
  local batch = call("LINDEX", key.untimed, "0")
  if not batch then return false end
  write_even_if_full()
  call("LTRIM", key.untimed, "1", "-1")
  for id in batch:gmatch("[^\n]+") do
    local score = call("ZSCORE", key.due, id)
    if score then timers.set(id, math.ceil(tonumber(score))) end
  end
  return true
end

-- A key lives through the millisecond of its deadline, hence one less. A past deadline would bring no event.
on_flush[#on_flush + 1] = function()
  local timer, removed = key["timer:"], {}
  for id, at_ms in pairs(instants) do
    if at_ms then
      redis.pcall("SET", timer .. id, "1", "PXAT", int(at_ms > now + 2 and at_ms - 1 or now + 1))
    else
      removed[#removed + 1] = timer .. id
    end
  end
  if removed[1] then redis.pcall("DEL", unpack(removed)) end
  if put_off and put_off[1] then call("LPUSH", key.untimed, table.concat(put_off, "\n")) end
  instants, put_off = {}, nil
end

return timers
