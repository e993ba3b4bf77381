"""A handler as the models see it: the name of a function that some nodes have loaded."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

# A job with its own command names the handler `command:ID`, and gets the defaults that cron's users expect.
OWN_COMMAND = "command:"
OWN_COMMAND_DEFAULTS = {"retries": 0, "recover": False, "timeout": "24h", "keep_output": "always"}


@dataclass(frozen=True)
class Handler:
    """A function that a node has loaded."""

    name: str
    function: Callable[..., Any]
    kind: Literal["async", "thread", "process", "command"]
    concurrency: int
    module: str = ""  # where it is defined, by a name that does not depend on the folder of a release


class HandlerSpec:
    """What the models know about handlers. `model.targets.TargetSpec` explains each member."""

    name = noun = "handler"
    runner = "keyspace_cron.targets.function.runner:FunctionRunner"
    schemes = ("handler",)
    on_every_node = False
    extra_modules = ()
    default_timeout = "1h"
    retries_recurring = False  # The next fire serves as the retry.
    retries_timeouts = True
    takes_args = True
    instead_of_args = ""

    def queue(self, value: str, host_address: str | None) -> str:
        return f"handler:{value}"

    def needs_host(self, value: str) -> bool:
        return False

    def misfit(self, value: str, host_address: str) -> str | None:
        return None

    def describe(self, value: str) -> str:
        return value

    def describe_queue(self, queue: str) -> str:
        return queue.replace(":", " ", 1)

    def masked(self, value: str) -> str:
        return value

    def redacted(self, value: str) -> str:
        return value

    def secrets(self, value: str) -> list[str]:
        return []

    def masks(self, value: str) -> list[str]:
        return []

    def unmasked(self, value: Any, stored: str | None, *, same_host: bool) -> Any:
        return value
