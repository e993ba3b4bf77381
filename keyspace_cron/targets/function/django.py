# mypy: disable-error-code="import-untyped"
"""Calls a function with Django's stale connections closed before and after, as around a request."""

from collections.abc import Callable
from typing import Any


def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    from django.db import close_old_connections

    close_old_connections()
    try:
        return function(*args, **kwargs)
    finally:
        close_old_connections()


async def call_async(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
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
