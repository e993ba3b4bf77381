# mypy: disable-error-code="import-untyped"
"""Runs handlers that use Django's ORM. Django is imported only when these functions are called."""

import os
from dataclasses import replace
from functools import partial, wraps
from importlib.util import find_spec

from keyspace_cron.declare.importing import import_named, reported
from keyspace_cron.declare.sources import Handler
from keyspace_cron.errors import InvalidInput
from keyspace_cron.targets.function import django as orm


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
        if "DJANGO_SETTINGS_MODULE" not in os.environ:
            raise InvalidInput(f"{handler.name} runs in a child process, so set DJANGO_SETTINGS_MODULE")
        return handler  # the child sets Django up and wraps it there
    call = orm.call_async if handler.kind == "async" else orm.call
    return replace(handler, function=wraps(function)(partial(call, function)))


def _require_django() -> None:
    if find_spec("django") is None:
        raise InvalidInput("Django is not installed; install it with: pip install django")
