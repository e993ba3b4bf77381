"""A webhook as the models see it: its URL, its fields, its defaults, and how its secrets are hidden.

No message here quotes a URL or a value, since either may hold a secret.
"""

import re
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import unquote_to_bytes

from keyspace_cron.errors import InvalidInput, Problem
from keyspace_cron.model.base import MAX_BYTES, TOO_LARGE, FieldType, FrozenList, Model, option
from keyspace_cron.model.fields import Duration, Loose, choice, duration, json_copy, nested
from keyspace_cron.model.headers import (
    MASKED_WORD,
    header_place,
    header_secrets,
    headers_type,
    masked_headers,
    unfilled_mask,
)
from keyspace_cron.model.host import is_address, quirks
from keyspace_cron.model.masks import (
    IS_MASK,
    MASK,
    UrlPath,
    is_plain_words,
    looks_like_token,
    redact_json,
    secrets_in,
)

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://(?:([^/?#]*)@)?([^/?#]*)([^?]*)(?:\?(.*))?", re.DOTALL)
_CREDENTIALS = re.compile(r"[A-Za-z0-9._~!$&'()*+,;=:%@^|-]*")
_UNKNOWN_PLACEHOLDER = re.compile(r"\{(?!host\}|run_id\})[A-Za-z_]+\}")
HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]{1,200}")
HEADERS_WE_SET = frozenset(
    {
        "content-length",
        "transfer-encoding",
        "webhook-id",
        "webhook-timestamp",
        "webhook-signature",
        "cron-job-id",
        "cron-scheduled-at",
        "cron-attempt",
    }
)
_MAX_SECRETS = 10
_HARMLESS_VALUES = ("", "{host}", "{run_id}")
_PLACEHOLDER = re.compile(r"\{host\}|\{run_id\}")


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
    def basic_token(self) -> str:
        """The credentials as Basic authentication sends them. It is empty if there are none."""
        user, _, password = (self.credentials or "").partition(":")
        return b64encode(unquote_to_bytes(f"{user}:{password}")).decode() if self.credentials else ""

    @property
    def is_masked(self) -> bool:
        return MASK in (self.credentials or "").split(":") or any(v == MASK for _, v in self.parameters)


def split_url(url: str) -> Url | None:
    match = _URL.fullmatch(url)
    return match and Url(match[1].lower(), match[2], match[3].lower(), match[4], match[5])


def origin(url: str) -> str:
    """The part of a URL that is safe to show, `scheme://host[:port]`. It is empty if the text is no URL."""
    parts = split_url(url)
    return parts.origin if parts else ""


def _read_url(value: object) -> str:
    """The URL with its origin in lower case."""
    if not isinstance(value, str):
        raise ValueError("must be text that starts with http:// or https://")
    if len(value) > MAX_BYTES:
        raise ValueError(TOO_LARGE)
    url = split_url(json_copy(value).strip())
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
        raise InvalidInput.at("", IS_MASK, "masked")
    return text


def _header_problem(name: str, value: str) -> Problem | None:
    if not HEADER_NAME.fullmatch(name):
        # The name is not quoted, because the usual mistake is to give a whole `Authorization: ...` line.
        return Problem("", "a header's name is not valid; use letters, digits and -, with no colon or space")
    if name.lower() in HEADERS_WE_SET:
        return Problem(name, "is set for each request by keyspace-cron; remove it")
    if not value.replace("\t", " ").isprintable():
        return Problem(name, "has a line break or another character that is not printable; remove it")
    return None


def _read_secret(value: object) -> str:
    secret = value.strip() if isinstance(value, str) else ""
    if secret == MASK:
        raise InvalidInput.at("", IS_MASK, "masked")
    key = secret.removeprefix("whsec_").rstrip("=")
    key += "=" * (-len(key) % 4)
    try:
        if secret.startswith("whsec_") and b64decode(key, validate=True):
            return f"whsec_{key}"
    except ValueError:
        pass
    raise ValueError('must be whsec_ and then base64; make one with: echo "whsec_$(openssl rand -base64 32)"')


def _read_secrets(value: object) -> list[str] | None:
    secrets = value if isinstance(value, list | tuple) else [value]
    if len(secrets) > _MAX_SECRETS:
        raise ValueError(f"has {len(secrets)} secrets; the limit is {_MAX_SECRETS}")
    return FrozenList(map(_read_secret, secrets)) or None


def _url_schema() -> dict[str, Any]:
    return {"type": "string", "pattern": r"^\s*[Hh][Tt][Tt][Pp][Ss]?://"}


class Webhook(Model):
    """An HTTP request. Wherever one is expected, a bare URL will do."""

    url: str = option(
        FieldType(_read_url, _url_schema, metavar="URL", mask=lambda url: redact_json(_masked_url(url))),
        "May hold {host} and {run_id}.",
        ...,
        label="URL",
        example="http://orders.internal/sync",
    )
    method: str = option(
        choice("POST", "GET", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"), "The HTTP method.", "POST"
    )
    headers: Loose[Mapping[str, str] | None, dict[str, str]] = option(
        headers_type(_header_problem), "Headers to send.", {}
    )
    body: Any = option(
        FieldType(
            json_copy,
            lambda: {"type": ["string", "object", "array", "number", "boolean"]},
            shape="json",
            mask=redact_json,
        ),
        "Text is sent as it is, anything else as JSON. Without it, the job's kwargs are sent as JSON.",
    )
    secret: Loose[str | Sequence[str] | None, list[str]] = option(
        FieldType(
            _read_secrets,
            lambda: {"type": ["string", "array"], "items": {"type": "string"}, "maxItems": _MAX_SECRETS},
            shape="list",
            metavar="whsec_...",
            mask=lambda secrets: [MASK] * len(secrets),
        ),
        "A whsec_... key that signs each request, or a list of them while rotating.",
        [],
        label="Secrets",
    )
    digest: Duration = option(
        duration(1),
        "Only in notify: send at most one notice in this time, about all jobs together.",
        example="1m",
    )

    @classmethod
    def _as_fields(cls, data: object) -> Mapping[Any, Any]:
        return {"url": data} if isinstance(data, str) else super()._as_fields(data)

    @staticmethod
    def _check(fields: Mapping[str, Any], given: Set[str], problems: list[Problem]) -> None:
        if "headers" in fields and any(name.lower() == "authorization" for name in fields["headers"]):
            url = split_url(fields.get("url", ""))
            if url and url.credentials:
                problems.append(Problem("headers", "the URL has credentials too; drop them or Authorization"))

    def __repr_args__(self) -> Iterable[tuple[str | None, Any]]:
        # Some services put their token in the path or the body, so those stay out as well.
        return [("method", self.method), ("origin", origin(self.url))]


WebhookField = Loose[Webhook | str | Mapping[str, Any] | None, Webhook | None]
# Many jobs have the same URL, and can share its frozen model.
_of_url = lru_cache(maxsize=256)(Webhook.parse)
WEBHOOK = replace(
    nested(Webhook, "URL|JSON"),
    read=lambda value: (_of_url if type(value) is str and len(value) < 2000 else Webhook.parse)(value),
    schema=lambda: {"anyOf": [_url_schema(), Webhook.model_json_schema()]},
)


class WebhookSpec:
    """What the models know about webhooks. `model.targets.TargetSpec` explains each member."""

    name = noun = "webhook"
    runner = "keyspace_cron.targets.webhook.runner:WebhookRunner"
    schemes = ("http", "https")
    on_every_node = True
    extra_modules = ()
    default_timeout = "30s"
    retries_recurring = True
    retries_timeouts = False  # The receiver may still be at work, and the next fire is coming anyway.
    takes_args = False
    instead_of_args = "kwargs or the webhook's body"

    def queue(self, value: Mapping[str, Any], host_address: str | None) -> str:
        return origin(value["url"]).replace("{host}", host_address or "")

    def needs_host(self, value: Mapping[str, Any]) -> bool:
        return "{host}" in value["url"]

    def misfit(self, value: Mapping[str, Any], host_address: str) -> str | None:
        url = split_url(value["url"])
        if url is None or is_address(url.address.replace("{host}", host_address)):
            return None
        fix = "take the port out of the host's address"
        if "a port" not in quirks(host_address) or not is_address(
            url.address.replace("{host}", host_address.rpartition(":")[0])
        ):
            fix = "give the host a plain name as its address"
        return (
            f"{url.origin} would become {self.queue(value, host_address)}, which is not valid; "
            f"{fix}, or start the URL with {url.scheme}://{{host}}/"
        )

    def describe(self, value: Mapping[str, Any]) -> str:
        return origin(value["url"])

    def describe_queue(self, queue: str) -> str:
        return f"webhook {queue}"

    def masked(self, value: dict[str, Any]) -> dict[str, Any]:
        hidden = value | {"url": _masked_url(value["url"])}
        if "headers" in value:
            hidden["headers"] = dict.fromkeys(value["headers"], MASK)
        if "secret" in value:
            hidden["secret"] = [MASK] * len(value["secret"])
        return hidden

    def redacted(self, value: dict[str, Any]) -> dict[str, Any]:
        url = split_url(value["url"])
        is_origin = url is not None and url.path in ("", "/") and not (url.query or url.credentials)
        shown = value["url"] if is_origin else f"{origin(value['url'])}/{MASK}"
        return {**redact_json(self.masked(value)), "url": shown}

    def secrets(self, value: Mapping[str, Any]) -> Iterator[str]:
        if url := split_url(value["url"]):
            yield from map(UrlPath, _PLACEHOLDER.split(url.path))
            segments = _PLACEHOLDER.sub("/", url.path).split("/")
            yield from (segment for segment in segments if not is_plain_words(segment))
            for part in (url.query or "", *(content for _, content in url.parameters)):
                yield from _PLACEHOLDER.split(part)
            yield from (url.basic_token, *(url.credentials or "").split(":", 1))
        yield from header_secrets(value.get("headers", {}))
        for secret in value.get("secret", ()):
            yield from (secret, secret.removeprefix("whsec_").rstrip("="))
        yield from secrets_in(value.get("body"))

    def masks(self, value: Mapping[str, Any]) -> list[str]:
        url = split_url(value["url"])
        places = {"url": url and MASKED_WORD.search(url.path), "body": MASK in secrets_in(value.get("body"))}
        places |= {f"headers.{name}": True for name, _ in masked_headers(value.get("headers", {}), {})}
        return [place for place, is_masked in places.items() if is_masked]

    def unmasked(self, value: Any, stored: dict[str, Any] | None, *, same_host: bool) -> Any:
        webhook = {"url": value} if isinstance(value, str) else value
        if not isinstance(webhook, dict):
            return value
        restorer = _Restorer(webhook, stored, same_host)
        webhook = restorer.restored()
        if restorer.problems:
            raise InvalidInput(restorer.problems)
        return webhook


def _masked_url(text: str) -> str:
    url = split_url(text)
    if url is None:
        return MASK
    query = "&".join(name + (value if value in _HARMLESS_VALUES else MASK) for name, value in url.parameters)
    path = "/".join(MASK if _is_token(segment) else segment for segment in url.path.split("/"))
    return str(url._replace(credentials=url.credentials and MASK, path=path, query=url.query and query))


def _is_token(segment: str) -> bool:
    return looks_like_token(_PLACEHOLDER.sub("", segment))


def _is_mask(value: object) -> bool:
    return isinstance(value, str) and value.strip() == MASK


class _Restorer:
    """Fills the masks of one webhook, and notes those that it cannot fill.

    Whoever can edit a job must not be able to read its secrets by sending them to a server of their own, so
    a mask is refused once the origin changes.
    """

    def __init__(self, new: dict[str, Any], old: dict[str, Any] | None, same_host: bool) -> None:
        self.new = new
        self.old = old or {}
        self.problems: list[Problem] = []
        self.url = split_url(new["url"].strip()) if isinstance(new.get("url"), str) else None
        self.old_url = split_url(self.old.get("url", ""))
        self.moved = self.old_url is not None and (
            self.url is None
            or self.url.origin != self.old_url.origin
            or ("{host}" in self.url.address and not same_host)
        )

    def restored(self) -> dict[str, Any]:
        webhook = dict(self.new)
        if self.url and (self.url.is_masked or MASK in self.url.path.split("/")):
            webhook["url"] = self._url(self.url)
        if isinstance(given := webhook.get("headers"), dict):
            webhook["headers"] = given | {
                name: self._real(header_place("headers", name), stored)
                for name, stored in masked_headers(given, self.old.get("headers", {}))
            }
        if _is_mask(secret := webhook.get("secret")):
            webhook["secret"] = self._real("secret", self.old.get("secret"))
        elif isinstance(secret, list) and any(map(_is_mask, secret)):
            webhook["secret"] = self._each("secret", secret, self.old.get("secret", []))
        return webhook

    def _url(self, url: Url) -> str:
        credentials = url.credentials
        if credentials == MASK:
            credentials = self._real("url", self.old_url and self.old_url.credentials)
        old = _by_name(self.old_url.parameters if self.old_url else [])
        values = {
            name: iter(self._each("url", sent, old.get(name, [])))
            for name, sent in _by_name(url.parameters).items()
        }
        query = "&".join(name + next(values[name]) for name, _ in url.parameters)
        return str(url._replace(credentials=credentials, path=self._path(url), query=url.query and query))

    def _path(self, url: Url) -> str:
        """A mask stands for the token that the stored path has in the same place."""
        old = self.old_url.path.split("/") if self.old_url else []
        tokens = {at: segment for at, segment in enumerate(old) if _is_token(segment)}
        if tokens and str(url) == f"{url.origin}/{MASK}" != _masked_url(self.old["url"]):
            tokens = {}  # It is a reader's copy, whose one mask stands for more than a token.
        return "/".join(
            self._real("url", tokens.get(at)) if segment == MASK else segment
            for at, segment in enumerate(url.path.split("/"))
        )

    def _each(self, place: str, sent: list[Any], old: list[str]) -> list[Any]:
        """Fill a list's masks, which needs one for each old value that is not spelt out.

        With fewer, a mask's position does not tell which value it stands for, since lines may have moved.
        """
        masks = sum(map(_is_mask, sent))
        hidden = old if masks == len(old) else [value for value in old if value not in sent]
        remaining = iter(hidden if masks == len(hidden) else [])
        return [self._real(place, next(remaining, None)) if _is_mask(value) else value for value in sent]

    def _real(self, place: str, value: Any) -> Any:
        if value is not None and not self.moved:
            return value
        problem = unfilled_mask(place, "the URL's origin" if self.moved else None)
        if problem not in self.problems[-1:]:
            self.problems.append(problem)
        return MASK


def _by_name(parameters: list[tuple[str, str]]) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for name, value in parameters:
        values.setdefault(name, []).append(value)
    return values
