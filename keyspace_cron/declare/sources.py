"""Gathers the handlers, middleware, lifespan and jobs that a node is started with."""

import asyncio
import inspect
import os
import pickle
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
)
from dataclasses import dataclass, field
from functools import wraps
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from keyspace_cron.declare.decorators import NO_DELAY, Mark, check_handler, is_async, label, mark_of
from keyspace_cron.declare.importing import import_file, import_named
from keyspace_cron.declare.jobfile import read_job_file
from keyspace_cron.errors import InvalidInput, Problem
from keyspace_cron.model.base import MAX_PROBLEMS
from keyspace_cron.model.group import Group
from keyspace_cron.model.host import Host
from keyspace_cron.model.job import Job
from keyspace_cron.model.views import Definitions
from keyspace_cron.targets.function.spec import Handler
from keyspace_cron.text import safe_repr

_DEFAULT_CONCURRENCY = {"async": 100, "thread": 10, "process": os.cpu_count() or 1}
_TOOL_SCRIPTS = ("setup.py", "conftest.py", "noxfile.py")


@dataclass
class Declarations:
    handlers: dict[str, Handler] = field(default_factory=dict)
    middleware: list[Callable[..., Any]] = field(default_factory=list)  # in the order found
    lifespan: Callable[[], AbstractAsyncContextManager[Any]] | None = None
    definitions: Definitions = field(default_factory=Definitions)


def load_sources(sources: Iterable[object]) -> Declarations:
    """Read functions, models, modules, module names, files and folders. Raises InvalidInput."""
    loader = _Loader()
    # A single path must not be iterated: its characters "/" and "." would be loaded as folders.
    loader.add_each([sources] if isinstance(sources, str | os.PathLike) else sources, loader.add)
    if loader.problems:
        raise InvalidInput(loader.problems[:MAX_PROBLEMS])
    return loader.found


class _Loader:
    def __init__(self) -> None:
        self.found = Declarations()
        self.problems: list[Problem] = []
        self._seen: set[object] = set()  # the same file or function, reached twice, counts once
        self._places: dict[str, str] = {}

    def add_each(self, sources: Iterable[Any], add: Callable[[Any], None]) -> None:
        for source in sources:
            try:
                add(source)
            except InvalidInput as error:
                self.problems += [problem for problem in error.problems if problem not in self.problems]
            except OSError as error:
                self.problems.append(Problem(str(error.filename), f"cannot be read: {error.strerror}"))

    def add(self, source: object) -> None:
        if isinstance(source, Job | Group | Host):
            if self._is_new(source):
                self._add_model(source, f"a {type(source).__name__} among the sources")
        elif isinstance(source, ModuleType):
            self._add_module(source)
        elif isinstance(source, str | os.PathLike):
            self._add_named(source)
        elif callable(source) and not inspect.isclass(source):
            self._add_function(source)
        else:
            raise InvalidInput(
                f"a source is a function, job, module, file or folder, not {safe_repr(source)}"
            )

    def _is_new(self, identity: object) -> bool:
        is_new = identity not in self._seen
        self._seen.add(identity)
        return is_new

    def _claim(self, what: str, place: str) -> None:
        if what in self._places:
            raise InvalidInput(
                f"{what} is declared twice: {self._places[what]} and {place}; keep or rename one"
            )
        self._places[what] = place

    def _add_named(self, source: str | os.PathLike[str]) -> None:
        name = os.fspath(source)
        path = Path(os.path.expanduser(name))
        if name and path.is_dir():
            self.add_each(_files_in(path), lambda file: self._add_file(file, in_folder=True))
        elif name and path.exists():
            self._add_file(path, in_folder=False)
        elif path.suffix not in (".py", ".toml") and all(map(str.isidentifier, name.split("."))):
            self._add_module(import_named(name))
        else:
            raise InvalidInput.at(name, "there is no such file or folder")

    def _add_file(self, path: Path, *, in_folder: bool) -> None:
        if not self._is_new(os.path.realpath(path)):
            return
        if path.suffix == ".py":
            self._add_module(import_file(path))
            return
        definitions = read_job_file(path, may_be_foreign=in_folder)
        models: list[Job | Group | Host] = [*definitions.groups, *definitions.hosts, *definitions.jobs]
        place = str(path)
        for model in models:
            self._add_model(model, place)

    def _add_module(self, module: ModuleType) -> None:
        self.add_each([value for value in list(vars(module).values()) if mark_of(value)], self._add_function)

    def _add_model(self, model: Job | Group | Host, place: str) -> None:
        definitions = self.found.definitions
        if isinstance(model, Group):
            self._claim(f'the group "{model.name}"', place)
            definitions.groups.append(model)
        elif isinstance(model, Host):
            self._claim(f'the host "{model.name}"', place)
            definitions.hosts.append(model)
        elif "id" not in model.model_fields_set:
            raise InvalidInput.at(place, "needs an id, so that every node declares the same job")
        elif model.delay is not None:
            raise InvalidInput.at(f"{model.id}.delay", NO_DELAY)
        else:
            self._claim(f'the job "{model.id}"', place)
            definitions.jobs.append(model)

    def _add_function(self, function: Callable[..., Any]) -> None:
        mark = mark_of(function) or Mark("handler")
        place = _place_of(function)
        # A bound method is a new object at each look-up, so it is identified by its instance and function.
        if not self._is_new(
            (id(getattr(function, "__self__", 0)), id(getattr(function, "__func__", function)))
        ):
            return
        if mark.role == "middleware":
            self.found.middleware.append(function)
        elif mark.role == "lifespan":
            self._claim("the lifespan", place)
            self.found.lifespan = _as_async_context(function)
        else:
            handler = _handler(function, mark, place)
            self._claim(f'the handler "{handler.name}"', place)
            self.found.handlers[handler.name] = handler
            for fields in mark.schedules:
                self._add_model(Job.parse({"id": handler.name} | fields | {"handler": handler.name}), place)


def _files_in(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith((".", "_")) and path.name != "__init__.py":
            continue
        if path.is_dir():
            is_environment = (path / "pyvenv.cfg").exists() or (path / "conda-meta").exists()
            leads_back = path.is_symlink() and folder.resolve().is_relative_to(path.resolve())
            if not (is_environment or leads_back or path.name in ("node_modules", "site-packages")):
                yield from _files_in(path)
        elif path.name in _TOOL_SCRIPTS:
            if b"@handler" in (code := path.read_bytes()) or b"@scheduled" in code:
                yield path
        elif (path.suffix == ".py" or path.suffix.lower() == ".toml") and path.name != "pyproject.toml":
            yield path


def _place_of(function: Callable[..., Any]) -> str:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return f"{code.co_filename}, line {code.co_firstlineno}" if code else label(function)


def _handler(function: Callable[..., Any], mark: Mark, place: str) -> Handler:
    check_handler(function)
    name = mark.name or getattr(function, "__name__", "")
    if not name.isidentifier() and not mark.name:
        raise InvalidInput.at(place, 'has no name of its own; give it one with handler("name")(...)')
    kind: Literal["async", "thread", "process"] = "async" if is_async(function) else "thread"
    if mark.process:
        try:
            pickle.dumps(function)
        except (pickle.PicklingError, AttributeError, TypeError):
            message = "a child process cannot find it; define it at the top level of a module"
            raise InvalidInput.at(place, message) from None
        kind = "process"
    elif kind == "thread" and is_async(inspect.unwrap(function)):
        kind, function = "async", _awaiting(function)
    return Handler(name, function, kind, mark.concurrency or _DEFAULT_CONCURRENCY[kind])


def _awaiting(wrapper: Callable[..., Any]) -> Callable[..., Any]:
    """Call an `async def` that has a sync decorator, which may either block or return the coroutine."""

    @wraps(wrapper)
    async def call(*args: Any, **kwargs: Any) -> Any:
        result = await asyncio.to_thread(wrapper, *args, **kwargs)
        return await result if inspect.isawaitable(result) else result

    return call


def _as_async_context(factory: Callable[[], Any]) -> Callable[[], AbstractAsyncContextManager[Any]]:
    if inspect.isasyncgenfunction(factory):
        return asynccontextmanager(factory)
    opened = contextmanager(factory) if inspect.isgeneratorfunction(factory) else factory

    @asynccontextmanager
    async def entered() -> AsyncIterator[Any]:
        manager = opened()
        async with AsyncExitStack() as stack:
            if isinstance(manager, AbstractAsyncContextManager):
                yield await stack.enter_async_context(manager)
            elif isinstance(manager, AbstractContextManager):
                yield stack.enter_context(manager)
            else:
                message = "a lifespan must yield its state, or return a context manager"
                raise InvalidInput.at(_place_of(factory), message)

    return entered
