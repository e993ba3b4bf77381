"""The command line: a thin face over the client.

This is the entry point. It imports almost nothing, so that its signal handlers are in place before the slow
imports begin. `app.py` lists the commands, and says which module holds each.
"""

import gc
import signal
import sys
from io import TextIOWrapper

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class _Stopped(BaseException):
    """A signal came before there was anything to drain."""


def main() -> None:
    gc.disable()  # Imports make no garbage. `app` turns the collector on again once the command is loaded.
    if isinstance(sys.stdout, TextIOWrapper):  # Like stderr, it must take any text in any locale.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if sys.argv[1:2] in (["run"], ["serve"]):
            for number in STOP_SIGNALS:
                signal.signal(number, _interrupt)
        from keyspace_cron.cli.app import execute

        sys.exit(execute(sys.argv[1:]))
    except _Stopped:
        sys.exit(0)


def ignore_signals() -> None:
    """Protect the last steps of a stop, such as the private Redis writing its data out."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _interrupt(*_: object) -> None:
    ignore_signals()
    raise _Stopped
