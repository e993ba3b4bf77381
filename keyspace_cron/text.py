"""Text for people: tidying what they type, quoting it in a message, and guessing what was meant."""

from collections.abc import Iterable, Sequence
from datetime import date, timedelta

_MAX_SHOWN = 60


def squeeze(text: str) -> str:
    """Drop byte-order marks and outer white space, and make inner white space one space."""
    return " ".join(text.replace("\ufeff", "").split())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def safe_repr(value: object) -> str:
    """A wrong value, short and safe enough for a message."""
    if isinstance(value, str):
        if "://" in value or "whsec_" in value:
            return "this text"
        return repr(value if len(value) <= _MAX_SHOWN else value[:_MAX_SHOWN] + "...")
    is_short_integer = isinstance(value, int) and abs(value) < 10**30
    if value is None or is_short_integer or isinstance(value, float | timedelta):
        return repr(value)
    if isinstance(value, date):
        return f"the {type(value).__name__} {value.isoformat()}"
    return f"a value of type {type(value).__name__}"


def nearest(name: object, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The known name that a wrong one was probably meant to be. A `cutoff` of 1 asks for an exact match."""
    from difflib import get_close_matches  # Only a mistake pays for the import.

    if not isinstance(name, str):
        return None
    matches = get_close_matches(name[:_MAX_SHOWN].strip().lower(), list(known), n=1, cutoff=cutoff)
    return matches[0] if matches else None


def join_words(words: Sequence[str], conjunction: str = "and") -> str:
    """For instance "a, b and c". It is empty if there are no words."""
    return f" {conjunction} ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))
