"""Decorators that mark a function for `load_sources`, and return it unchanged.

Each use is also noted in the module that is being imported, so that a node which loads that module can tell
if it has missed a marked function.
"""

import inspect
import sys
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from copy import copy
from dataclasses import replace
from datetime import date, tzinfo
from types import FrameType, ModuleType
from typing import Any, Never, TypedDict, TypeVar, Unpack, overload

from keyspace_cron.errors import InvalidInput, Problem, as_invalid_input
from keyspace_cron.model.fields import Span, Time, read_flag, read_name, whole_number
from keyspace_cron.model.job import TIMES, Job, Solar, needs_zone
from keyspace_cron.model.marks import Mark, Role, Use, label, mark_of, set_mark
from keyspace_cron.model.targets import TARGETS
from keyspace_cron.targets.webhook.spec import Webhook

Function = TypeVar("Function", bound=Callable[..., Any])
AsyncFunction = TypeVar("AsyncFunction", bound=Callable[..., Awaitable[Any]])

NO_DELAY = "would move at every start; give the time itself with `at`"
_USES = "__keyspace_cron_uses__"
_HANDLER_OPTIONS = {"name": read_name, "process": read_flag, "concurrency": whole_number(1, 1_000_000).read}


class ScheduledFields(TypedDict, total=False):
    """The fields of a `Job` that `@scheduled` takes, for type checkers. A test keeps the two in step."""

    id: str | None
    cron: str | None
    every: Span
    at: Time
    rrule: str | None
    solar: Solar | Mapping[str, Any] | None
    manual: bool
    timezone: str | tzinfo | None
    start: Time
    end: Time
    max_runs: int | None
    exclude: str | date | Collection[str | date] | None
    holidays: str | None
    on_excluded: str | None
    jitter: Span
    group: str | None
    host: str | None
    description: str | None
    args: Sequence[Any] | None
    kwargs: Mapping[str, Any] | None
    timeout: Span
    completion: str | None
    retries: int | None
    backoff: Span
    overlap: str | None
    misfire: str | None
    grace: Span
    recover: bool | None
    history: int | None
    keep_finished: Span
    keep_output: str | None
    expect_success: Span
    notify: Webhook | str | Mapping[str, Any] | None


def uses_in(module: ModuleType) -> list[Use]:
    """The decorators that were applied while the module was imported."""
    return list(vars(module).get(_USES, (None, ()))[1])


def _note(use: Use) -> None:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    if frame:
        if frame.f_globals.get(_USES, [None])[0] is not frame.f_code:  # A reload starts afresh.
            frame.f_globals[_USES] = frame.f_code, {}
        frame.f_globals[_USES][1][use] = None


def is_async(function: Any) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def place_of(function: Callable[..., Any]) -> str:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return f"{code.co_filename}, line {code.co_firstlineno}" if code else label(function)


def check_handler(function: Callable[..., Any]) -> None:
    """Refuse a generator function, because calling it runs none of its body."""
    for layer in (function, inspect.unwrap(function), type(function).__call__):
        if inspect.isgeneratorfunction(layer) or inspect.isasyncgenfunction(layer):
            raise _refused(
                function, "a handler cannot be a generator, as nothing would iterate it; remove yield"
            )


def _refused(function: object, message: str) -> InvalidInput:
    return InvalidInput.at(label(function), message)


def _mark(function: Function, role: Role, **changes: Any) -> Function:
    if type(function) in (staticmethod, classmethod):
        _mark(function.__func__, role, **changes)  # type: ignore[attr-defined]
        return function
    if not callable(function) or inspect.isclass(function):
        raise _refused(function, f"a {role} must be a function")
    mark = replace(mark_of(function) or Mark(role), **changes)
    job_id = changes.get("schedules", [{}])[0].get("id")
    use = Use(place_of(function), label(function), changes.get("name"), job_id)
    # A second name replaces the first, and so does not honour it.
    mark = replace(mark, uses=(use, *(one for one in mark.uses if one.name in (None, mark.name))))
    if mark.role != role:
        raise _refused(function, f"is a {mark.role} already, and cannot also be a {role}")
    if role == "handler":
        check_handler(function)
    try:
        set_mark(function, mark)
    except AttributeError:
        raise _refused(function, "cannot be marked; decorate it where it is defined, or wrap it") from None
    _note(use)
    return function


def _handler_options(**given: object) -> dict[str, Any]:
    options = {}
    for option, value in given.items():
        if value is not None and value is not False:
            with as_invalid_input(option):
                options[option] = _HANDLER_OPTIONS[option](value)
    return options


@overload
def handler(name: Function, /) -> Function: ...
@overload
def handler(
    name: str | None = None, *, process: bool = False, concurrency: int | None = None
) -> Callable[[Function], Function]: ...
def handler(name: Any = None, *, process: bool = False, concurrency: int | None = None) -> Any:
    """Mark a function that jobs can call, under its own name or the given one.

    `process=True` runs it in a child process, which a timeout can kill. `concurrency` is the most runs of
    it that one node has under way.
    """
    if callable(name) or isinstance(name, classmethod):
        return handler(process=process, concurrency=concurrency)(name)
    options = _handler_options(name=name, process=process, concurrency=concurrency)
    return lambda function: _mark(function, "handler", **options)


def scheduled(
    *misplaced: Never, process: bool = False, **fields: Unpack[ScheduledFields]
) -> Callable[[Function], Function]:
    """Mark a function as a handler, and declare a job that calls it. Takes the fields of a `Job`.

    The job's id is the handler's name unless `id` is given, as it must be to stack several.
    """
    if misplaced:
        raise InvalidInput('@scheduled takes job fields by name, as in @scheduled(cron="0 3 * * *")')
    reasons = {
        "delay": NO_DELAY,
        **{
            name: f"the decorated function is the target; declare a {name} job in a job file"
            for name in TARGETS
        },
        "handler": 'is the decorated function; to rename it, add @handler("name")',
    }
    if problems := [Problem(name, why) for name, why in reasons.items() if fields.get(name) is not None]:
        raise InvalidInput(problems)
    options = _handler_options(process=process)
    # Some fields can be checked in full only at load: the arguments against the function with all its
    # decorators, and times with no offset in the node's default zone.
    stand_ins: dict[str, Any] = {"args": None, "kwargs": None}
    given: dict[str, Any] = {name: copy(fields.get(name)) for name in stand_ins if name in fields}
    if needs_zone(fields):
        stand_ins["timezone"] = "UTC"
        given |= {name: fields.get(name) for name in ("timezone", *TIMES)}
    checked = Job.parse({**fields, **stand_ins, "handler": "unnamed"}).to_dict() | given
    if fields.get("id") is None:
        del checked["id"]

    def decorate(function: Function) -> Function:
        earlier = mark.schedules if (mark := mark_of(function)) else ()
        return _mark(function, "handler", schedules=(checked, *earlier), **options)

    return decorate


def middleware(function: AsyncFunction) -> AsyncFunction:
    """Mark `async def wrap(run, call_next)`, which surrounds every attempt, of webhooks too."""
    if not (is_async(function) and _accepts(function, 2)):
        raise _refused(function, "write middleware as `async def name(run, call_next)`")
    return _mark(function, "middleware")


def lifespan(function: Function) -> Function:
    """Mark an async generator, or a context manager factory, that yields `current_run().state`."""
    if is_async(function) or not _accepts(function, 0):
        raise _refused(function, "write a lifespan as `async def name():` that yields the state once")
    return _mark(function, "lifespan")


def _accepts(function: Any, count: int) -> bool:
    """Whether it can be called with so many arguments, besides the `self` of a method."""
    try:
        signature = inspect.signature(function)
        signature.bind(*range(count + (next(iter(signature.parameters), "") in ("self", "cls"))))
    except TypeError:
        return False
    return True
