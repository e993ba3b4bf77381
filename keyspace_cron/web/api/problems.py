"""Errors as RFC 9457 problem details."""

import json
from collections.abc import Mapping
from http import HTTPStatus

from aiohttp import web

from keyspace_cron.errors import (
    Conflict,
    InvalidInput,
    KeyspaceCronError,
    Modified,
    NotFound,
    StoreError,
)
from keyspace_cron.present.documents import document

MEDIA_TYPE = "application/problem+json"
_STATUSES = {NotFound: 404, Modified: 412, Conflict: 409, StoreError: 503}  # the first that fits


class Refusal(KeyspaceCronError):
    """A request that is wrong as HTTP, before the client has seen it."""

    def __init__(self, status: int, detail: str, headers: Mapping[str, str] = {}) -> None:
        super().__init__(detail)
        self.status = status
        self.headers = headers


def problem(error: KeyspaceCronError) -> web.Response:
    if isinstance(error, Refusal):
        status, headers = error.status, error.headers
    else:
        status = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 422)
        headers = {"Retry-After": "1"} if status == 503 else {}
    details = {
        "type": "about:blank",
        "title": HTTPStatus(status).phrase,
        "status": status,
        "detail": str(error),
        "problems": list(map(document, error.problems)) if isinstance(error, InvalidInput) else [],
    }
    # Not orjson: a message may quote input that is not valid Unicode, which only this encoder can escape.
    body = json.dumps(details).encode()
    return web.Response(status=status, body=body, content_type=MEDIA_TYPE, headers=headers)
