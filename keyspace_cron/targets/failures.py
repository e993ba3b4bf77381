"""The text stored for a failed attempt."""

import linecache
import os
import traceback

from keyspace_cron.targets.context import Fail, Retry

MAX_ERROR_BYTES = 2048
MAX_FRAMES = 8
MAX_FRAMES_BYTES = 1200  # so that a deep traceback leaves room for the message
MAX_FRAME_BYTES = 400

_NOT_THE_USERS = (
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    os.path.join(os.path.dirname(traceback.__file__), "asyncio", ""),
    "<frozen ",
)


class HandlerError(Exception):
    """Stands in for an error that cannot leave its thread or process. Its message is the finished text."""


def describe_failure(error: BaseException) -> str:
    """`ValueError: message`, then the user's innermost frames; at most 2 KiB of UTF-8."""
    if isinstance(error, HandlerError | Fail):
        return cut(_message(error) or "the handler gave up")
    if isinstance(error, Retry):
        return cut(_message(error) or "the handler asked for a retry")
    headline = _headline(error)
    if isinstance(error, BaseExceptionGroup):
        # A task group's own message says only how many of its tasks failed.
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        headline = f"{_headline(error)}\nin {headline}"
    frames = _frames(error)
    return cut(headline, MAX_ERROR_BYTES - len(frames.encode())) + frames


def cut(text: str, limit_bytes: int = MAX_ERROR_BYTES) -> str:
    """Text that encodes as UTF-8 within the limit."""
    encoded = text[: limit_bytes + 1].encode(errors="backslashreplace")
    if len(encoded) <= limit_bytes:
        return encoded.decode()
    return encoded[: limit_bytes - 3].decode(errors="ignore") + "..."


def _message(error: BaseException) -> str:
    try:
        return str(error).strip()
    except BaseException:  # `__str__` is the user's code too
        return "(its message cannot be shown)"


def _headline(error: BaseException) -> str:
    name, message = type(error).__name__, _message(error)
    return f"{name}: {message}" if message else name


def _frames(error: BaseException) -> str:
    places = [
        (frame.f_code, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not frame.f_code.co_filename.startswith(_NOT_THE_USERS)
    ]
    text = ""
    for code, line in reversed(places[-MAX_FRAMES:]):
        source = linecache.getline(code.co_filename, line or 0).strip()
        entry = f'\n  File "{code.co_filename}", line {line}, in {code.co_name}\n    {source}'
        longer = cut(entry.rstrip(), MAX_FRAME_BYTES) + text
        if len(longer.encode()) > MAX_FRAMES_BYTES:
            break
        text = longer
    return text
