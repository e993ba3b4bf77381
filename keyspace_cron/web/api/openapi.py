"""The OpenAPI document of a table of routes."""

import re
from collections.abc import Iterable
from http import HTTPStatus
from typing import Any

from keyspace_cron.model.fields import ID
from keyspace_cron.web.api.problems import MEDIA_TYPE
from keyspace_cron.web.api.routing import Route
from keyspace_cron.web.api.schemas import Schema, reference, schemas

_IF_MATCH = {
    "name": "If-Match",
    "in": "header",
    "description": "Write only if the definition still has this ETag.",
    "schema": {"type": "string"},
}
_ETAG = {"ETag": {"description": "The version of the definition.", "schema": {"type": "string"}}}


def describe_api(routes: Iterable[Route]) -> dict[str, Any]:
    known = schemas()
    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, known)
    return {
        "openapi": "3.1.0",
        "info": {"title": "keyspace-cron", "version": "1"},
        "security": [{"token": []}],
        "paths": paths,
        "components": {"schemas": known, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


def _operation(route: Route, known: dict[str, Schema]) -> dict[str, Any]:
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": ID.schema()}
        for name in re.findall(r"\{(\w+)\}", route.path)
    ]
    operation: dict[str, Any] = {
        "operationId": route.operation,
        "summary": route.summary,
        "tags": [route.path.split("/")[3] if route.in_api else "service"],
        "parameters": parameters,
        "responses": _responses(route),
    }
    if route.body:
        operation["requestBody"] = {"required": True, "content": _content(route.body)}
    if route.options and route.method == "POST":
        operation["requestBody"] = {
            "content": {"application/json": {"schema": route.options.model_json_schema()}}
        }
    elif route.options:
        parameters += _query(route.options.model_json_schema())
    elif route.reads_query and not route.body:
        parameters += [field for field in _query(known["Schedule"]) if field["name"] != "solar"]
    if route.versioned and route.method != "GET":
        parameters.append(_IF_MATCH)
    if route.needs is None:
        operation["security"] = []
    return operation


def _query(schema: Schema) -> list[dict[str, Any]]:
    """A model's fields as parameters, without the null that a query cannot hold."""
    return [
        {
            "name": name,
            "in": "query",
            "description": field["description"],
            "schema": {"anyOf": field["anyOf"][:-1]},
        }
        for name, field in schema["properties"].items()
    ]


def _responses(route: Route) -> dict[str, Any]:
    responses: dict[str, Any] = {}
    for status, name in route.replies.items():
        response = responses[str(status)] = {"description": HTTPStatus(status).phrase}
        if name:
            response |= {"content": _content(name)} | ({"headers": _ETAG} if route.versioned else {})
    for status in _failures(route):
        content = {MEDIA_TYPE: {"schema": reference("ProblemDetails")}}
        responses[str(status)] = {"description": HTTPStatus(status).phrase, "content": content}
    return responses


def _failures(route: Route) -> list[int]:
    writes = route.needs == "admin"
    has_body = bool(route.body) or route.method == "POST"
    possible = {
        400: has_body,
        401: route.needs is not None,
        403: writes,
        404: writes or "{" in route.path,
        409: writes,
        412: writes and route.versioned,
        413: has_body,
        422: route.in_api,
        503: route.in_api or route.path == "/readyz",
    }
    return [status for status, can_happen in possible.items() if can_happen]


def _content(name: str) -> dict[str, Any]:
    if "/" in name:
        return {name: {}}
    choices = list(map(reference, name.split("|")))
    return {"application/json": {"schema": choices[0] if len(choices) == 1 else {"anyOf": choices}}}
