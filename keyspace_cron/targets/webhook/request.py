"""What a webhook sends: its URL, headers, body and signature."""

import base64
import hmac
import re
import string
import time
from collections.abc import Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import quote, unquote, unquote_plus, unquote_to_bytes

import orjson
from multidict import CIMultiDict, istr
from yarl import URL

from keyspace_cron.targets.base import Fail, RunContext
from keyspace_cron.targets.webhook.urls import MASK, split_url
from keyspace_cron.timing.instants import from_ms

USER_AGENT = "keyspace-cron"
MIN_MASKED_LENGTH = 6  # shorter values turn up in ordinary text by chance

# An `istr` is case-folded once, not on every request.
_ID, _TIMESTAMP, _SIGNATURE = istr("webhook-id"), istr("webhook-timestamp"), istr("webhook-signature")
_JOB_ID, _SCHEDULED_AT, _ATTEMPT = istr("cron-job-id"), istr("cron-scheduled-at"), istr("cron-attempt")
_JSON_HEADERS = CIMultiDict(
    {"User-Agent": USER_AGENT, "Accept-Encoding": "identity", "Content-Type": "application/json"}
)
_PLAIN_IN_URL = re.compile(r"[!-~]*").fullmatch
_PLAIN_IN_HEADER = re.compile(r"[!-$&-~]*").fullmatch
_IN_WORD = "[A-Za-z0-9_-]"  # ASCII only, since some languages put no space after a path
_HEADER_PUNCTUATION = string.punctuation.replace("%", "")


class Request:
    """A validated webhook, prepared once for any number of runs."""

    def __init__(self, webhook: Mapping[str, Any], host_address: str | None, timeout_ms: int) -> None:
        url: str = webhook["url"]
        if host_address is not None:
            url = url.replace("{host}", host_address)
        parts = split_url(url)
        assert parts is not None  # the model has checked it
        self._credentials = parts.credentials or ""
        target = parts.path if parts.query is None else f"{parts.path}?{parts.query}"
        # Only what cannot stand in a request line is encoded, so a signed query string arrives as written.
        self._target = target if _PLAIN_IN_URL(target) else quote(target, safe=string.punctuation)
        self._url: URL | None = None
        self._webhook = webhook

        self.method: str = webhook.get("method") or "POST"
        self.origin = parts.origin
        self.timeout_ms = timeout_ms

        body = webhook.get("body")
        self._body = None if body is None else body.encode() if isinstance(body, str) else orjson.dumps(body)
        self._headers = self._fixed_headers()
        self._keys = [
            base64.b64decode(secret.removeprefix("whsec_")) for secret in webhook.get("secret") or ()
        ]

    def build(self, run: RunContext, kwargs: Mapping[str, Any]) -> tuple[URL, CIMultiDict[str], bytes | None]:
        """The URL, headers and body of one attempt."""
        headers = self._headers.copy()
        body = self._body
        if body is None:
            if kwargs or self.method not in ("GET", "HEAD"):
                body = orjson.dumps(kwargs)
            elif headers["Content-Type"] is _JSON_HEADERS["Content-Type"]:
                del headers["Content-Type"]

        job_id, timestamp = run.job_id, str(int(time.time()))
        headers[_ID] = run.id
        headers[_TIMESTAMP] = timestamp
        headers[_JOB_ID] = job_id if _PLAIN_IN_HEADER(job_id) else quote(job_id, safe=_HEADER_PUNCTUATION)
        headers[_SCHEDULED_AT] = _iso(run.scheduled_ms)
        headers[_ATTEMPT] = str(run.attempt)
        if self._keys:
            signed = f"{run.id}.{timestamp}.".encode() + (body or b"")
            headers[_SIGNATURE] = " ".join(
                ["v1," + base64.b64encode(hmac.digest(key, signed, "sha256")).decode() for key in self._keys]
            )
        return self._url or self._make_url(run), headers, body

    def mask(self, text: str, run: RunContext) -> str:
        """Hide what a reply repeats of the request's secrets, as in `Cannot POST /hooks/<token>`."""
        path, _, query = _fill(self._target, run).partition("?")
        secrets = self._secrets(query)
        for value in sorted(secrets | _spellings([path]), key=len, reverse=True):
            if len(value) < MIN_MASKED_LENGTH:
                continue
            if value in secrets or not re.match(_IN_WORD, value[-1]):
                text = text.replace(value, MASK)
            else:
                # `/backup` is not in `/backups`. Anything may precede it: an origin, or a proxy's prefix.
                text = re.sub(f"{re.escape(value)}(?!{_IN_WORD})", MASK, text)
        return text

    def _secrets(self, query: str) -> set[str]:
        """What is hidden wherever it stands, even inside a longer word."""
        parameters = (pair.partition("=")[2] for pair in query.split("&"))
        secrets = _spellings([query, *parameters, *self._credentials.split(":", 1)])
        secrets.update(self._webhook.get("secret") or ())
        for name in ("Authorization", *(self._webhook.get("headers") or ())):
            if name.lower() not in ("content-type", "accept"):
                value = self._headers.get(name, "")
                secrets |= {value, value.rpartition(" ")[2]}  # `Bearer <token>`, and the token alone
        return secrets

    def _fixed_headers(self) -> CIMultiDict[str]:
        own, is_text = self._webhook.get("headers"), isinstance(self._webhook.get("body"), str)
        if not (own or is_text or self._credentials):
            return _JSON_HEADERS  # shared, and never changed: `build` copies it
        headers = _JSON_HEADERS.copy()
        if is_text:
            headers["Content-Type"] = "text/plain; charset=utf-8"
        if self._credentials:
            user, _, password = self._credentials.partition(":")
            token = base64.b64encode(unquote_to_bytes(f"{user}:{password}")).decode()
            headers["Authorization"] = f"Basic {token}"
        headers.update(own or {})
        return headers

    def _make_url(self, run: RunContext) -> URL:
        if "{host}" in self.origin or "{host}" in self._target:
            raise Fail("the webhook's URL has {host}, but the job has no host with an address")
        target = _fill(self._target, run)
        url = URL(_encoded_origin(self.origin) + target, encoded=True)
        if target == self._target:
            self._url = url
        return url


def _spellings(parts: list[str]) -> set[str]:
    """Parts of a URL as they were sent, and as a server may have decoded them."""
    return {spelling for part in parts for spelling in (part, unquote(part), unquote_plus(part))}


def _fill(text: str, run: RunContext) -> str:
    return text.replace("{run_id}", quote(run.id, safe="")) if "{run_id}" in text else text


@lru_cache(maxsize=1024)
def _encoded_origin(origin: str) -> str:
    """With an international name in its ASCII form."""
    return str(URL(origin))


@lru_cache(maxsize=256)  # a burst is many runs with few instants
def _iso(instant_ms: int) -> str:
    return from_ms(instant_ms).isoformat(timespec="milliseconds").replace("+00:00", "Z")
