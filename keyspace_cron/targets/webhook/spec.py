"""An HTTP request that a job makes."""

import re
from base64 import b64decode
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any, Self

from keyspace_cron.errors import InvalidInput, Problem
from keyspace_cron.model.arguments import json_copy
from keyspace_cron.model.base import MAX_BYTES, MAX_PROBLEMS, TOO_LARGE, Kind, Model, option
from keyspace_cron.model.fields import Loose, choice
from keyspace_cron.targets.webhook.urls import MASK, checked_url, split_url

_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]{1,200}")
_HEADERS_WE_SET = frozenset(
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
_IS_MASK = f"is the mask {MASK}; give the real value"


def origin(url: str) -> str:
    """`scheme://host[:port]`: the part of a URL that is safe to show. Empty if the text is no URL."""
    parts = split_url(url)
    return parts.origin if parts else ""


def _read_url(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("must be text that starts with http:// or https://")
    if len(value) > MAX_BYTES:
        raise ValueError(TOO_LARGE)
    return checked_url(json_copy(value))


def _header_problem(name: str, value: object, seen: Set[str]) -> Problem | None:
    if not _HEADER_NAME.fullmatch(name):
        # Not quoted: the usual mistake is a whole `Authorization: ...` line as the name.
        return Problem("", "a header's name is not valid; use letters, digits and -, with no colon or space")
    if name.lower() in _HEADERS_WE_SET:
        return Problem(name, "is set for each request by keyspace-cron; remove it")
    if name.lower() in seen:
        return Problem(name, "is given twice, since letter case does not count; remove one")
    if not isinstance(value, str):
        return Problem(name, "must be text; put it in quotes")
    if not value.strip().replace("\t", " ").isprintable():
        return Problem(name, "has a line break or another character that is not printable; remove it")
    return Problem(name, _IS_MASK) if value.strip() == MASK else None


def _read_headers(value: object) -> dict[str, str] | None:
    if not isinstance(value, Mapping) or not all(isinstance(name, str) for name in value):
        raise ValueError("must be an object of header names and their values")
    headers, problems = {}, []
    seen: set[str] = set()
    for name, content in value.items():
        name = name.strip()
        if problem := _header_problem(name, content, seen):
            problems.append(problem)
        else:
            headers[name] = content.strip()
        seen.add(name.lower())
    if problems:
        raise InvalidInput(problems[:MAX_PROBLEMS])
    return json_copy(headers) or None


def _read_secret(value: object) -> str:
    secret = value.strip() if isinstance(value, str) else ""
    if secret == MASK:
        raise ValueError(_IS_MASK)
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
    return [_read_secret(secret) for secret in secrets] or None


def _url_schema() -> dict[str, Any]:
    return {"type": "string", "pattern": r"^\s*[Hh][Tt][Tt][Pp][Ss]?://"}


class Webhook(Model):
    """An HTTP request. Wherever one is expected, a bare URL will do."""

    url: str = option(Kind(_read_url, _url_schema), "May hold {host} and {run_id}.", ...)
    method: str = option(
        choice("POST", "GET", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"), "The HTTP method.", "POST"
    )
    headers: Loose[Mapping[str, str] | None, dict[str, str]] = option(
        Kind(_read_headers, lambda: {"type": "object", "additionalProperties": {"type": "string"}}),
        "Headers to send.",
        {},
    )
    body: Any = option(
        Kind(json_copy, lambda: {"type": ["string", "object", "array", "number", "boolean"]}),
        "Text is sent as it is, anything else as JSON. Without it, the job's kwargs are sent as JSON.",
    )
    secret: Loose[str | Sequence[str] | None, list[str]] = option(
        Kind(
            _read_secrets,
            lambda: {"type": ["string", "array"], "items": {"type": "string"}, "maxItems": _MAX_SECRETS},
        ),
        "A whsec_... key that signs each request, or a list of them while rotating.",
        [],
    )

    @classmethod
    def parse(cls, data: object) -> Self:
        return super().parse({"url": data} if isinstance(data, str) else data)

    @staticmethod
    def _complete(
        values: dict[str, Any], canonical: dict[str, Any], given: Set[str], problems: list[Problem]
    ) -> None:
        if any(name.lower() == "authorization" for name in values.get("headers", ())):
            url = split_url(values.get("url", ""))
            if url and url.credentials:
                problems.append(Problem("headers", "the URL has credentials too; drop them or Authorization"))

    def __repr_args__(self) -> Iterable[tuple[str | None, Any]]:
        # Some services put their token in the path or the body, so those stay out as well.
        return [("method", self.method), ("origin", origin(self.url))]


WebhookField = Loose[Webhook | str | Mapping[str, Any] | None, Webhook | None]
WEBHOOK = Kind(
    Webhook.parse, lambda: {"anyOf": [_url_schema(), Webhook.model_json_schema()]}, Webhook.to_dict
)
