"""Who may do what: the tokens, and the cookie that keeps a browser signed in.

Nothing is stored. A sign-in cookie is an expiry time and a nonce, signed with the token that was used. So
every node with that token accepts it, it does not reveal the token, and changing the token ends it.
"""

import hmac
import time
from dataclasses import dataclass
from hashlib import sha256
from secrets import token_hex
from typing import TYPE_CHECKING, Literal, NamedTuple
from urllib.parse import quote

from keyspace_cron.client.client import Client
from keyspace_cron.errors import InvalidInput
from keyspace_cron.web.http import Request, Response

if TYPE_CHECKING:
    from keyspace_cron.node.scheduler import Scheduler

Role = Literal["admin", "reader"]
LIFETIME_S = 7 * 24 * 3600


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
        matches = [role for role, known in self.digests.items() if hmac.compare_digest(given, known)]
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


class Visitor(NamedTuple):
    """Someone who may see the dashboard."""

    can_write: bool
    csrf: str  # A form that sends this back came from one of our own pages.
    has_cookie: bool


@dataclass(frozen=True, slots=True)
class Site:
    """One namespace as it is served: its client, who may use it, and the node to report on, if any."""

    client: Client
    tokens: Tokens
    node: "Scheduler | None" = None

    def visitor(self, request: Request) -> Visitor | None:
        if (token := request.bearer_token) and (role := self.tokens.role(token)):
            # A proxy may add the header to every request, so it needs a CSRF value as much as a cookie does.
            return Visitor(role == "admin", self._signature(role, "csrf"), has_cookie=False)

        claim, _, signature = self.read_cookie(request, "session").rpartition(".")
        for role in self.tokens.digests:
            if is_same(signature, self._signature(role, f"session {claim}")):
                if int(claim.partition(".")[0]) < time.time():
                    return None
                return Visitor(role == "admin", self._signature(role, f"csrf {claim}"), has_cookie=True)
        return None

    def sign_in(self, request: Request, response: Response, role: Role) -> None:
        claim = f"{int(time.time()) + LIFETIME_S}.{token_hex(12)}"
        value = f"{claim}.{self._signature(role, f'session {claim}')}"
        self.write_cookie(request, response, "session", value, LIFETIME_S)

    def sign_out(self, request: Request, response: Response) -> None:
        self.write_cookie(request, response, "session", "", 0)

    def read_cookie(self, request: Request, purpose: str) -> str:
        return request.cookies.get(self._cookie_name(purpose), "")

    def write_cookie(
        self, request: Request, response: Response, purpose: str, value: str, age_s: int
    ) -> None:
        response.set_cookie(self._cookie_name(purpose), value, age_s=age_s, secure=request.is_https)

    def _cookie_name(self, purpose: str) -> str:
        """Browsers share cookies between ports, and one machine may serve several namespaces."""
        return f"kcron-{purpose}-{sha256(self.client.namespace.encode()).hexdigest()[:8]}"

    def _signature(self, role: Role, text: str) -> str:
        message = f"keyspace-cron dashboard {self.client.namespace} {text}"
        return hmac.new(self.tokens.digests[role], message.encode(errors="replace"), sha256).hexdigest()


def is_same(given: str, expected: str) -> bool:
    """Compare a signature in constant time."""
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode())
