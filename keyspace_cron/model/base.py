"""What jobs, groups, hosts and webhooks have in common: how they are checked, compared and written.

They are frozen pydantic models. A field is declared once, with `option`. Its `FieldType` says how it is read,
written and described in JSON Schema, and `Job.about("overlap")` gives its label, description, choices and
default to the command line and the forms.

One validator reads all the fields that were given. With a validator for each field, pydantic would drop the
good values as soon as one is wrong, and the rules that span fields could not be reported in the same go.

`Job(...)`, `parse` and `replace` raise InvalidInput. pydantic's own ways in, such as `model_validate`, raise
ValidationError with the same problems. Neither error carries the input, which may hold secrets.
"""

from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, ClassVar, Literal, NamedTuple, Self

import orjson
from pydantic import BaseModel, ConfigDict, Field, GetCoreSchemaHandler, ValidationError, model_validator
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError, core_schema

from keyspace_cron.errors import InvalidInput, Problem
from keyspace_cron.text import nearest, safe_repr

MAX_BYTES = 256 * 1024
MAX_PROBLEMS = 50
TOO_LARGE = "is over the limit of 256 KiB; keep large data elsewhere and pass a reference to it"

_set = object.__setattr__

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

    def __get_pydantic_core_schema__(
        self, source: Any, handler: GetCoreSchemaHandler
    ) -> core_schema.CoreSchema:
        # `Model` has read the value by the time that pydantic sees it, so only writing it is left.
        if self.model:
            return handler(source)
        serializer = self.write and core_schema.plain_serializer_function_ser_schema(
            self.write, when_used="json-unless-none"
        )
        return core_schema.any_schema(serialization=serializer)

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
    make_default: Callable[[dict[str, Any]], Any] | None = None,
    fallback: object = None,
    default_words: str = "",
) -> Any:
    """Declare a field.

    `default` is what the attribute holds when the field is unset, and `...` makes the field required.
    `make_default` works out a default from the fields that are declared before this one.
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
    field: Any
    if isinstance(default, list | dict):
        # pydantic would give each model a deep copy of it, which is several times slower.
        field = Field(
            default_factory=default.copy, description=description, json_schema_extra={"default": default}
        )
    elif make_default:
        field = Field(default_factory=make_default, description=description)
    else:
        field = Field(default, description=description)
    field.metadata += [about, field_type]
    return field


def unknown_field(name: object, known: Iterable[str]) -> Problem:
    guess = nearest(name, known)
    fix = f'did you mean "{guess}"?' if guess else f"the fields are {', '.join(known)}"
    if isinstance(name, str) and safe_repr(name) == f"'{name}'":
        return Problem(name, f"unknown field; {fix}")
    return Problem("", f"{safe_repr(name)} is not a field; {fix}")


def _allow_null(schema: dict[str, Any], model: "type[Model]") -> None:
    """Add to the schema that null stands for "unset" in every optional field."""
    for name, field in schema["properties"].items():
        if name in model._options and name not in schema.get("required", ()):
            notes = {key: field.pop(key) for key in ("title", "description", "default") if key in field}
            schema["properties"][name] = {"anyOf": [*field.get("anyOf", [field]), {"type": "null"}], **notes}


class _Option(NamedTuple):
    about: About
    type: FieldType
    unset: Any  # the attribute's value when the field is not set
    make_default: Any  # what works out a value for it then, if anything does


class Model(BaseModel):
    """A record that is checked when it is built.

    As in any frozen pydantic model, its lists and dicts can still be changed in place. Such a change shows
    everywhere, and is stored, but nothing checks it; `replace` does.
    """

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        defer_build=True,
        hide_input_in_errors=True,
        json_schema_extra=_allow_null,
    )

    # The fields that were declared with `option`. Those that a user's subclass adds are not stored.
    _options: ClassVar[dict[str, _Option]] = {}
    _reader: ClassVar["_Reader"]

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        added = {}
        for name, field in cls.model_fields.items():
            match field.metadata:
                case [About() as about, FieldType() as field_type] if name not in cls._options:
                    about = replace(about, label=about.label or name.replace("_", " ").capitalize())
                    unset = None if field.default is None else about.default
                    added[name] = _Option(
                        about, field_type, unset, field.default_factory if unset is None else None
                    )
        cls._options = added | cls._options  # In this order, a job's JSON starts with its id and schedule.
        cls._reader = _Reader(cls)

    def __init__(self, /, **fields: Any) -> None:
        self._reader.fill(self, fields)

    # This mark keeps pydantic from calling `__init__` on its own ways in, which must raise ValidationError.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    @classmethod
    def parse(cls, data: object) -> Self:
        """Build one from decoded JSON or TOML. Raises InvalidInput."""
        if type(data) is not dict and isinstance(data, cls):
            return data
        model = object.__new__(cls)
        cls._reader.fill(model, data)
        return model

    @model_validator(mode="before")
    @classmethod
    def _validate(cls, data: object) -> dict[str, Any]:
        try:
            values, given = cls._reader.read(data)
        except InvalidInput as error:
            lines = [_as_line_error(problem) for problem in error.problems]
            raise ValidationError.from_exception_data(cls.__name__, lines) from None
        return {name: values[name] for name in (*given, *cls._reader.presets)}

    @classmethod
    def about(cls, name: str) -> About:
        """The label, description, choices and default of a field, or of a nested one like `webhook.url`."""
        name, _, inner = name.partition(".")
        about = cls._options[name].about
        return about.model.about(inner) if inner and about.model else about

    @property
    def model_fields_set(self) -> set[str]:
        """The fields that were given, unless as None or as something empty."""
        return set(self.__pydantic_fields_set__)  # A copy, because models share the set.

    @property
    def canonical(self) -> Mapping[str, Any]:
        """What `to_dict` copies, for code that only reads it."""
        return _layout(type(self), *self.__pydantic_fields_set__).canonical(self.__dict__)

    def to_dict(self) -> dict[str, Any]:
        """The canonical JSON form, with only what differs from unset. It is the caller's to change."""
        fields: dict[str, Any] = orjson.loads(orjson.dumps(self.canonical))
        return fields

    def replace(self, /, **changes: Any) -> Self:
        """A checked copy with some fields changed. None unsets a field."""
        # A default that was spelt out is kept: `timezone="UTC"` is what allows times with no offset.
        fields = type(self).model_fields
        given = {
            (name in fields and fields[name].alias) or name: value
            for name, value in self
            if name in self.__pydantic_fields_set__
        }
        return self.parse({**given, **self.canonical, **changes})

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Unlike pydantic's own, this checks `update`, since the copy may well be stored."""
        copy = super().model_copy(deep=deep)
        return copy.replace(**update) if update else copy

    def __hash__(self) -> int:
        return hash(tuple(value for value in self.canonical.values() if isinstance(value, str)))

    def __repr_args__(self) -> Iterable[tuple[str | None, Any]]:
        added = [(name, value) for name, value in super().__repr_args__() if name not in self._options]
        return [(name, getattr(self, name)) for name in self.canonical] + added

    @classmethod
    def _as_fields(cls, data: object) -> Mapping[Any, Any]:
        """The fields that input other than a dict stands for."""
        if not isinstance(data, Mapping):
            found = "text" if isinstance(data, str) else safe_repr(data)
            raise InvalidInput(f"a {cls.__name__.lower()} is an object with named fields, not {found}")
        return data

    @staticmethod
    def _check(fields: Mapping[str, Any], given: Set[str], problems: list[Problem]) -> None:
        """Add to `problems` what the rules that span fields refuse.

        `fields` is the canonical JSON of those that are right. `given` also names wrong and misspelt ones, so
        that they are not reported a second time as missing.
        """


class _Reader:
    """Checks the input of one model class."""

    def __init__(self, model: type[Model]) -> None:
        self.model = model
        self.is_ours = model.__module__.startswith("keyspace_cron.")
        self.unset: dict[str, Any] = {}
        self.required: list[str] = []
        self.containers: list[str] = []
        self.generated: list[str] = []
        self.added: set[str] = set()  # the names of the fields that a user's subclass adds
        self.presets: dict[str, FieldInfo] = {}  # the fields that it declares again, with other defaults
        for name, field in model.model_fields.items():
            if name not in model._options:
                self.added |= {name, field.alias or name}
                continue
            about, field_type, self.unset[name], make_default = model._options[name]
            if about.required:
                self.required.append(name)
            elif make_default:
                self.generated.append(name)
            elif isinstance(self.unset[name], list | dict):
                self.containers.append(name)
            if field_type not in field.metadata and not field.is_required():
                self.presets[name] = field

    def fill(self, model: Model, data: object) -> None:
        """Give a new model its values. Raises InvalidInput."""
        if not self.is_ours:
            try:
                model.__pydantic_validator__.validate_python(data, self_instance=model)
            except ValidationError as error:
                raise InvalidInput(map(_as_problem, error.errors())) from None
            return
        # Our own classes leave pydantic nothing to check, and its walk over every field would make building
        # a job a third slower. So the values are set directly, as `model_construct` does.
        values, given = self.read(data)
        _set(model, "__dict__", values)
        _set(model, "__pydantic_fields_set__", _layout(self.model, *given).given)
        _set(model, "__pydantic_extra__", None)
        _set(model, "__pydantic_private__", None)

    def read(self, data: object) -> tuple[dict[str, Any], set[str]]:
        """The value of every field, and the names of those that were given. Raises InvalidInput."""
        model = self.model
        fields = data if type(data) is dict else model._as_fields(data)
        if self.presets:
            presets = {
                name: field.get_default(call_default_factory=True) for name, field in self.presets.items()
            }
            fields = {**presets, **fields}
        options = model._options
        values = self.unset.copy()
        for name in self.containers:
            values[name] = values[name].copy()
        canonical: dict[str, Any] = {}
        given: set[str] = set()
        problems: list[Problem] = []
        for name, value in fields.items():
            if name in options:
                if value is None:
                    continue
                _, field_type, unset, _ = options[name]
                try:
                    beside = field_type.beside
                    value = field_type.read(value, fields.get(beside)) if beside else field_type.read(value)
                except InvalidInput as error:
                    problems += error.within(name)
                except ValueError as error:
                    problems.append(Problem(name, str(error)))
                else:
                    if value is None:
                        continue
                    values[name] = value
                    if value != unset:
                        canonical[name] = field_type.write(value) if field_type.write else value
            elif name in self.added or model.model_config["extra"] != "forbid":
                values[name] = value
            else:
                problems.append(unknown_field(name, model.model_fields))
                if len(problems) >= MAX_PROBLEMS:
                    raise InvalidInput(problems)
                name = nearest(name, model.model_fields) or ""
            given.add(name)
        for name in self.required:
            if name not in given:
                problems.append(Problem(name, "is required"))
        model._check(canonical, given, problems)
        if problems:
            raise InvalidInput(problems)
        for name in self.generated:
            if name not in given:
                values[name] = canonical[name] = options[name].make_default(values)
        if len(orjson.dumps(canonical)) > MAX_BYTES:
            raise InvalidInput(f"the {model.__name__.lower()} {TOO_LARGE}")
        return values, given


class _Layout:
    """What is common to the models of one class that were given the same fields.

    A job sets a handful of its thirty fields. Looking only at those halves the time that `canonical` takes,
    and sharing the set of their names saves a third of a job's memory.
    """

    def __init__(self, model: type[Model], *given: str) -> None:
        self.given = set(given)
        self._fields = [
            (name, unset, field_type.write)
            for name, (_, field_type, unset, _) in model._options.items()
            # A field that was not given can count too: its value may be generated, or changed in place.
            if name in given or model.model_fields[name].default != unset
        ]

    def canonical(self, values: Mapping[str, Any]) -> dict[str, Any]:
        fields = {}
        for name, unset, write in self._fields:
            value = values[name]
            if value != unset and value is not None:
                fields[name] = write(value) if write else value
        return fields


_layout = lru_cache(maxsize=1024)(_Layout)


def _as_problem(line: ErrorDetails) -> Problem:
    place = ".".join(map(str, line["loc"]))
    if line["type"] == "missing":
        return Problem(place, "is required")
    return Problem(place, line["msg"], line["type"])


def _as_line_error(problem: Problem) -> InitErrorDetails:
    place = tuple(problem.place.split(".")) if problem.place else ()
    return {"type": PydanticCustomError(problem.code, problem.message), "loc": place, "input": None}
