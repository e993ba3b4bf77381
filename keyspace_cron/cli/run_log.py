"""What `run` and `serve` print: a line for each attempt, and one for each message that is logged."""

import logging
import os
import select
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from queue import SimpleQueue
from typing import get_args

import orjson
import typer

from keyspace_cron.cli.app import exit_status
from keyspace_cron.cli.output import COLOURS, paint, safe
from keyspace_cron.errors import InvalidInput, KeyspaceCronError
from keyspace_cron.model.run import Run, Status
from keyspace_cron.present.words import length
from keyspace_cron.targets.base import CURRENT
from keyspace_cron.text import safe_repr

MAX_BACKLOG_BYTES = 32 * 1024 * 1024
_STALLED_S = 2
_PIECE_BYTES = 64 * 1024
_LATE = timedelta(seconds=1)
_JSON_LINE = orjson.OPT_UTC_Z | orjson.OPT_APPEND_NEWLINE


class _BackgroundWriter:
    """Writes from a thread, so that a reader who is slow or gone never holds up a fire."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._queue: SimpleQueue[bytes | None] = SimpleQueue()
        self._queued_bytes = self._written_bytes = 0
        self._thread = threading.Thread(target=self._drain, name="keyspace-cron output", daemon=True)
        self._thread.start()

    @property
    def is_full(self) -> bool:
        return self._queued_bytes - self._written_bytes > MAX_BACKLOG_BYTES

    def write(self, lines: bytes) -> None:
        self._queued_bytes += len(lines)
        self._queue.put(lines)

    def close(self) -> None:
        """Wait for the backlog, for as long as the reader keeps taking it."""
        self._queue.put(None)
        written_bytes = -1
        while self._thread.is_alive() and written_bytes != self._written_bytes:
            written_bytes = self._written_bytes
            self._thread.join(_STALLED_S)

    def _drain(self) -> None:
        while (lines := self._queue.get()) is not None:
            while lines:
                try:
                    count = os.write(self._descriptor, lines[:_PIECE_BYTES])
                except BlockingIOError:  # Another process made the shared pipe non-blocking.
                    select.select([], [self._descriptor], [])
                    continue
                except BrokenPipeError:  # From now on, a handler's print must not fail either.
                    with open(os.devnull, "wb") as nowhere:
                        os.dup2(nowhere.fileno(), self._descriptor)
                    continue
                except OSError:  # These lines are lost, but a full disk may have room again later.
                    count = len(lines)
                self._written_bytes += count
                lines = lines[count:]


class RunLog(logging.Handler):
    """Formats runs and messages as text or JSON lines, and drops them if the reader falls far behind."""

    def __init__(self, writer: _BackgroundWriter, as_json: bool) -> None:
        super().__init__()
        self._writer = writer
        self._as_json = as_json
        self._dropped = 0
        self._labels = {
            word: paint(f"{word:<9}", COLOURS.get(word, "dim"))
            for word in (*get_args(Status), "notified", "debug", "info", "warning", "error")
        }

    def tell(self, message: str, level: str = "info", **fields: object) -> None:
        """Print a message. The `fields` repeat what it says, for programs that read the JSON."""
        self._write(self._message(message, level, fields), 1)

    def emit(self, record: logging.LogRecord) -> None:
        level = record.levelname.lower() if record.levelno < logging.ERROR else "error"
        try:
            message, ids = self.format(record), {}
            if run := CURRENT.get(None):
                ids = {"job_id": run.job_id, "run_id": run.id}
                message = message if self._as_json else f"[{run.job_id} {run.id}] {message}"
            self.tell(message, level, logger=record.name, **ids)
        except Exception:
            self.handleError(record)

    def runs(self, batch: list[Run]) -> None:
        self._write(self._runs_as_json(batch) if self._as_json else self._runs_as_text(batch), len(batch))

    def _write(self, lines: bytes, count: int) -> None:
        if self._writer.is_full:
            self._dropped += count
            return
        if self._dropped:
            gap = f"{self._dropped:,} lines were dropped, because the output was not being read"
            lines, self._dropped = self._message(gap, "warning", {}) + lines, 0
        self._writer.write(lines)

    def _message(self, message: str, level: str, fields: dict[str, object]) -> bytes:
        if self._as_json:
            return _json_line(message, level, fields)
        return f"{_stamp()} {self._labels.get(level, level)} {_indented(message)}\n".encode()

    def _runs_as_json(self, batch: list[Run]) -> bytes:
        now, lines = datetime.now(UTC), []
        for run in batch:
            is_error = run.status in ("failed", "timed_out") and not run.retry_at
            level = "info" if run.status in ("succeeded", "awaiting") else "error" if is_error else "warning"
            head: dict[str, object] = {"time": now, "level": level, "event": "run"}
            head["reason"], head["triggered"] = run.reason, run.triggered  # orjson leaves properties out.
            # orjson encodes a dataclass fastest as it is, so the two objects are joined as text.
            opening = orjson.dumps(head, option=orjson.OPT_UTC_Z)[:-1]
            lines.append(opening + b"," + orjson.dumps(run, option=_JSON_LINE)[1:])
        return b"".join(lines)

    def _runs_as_text(self, batch: list[Run]) -> bytes:
        stamp, labels, lines = _stamp(), self._labels, []
        for run in batch:
            started, finished = run.started_at or run.scheduled_at, run.finished_at
            if run.cause != "notice":
                line = f"{stamp} {labels[run.status]} {safe(run.job_id)}"
            elif run.status == "succeeded":  # That must not read as if the job had succeeded.
                line = f"{stamp} {labels['notified']} about {safe(run.job_id)}"
            else:
                line = f"{stamp} {labels[run.status]} the notice about {safe(run.job_id)}"
            if finished:
                line += f" in {length(finished - started)}"
            if run.attempt > 1:
                line += f", attempt {run.attempt}"
            elif started - run.scheduled_at >= _LATE:
                line += f", {length(started - run.scheduled_at)} late"
            if run.reason and run.cause != "notice":
                line += f" ({run.reason})"
            if run.retry_at:
                line += f", retry in {length(run.retry_at - (finished or started))}"
            if run.error:
                line += f": {_indented(run.error)}"
            lines.append(line)
        return ("\n".join(lines) + "\n").encode()


def _json_line(message: str, level: str, fields: dict[str, object]) -> bytes:
    message = message.encode(errors="backslashreplace").decode()
    line = {"time": datetime.now(UTC), "level": level, "event": "message", "message": message}
    return orjson.dumps(line | fields, option=_JSON_LINE)


def _stamp() -> str:
    return time.strftime("%H:%M:%S")


def _indented(text: str) -> str:
    """Further lines are indented, so that none can pass for a line of ours."""
    return "\n    ".join(map(safe, text.rstrip().split("\n")))


@contextmanager
def open_run_log(log_format: str) -> Iterator[RunLog]:
    """Take over stdout and logging. In JSON, the error that ends the command is a JSON line too."""
    log_format = log_format.strip().lower()
    if log_format not in ("text", "json"):
        raise InvalidInput(f"--log-format: {safe_repr(log_format)} is not one of text, json")
    as_json = log_format == "json"
    # Under PYTHONUNBUFFERED, `print` would write a line and its end apart, and ours could come between.
    sys.stdout.reconfigure(line_buffering=True, write_through=False)  # type: ignore[union-attr]
    writer = _BackgroundWriter(os.dup(1) if as_json else 1)
    log = RunLog(writer, as_json)
    if as_json:
        os.dup2(2, 1)  # What handlers and their children print is not JSON, so it goes to stderr.
    logging.basicConfig(level=logging.INFO, format="%(message)s", handlers=[log])
    logging.captureWarnings(True)
    # `RunLog.runs` prints each failure, so these records are made only for error trackers.
    logging.getLogger("keyspace_cron.runs").setLevel(logging.ERROR)
    log.addFilter(lambda record: record.name != "keyspace_cron.runs" or not hasattr(record, "run_id"))
    logging.getLogger("aiohttp.access").setLevel(logging.WARNING)  # A login link holds a token.
    try:
        with closing(writer):
            yield log
            log.tell("stopped")
    except KeyspaceCronError as error:
        if not as_json:
            raise
        sys.stderr.write(_json_line(str(error), "error", {}).decode())
        raise typer.Exit(exit_status(error)) from None
