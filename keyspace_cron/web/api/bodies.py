"""JSON in and out, within limits that hold whatever application the API is mounted in."""

import asyncio
import json
from collections.abc import Mapping
from typing import Any

import orjson
from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError

from keyspace_cron.errors import InvalidInput
from keyspace_cron.model.fields import MAX_DEPTH
from keyspace_cron.web.api.problems import Refusal

MIB = 1024 * 1024
MAX_REQUEST_BYTES = 16 * MIB
MAX_BATCH = 250_000
_ON_LOOP_BYTES = 256 * 1024  # about 2 ms of decoding


async def read_json(request: web.Request, limit_bytes: int) -> Any:
    """The decoded body, or None if there is none. Content-Type is ignored, so a plain `curl -d` works."""
    if not request.body_exists:
        return None
    body = await _read(request, limit_bytes)
    if not body or body.isspace():
        return None
    # Not orjson, which would turn an integer beyond 64 bits into a float before a model could refuse it.
    try:
        if len(body) <= _ON_LOOP_BYTES:
            return json.loads(body)
        return await asyncio.to_thread(json.loads, body, object_hook=_let_the_loop_run)
    except json.JSONDecodeError as error:
        cause = f"is not JSON: {error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
    except UnicodeDecodeError as error:
        cause = f"is not valid {error.encoding.upper()} at byte {error.start}; send it as UTF-8"
    except RecursionError:
        cause = f"is nested deeper than the limit of {MAX_DEPTH} levels"
    except ValueError:
        cause = "has an integer that does not fit in 64 bits; pass it as text"
    raise Refusal(400, f"the body {cause}")


def _let_the_loop_run(decoded: dict[str, Any]) -> dict[str, Any]:
    """The C decoder gives up the interpreter lock only while it calls Python code."""
    return decoded


async def _read(request: web.Request, limit_bytes: int) -> bytearray:
    body = bytearray()
    fits = (request.content_length or 0) <= limit_bytes
    try:
        while fits and (chunk := await request.content.readany()):  # already decompressed
            body += chunk
            fits = len(body) <= limit_bytes
    except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
        raise Refusal(400, "the body is cut short, or does not match its Content-Encoding") from None
    if not fits:
        raise Refusal(413, f"the body is over the limit of {limit_bytes // MIB} MiB; send it in parts")
    return body


def an_object(body: Any) -> dict[str, Any]:
    if not isinstance(body, dict):
        raise InvalidInput("the body must be a JSON object with named fields")
    return body


def a_batch(body: Any) -> list[Any]:
    if not isinstance(body, list):
        raise InvalidInput("the body must be a JSON array of jobs")
    if len(body) > MAX_BATCH:
        raise Refusal(413, f"the array has {len(body):,} items; the limit is {MAX_BATCH:,}")
    return body


def reply(content: object, status: int = 200, headers: Mapping[str, str] | None = None) -> web.Response:
    body = orjson.dumps(content, option=orjson.OPT_APPEND_NEWLINE)
    return web.Response(status=status, body=body, content_type="application/json", headers=headers)
