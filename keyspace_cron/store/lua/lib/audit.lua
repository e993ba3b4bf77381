-- Who changed what. An entry is written by the script that makes the change, so neither exists without the other.
local AuditRecord = require("AuditRecord")

local MAX_ENTRIES, MAX_SUBJECT_BYTES = 10000, 1000
local LOOK_BACK = 50 -- The scripts of one batch share an entry, unless this many others come between them.
local audit, entries = { actor = "keyspace-cron" }, {}
local batch = ""

-- Takes the script's last argument, which is "<batch> <actor>". The batch is empty for a single change.
function audit.take_actor()
  batch, audit.actor = table.remove(ARGV):match("^(%x*) (.*)")
end

local function add_words(text, more, separator, most_bytes)
  local words, is_there, size = {}, {}, 0
  for word in (text .. more):gmatch("[^" .. separator .. "]+") do
    if size > most_bytes then break end
    if not is_there[word] then words[#words + 1], is_there[word], size = word, true, size + #word + 1 end
  end
  words[#words + 1] = ""
  return table.concat(words, separator)
end

local STORING = { create = true, edit = true, put = true }

-- Counts a change in an entry if it is of the same sort, and says whether it was.
local function merge(entry, action, kind, amount, fields)
  if entry.kind ~= kind or not (entry.action == action or STORING[entry.action] and STORING[action]) then return false end
  entry.action, entry.amount = entry.action == action and action or "put", entry.amount + amount
  if fields ~= "" then entry.fields = add_words(entry.fields, fields, " ", math.huge) end
  return true
end

-- `fields` has the names of the changed fields, each followed by a space.
function audit.add(action, kind, name, fields, note)
  for index = 1, #entries do
    local entry = entries[index]
    if merge(entry, action, kind, 1, fields or "") then
      entry.names[#entry.names + 1] = name
      return
    end
  end
  entries[#entries + 1] = AuditRecord.new({
    at_ms = now, amount = 1, batch = batch, actor = audit.actor, action = action, kind = kind,
    names = { name }, fields = fields, note = note,
  })
end

-- Lua would round a long number, such as a 64-bit id, so a shorter digest of its digits stands in for it.
local function decode(json)
  return cjson.decode((json:gsub(("%d"):rep(14) .. "+", function(digits)
    return int(2 ^ 32 + tonumber(redis.sha1hex(digits):sub(1, 8), 16))
  end)))
end

local function differing_fields(old_json, new_json)
  local old, new, names = decode(old_json), decode(new_json), ""
  for name, value in pairs(old) do
    if new[name] == nil or cjson.encode(new[name]) ~= cjson.encode(value) then names = names .. name .. " " end
  end
  for name in pairs(new) do
    if old[name] == nil then names = names .. name .. " " end
  end
  return names
end

-- Returns the names of the fields that differ between two specs or two definitions, for `add`.
function audit.changed_fields(old_text, new_text)
  local next_old_line, names = (old_text .. "\n"):gmatch("([^\n]*)\n"), ""
  for new in (new_text .. "\n"):gmatch("([^\n]*)\n") do
    local old = next_old_line() or ""
    if old ~= new and old:find('^{"kwargs"') and new:find('^{"kwargs"') then
      names = names .. "kwargs " -- The keys are sorted, so it is the only one. It may be large.
    elseif old ~= new then
      local readable, found = pcall(differing_fields, old == "" and "{}" or old, new == "" and "{}" or new)
      if readable then names = names .. found end
    end
  end
  return names
end

local function add_subjects(entry, names)
  entry.subjects = add_words(entry.subjects, table.concat(names, "\n"), "\n", MAX_SUBJECT_BYTES)
end

local function add_to_batch(entry)
  for index, record in ipairs(call("LRANGE", key.audit, 0, LOOK_BACK - 1)) do
    local earlier = record:find(batch .. "\0", 1, true) and AuditRecord.decode(record)
    if earlier and merge(earlier, entry.action, entry.kind, entry.amount, entry.fields) then
      if #earlier.subjects <= MAX_SUBJECT_BYTES then add_subjects(earlier, entry.names) end
      return call("LSET", key.audit, int(index - 1), AuditRecord.encode(earlier))
    end
  end
end

on_flush[#on_flush + 1] = function()
  for _, entry in ipairs(entries) do
    if batch == "" or not add_to_batch(entry) then
      add_subjects(entry, entry.names)
      call("HINCRBY", key.meta, "audited", "1")
      if call("LPUSH", key.audit, AuditRecord.encode(entry)) > MAX_ENTRIES then
        call("LTRIM", key.audit, "0", int(MAX_ENTRIES - 1))
      end
    end
  end
  entries = {}
end

return audit
