"""What jobs, groups, hosts and webhooks have in common: how they are read, compared and written.

A field is declared once, with `option`. Its `FieldType` says how input is read and written back, and
`Job.about("overlap")` gives its label, description, choices and default to the command line and the forms.
"""

from collections.abc import Callable, Iterable, Mapping, Set
from copy import copy
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import orjson
from pydantic import BaseModel, ConfigDict, Field, model_serializer
from pydantic_core import core_schema

from keyspace_cron.errors import InvalidInput, Problem
from keyspace_cron.text import nearest, safe_repr

MAX_BYTES = 256 * 1024
MAX_PROBLEMS = 50
TOO_LARGE = "is over the limit of 256 KiB; keep large data elsewhere and pass a reference to it"

_set = object.__setattr__


@lru_cache(maxsize=256)
def _shared(names: frozenset[str]) -> frozenset[str]:
    return names


Shape = Literal["text", "prose", "flag", "json", "list", "headers", "object"]


@dataclass(frozen=True, slots=True, eq=False)
class FieldType:
    """How one type of value is read, written and offered to people."""

    read: Callable[..., Any]  # input to attribute; raises ValueError; None means "the same as unset"
    schema: Callable[[], dict[str, Any]]
    write: Callable[[Any], Any] | None = None  # attribute to JSON, where the two differ
    beside: str | None = None  # another field, whose input `read` takes as a second argument
    shape: Shape = "text"
    metavar: str = "TEXT"
    choices: tuple[str, ...] = ()
    model: "type[Model] | None" = None

    def __get_pydantic_core_schema__(self, source: object, handler: object) -> core_schema.CoreSchema:
        return core_schema.any_schema()

    def __get_pydantic_json_schema__(self, schema: object, handler: object) -> dict[str, Any]:
        return self.schema()


@dataclass(frozen=True, slots=True)
class About:
    """What a field tells a command line or a form about itself. `Job.about("overlap")` returns one."""

    label: str  # "Time zone"
    description: str  # full sentences, which end with "Default: ..." if there is one to tell
    default: Any  # the JSON value that applies if neither a job nor its group sets one; None if none does
    required: bool
    example: str  # as it would be typed; may be empty
    metavar: str  # "DURATION", or the choices as "skip|queue|allow"
    choices: tuple[str, ...]  # empty unless the value is one of a few words
    shape: Shape  # how to type it: "prose" has several lines, and a "list" has texts as items
    model: "type[Model] | None"  # of an "object": the model that has its fields


def option(
    field_type: FieldType,
    description: str,
    default: object = None,
    *,
    label: str = "",
    example: str = "",
    fallback: object = None,
    default_words: str = "",
) -> Any:
    """Declare a field.

    `default` is what the attribute holds when the field is unset, and `...` makes the field required.
    A setting that a group can supply stays None instead, and names a `fallback` for when the group does not.
    `default_words` tells a default that is not one value. The label is the field's name unless it is given.
    """
    applies = fallback if default in (None, ...) else default
    if not default_words and (fallback is not None or isinstance(default, str)):
        default_words = str(applies).lower() if isinstance(applies, bool) else str(applies)
    if default_words:
        description += f" Default: {default_words}."
    about = About(
        label=label,
        description=description,
        default=applies,
        required=default is ...,
        example=example,
        metavar=field_type.metavar,
        choices=field_type.choices,
        shape=field_type.shape,
        model=field_type.model,
    )
    field: Any = Field(default, description=description)
    field.metadata += [about, field_type]
    return field


def unknown_field(name: object, known: Iterable[str]) -> Problem:
    guess = nearest(name, known)
    fix = f'did you mean "{guess}"?' if guess else f"the fields are {', '.join(known)}"
    if isinstance(name, str) and safe_repr(name) == f"'{name}'":
        return Problem(name, f"unknown field; {fix}")
    return Problem("", f"{safe_repr(name)} is not a field; {fix}")


def _describe_input(schema: dict[str, Any]) -> None:
    """Add to the schema that null stands for "unset" in every optional field."""
    for name, field in schema["properties"].items():
        if name not in schema.get("required", ()):
            notes = {key: field.pop(key) for key in ("title", "description", "default") if key in field}
            schema["properties"][name] = {"anyOf": [*field.get("anyOf", [field]), {"type": "null"}], **notes}


class Model(BaseModel):
    """An immutable record that is checked when it is built."""

    __slots__ = ("_canonical",)
    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, json_schema_extra=_describe_input
    )

    _kinds: ClassVar[dict[str, FieldType]]
    _defaults: ClassVar[dict[str, Any]]
    _required: ClassVar[tuple[str, ...]]

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        fields = cls.model_fields
        cls._kinds = {name: field.metadata[-1] for name, field in fields.items()}
        cls._defaults = {name: None if f.is_required() else f.default for name, f in fields.items()}
        cls._required = tuple(name for name, field in fields.items() if field.is_required())

    def __init__(self, /, **fields: Any) -> None:
        self._read(fields)

    @classmethod
    def parse(cls, data: object) -> Self:
        """Build one from decoded JSON or TOML. Raises InvalidInput."""
        if type(data) is not dict:
            if isinstance(data, cls):
                return data
            if not isinstance(data, Mapping):
                found = "text" if isinstance(data, str) else safe_repr(data)
                raise InvalidInput(f"a {cls.__name__.lower()} is an object with named fields, not {found}")
        model = object.__new__(cls)
        model._read(data)
        return model

    @classmethod
    def about(cls, name: str) -> About:
        """The label, description, choices and default of a field, or of a nested one like `webhook.url`."""
        name, _, inner = name.partition(".")
        about: About = cls.model_fields[name].metadata[0]
        if inner and about.model:
            return about.model.about(inner)
        return replace(about, label=about.label or name.replace("_", " ").capitalize())

    def _read(self, fields: Mapping[Any, Any]) -> None:
        cls = type(self)
        kinds, defaults = cls._kinds, cls._defaults
        values: dict[str, Any] = {}
        canonical: dict[str, Any] = {}
        problems: list[Problem] = []
        given = set()  # wrong and misspelt fields too, lest they be reported a second time as missing
        for name, value in fields.items():
            if name not in kinds:
                problems.append(unknown_field(name, kinds))
                given.add(nearest(name, kinds) or "")
                if len(problems) >= MAX_PROBLEMS:
                    raise InvalidInput(problems)
                continue
            if value is None:
                continue
            kind = kinds[name]
            try:
                value = kind.read(value, fields.get(kind.beside)) if kind.beside else kind.read(value)
            except InvalidInput as error:
                problems += error.within(name)
            except ValueError as error:
                problems.append(Problem(name, str(error)))
            else:
                if value is None:
                    continue
                if value != defaults[name]:
                    values[name] = value
                    canonical[name] = kind.write(value) if kind.write else value
            given.add(name)
        for name in cls._required:
            if name not in given:
                problems.append(Problem(name, "is required"))
        cls._complete(values, canonical, given, problems)
        if problems:
            raise InvalidInput(problems)
        if len(orjson.dumps(canonical)) > MAX_BYTES:
            raise InvalidInput(f"the {cls.__name__.lower()} {TOO_LARGE}")
        _set(self, "__dict__", values)
        _set(self, "__pydantic_fields_set__", _shared(frozenset(given)))
        _set(self, "__pydantic_extra__", None)
        _set(self, "__pydantic_private__", None)
        _set(self, "_canonical", canonical)

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            """Only the fields that were given are kept, so that 100,000 jobs take little memory."""
            defaults = type(self)._defaults
            if name not in defaults:
                return super().__getattr__(name)
            return None if defaults[name] is None else copy(defaults[name])

        def __iter__(self):
            return ((name, getattr(self, name)) for name in self._defaults)

    @staticmethod
    def _complete(
        values: dict[str, Any], canonical: dict[str, Any], given: Set[str], problems: list[Problem]
    ) -> None:
        """Apply the rules that span fields. `values` has only those that were given and are right."""

    @property
    def canonical(self) -> Mapping[str, Any]:
        """What `to_dict` copies, for code that only reads it."""
        return self._canonical  # type: ignore[attr-defined, no-any-return]

    def to_dict(self) -> dict[str, Any]:
        """The canonical JSON form, with only what differs from unset. It is the caller's to change."""
        fields: dict[str, Any] = orjson.loads(orjson.dumps(self.canonical))
        return fields

    def replace(self, /, **changes: Any) -> Self:
        """A checked copy with some fields changed. None unsets a field."""
        return self.parse(self._input() | changes)

    def _input(self) -> dict[str, Any]:
        """Input that builds this model again. Unlike `to_dict`, it keeps a default that was spelt out."""
        return self.to_dict() | {
            name: getattr(self, name) for name in self.model_fields_set - vars(self).keys()
        }

    @model_serializer
    def _serialize(self):  # type: ignore[no-untyped-def]  # a return type would replace the JSON Schema
        return self.to_dict()

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        return self.replace(**(update or {}))

    def __copy__(self) -> Self:
        return self.replace()

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        return self.replace()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).parse, (self._input(),)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and type(other) is type(self) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash(frozenset(item for item in self.to_dict().items() if isinstance(item[1], str)))

    def __repr_args__(self) -> Iterable[tuple[str | None, Any]]:
        return [(name, getattr(self, name)) for name in self.to_dict()]
