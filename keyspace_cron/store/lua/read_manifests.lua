-- Compare a page of what one version declares with another version. Writes nothing.
-- ARGV: the two manifests, the cursor
-- Returns the next cursor, and the gate names that both declare, but differently.
local page = call("HSCAN", key["manifest:" .. ARGV[1]], ARGV[3], "COUNT", 1000)
local differing = {}
for index = 1, #page[2], 2 do
  local other = call("HGET", key["manifest:" .. ARGV[2]], page[2][index])
  if other and other ~= page[2][index + 1] then differing[#differing + 1] = page[2][index] end
end
return { page[1], differing }
