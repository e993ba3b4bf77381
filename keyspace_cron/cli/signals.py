"""SIGTERM and Ctrl-C end `run` and `serve` cleanly, at whatever point they arrive."""

import signal

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Stopped(BaseException):
    """A signal came before there was anything to drain."""


def interrupt_on_signal() -> None:
    def interrupt(*_: object) -> None:
        ignore_signals()
        raise Stopped

    for number in STOP_SIGNALS:
        signal.signal(number, interrupt)


def ignore_signals() -> None:
    """For the last steps, such as the private Redis writing its data out."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
