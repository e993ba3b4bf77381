"""Who is asking: the sign-in cookie, and the value that proves that a form came from our own page.

Nothing is stored. A cookie is an expiry time and a nonce, signed with the token that was used to sign in.
So every node with that token accepts it, it does not reveal the token, and changing the token ends it.
"""

import hmac
import time
from hashlib import sha256
from secrets import token_hex
from typing import NamedTuple

from aiohttp import web

from keyspace_cron.web.access import CLIENT, TOKENS, Role

LIFETIME_S = 7 * 24 * 3600


class Visitor(NamedTuple):
    can_write: bool
    csrf: str
    has_cookie: bool


def visitor(request: web.Request) -> Visitor | None:
    scheme, _, bearer = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "bearer" and (role := request.app[TOKENS].role(bearer)):
        # A proxy may add this header to every request, so it needs the CSRF value as much as a cookie does.
        return Visitor(role == "admin", _signature(request, role, "csrf"), False)

    claim, _, signature = read_cookie(request, "session").rpartition(".")
    for role in _keys(request):
        if is_same(signature, _signature(request, role, f"session {claim}")):
            if int(claim.partition(".")[0]) < time.time():
                return None
            return Visitor(role == "admin", _signature(request, role, f"csrf {claim}"), True)
    return None


def sign_in(request: web.Request, response: web.Response, role: Role) -> None:
    claim = f"{int(time.time()) + LIFETIME_S}.{token_hex(12)}"
    value = f"{claim}.{_signature(request, role, f'session {claim}')}"
    write_cookie(request, response, "session", value, LIFETIME_S)


def is_same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode())


def read_cookie(request: web.Request, purpose: str) -> str:
    return request.cookies.get(_cookie_name(request, purpose), "")


def write_cookie(request: web.Request, response: web.Response, purpose: str, value: str, age_s: int) -> None:
    """With no Path, the browser keeps the cookie to the prefix that it sees and we may not know."""
    schemes = [request.scheme, *request.headers.get("X-Forwarded-Proto", "").split(",")]
    schemes += [hop.get("proto", "") for hop in request.forwarded]
    response.set_cookie(
        _cookie_name(request, purpose),
        value,
        max_age=age_s,
        path="",
        httponly=True,
        samesite="Lax",  # not Strict: a link in an alert must open signed in
        secure=any(scheme.strip().lower() == "https" for scheme in schemes),
    )


def _cookie_name(request: web.Request, purpose: str) -> str:
    """Browsers share cookies between ports, and one machine may serve several namespaces."""
    return f"kcron-{purpose}-{sha256(request.app[CLIENT].namespace.encode()).hexdigest()[:8]}"


def _keys(request: web.Request) -> dict[Role, bytes]:
    return request.app[TOKENS].digests


def _signature(request: web.Request, role: Role, text: str) -> str:
    message = f"keyspace-cron dashboard {request.app[CLIENT].namespace} {text}"
    return hmac.new(_keys(request)[role], message.encode(errors="replace"), sha256).hexdigest()
