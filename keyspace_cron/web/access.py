"""Who may do what, and what every handler finds on the application."""

from hashlib import sha256
from hmac import compare_digest
from typing import TYPE_CHECKING, Literal
from urllib.parse import quote

from aiohttp import web

from keyspace_cron.client.client import Client
from keyspace_cron.errors import InvalidInput

if TYPE_CHECKING:
    from keyspace_cron.node.scheduler import Scheduler

Role = Literal["admin", "reader"]


class Tokens:
    """The token that may do everything, and optionally one that may only read."""

    def __init__(self, token: str, read_token: str | None = None) -> None:
        self.digests: dict[Role, bytes] = {"admin": _digest(_checked("token", token))}
        if read_token is not None:
            self.digests["reader"] = _digest(_checked("read_token", read_token))
            if self.digests["reader"] == self.digests["admin"]:
                raise InvalidInput.at("read_token", "is the same as the token; choose another")

    def role(self, token: str) -> Role | None:
        """What a token allows. The time this takes tells nothing about the real ones."""
        given = _digest(token)
        matches = [role for role, known in self.digests.items() if compare_digest(given, known)]
        return matches[0] if matches else None


def _checked(place: str, token: object) -> str:
    if not isinstance(token, str) or not token.strip() or not token.strip().isprintable():
        raise InvalidInput.at(place, "must be one line of text; make one with: openssl rand -hex 32")
    return token


def _digest(token: str) -> bytes:
    # HTTP drops the spaces around a header's value, and a token from a file often ends in a line break.
    return sha256(token.strip().encode(errors="surrogatepass")).digest()


def login_link(base_url: str, token: str) -> str:
    """The address that signs a browser in to the dashboard."""
    return f"{base_url.rstrip('/')}/login?token={quote(token.strip(), safe='')}"


CLIENT = web.AppKey("client", Client)
NODE: "web.AppKey[Scheduler | None]" = web.AppKey("node")
TOKENS = web.AppKey("tokens", Tokens)
