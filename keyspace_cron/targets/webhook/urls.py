"""The shape of webhook URLs. No message here quotes its input, which may hold a secret."""

import re
from typing import NamedTuple

from keyspace_cron.errors import InvalidInput
from keyspace_cron.model.host import is_address

MASK = "***"

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://(?:([^/?#]*)@)?([^/?#]*)([^?]*)(?:\?(.*))?", re.DOTALL)
_CREDENTIALS = re.compile(r"[A-Za-z0-9._~!$&'()*+,;=:%@^|-]*")
_UNKNOWN_PLACEHOLDER = re.compile(r"\{(?!host\}|run_id\})[A-Za-z_]+\}")


class Url(NamedTuple):
    """A URL in parts. General parsers refuse or escape our placeholders."""

    scheme: str
    credentials: str | None
    address: str
    path: str
    query: str | None

    def __str__(self) -> str:
        credentials = f"{self.credentials}@" if self.credentials else ""
        query = "" if self.query is None else f"?{self.query}"
        return f"{self.scheme}://{credentials}{self.address}{self.path}{query}"

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self.address}"

    @property
    def parameters(self) -> list[tuple[str, str]]:
        """The query as pairs of `name=` and value. An item with no `=` is all value."""
        items = self.query.split("&") if self.query else []
        return [(item[: item.find("=") + 1], item[item.find("=") + 1 :]) for item in items]

    @property
    def is_masked(self) -> bool:
        return MASK in (self.credentials or "").split(":") or any(v == MASK for _, v in self.parameters)


def split_url(url: str) -> Url | None:
    match = _URL.fullmatch(url)
    return match and Url(match[1].lower(), match[2], match[3].lower(), match[4], match[5])


def checked_url(text: str) -> str:
    """The URL with its origin in lower case. Raises ValueError."""
    url = split_url(text.strip())
    if url is None or url.scheme not in ("http", "https"):
        raise ValueError("must start with http:// or https://")
    text = str(url)
    if not text.isprintable():
        raise ValueError("has a line break or another character that is not printable; remove it")
    if "#" in text:
        raise ValueError("has a #, and what follows one is never sent; remove it or write %23")
    if "{run_id}" in url.address:
        raise ValueError("{run_id} can stand in the path or the query, not in the host")
    if _UNKNOWN_PLACEHOLDER.search(text):
        raise ValueError("the only placeholders are {host} and {run_id}; write other braces as %7B and %7D")
    if not is_address(url.address.replace("{host}", "host")):
        raise ValueError(
            "needs a valid host, and a port from 1 to 65535 if any, as in http://orders.internal:8000/path "
            "(in a password, write / as %2F and ? as %3F)"
        )
    if not _CREDENTIALS.fullmatch(url.credentials or ""):
        raise ValueError("the user name or password has a character that must be percent-encoded")
    if url.is_masked:
        message = f"holds the mask {MASK} in place of a real value; give the real value"
        raise InvalidInput.at("", message, "masked")
    return text
