# mypy: disable-error-code="import-untyped"
"""Imports the user's Python files, and their Django settings.

A file's folder, or the folder above its package, goes at the end of `sys.path`. So its neighbours can import
it, a spawned child finds it, and it never hides an installed module. If an installed module has its name
(`email.py`, say), the file is imported under a private one, and only an import that could mean either of the
two is refused.
"""

import ast
import importlib
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from keyspace_cron.errors import InvalidInput, Problem
from keyspace_cron.targets.function.django import require_django
from keyspace_cron.targets.function.processes import import_as

_PRIVATE_PREFIX = "_keyspace_cron_source_"


def import_named(name: str) -> ModuleType:
    """Import a dotted name, from the installed packages or else the working directory."""
    _add_to_path(Path.cwd())
    with reported(name):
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
        import_named(settings)
        with reported(settings):
            django.setup()


def import_file(path: Path) -> ModuleType:
    """Import a file, unless it has been imported already. Raises InvalidInput."""
    path = Path(os.path.abspath(path))
    top = path
    while (top.parent / "__init__.py").is_file() and top.parent != top.parent.parent:
        top = top.parent
    inner = [part.removesuffix(".py") for part in path.relative_to(top).parts if part != "__init__.py"]
    _add_to_path(top.parent)
    _add_to_path(Path.cwd())
    with reported(str(path)):
        _refuse_ambiguous_imports(path, top)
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
        with suppress(ImportError):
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


def _refuse_ambiguous_imports(path: Path, top: Path) -> None:
    for node in ast.walk(ast.parse(path.read_bytes(), path)):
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
                    raise _Ambiguous([Problem(f"{path}, line {node.lineno}", message)])


def _import_privately(top: Path) -> str:
    name = _PRIVATE_PREFIX + sha256(os.fsencode(top)).hexdigest()[:12]
    if name not in sys.modules:
        import_as(name, str(_entry_file(top)))
    return name


class _Ambiguous(InvalidInput):
    """An import that could mean two modules. It names its file and line, so `reported` lets it pass."""


@contextmanager
def reported(source: str) -> Iterator[None]:
    """Turn the failure of a user's module into InvalidInput, with the file and line."""
    try:
        yield
    except _Ambiguous:
        raise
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
