"""Wait for a condition instead of sleeping."""

import asyncio
import inspect
import time

POLL_S = 0.02


async def eventually(condition, timeout=20, *, ignoring=()):
    """Poll a sync or async callable until it gives something truthy, and return that.

    An exception of a class in `ignoring` counts as "not yet"; any other ends the wait.
    """
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while True:
        try:
            last = condition()
            if inspect.isawaitable(last):
                last = await last
            if last:
                return last
        except ignoring as error:
            last = error
        if time.monotonic() > deadline:
            raise _never(condition, timeout, last)
        await asyncio.sleep(POLL_S)


def eventually_sync(condition, timeout=20, *, ignoring=()):
    """The blocking twin of `eventually`."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while True:
        try:
            last = condition()
            if inspect.isawaitable(last):  # it would be truthy, and the wait would prove nothing
                raise TypeError("This condition is async: use `await eventually(...)`.")
            if last:
                return last
        except ignoring as error:
            last = error
        if time.monotonic() > deadline:
            raise _never(condition, timeout, last)
        time.sleep(POLL_S)


def _never(condition, timeout, last):
    try:
        source = inspect.getsource(condition).strip()
    except (OSError, TypeError):
        source = repr(condition)
    return AssertionError(f"Still not true after {timeout} s (it last gave {last!r}):\n{source}")
