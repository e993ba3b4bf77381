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
from typing import Any, ClassVar, Literal, NoReturn, Self

import orjson
from pydantic import BaseModel, ConfigDict, Field, GetCoreSchemaHandler, ValidationError, model_validator
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError, core_schema

from keyspace_cron.errors import InvalidInput, Problem
from keyspace_cron.text import nearest, safe_repr

MAX_BYTES = 256 * 1024
MAX_PROBLEMS = 50
TOO_LARGE = "is over the limit of 256 KiB; keep large data elsewhere and pass a reference to it"
_set = object.__setattr__  # A frozen model refuses its own.

Shape = Literal["text", "prose", "flag", "json", "list", "headers", "object"]


def _refuse_change(*_: object, **__: object) -> NoReturn:
    raise TypeError("a job, group or webhook cannot be changed in place; make a changed copy with replace()")


class FrozenList(list[Any]):
    """The lists and dicts in a model are read-only, so that what is stored is always what was checked."""

    __slots__ = ()
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse_change
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse_change

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenList, (list(self),)


class FrozenDict(dict[str, Any]):
    __slots__ = ()
    clear = pop = popitem = setdefault = update = __setitem__ = __delitem__ = __ior__ = _refuse_change

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenDict, (dict(self),)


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
    mask: Callable[[Any], Any] | None = None  # attribute to JSON without its secrets, where it may have some

    def __get_pydantic_core_schema__(
        self, source: Any, handler: GetCoreSchemaHandler
    ) -> core_schema.CoreSchema:
        # `Model` has read the value by the time that pydantic sees it, so only writing it is left.
        if self.model:
            return handler(source)
        if mask := self.mask:
            # A web framework sends this JSON to whoever asked, so secrets are in it only on request.
            masking = core_schema.plain_serializer_function_ser_schema(
                lambda value, info: value if info.round_trip else mask(value),
                info_arg=True,
                when_used="json-unless-none",
            )
            return core_schema.any_schema(serialization=masking)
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
        empty = FrozenList() if isinstance(default, list) else FrozenDict()
        # This gives every model the same one, where pydantic would give each a deep copy of a default.
        field = Field(
            default_factory=lambda: empty, description=description, json_schema_extra={"default": default}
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


def _default_of(field: FieldInfo) -> object:
    return field.get_default(call_default_factory=True, validated_data={})


def _allow_null(schema: dict[str, Any], model: "type[Model]") -> None:
    """Add to the schema that null stands for "unset" in every optional field."""
    for name, field in schema["properties"].items():
        if name in model._types and name not in schema.get("required", ()):
            notes = {key: field.pop(key) for key in ("title", "description", "default") if key in field}
            schema["properties"][name] = {"anyOf": [*field.get("anyOf", [field]), {"type": "null"}], **notes}


class Model(BaseModel):
    """A record that is checked when it is built, and cannot be changed afterwards."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", hide_input_in_errors=True, json_schema_extra=_allow_null
    )

    # These have the fields that were declared with `option`. Those that a subclass adds are not stored.
    _abouts: ClassVar[dict[str, About]] = {}
    _types: ClassVar[dict[str, tuple[FieldType, object]]] = {}  # with the value that counts as unset
    _required: ClassVar[tuple[str, ...]] = ()
    _presets: ClassVar[dict[str, object]] = {}  # the defaults that a subclass gives to inherited fields
    _refused: ClassVar[dict[str, tuple[str, str]]] = {}  # by name: why, and the field to use in its place
    _implying: ClassVar[str] = ""  # the field whose presence calls for `_with_implied`
    _blank: ClassVar[dict[str, Any] | None] = None  # the attributes with no field set; None in a user's class
    _makers: ClassVar[dict[str, Any]] = {}  # the `make_default` of each field that has one

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        abouts, types, presets, makers = {}, {}, {}, {}
        for name, field in cls.model_fields.items():
            match field.metadata:
                case [About() as about, FieldType() as field_type]:
                    if name not in cls._abouts:
                        label = about.label or name.replace("_", " ").capitalize()
                        abouts[name] = replace(about, label=label)
                        is_made = field.default_factory and about.default is None  # It is no list or dict.
                        if is_made:
                            makers[name] = field.default_factory
                        types[name] = field_type, None if is_made or about.required else _default_of(field)
                case _ if name in cls._abouts and not field.is_required():
                    presets[name] = _default_of(field)
        # The new fields come first, so that a job's JSON starts with its id and its schedule.
        cls._abouts, cls._types, cls._presets = abouts | cls._abouts, types | cls._types, presets
        cls._required = tuple(name for name, about in cls._abouts.items() if about.required)
        cls._makers = cls._makers | makers
        is_ours = cls.__module__.startswith("keyspace_cron.")
        cls._blank = {name: cls._types[name][1] for name in cls.model_fields} if is_ours else None

    def __init__(self, /, **fields: Any) -> None:
        model = type(self)
        try:
            if (blank := model._blank) is None:
                self.__pydantic_validator__.validate_python(fields, self_instance=self)
                return
            values = model._read(fields)  # type: ignore[operator]
        except ValidationError as error:
            raise InvalidInput(map(_as_problem, error.errors())) from None
        # In our own classes pydantic would only fill in the defaults, and this is quicker at that.
        attributes = blank | values
        for name, make_default in model._makers.items():
            if name not in values:
                attributes[name] = make_default(attributes)
        _set(self, "__dict__", attributes)
        _set(self, "__pydantic_fields_set__", set(values))
        _set(self, "__pydantic_extra__", None)
        _set(self, "__pydantic_private__", None)

    # This mark keeps pydantic from calling `__init__` on its own ways in, which must raise ValidationError.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    @classmethod
    def parse(cls, data: object) -> Self:
        """Build one from decoded JSON or TOML. Raises InvalidInput."""
        if type(data) is cls:
            return data
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise InvalidInput(map(_as_problem, error.errors())) from None

    @model_validator(mode="before")
    @classmethod
    def _read(cls, data: Any) -> dict[str, Any]:
        """Read each field that was given with its FieldType, and apply the rules that span fields."""
        values: dict[str, Any] = {}
        canonical: dict[str, Any] = {}
        given: set[str] = set()
        problems: list[Problem] = []
        fields = data if type(data) is dict else cls._as_fields(data)
        types, presets = cls._types, cls._presets
        if presets:
            fields = {**presets, **fields}
        if cls._implying in fields:
            fields = cls._with_implied(fields)
        if type(fields.get("handler", "")) is not str:
            fields = cls._without_function(fields, problems)
        for name, value in fields.items():
            if name in types:
                field_type, unset = types[name]
                read, beside = field_type.read, field_type.beside
                try:
                    if value is not None:
                        value = read(value, fields.get(beside)) if beside else read(value)
                except InvalidInput as error:
                    problems += error.within(name)
                except ValueError as error:
                    problems.append(Problem(name, str(error)))
                else:
                    if value is None:
                        if name in presets:  # Otherwise pydantic would put the preset back.
                            values[name] = unset
                        continue
                    values[name] = value
                    if value != unset:
                        canonical[name] = field_type.write(value) if field_type.write else value
            elif cls._is_added(name):
                values[name] = value
            elif name in cls._refused:
                why, instead = cls._refused[name]
                problems.append(Problem(name, why))
                name = instead
            else:
                problems.append(unknown_field(name, cls.model_fields))
                if len(problems) >= MAX_PROBLEMS:
                    raise _as_validation_error(cls, problems)
                name = nearest(name, cls.model_fields) or ""
            given.add(name)
        for name in cls._required:
            if name not in given:
                problems.append(Problem(name, "is required"))
        cls._check(canonical, given, problems)
        if not problems and len(orjson.dumps(canonical)) > MAX_BYTES:
            problems.append(Problem("", f"the {cls.__name__.lower()} {TOO_LARGE}"))
        if problems:
            raise _as_validation_error(cls, problems)
        return values

    @classmethod
    def about(cls, name: str) -> About:
        """The label, description, choices and default of a field, or of a nested one like `webhook.url`."""
        name, _, inner = name.partition(".")
        about = cls._abouts[name]
        return about.model.about(inner) if inner and about.model else about

    @property
    def canonical(self) -> Mapping[str, Any]:
        """What `to_dict` copies, for code that only reads it."""
        types, fields = self._types, {}
        for name, value in self.__dict__.items():
            if value is not None and name in types:
                field_type, unset = types[name]
                if value != unset:
                    fields[name] = field_type.write(value) if field_type.write else value
        return fields

    def to_dict(self) -> dict[str, Any]:
        """The canonical JSON form, with only what differs from unset. It is the caller's to change."""
        fields: dict[str, Any] = orjson.loads(orjson.dumps(self.canonical))
        return {name: fields[name] for name in self._types if name in fields}

    def replace(self, /, **changes: Any) -> Self:
        """A checked copy with some fields changed. None unsets a field."""
        # A default that was spelt out is kept: `timezone="UTC"` is what allows times with no offset.
        given = self.model_dump(exclude_unset=True, by_alias=True, warnings=False)
        return self.parse({**given, **self.canonical, **changes})

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Unlike pydantic's own, this checks `update`, since the copy may well be stored."""
        copy = super().model_copy(deep=deep)
        return copy.replace(**update) if update else copy

    def __hash__(self) -> int:
        return hash(tuple(value for value in self.canonical.values() if isinstance(value, str)))

    def __repr_args__(self) -> Iterable[tuple[str | None, Any]]:
        added = [(name, value) for name, value in super().__repr_args__() if name not in self._types]
        return [(name, getattr(self, name)) for name in self.to_dict()] + added

    @classmethod
    def _without_function(cls, fields: Mapping[str, Any], problems: list[Problem]) -> Mapping[str, Any]:
        """A function as the handler bears on other fields too, so it is dealt with before any is read."""
        return fields

    @classmethod
    def _is_added(cls, name: object) -> bool:
        """Whether a user's subclass takes this field, which pydantic then checks."""
        is_open = cls.model_config["extra"] != "forbid"
        return is_open or any(name in (own, field.alias or own) for own, field in cls.model_fields.items())

    @classmethod
    def _as_fields(cls, data: object) -> Mapping[Any, Any]:
        """The fields that input other than a dict stands for."""
        if not isinstance(data, Mapping):
            found = "text" if isinstance(data, str) else safe_repr(data)
            message = f"a {cls.__name__.lower()} is an object with named fields, not {found}"
            raise _as_validation_error(cls, [Problem("", message)])
        return data

    @staticmethod
    def _with_implied(given: Mapping[str, Any]) -> Mapping[str, Any]:
        """The input, with the fields that another one's value supplies."""
        return given

    @staticmethod
    def _check(fields: Mapping[str, Any], given: Set[str], problems: list[Problem]) -> None:
        """Add to `problems` what the rules that span fields refuse.

        `fields` is the canonical JSON of those that are right. `given` also names wrong and misspelt ones, so
        that they are not reported a second time as missing.
        """


def _as_problem(line: ErrorDetails) -> Problem:
    place = ".".join(map(str, line["loc"]))
    if line["type"] == "missing":
        return Problem(place, "is required")
    return Problem(place, line["msg"], line["type"])


def _as_validation_error(model: type[Model], problems: list[Problem]) -> ValidationError:
    lines: list[InitErrorDetails] = [
        {
            "type": PydanticCustomError(problem.code, problem.message),
            "loc": tuple(problem.place.split(".")) if problem.place else (),
            "input": None,
        }
        for problem in problems
    ]
    return ValidationError.from_exception_data(model.__name__, lines)
