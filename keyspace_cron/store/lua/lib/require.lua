-- Redis builds a script's functions anew at every call, so a module is only built when it is first used.
local makers, modules = {}, {}

-- A stand-in holds its module's name, the module once it is built, and each member that has been asked for.
local on_first_use = {
  __index = function(stand_in, name)
    if not stand_in[2] then stand_in[2] = makers[stand_in[1]]() end
    local value = stand_in[2][name]
    if type(value) ~= "string" then stand_in[name] = value end -- A module may change a text of its own later.
    return value
  end,
}

local function require(name)
  modules[name] = modules[name] or setmetatable({ name, false }, on_first_use)
  return modules[name]
end
