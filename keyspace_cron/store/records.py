"""Generates the Python and Lua code that packs a record, from its one declaration in schema.py.

A record is its numbers, little-endian, and then its texts, each ending in a NUL. A stored record can grow:
a field that has a default is packed after all those, and an older record that lacks it reads as the default.
Lua leaves those fields out while they all have their defaults, so a feature that is not used takes no room.
Only Lua rewrites stored records, and it keeps whatever follows the last field that it knows.
"""

import struct
from collections.abc import Callable
from dataclasses import MISSING, dataclass, fields
from typing import Annotated, Any, Generic, NamedTuple, TypeVar, get_type_hints

Record = TypeVar("Record")
DAMAGE = (
    struct.error,
    ValueError,
    TypeError,
)  # what decoding raises for a record that is cut short or absent

_LUA_MODULE = """\
-- luacheck: push ignore 4..
local codec, pack, unpack_record = {{}}, struct.pack, struct.unpack
{tables}
local function read_rest(record, text, at)
{added}  if at <= #text then record.rest = text:sub(at) end
end
-- Makes a record of a table. The fields that it lacks get zeros, empty texts or their defaults.
function codec.new(fields)
  for name, zero in pairs(zeros) do
    if fields[name] == nil then fields[name] = zero end
  end
  return fields
end
function codec.encode(record)
  if {has_added} then return pack('<{layout}{added_layout}c0', {values}{added_values}, record.rest) end
  return pack('<{layout}', {values})
end
function codec.decode(text, id)
  local {names}, at = unpack_record('<{layout}', text)
  local record = {{ id = id, rest = '', {constructor} }}
  if at <= #text then read_rest(record, text, at) end
  return record
end
-- Reads a record into a table that is no longer needed, which is much cheaper than making one. Without
-- `record`, it uses a table that the next such call overwrites.
local scratch = {{}}
function codec.view(text, id, record)
  local {names}, at = unpack_record('<{layout}', text)
  record = record or scratch
  record.id, record.rest = id, ''
  {assignments}
  if at <= #text then read_rest(record, text, at) end
  return record
end
function codec.first_text(text) return (unpack_record('s', text, {first_text_at})) end
-- luacheck: pop
return codec
"""
_LUA_REQUEST_MODULE = """\
-- luacheck: push ignore 211 4..
local codec, unpack_record = {{}}, struct.unpack
{tables}
-- Reads a request into a table that the next call overwrites.
local record, last_shared = {{}}, nil
function codec.view(text)
  local {own_names}, at = unpack_record('<{own_layout}', text)
  {own_assignments}
  local shared = text:sub(at)
  if shared ~= last_shared then
    local {shared_names} = unpack_record('<{shared_layout}', shared)
    {shared_assignments}
    last_shared = shared
  end
  return record
end
-- Returns the subject's id of each request among the script's arguments, from `first` on.
function codec.ids(first, step)
  local ids, arguments = {{}}, ARGV
  for at = first, #arguments, step do ids[#ids + 1] = unpack_record('s', arguments[at], {first_text_at}) end
  return ids
end
-- luacheck: pop
return codec
"""
_LUA_ADDED_FIELD = """\
  if at <= #text then
    local value, after = unpack_record('<{code}', text, at)
    record.{name}, at = {value}, after
  end
"""


@dataclass(frozen=True)
class Packing:
    """How one type of field is packed. A `{}` stands for the value in a piece of generated code."""

    python: str  # a code of the `struct` module; empty for text
    lua: str  # a code of Lua's `struct` library
    zero: object = 0  # its value in a new record
    python_read: str = "{}"
    python_write: str = "{}"
    lua_read: str = "{}"
    lua_write: str = "{}"
    words: tuple[str, ...] = ()


UInt8 = Annotated[int, Packing("B", "B")]
UInt16 = Annotated[int, Packing("H", "H")]
UInt32 = Annotated[int, Packing("I", "I")]
UInt48 = Annotated[int, Packing("6s", "I6", 0, "int.from_bytes({}, 'little')", "{}.to_bytes(6, 'little')")]
Int64 = Annotated[int, Packing("q", "i8")]
Float = Annotated[float, Packing("d", "d")]
Bool = Annotated[bool, Packing("?", "B", False, lua_read="{} ~= 0", lua_write="{} and 1 or 0")]
Text = Annotated[str, Packing("", "s", "", "{}.decode('utf-8', 'replace')")]


def one_of(*words: str) -> Packing:
    """A word, packed as its position counted from 1, so new words go at the end.

    Python reads an unset or unknown word as None. Lua reads it as its number, and so keeps it.
    """
    return Packing(
        "B", "B", 0, "@_words.get({})", "@_codes[{}]", "@_words[{0}] or {0}", "@_codes[{0}] or {0}", words
    )


class _Field(NamedTuple):
    name: str
    packing: Packing
    default: object

    def code(self, template: str, value: str) -> str:
        """A piece of generated code. An `@` stands for the field's name."""
        return template.replace("@", self.name).format(value)


class _Part:
    """Some fields, packed as their numbers and then their texts."""

    def __init__(self, some: list[_Field]) -> None:
        self.numbers = [one for one in some if one.packing.python]
        self.texts = [one for one in some if not one.packing.python]
        self.struct = struct.Struct("<" + "".join(one.packing.python for one in self.numbers))

    def python_encoding(self, struct_name: str) -> str:
        numbers, texts = (
            [one.code(one.packing.python_write, f"record.{one.name}") for one in some]
            for some in (self.numbers, self.texts)
        )
        joined = "".join(f"{{{text}}}\\0" for text in texts)
        return f'{struct_name}.pack({", ".join(numbers)}) + f"{joined}".encode()'

    def lua_decoding(self, prefix: str) -> dict[str, str]:
        packed = [*self.numbers, *self.texts]
        return {
            f"{prefix}_names": ", ".join(one.name for one in packed),
            f"{prefix}_layout": "".join(one.packing.lua for one in packed),
            f"{prefix}_assignments": " ".join(
                f"record.{one.name} = {one.code(one.packing.lua_read, one.name)}" for one in packed
            ),
        }


class RequestCodec(Generic[Record]):
    """Packs the instances of a dataclass that only travel from Python to a script, many at a time.

    The fields from `first_shared` on are often the same throughout a batch. Lua then reads them once.
    """

    encode: Callable[[Record], bytes]

    def __init__(self, record: type[Record], first_shared: str) -> None:
        self.name = record.__name__
        self._all = _fields_of(record)
        at = [one.name for one in self._all].index(first_shared)
        self._own, self._shared = own, shared = _Part(self._all[:at]), _Part(self._all[at:])
        scope = _scope(self._all) | {"own": own.struct, "shared": shared.struct}
        self.encode = eval(
            f"lambda record: {own.python_encoding('own')} + {shared.python_encoding('shared')}", scope
        )

    def lua(self) -> str:
        return _LUA_REQUEST_MODULE.format(
            tables=_lua_tables(self._all),
            first_text_at=self._own.struct.size + 1,
            **self._own.lua_decoding("own"),
            **self._shared.lua_decoding("shared"),
        )


class Codec(Generic[Record]):
    """Packs the instances of a dataclass that Redis stores."""

    encode: Callable[[Record], bytes]
    decode: Callable[[bytes], Record]

    def __init__(self, record: type[Record]) -> None:
        self.name = record.__name__
        self._all = _fields_of(record)
        self._added = [one for one in self._all if one.default is not MISSING]
        self._first = _Part([one for one in self._all if one not in self._added])
        self._numbers, self._texts = self._first.numbers, self._first.texts
        self._numbers_size = self._first.struct.size
        scope = _scope(self._all)
        scope |= {"Record": record, "numbers": self._first.struct, "struct": struct}
        # As with dataclasses, generated code is several times as fast as a loop over the fields.
        exec("\n".join([*self._python_encode(), *self._python_decode()]), scope)
        self.encode, self.decode = scope["encode"], scope["decode"]

    def lua(self) -> str:
        """The source of a Lua module with the functions that `_LUA_MODULE` describes."""
        packed, added = [*self._numbers, *self._texts], self._added
        zeros = {name: packing.zero for name, packing, _ in self._all} | {"rest": ""}
        zeros |= {name: default for name, _, default in added if default is not None}
        values = {one.name: one.code(one.packing.lua_read, one.name) for one in packed}
        values |= {one.name: lua_literal(zeros[one.name]) for one in added}
        return _LUA_MODULE.format(
            tables=f"local zeros = {lua_literal(zeros)}\n{_lua_tables(self._all)}",
            names=", ".join(one.name for one in packed),
            layout="".join(one.packing.lua for one in packed),
            added_layout="".join(one.packing.lua for one in added),
            first_text_at=self._numbers_size + 1,
            constructor=", ".join(f"{name} = {value}" for name, value in values.items()),
            assignments=" ".join(f"record.{name} = {value}" for name, value in values.items()),
            added="".join(
                _LUA_ADDED_FIELD.format(
                    name=one.name, code=one.packing.lua, value=one.code(one.packing.lua_read, "value")
                )
                for one in added
            ),
            values=", ".join(one.code(one.packing.lua_write, f"record.{one.name}") for one in packed),
            added_values="".join(
                ", " + one.code(one.packing.lua_write, f"record.{one.name}") for one in added
            ),
            has_added=" or ".join(
                f"record.{name} ~= {lua_literal(zeros[name])}"
                for name in (*(one.name for one in added), "rest")
            ),
        )

    def _python_encode(self) -> list[str]:
        parts = [self._first.python_encoding("numbers")]
        for one in self._added:
            code, value = one.packing.python, one.code(one.packing.python_write, f"record.{one.name}")
            parts.append(f"struct.pack('<{code}', {value})" if code else f'f"{{{value}}}\\0".encode()')
        return ["def encode(record):", f"    return {' + '.join(parts)}"]

    def _python_decode(self) -> list[str]:
        def value(one: _Field) -> str:
            return one.code(one.packing.python_read, one.name)

        texts = "".join(f"{one.name}, " for one in self._texts)
        lines = [
            "def decode(data):",
            f"    {', '.join(one.name for one in self._numbers)}, = numbers.unpack_from(data)",
            f"    {texts}rest, = data[{self._numbers_size}:].split(b'\\0', {len(self._texts)})",
            f"    record = Record({', '.join(value(one) for one in self._all if one not in self._added)})",
        ]
        for one in self._added:
            code = "<" + one.packing.python
            split = f"struct.unpack_from('{code}', rest)[0], rest[{struct.calcsize(code)}:]"
            lines += [
                "    if rest:",
                f"        {one.name}, rest = " + (split if one.packing.python else "rest.split(b'\\0', 1)"),
                f"        record.{one.name} = {value(one)}",
            ]
        return [*lines, "    return record"]


def _fields_of(record: Any) -> list[_Field]:
    types = get_type_hints(record, include_extras=True)
    return [_Field(one.name, types[one.name].__metadata__[0], one.default) for one in fields(record)]


def _scope(some: list[_Field]) -> dict[str, Any]:
    """The tables that turn words into their numbers and back, for generated Python."""
    scope: dict[str, Any] = {}
    for name, packing, _ in some:
        scope[f"{name}_words"] = words = dict(enumerate(packing.words, 1))
        scope[f"{name}_codes"] = {None: 0} | {word: code for code, word in words.items()}
    return scope


def _lua_tables(some: list[_Field]) -> str:
    return "\n".join(
        f"local {name}_words, {name}_codes = {lua_literal(packing.words)}, "
        + lua_literal({word: code for code, word in enumerate(packing.words, 1)})
        for name, packing, _ in some
        if packing.words
    )


def lua_literal(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{name} = {lua_literal(item)}" for name, item in value.items()) + " }"
    if isinstance(value, tuple):
        return "{ " + ", ".join(map(lua_literal, value)) + " }"
    return str(value).lower() if isinstance(value, bool) else repr(value)
