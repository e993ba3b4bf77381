"""What a handler's own annotations say about its arguments. Nothing that is stored ever names a type."""

import inspect
import sys
from collections import abc
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from types import MethodType, NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import orjson
from pydantic import JsonValue, TypeAdapter

from keyspace_cron.errors import InvalidInput
from keyspace_cron.model.values import adapter_for, describe_misfit

_SCALARS = (str, int, float, bool, NoneType)
_LISTS = (list, abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable)
_DICTS = (dict, abc.Mapping, abc.MutableMapping)
_PASSES_ON = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_SIGNATURE_OPTIONS: dict[str, Any] = {"follow_wrapped": False}
if sys.version_info >= (3, 14):  # Otherwise one name that is not defined would hide the whole signature.
    from annotationlib import Format

    _SIGNATURE_OPTIONS["annotation_format"] = Format.FORWARDREF


class Parameter:
    """One parameter. That of `*args` or `**kwargs` stands for each of their values."""

    def __init__(self, declared: inspect.Parameter, scopes: tuple[dict[str, Any], dict[str, Any]]) -> None:
        self.name = declared.name
        self.annotation: Any = Any
        is_plain = True
        # Each is resolved by itself, since one may name a type that is imported only for type checkers.
        with suppress(Exception):
            if declared.annotation is not declared.empty:
                annotation = _resolved(declared.annotation, *scopes)
                if get_origin(annotation) in (abc.Iterable, abc.Collection):
                    annotation = list[get_args(annotation)]  # type: ignore[misc]  # It is then checked at once.
                self.annotation = Union[annotation, None] if declared.default is None else annotation  # noqa: UP007
                is_plain = _is_plain(annotation, ())
        self.is_typed = not is_plain and self.adapter is not None  # If not, it gets its value untouched.

    @cached_property
    def adapter(self) -> TypeAdapter[Any] | None:
        return adapter_for(self.annotation)

    def read(self, value: Any, strict: bool | None = None) -> Any:
        """The JSON value as the annotated type. Raises InvalidInput."""
        if self.adapter is None:
            return value
        try:
            return self.adapter.validator.validate_json(orjson.dumps(value), strict=strict)
        except Exception as error:
            why = describe_misfit(error)
        # Outside the `except`, so that no report of errors finds the value in a chained one.
        raise InvalidInput(f'the argument "{self.name}" does not fit its annotation: {why}')


_UNKNOWN = Parameter(inspect.Parameter("unknown", inspect.Parameter.VAR_KEYWORD), ({}, {}))


class Parameters:
    """A function's parameters, seen through its decorators."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.signature = inspect.signature(lambda *args, **kwargs: None)
        self.is_wrapped = hasattr(function, "__wrapped__")  # If so, a decorator may supply some arguments.
        scopes: tuple[dict[str, Any], dict[str, Any]] = {}, {}
        with suppress(TypeError, ValueError):  # Some built-in functions have no signature.
            layer = _deciding_layer(function)
            self.signature, scopes = inspect.signature(layer, **_SIGNATURE_OPTIONS), _scopes(layer)
        self._positional: list[Parameter] = []
        self._named: dict[str, Parameter] = {}
        self._more_positional = self._more_named = _UNKNOWN
        self._required: list[str] = []  # of the positional ones
        self.is_typed = False
        for declared in self.signature.parameters.values():
            parameter = Parameter(declared, scopes)
            self.is_typed |= parameter.is_typed
            if declared.kind is declared.VAR_POSITIONAL:
                self._more_positional = parameter
            elif declared.kind is declared.VAR_KEYWORD:
                self._more_named = parameter
            if declared.kind in (declared.POSITIONAL_OR_KEYWORD, declared.KEYWORD_ONLY):
                self._named[declared.name] = parameter
            if declared.kind in (declared.POSITIONAL_OR_KEYWORD, declared.POSITIONAL_ONLY):
                self._positional.append(parameter)
                if declared.default is declared.empty:
                    self._required.append(declared.name)

    def match(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Iterator[tuple[Any, Parameter]]:
        """The position or name of each argument, and the parameter that gets it."""
        if args:
            # Where a decorator supplies an argument, nothing tells whether it comes first or last.
            is_shifted = self.is_wrapped and any(name not in kwargs for name in self._required[len(args) :])
            for at in range(len(args)):
                parameter = self._positional[at] if at < len(self._positional) else self._more_positional
                yield at, _UNKNOWN if is_shifted else parameter
        for name in kwargs:
            yield name, self._named.get(name, self._more_named)

    def read(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Stored arguments as the function wants them. Raises InvalidInput."""
        args, kwargs = list(args), dict(kwargs)
        for key, parameter in self.match(args, kwargs):
            if parameter.is_typed:
                values: Any = args if type(key) is int else kwargs
                values[key] = parameter.read(values[key])
        return args, kwargs


def _deciding_layer(function: Any) -> Any:
    """The function without the wrappers that pass on whatever they get. One that names its own stays."""

    def decides(layer: Any) -> bool:
        names_its_own = inspect.isfunction(layer) and not layer.__code__.co_flags & _PASSES_ON
        return names_its_own or inspect.ismethod(layer) or hasattr(layer, "__signature__")

    layer = inspect.unwrap(function, stop=decides)
    if inspect.ismethod(layer):
        return MethodType(_deciding_layer(layer.__func__), layer.__self__)
    if isinstance(layer, partial):
        return partial(_deciding_layer(layer.func), *layer.args, **layer.keywords)
    if not decides(layer) and inspect.isfunction(type(layer).__call__):
        return _deciding_layer(layer.__call__)
    return layer


def _scopes(layer: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The names that a string annotation can use: those of its module, and the classes within its class."""
    if isinstance(layer, partial):
        return _scopes(layer.func)
    function = inspect.unwrap(layer)
    module = getattr(function, "__globals__", {})
    members = module
    for name in getattr(function, "__qualname__", "").split(".")[:-1]:
        members = getattr(members.get(name), "__dict__", {})
    return module, {
        name: one for name, one in members.items() if members is not module and type in type(one).__mro__
    }


def _resolved(annotation: Any, module: dict[str, Any], local: dict[str, Any]) -> Any:
    holder = SimpleNamespace(__annotations__={"it": annotation})
    return get_type_hints(holder, module, local, include_extras=True)["it"]


def _is_plain(annotation: Any, within: tuple[Any, ...]) -> bool:
    """Whether decoded JSON can be of this type as it is. `within` ends the walk of a recursive type."""
    origin, inner = get_origin(annotation) or annotation, get_args(annotation)
    if origin in (*_SCALARS, None, Any, object, JsonValue) or annotation in within:
        return True
    if origin is Literal:
        return all(type(value) in _SCALARS for value in inner)
    if origin is Annotated:
        inner = inner[:1]
    elif origin in _DICTS:
        if inner and not _is_text(inner[0]):
            return False
    elif isinstance(origin, TypeVar):
        inner = (origin.__bound__, *origin.__constraints__)
    elif hasattr(origin, "__supertype__"):  # a NewType
        inner = (origin.__supertype__,)
    elif hasattr(origin, "__value__"):  # a `type` statement
        inner = (_resolved(origin.__value__, vars(sys.modules[origin.__module__]), {}), *inner)
    elif hasattr(origin, "__required_keys__"):  # a TypedDict
        inner = (*get_type_hints(origin).values(), *inner)
    elif origin not in (*_LISTS, Union, UnionType):
        return False
    return all(_is_plain(one, (*within, annotation)) for one in inner)


def _is_text(key: Any) -> bool:
    """Whether a dict's keys can be of this type as JSON has them."""
    if get_origin(key) is Literal:
        return all(type(value) is str for value in get_args(key))
    if get_origin(key) in (Annotated, Union, UnionType):
        return any(map(_is_text, get_args(key)))
    return key in (str, Any, object) or isinstance(key, TypeVar) or getattr(key, "__supertype__", None) is str
