"""Brings a child's stdout, stderr and log records to the node: first the node's side, then the child's.

Each goes on to where the node's own would go, and into the output of the attempt under way.
"""

import contextvars
import json
import logging
import os
import select
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from keyspace_cron.targets.function.guards import poll_until
from keyspace_cron.targets.logs import add_to_output, name_run
from keyspace_cron.targets.output import OUTPUT

CATCH_UP_S = 0.5
MAX_MESSAGE_LENGTH = 64 * 1024
_READ_BYTES = 16 * 1024
_POLL_S = 0.001


class Relay:
    """Reads three pipes on a thread, since the node's stdout may block. It ends when they are closed."""

    def __init__(self) -> None:
        (out, self.stdout), (err, self.stderr), (records, self.records) = os.pipe(), os.pipe(), os.pipe()
        self.context = contextvars.Context()  # that of the attempt under way, for the thread alone to enter
        self._readers: dict[int, Callable[[bytes], None]] = {
            out: partial(_pass_on, 1),
            err: partial(_pass_on, 2),
            records: self._log,
        }
        self._unfinished_line = b""
        self._reading = threading.Lock()
        threading.Thread(target=self._relay, name="keyspace-cron relay", daemon=True).start()

    def close_child_ends(self) -> None:
        for descriptor in (self.stdout, self.stderr, self.records):
            os.close(descriptor)

    async def end_attempt(self) -> bool:
        """Wait for what the child has written. False means that some of it is still on its way."""
        try:
            return await poll_until(self._has_caught_up, CATCH_UP_S, _POLL_S)
        finally:
            self.context = contextvars.Context()

    def _has_caught_up(self) -> bool:
        if not self._reading.acquire(blocking=False):
            return False
        try:
            return not self._readable(0)
        finally:
            self._reading.release()

    def _readable(self, timeout_ms: int | None) -> list[int]:
        poll = select.poll()
        for descriptor in self._readers:
            poll.register(descriptor, select.POLLIN)
        return [descriptor for descriptor, _ in poll.poll(timeout_ms)]

    def _relay(self) -> None:
        while self._readers:
            for descriptor in self._readable(None):
                with self._reading:
                    if data := os.read(descriptor, _READ_BYTES):
                        self.context.run(self._readers[descriptor], data)
                    else:
                        del self._readers[descriptor]
                        os.close(descriptor)

    def _log(self, data: bytes) -> None:
        *lines, self._unfinished_line = (self._unfinished_line + data).split(b"\n")
        for line in lines:
            with suppress(Exception):  # The long lines of a child and its forks can get mixed.
                _handle(*json.loads(line))


def _pass_on(descriptor: int, data: bytes) -> None:
    if (output := OUTPUT.get()) is not None:
        output.write(data)
    with suppress(OSError):
        while data:
            data = data[os.write(descriptor, data) :]


def _handle(fields: dict[str, object], handled_by: list[str]) -> None:
    """A log handler that is added on import exists in both processes, and the child's has had the record."""
    record = logging.makeLogRecord(fields)
    name_run(record)
    add_to_output(record)
    for handler in logging.root.handlers or filter(None, [logging.lastResort]):
        if record.levelno >= handler.level and type(handler).__name__ not in handled_by:
            handler.handle(record)


def log_levels() -> dict[str, int]:
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    return {one.name: one.level for one in loggers if isinstance(one, logging.Logger) and one.level}


def send_to_node(descriptor: int, levels: dict[str, int]) -> None:
    """In a child, log at the node's levels, and leave nothing in a buffer for a kill to lose."""
    os.set_inheritable(descriptor, False)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    for name, level in levels.items():
        logging.getLogger(name).setLevel(level)
    logging.root.addHandler(_ToNode(os.fdopen(descriptor, "w")))


class _ToNode(logging.StreamHandler):  # type: ignore[type-arg]
    def format(self, record: logging.LogRecord) -> str:
        message = super().format(record)[-MAX_MESSAGE_LENGTH:]  # It includes any traceback.
        included = dict.fromkeys(("message", "args", "exc_info", "exc_text", "stack_info"))
        handled_by = [type(handler).__name__ for handler in logging.root.handlers]
        return json.dumps([vars(record) | included | {"msg": message}, handled_by], default=str)
