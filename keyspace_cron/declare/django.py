# mypy: disable-error-code="import-untyped"
"""Runs handlers that use Django's ORM. Django is imported only when these functions are called."""

import os
import pickle
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, wraps
from importlib.util import find_spec
from typing import Any

from keyspace_cron.declare.decorators import is_async
from keyspace_cron.declare.importing import import_named, reported
from keyspace_cron.declare.sources import Handler
from keyspace_cron.model.errors import InvalidInput


def setup_django(settings: str) -> None:
    """Set Django up from a settings module's dotted name. Call it before any handler is imported."""
    _require_django()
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


def with_django(handler: Handler) -> Handler:
    """The handler, with stale database connections closed around each attempt, as around a request."""
    _require_django()
    function = handler.function
    if handler.kind == "process":
        from django.conf import settings

        module = settings.SETTINGS_MODULE if settings.configured else os.environ.get("DJANGO_SETTINGS_MODULE")
        if not module:
            raise InvalidInput(f"{handler.name} runs in a child process, so set DJANGO_SETTINGS_MODULE")
        return replace(handler, function=_InChild(module, pickle.dumps(function)))
    call = _call_async if handler.kind == "async" else _call
    return replace(handler, function=wraps(function)(partial(call, function)))


def _require_django() -> None:
    if find_spec("django") is None:
        raise InvalidInput("Django is not installed; install it with: pip install django")


def _call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    from django.db import close_old_connections

    close_old_connections()
    try:
        return function(*args, **kwargs)
    finally:
        close_old_connections()


async def _call_async(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    from asgiref.sync import ThreadSensitiveContext, sync_to_async
    from django.db import close_old_connections, connections

    # As in Django's ASGI handler, the attempt gets a thread of its own for the ORM, so that one slow query
    # holds up no other run. The thread ends with the attempt, so nothing may stay open in it.
    async with ThreadSensitiveContext():
        await sync_to_async(close_old_connections)()
        try:
            return await function(*args, **kwargs)
        finally:
            await sync_to_async(connections.close_all)()


@dataclass(frozen=True)
class _InChild:
    """Keeps a function pickled until the child has set Django up: unpickling it imports its models."""

    settings: str
    pickled: bytes

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        setup_django(self.settings)
        function = pickle.loads(self.pickled)
        return (_call_async if is_async(function) else _call)(function, *args, **kwargs)
