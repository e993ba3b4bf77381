# mypy: disable-error-code="import-untyped"
"""Gathers the handlers, middleware, lifespan and jobs that a node is started with.

A Python file's folder, or the folder above its package, goes at the end of `sys.path`. So its neighbours can
import it, a spawned child finds it, and it never hides an installed module. If an installed module has its
name (`email.py`, say), the file is imported under a private one, and only an import that could mean either of
the two is refused.
"""

import ast
import contextlib
import importlib
import inspect
import os
import pickle
import sys
import sysconfig
import traceback
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property, wraps
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path
from types import MethodType, ModuleType
from typing import TYPE_CHECKING, Any, Literal

from keyspace_cron.declare.agents import for_agent
from keyspace_cron.declare.decorators import NO_DELAY, check_handler, is_async, place_of, uses_in
from keyspace_cron.declare.defaults import Defaults
from keyspace_cron.declare.jobfile import read_job_file
from keyspace_cron.errors import InvalidInput, Problem
from keyspace_cron.model.base import MAX_PROBLEMS, Model
from keyspace_cron.model.calls import handler_name
from keyspace_cron.model.group import Group
from keyspace_cron.model.host import Host
from keyspace_cron.model.job import Job
from keyspace_cron.model.marks import Mark, Use, mark_of
from keyspace_cron.model.views import Definitions
from keyspace_cron.targets.base import Fail
from keyspace_cron.targets.function.cpus import usable_cpus
from keyspace_cron.targets.function.django import require_django
from keyspace_cron.targets.function.processes import Reference, import_as
from keyspace_cron.targets.function.runner import call_in_thread
from keyspace_cron.targets.function.spec import Handler
from keyspace_cron.targets.threads import Threads
from keyspace_cron.text import safe_repr

if TYPE_CHECKING:
    from keyspace_cron.declare.crontab import CrontabReader

_DEFAULT_CONCURRENCY = {"async": 100, "thread": 10}
_PRIVATE_PREFIX = "_keyspace_cron_source_"
_TOOL_SCRIPTS = ("setup.py", "conftest.py", "noxfile.py")


@dataclass(frozen=True)
class Crontab:
    """A crontab, as one of a node's sources. A `system` one has a user column, as /etc/crontab does."""

    path: str | os.PathLike[str]
    _: KW_ONLY
    system: bool = False


@dataclass
class Declarations:
    handlers: dict[str, Handler] = field(default_factory=dict)
    middleware: list[Callable[..., Any]] = field(default_factory=list)  # in the order found
    lifespan: Callable[[], AbstractAsyncContextManager[Any]] | None = None
    definitions: Definitions = field(default_factory=Definitions)
    notes: list[str] = field(default_factory=list)  # what may surprise whoever wrote the sources


def load_sources(
    sources: Iterable[object], defaults: Defaults | None = None, agent: str | None = None
) -> Declarations:
    """Read functions, models, modules and their names, files, folders and crontabs. Raises InvalidInput."""
    defaults = defaults or Defaults()
    loader = _Loader(defaults, agent)
    # A single path must not be iterated: its characters "/" and "." would be loaded as folders.
    if isinstance(sources, str | os.PathLike | Crontab | Model) or not isinstance(sources, Iterable):
        sources = [sources]
    loader.add_each(sources, loader.add)
    missed = (_out_of_reach(use) for use in loader.expected if use not in loader.honoured)
    if problems := loader.problems or list(dict.fromkeys(missed)):
        raise InvalidInput(problems[:MAX_PROBLEMS])
    if agent:  # This comes first, since the defaults may need a job's host and its final id.
        loader.found.definitions = for_agent(loader.found.definitions, agent)
    definitions = loader.found.definitions
    groups = {group.name: group for group in definitions.groups}
    definitions.jobs = [defaults.fill(job, groups) for job in definitions.jobs]
    return loader.found


class _Loader:
    def __init__(self, defaults: Defaults, agent: str | None) -> None:
        self._agent = agent
        self.found = Declarations()
        self._defaults = defaults
        self.problems: list[Problem] = []
        self.expected: list[Use] = []
        self.honoured: set[Use] = set()
        self._members: dict[int, dict[str, object]] = {}  # by the id of a class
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
        elif isinstance(source, Crontab):
            self._add_crontab(source)
        elif isinstance(source, ModuleType):
            self._add_module(source)
        elif isinstance(source, str | os.PathLike):
            self._add_named(source)
        elif marks := self._marks_in(source):
            self.expected += [use for mark in marks for use in mark.uses]
            self._add_value(source)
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
            self._add_module(_import_named(name))
        else:
            raise InvalidInput.at(name, "there is no such file or folder")

    def _add_file(self, path: Path, *, in_folder: bool) -> None:
        if not self._is_new(os.path.realpath(path)):
            return
        if path.suffix == ".py":
            self._add_module(_import_file(path))
            return
        commands: list[Handler] = []
        definitions = read_job_file(
            path, may_be_foreign=in_folder, commands=commands, agent=self._agent, defaults=self._defaults
        )
        models: list[Job | Group | Host] = [*definitions.groups, *definitions.hosts, *definitions.jobs]
        place = str(path)
        for model in models:
            self._add_model(model, place)
        for handler in commands:
            self._add_handler(handler, place)

    def _add_crontab(self, crontab: Crontab) -> None:
        path = os.path.expanduser(crontab.path)
        if self._is_new(Crontab(os.path.realpath(path))):
            for place, handler, job in self._crontab_reader.read(path, system=crontab.system):
                self._add_model(job, place)
                self._add_handler(handler, place)

    @cached_property
    def _crontab_reader(self) -> "CrontabReader":
        from keyspace_cron.declare.crontab import CrontabReader

        return CrontabReader(self._defaults, self.found.notes)

    def _add_handler(self, handler: Handler, place: str) -> None:
        self._claim(f'the handler "{handler.name}"', place)
        self.found.handlers[handler.name] = handler

    def _add_module(self, module: ModuleType) -> None:
        self.expected += uses_in(module)
        self.add_each(list(vars(module).values()), self._add_value)

    def _add_value(self, value: Any) -> None:
        """Add a marked function, or the marked methods that can be called on a class or an instance."""
        if mark_of(value):
            self._add_function(value)
        elif _is_class(value):
            if self._is_new(id(value)):
                for name, member in self._members_of(value).items():
                    if _is_class(member):
                        self._add_value(member)
                    elif not _needs_instance(member):
                        self._add_function(getattr(value, name))
        else:
            for owner in type(value).__mro__:
                self._add_value(owner)
                for name, member in self._members_of(owner).items():
                    if _needs_instance(member) and inspect.getattr_static(value, name) is member:
                        self._add_function(getattr(value, name))

    def _members_of(self, owner: type) -> dict[str, object]:
        """The marked functions and the classes that a class itself defines."""
        if id(owner) not in self._members:
            self._members[id(owner)] = {
                name: member
                for name, member in vars(owner).items()
                if mark_of(member)
                or (_is_class(member) and member.__qualname__ == f"{owner.__qualname__}.{name}")
            }
        return self._members[id(owner)]

    def _marks_in(self, source: Any) -> list[Mark]:
        """The marks on the methods of a class or an instance."""
        owners = [source] if _is_class(source) else type(source).__mro__
        return [
            mark for owner in owners for one in self._members_of(owner).values() if (mark := mark_of(one))
        ]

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
        place = place_of(function)
        self.honoured.update(mark.uses)
        # A bound method is a new object at each look-up, so it is identified by its instance and function.
        identity = id(getattr(function, "__self__", 0)), id(getattr(function, "__func__", function))
        if not self._is_new(identity):
            return
        if mark.role == "middleware":
            self.found.middleware.append(function)
        elif mark.role == "lifespan":
            self._claim("the lifespan", place)
            self.found.lifespan = _as_async_context(function)
        else:
            handler = _handler(function, mark, place)
            self._add_handler(handler, place)
            for fields in map(self._defaults.zoned, mark.schedules):
                try:
                    job = Job.parse({"id": handler.name} | fields | {"handler": function})
                except InvalidInput as error:
                    raise InvalidInput.at(place, str(error)) from None
                self._add_model(job, place)


def _is_class(value: object) -> bool:
    return issubclass(type(value), type)  # `isinstance` would evaluate a lazy proxy.


def _needs_instance(member: object) -> bool:
    kind = type(member)
    return hasattr(kind, "__get__") and kind not in (staticmethod, classmethod, MethodType)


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


def _out_of_reach(use: Use) -> Problem:
    """Say why a marked function was not found, as far as its name tells."""
    _, is_local, name = use.function.rpartition("<locals>.")
    if "." in name:
        fix = "make it a static method or a class method, or keep an instance at the top level of the module"
    elif is_local:
        fix = "it is inside a function; move it to the top level, or give it to Scheduler(sources=...)"
    else:
        fix = (
            "another decorator hides it, or its name was used again; "
            "put this decorator above the others, and give each function a name of its own"
        )
    return Problem(use.place, f"{use.function} is marked, but would never run: {fix}")


def _handler(function: Callable[..., Any], mark: Mark, place: str) -> Handler:
    check_handler(function)
    try:
        name = handler_name(function)
    except InvalidInput as error:
        raise InvalidInput.at(place, error.problems[0].message) from None
    kind: Literal["async", "thread", "process"] = "async" if is_async(function) else "thread"
    if mark.process:
        try:
            pickle.dumps(function)
            Reference.to(function)
        except (Fail, pickle.PicklingError, AttributeError, TypeError):
            message = "a child process cannot find it; define it at the top level of a module"
            raise InvalidInput.at(place, message) from None
        kind = "process"
    elif kind == "thread" and is_async(inspect.unwrap(function)):
        kind, function = "async", _awaiting(function)
    concurrency = mark.concurrency or _DEFAULT_CONCURRENCY.get(kind) or usable_cpus()
    return Handler(name, function, kind, concurrency, _module_of(function))


def _module_of(function: Callable[..., Any]) -> str:
    """The name of a function's module. A script, or a file with a private name, goes by its file's name."""
    top, dot, inner = (getattr(function, "__module__", None) or "").partition(".")
    if top == "__main__" or top.startswith(_PRIVATE_PREFIX):
        path = Path(getattr(sys.modules.get(top), "__file__", None) or "")
        top = path.parent.name if path.stem == "__init__" else path.stem
    return top + dot + inner


def _awaiting(wrapper: Callable[..., Any]) -> Callable[..., Any]:
    """Call an `async def` that has a sync decorator, which may either block or return the coroutine."""

    @wraps(wrapper)
    async def call(*args: Any, **kwargs: Any) -> Any:
        with contextlib.closing(Threads()) as threads:
            result = await call_in_thread(threads, wrapper, args, kwargs)
        return await result if inspect.isawaitable(result) else result

    return call


def _as_async_context(factory: Callable[[], Any]) -> Callable[[], AbstractAsyncContextManager[Any]]:
    if inspect.isasyncgenfunction(factory):
        return contextlib.asynccontextmanager(factory)
    opened = contextlib.contextmanager(factory) if inspect.isgeneratorfunction(factory) else factory

    @contextlib.asynccontextmanager
    async def entered() -> AsyncIterator[Any]:
        manager = opened()
        if isinstance(manager, AbstractAsyncContextManager):
            async with manager as state:
                yield state
        elif isinstance(manager, AbstractContextManager):
            with manager as state:
                yield state
        else:
            message = "a lifespan must yield its state, or return a context manager"
            raise InvalidInput.at(place_of(factory), message)

    return entered


# Importing the user's code


def _import_named(name: str) -> ModuleType:
    """Import a dotted name, from the installed packages or else the working directory."""
    _add_to_path(Path.cwd())
    with _reported(name):
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise
    raise InvalidInput.at(name, "there is no such file, folder or module")


def setup_django(settings: str) -> None:
    """Set Django up from a settings module's dotted name. Call it before any handler is imported."""
    require_django()
    import django
    from django.apps import apps
    from django.conf import settings as current

    if current.configured and settings != current.SETTINGS_MODULE:
        raise InvalidInput(f"Django is already set up with other settings than {settings}")
    # Set first, since a project's package may read the settings as it is imported. Children inherit it.
    os.environ["DJANGO_SETTINGS_MODULE"] = settings
    if not apps.ready:
        _import_named(settings)
        with _reported(settings):
            django.setup()


def _import_file(path: Path) -> ModuleType:
    """Import a file, unless it has been imported already. Raises InvalidInput."""
    path = Path(os.path.abspath(path))
    top = path
    while (top.parent / "__init__.py").is_file() and top.parent != top.parent.parent:
        top = top.parent
    inner = [part.removesuffix(".py") for part in path.relative_to(top).parts if part != "__init__.py"]
    _add_to_path(top.parent)
    _add_to_path(Path.cwd())
    with _reported(str(path)):
        tree = ast.parse(path.read_bytes(), path)
    _refuse_ambiguous_imports(tree, path, top)
    with _reported(str(path)):
        module = _already_imported(path)
        if module is None:
            name = top.name.removesuffix(".py")
            if "." in name or not _is_at(name, top):
                name = _import_privately(top)
            module = importlib.import_module(".".join([name, *inner]))
        if top == path:
            _share_names(module, path)
        return module


def _share_names(module: ModuleType, path: Path) -> None:
    """A file in a plain folder is both `b` and `folder.b`; make them one module, so that it runs once."""
    nested = path.relative_to(Path.cwd()).parts[:-1] if path.is_relative_to(Path.cwd()) else ()
    for parents in {(), nested}:
        name = ".".join([*parents, path.stem])
        with contextlib.suppress(ImportError):
            if name not in sys.modules and all(map(str.isidentifier, name.split("."))) and _is_at(name, path):
                sys.modules[name] = module
                if parents:
                    setattr(sys.modules[".".join(parents)], path.stem, module)


def _add_to_path(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    importlib.invalidate_caches()


def _already_imported(path: Path) -> ModuleType | None:
    for module in list(sys.modules.values()):
        file = vars(module).get("__file__") if type(module) is ModuleType else None
        if file and file.endswith(path.name) and os.path.realpath(file) == os.path.realpath(path):
            return module
    return None


def _entry_file(top: Path) -> Path:
    return top / "__init__.py" if top.is_dir() else top


def _is_at(name: str, top: Path) -> bool:
    """Whether `import name` gives this file or package."""
    if name in sys.modules:
        file = getattr(sys.modules[name], "__file__", None)
    else:
        file = spec.origin if (spec := find_spec(name)) else None
    return file is not None and os.path.realpath(file) == os.path.realpath(_entry_file(top))


def _refuse_ambiguous_imports(tree: ast.Module, path: Path, top: Path) -> None:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names = [node.module]
        else:
            continue
        for name in (dotted.partition(".")[0] for dotted in names):
            for neighbour in (top.parent / name, top.parent / f"{name}.py"):
                if neighbour != path and _entry_file(neighbour).is_file() and not _is_at(name, neighbour):
                    message = f"`import {name}` finds another module than {neighbour}; rename that one"
                    raise InvalidInput.at(f"{path}, line {node.lineno}", message)


def _import_privately(top: Path) -> str:
    name = _PRIVATE_PREFIX + sha256(os.fsencode(top)).hexdigest()[:12]
    if name not in sys.modules:
        import_as(name, str(_entry_file(top)))
    return name


@contextlib.contextmanager
def _reported(source: str) -> Iterator[None]:
    """Turn the failure of a user's module into InvalidInput, with the file and line."""
    try:
        yield
    except SyntaxError as error:
        place = f"{error.filename or source}, line {error.lineno or 1}"
        raise InvalidInput.at(place, f"SyntaxError: {error.msg}") from error
    except InvalidInput as error:
        place = _failing_line(error) or source
        raise InvalidInput(Problem(place, str(problem)) for problem in error.problems) from error
    except (Exception, SystemExit) as error:
        place = _failing_line(error) or source
        raise InvalidInput.at(place, f"{type(error).__name__}: {error}") from error


def _failing_line(error: BaseException) -> str | None:
    """The innermost line that is the user's, or else the outermost that is not ours or Python's."""
    ours = (f"{Path(__file__).parents[1]}{os.sep}", "<")
    installed = sysconfig.get_path("purelib"), sysconfig.get_path("platlib")
    library = sysconfig.get_path("stdlib")
    frames = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(ours)]
    users = [f for f in frames if not f.filename.startswith((library, *installed))]
    chosen = users[-1:] or [f for f in frames if f.filename.startswith(installed)][:1]
    return f"{chosen[0].filename}, line {chosen[0].lineno}" if chosen else None
