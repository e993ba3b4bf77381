"""Plain requests and responses, which the API, the dashboard and the metrics are written against.

Nothing here belongs to a web framework. An adapter, such as `app.py` or `asgi.py`, makes a `Request` from
its framework's own, awaits `Router.respond`, and sends the `Response`.
"""

import re
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from http.cookies import SimpleCookie
from typing import Any
from urllib.parse import parse_qsl

from multidict import CIMultiDict, MultiDict, MultiMapping
from yarl import URL

from keyspace_cron.errors import KeyspaceCronError

MIB = 1024 * 1024
MAX_FORM_FIELDS = 1000
_FORWARDED_HTTPS = re.compile(r'(?:^|[;,\s])proto="?https"?(?:$|[;,\s])', re.IGNORECASE)
_VARIABLE = re.compile(r"\{\w+\}|\*$")


class Refusal(KeyspaceCronError):
    """A request that is wrong as HTTP, before the client has seen it."""

    def __init__(self, status: int, detail: str, headers: Mapping[str, str] = {}) -> None:
        super().__init__(detail)
        self.status = status
        self.headers = headers


@dataclass(slots=True)
class Request:
    method: str
    url: URL  # The whole path and the query, as they were sent.
    headers: MultiMapping[str]  # Names match in any letter case.
    body: AsyncIterable[bytes] | None = None  # Decompressed. It raises ConnectionError if it is damaged.
    scheme: str = "http"
    prefix: str = ""  # The start of the path, such as "/cron", that the routes are mounted under.
    home: str = ""  # Among several namespaces, the link from the front page to this one, such as "ns/shop/".
    lost_slashes: bool = False  # The server has turned each %2F into a slash, and kept no original.
    context: Any = None  # What the adapter needs to find out who the application's user is.
    variables: Sequence[str] = ()  # What stood in the path for those of the route. The router sets them.

    @property
    def name(self) -> str:
        """The first variable, which names what the request is about."""
        return self.variables[0] if self.variables else ""

    @property
    def path(self) -> str:
        """The path below the prefix. Only %2F and %25 are still encoded, so every slash is a real one."""
        return self.url.path_safe[len(self.prefix) :]

    @property
    def query(self) -> MultiMapping[str]:
        return self.url.query

    @property
    def cookies(self) -> dict[str, str]:
        return dict(self._cookies())

    def cookie_values(self, name: str) -> list[str]:
        """A browser sends one for each path that the name was set for, the longest path first."""
        return [value for other, value in self._cookies() if other == name]

    def _cookies(self) -> list[tuple[str, str]]:
        # SimpleCookie would drop them all if another application on this host had set an odd one.
        pairs = (pair.partition("=") for pair in ";".join(self.headers.getall("Cookie", ())).split(";"))
        return [(name.strip(), value.strip().strip('"')) for name, equals, value in pairs if equals]

    @property
    def may_be_forged(self) -> bool:
        """Whether a browser may have added its user's credentials to a request that another site made."""
        is_from_browser = "Origin" in self.headers or "Sec-Fetch-Site" in self.headers
        return "Cookie" in self.headers or (is_from_browser and not self.bearer_token)

    @property
    def bearer_token(self) -> str:
        scheme, _, token = self.headers.get("Authorization", "").strip().partition(" ")
        return token if scheme.lower() == "bearer" else ""

    @property
    def is_https(self) -> bool:
        """Whether the browser used HTTPS, either to us or to a proxy that says so."""
        schemes = [self.scheme, *self.headers.get("X-Forwarded-Proto", "").split(",")]
        return any(scheme.strip().lower() == "https" for scheme in schemes) or any(
            map(_FORWARDED_HTTPS.search, self.headers.getall("Forwarded", ()))
        )

    async def chunks(self) -> AsyncIterator[bytes]:
        """The body as it arrives, for an endpoint that does not hold all of it."""
        try:
            if self.body is not None:
                async for chunk in self.body:
                    yield chunk
        except ConnectionError:
            raise Refusal(400, "the body is cut short, or does not match its Content-Encoding") from None

    async def read(self, limit_bytes: int, fix: str = "send it in parts") -> bytearray:
        """The body, which can be read once. One that is over the limit is refused without being read on."""
        body = bytearray()
        too_large = f"the body is over the limit of {limit_bytes // MIB} MiB; {fix}"
        if self.body is None:
            return body
        if int(self.headers.get("Content-Length", 0)) > limit_bytes:
            raise Refusal(413, too_large)
        async for chunk in self.chunks():
            body += chunk
            if len(body) > limit_bytes:
                raise Refusal(413, too_large)
        return body

    async def form(self) -> MultiMapping[str]:
        """The fields of a form as our pages post it, with the line ends that a textarea shows."""
        body = await self.read(MIB, "shorten its longest field")
        try:
            fields = parse_qsl(body.decode(), keep_blank_values=True, max_num_fields=MAX_FORM_FIELDS)
        except UnicodeDecodeError:
            raise Refusal(400, "the form is not UTF-8") from None
        except ValueError:
            raise Refusal(413, f"the form is over the limit of {MAX_FORM_FIELDS:,} fields") from None
        return MultiDict((name, value.replace("\r\n", "\n")) for name, value in fields)


@dataclass(slots=True)
class Response:
    status: int
    headers: CIMultiDict[str] = field(default_factory=CIMultiDict)
    body: bytes = b""  # In answer to HEAD, the adapter sends only its length.

    @classmethod
    def of(
        cls, body: bytes, content_type: str, status: int = 200, headers: Mapping[str, str] = {}
    ) -> "Response":
        return cls(status, CIMultiDict({"Content-Type": content_type, **headers}), body)

    def set_cookie(self, name: str, value: str, *, age_s: int, secure: bool) -> None:
        """With no Path, the browser keeps the cookie to the prefix that it sees, which a proxy may hide."""
        cookie = SimpleCookie({name: value})[name]
        cookie["max-age"], cookie["secure"], cookie["httponly"] = age_s, secure, True
        cookie["samesite"] = "Lax"  # With Strict, a link in an alert would open signed out.
        self.headers.add("Set-Cookie", cookie.OutputString())


Endpoint = Callable[[Request], Awaitable[Response]]


class Router:
    """Hands a request to the endpoint for its path, which deals with every method itself.

    A path may have variables: `{name}` stands for a segment, and a final `*` for all the rest. The
    path with the most fixed text wins. Where slashes were lost, the first variable takes any that are over.
    """

    def __init__(self, endpoints: Mapping[str, Endpoint]) -> None:
        self._exact: dict[str, Endpoint] = {}
        self._patterns: list[tuple[re.Pattern[str], re.Pattern[str], Endpoint]] = []
        for path in sorted(endpoints, key=lambda path: -len(_VARIABLE.sub("", path))):
            if len(fixed := _VARIABLE.split(path)) > 1:
                strict = ("(.*)" if path.endswith("*") else "([^/]+)").join(map(re.escape, fixed))
                loose = strict.replace("([^/]+)", "(.+)", 1)
                self._patterns.append((re.compile(strict, re.S), re.compile(loose, re.S), endpoints[path]))
            else:
                self._exact[path] = endpoints[path]

    async def respond(self, request: Request) -> Response:
        path = request.path
        if endpoint := self._exact.get(path):
            return await endpoint(request)
        for strict, loose, endpoint in self._patterns:
            if match := (loose if request.lost_slashes else strict).fullmatch(path):
                request.variables = [one.replace("%2F", "/").replace("%25", "%") for one in match.groups()]
                return await endpoint(request)
        return Response(404)
