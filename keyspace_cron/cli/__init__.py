"""The command line: a thin face over the client."""

import gc
import sys

from keyspace_cron.cli.signals import Stopped, interrupt_on_signal


def main() -> None:
    gc.disable()  # imports make no garbage; `app` turns it on again once the command is loaded
    try:
        if sys.argv[1:2] in (["run"], ["serve"]):
            interrupt_on_signal()
        from keyspace_cron.cli.app import execute

        sys.exit(execute(sys.argv[1:]))
    except Stopped:
        sys.exit(0)
