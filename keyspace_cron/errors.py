"""Every error that keyspace-cron raises on purpose. Messages are safe to print: none holds a secret."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import ClassVar, Self

from keyspace_cron.text import safe_repr


class KeyspaceCronError(Exception):
    """The base of all our errors. Its parts are kept apart, so that nobody has to parse the message."""

    code: ClassVar[str] = "error"

    def __init__(self, what: str = "", fix: str = "") -> None:
        super().__init__(f"{what}; {fix}" if fix else what)
        self.what = what
        self.fix = fix


@dataclass(frozen=True, slots=True)
class Problem:
    """One thing wrong with some input."""

    place: str  # such as `cron`, `webhook.url` or `[3].timezone`; empty for the input as a whole
    message: str  # the value and the fix
    code: str = "invalid"  # another word if a program treats this problem specially, such as "masked"
    inner: "Problem | None" = field(default=None, compare=False, repr=False)  # as it was before `within`

    def __str__(self) -> str:
        return f"{self.place}: {self.message}" if self.place else self.message

    def within(self, place: str) -> "Problem":
        """The same problem, as part of a larger input."""
        return Problem(f"{place}.{self.place}" if self.place else place, self.message, self.code, self)


class InvalidInput(KeyspaceCronError, ValueError):
    """The input is wrong, and nothing was stored."""

    code = "invalid_input"

    def __init__(self, problems: str | Iterable[Problem]) -> None:
        self.problems = [Problem("", problems)] if isinstance(problems, str) else list(problems)
        super().__init__("\n".join(map(str, self.problems)))

    @classmethod
    def at(cls, place: str, message: str, code: str = "invalid") -> Self:
        """An error with a single problem."""
        return cls([Problem(place, message, code)])

    def within(self, place: str) -> list[Problem]:
        """The same problems, as part of a larger input."""
        return [problem.within(place) for problem in self.problems]


@contextmanager
def as_invalid_input(place: str = "") -> Iterator[None]:
    """Report a ValueError in the block as a problem with the input at `place`."""
    try:
        yield
    except ValueError as error:
        raise InvalidInput.at(place, str(error)) from None


class MissingExtra(InvalidInput):
    """A job is valid, but needs an optional package that this process lacks. Another node may have it."""

    def __init__(self, feature: str, message: str) -> None:
        super().__init__(message)
        self.feature = feature


class NotFound(KeyspaceCronError, LookupError):
    """No job, group, host or node has that name."""

    code = "not_found"
    kind = name = ""  # of what is missing, if `named` made the error

    @classmethod
    def named(cls, kind: str, name: str) -> Self:
        error = cls(f"there is no {kind} {safe_repr(name)}")
        error.kind, error.name = kind, name
        return error


class Conflict(KeyspaceCronError):
    """The request is well formed, but what is stored forbids it."""

    code = "conflict"

    @classmethod
    def declared(cls, kind: str, name: str) -> Self:
        fix = "change it in that node's job file or code, and deploy"
        return cls(f"{kind} {safe_repr(name)} is declared by a node", fix)


class Modified(Conflict):
    """The record changed after the caller read it."""

    code = "modified"


class StoreError(KeyspaceCronError):
    """Redis cannot do what was asked."""


class StoreUnavailable(StoreError, ConnectionError):
    """Redis is away. A write that was under way may or may not have happened."""

    code = "store_unavailable"


class StoreRefused(StoreError):
    """Redis answered, and someone has to change something: a password, a permission, its memory."""

    code = "store_refused"
