"""Every error that keyspace-cron raises on purpose. Messages are safe to print: none holds a secret."""

from collections.abc import Iterable
from typing import NamedTuple


class KeyspaceCronError(Exception):
    """The base of all our errors."""


class Problem(NamedTuple):
    """One thing wrong with some input."""

    place: str  # such as `cron`, `webhook.url` or `[3].timezone`; empty for the input as a whole
    message: str  # the value and the fix

    def __str__(self) -> str:
        return f"{self.place}: {self.message}" if self.place else self.message


class InvalidInput(KeyspaceCronError, ValueError):
    """The input is wrong, and nothing was stored."""

    def __init__(self, problems: str | Iterable[Problem]) -> None:
        self.problems = [Problem("", problems)] if isinstance(problems, str) else list(problems)
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))

    def within(self, place: str) -> list[Problem]:
        """The same problems, as part of a larger input."""
        return [Problem(f"{place}.{inner}" if inner else place, text) for inner, text in self.problems]


class NotFound(KeyspaceCronError, LookupError):
    """No job, group, host or node has that name."""


class Conflict(KeyspaceCronError):
    """The request is well formed, but what is stored forbids it."""


class Modified(Conflict):
    """The record changed after the caller read it."""


class StoreError(KeyspaceCronError):
    """Redis cannot do what was asked."""


class StoreUnavailable(StoreError, ConnectionError):
    """Redis is away. A write that was under way may or may not have happened."""


class StoreRefused(StoreError):
    """Redis answered, and someone has to change something: a password, a permission, its memory."""
