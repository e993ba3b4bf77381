"""The program that a handler's child process runs, and the messages it trades with its node."""

import asyncio
import contextvars
import importlib
import importlib.util
import inspect
import os
import pickle
import socket
import struct
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial, reduce
from importlib.machinery import all_suffixes
from importlib.util import module_from_spec, spec_from_file_location
from types import ModuleType
from typing import Any, NamedTuple

from keyspace_cron.targets.base import CURRENT, Fail, HandlerError, Retry, RunContext, describe_failure
from keyspace_cron.targets.function import django as orm

LENGTH = struct.Struct("!I")
SCRIPT_MODULE = "__keyspace_cron_main__"  # not `__main__`, so that a script's guarded part does not run

_loading = False


class Reference(NamedTuple):
    """Where another process finds a function."""

    module: str
    file: str | None
    name: str
    package_file: str | None  # of the outermost package, which may have been imported by path too
    needs_django: bool  # modules that use Django's models import only after `django.setup()`

    @classmethod
    def to(cls, function: Callable[..., Any]) -> "Reference":
        name = getattr(function, "__qualname__", "<object>")
        if "<" in name or inspect.ismethod(function):
            raise Fail(f"{name} cannot run in a process: define it at the top level of a module")
        module = function.__module__
        names = vars(sys.modules[module]) if module in sys.modules else inspect.unwrap(function).__globals__
        if module == "__main__":
            spec = names.get("__spec__")  # set by `python -m`
            module = spec.name if spec else SCRIPT_MODULE
        file = names.get("__file__")
        if module == SCRIPT_MODULE and not (file and os.path.isfile(file)):
            raise Fail(f"{name} cannot run in a process: define it in a file")
        django = sys.modules.get("django.apps")
        needs_django = bool(django and django.apps.ready and "DJANGO_SETTINGS_MODULE" in os.environ)
        package = sys.modules.get(module.partition(".")[0]) if "." in module else None
        return cls(module, file, name, getattr(package, "__file__", None), needs_django)


class Call(NamedTuple):
    function: Reference
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    run: RunContext


def pack(message: Call | Exception | None) -> bytes:
    data = pickle.dumps(message)
    return LENGTH.pack(len(data)) + data


def refuse_while_loading() -> None:
    """Stop a script that starts a node on import from starting another one in each of its children."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return  # a node that is only being built is harmless
    if _loading:
        raise Fail(
            "the handler's file starts a node when it is imported, so it cannot be loaded in a process; "
            'move that code under `if __name__ == "__main__":`'
        )


def serve(descriptor: int) -> None:
    """Answer each call with None or an error, until the node goes away."""
    channel = socket.socket(fileno=descriptor)
    # The node learns of our death when the channel closes, so nothing a handler starts may hold it open.
    channel.set_inheritable(False)
    os.register_at_fork(after_in_child=lambda: os.close(channel.detach()) if channel.fileno() >= 0 else None)
    incoming = channel.makefile("rb")
    # One loop for all calls, since a module may keep connections between them. It is made on first use.
    runner = asyncio.Runner()
    while header := incoming.read(LENGTH.size):
        call = pickle.loads(incoming.read(*LENGTH.unpack(header)))
        outcome = contextvars.copy_context().run(_attempt, call, runner)
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):  # we end by SIGKILL, which flushes nothing
                stream.flush()
        channel.sendall(pack(outcome))


def _attempt(call: Call, runner: asyncio.Runner) -> Exception | None:
    """Errors are rebuilt from their text: the user's own may not survive pickling."""
    CURRENT.set(call.run)
    try:
        result = _load(call.function)(*call.args, **call.kwargs)
        if inspect.isawaitable(result):
            runner.run(_wait(result), context=contextvars.copy_context())
    except Retry as error:
        retry = Retry(describe_failure(error))
        retry.after = error.after
        return retry
    except BaseException as error:
        return (Fail if isinstance(error, Fail) else HandlerError)(describe_failure(error))
    return None


async def _wait(result: Awaitable[Any]) -> None:
    await result


@cache  # bounded by the node's handlers
def _load(reference: Reference) -> Any:
    global _loading
    _loading = True
    try:
        if reference.needs_django:
            importlib.import_module("django").setup()
        if reference.package_file:
            _import(reference.module.partition(".")[0], reference.package_file)
        module = _import(reference.module, reference.file)
    finally:
        _loading = False
    function: Any = reduce(getattr, reference.name.split("."), module)
    if reference.needs_django:
        return partial(orm.call_async if inspect.iscoroutinefunction(function) else orm.call, function)
    return function


def _import(name: str, file: str | None) -> ModuleType:
    """By name if that leads to the same file; otherwise the node imported it by path, and so do we."""
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        spec = None
    if file is None or (spec and spec.origin and os.path.realpath(spec.origin) == os.path.realpath(file)):
        return importlib.import_module(name)
    if not file.endswith(tuple(all_suffixes())):
        raise Fail(f"{file} cannot be loaded in a process: give it a name that ends in .py")
    return import_as(name, file)


def import_as(name: str, file: str) -> ModuleType:
    """Run a file as the module `name`. If it fails, no half-made module stays behind."""
    spec = spec_from_file_location(name, file)
    assert spec and spec.loader  # always, for a file with a module's suffix
    module = sys.modules[name] = module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
