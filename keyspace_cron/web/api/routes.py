"""Every route, once. The router and the OpenAPI document are both made from this table."""

import asyncio
from functools import cache
from typing import Any

from aiohttp import web

from keyspace_cron.client.client import Client
from keyspace_cron.model.base import Model
from keyspace_cron.web import health, metrics
from keyspace_cron.web.api import operations, options
from keyspace_cron.web.api.bodies import reply
from keyspace_cron.web.api.openapi import describe_api
from keyspace_cron.web.api.operations import Handle, switching
from keyspace_cron.web.api.records import GROUPS, HOSTS, JOBS, Records
from keyspace_cron.web.api.routing import Call, Route

V1 = "/api/v1"


def _get(path: str, operation: str, summary: str, handle: Handle, schema: str, **rest: Any) -> Route:
    return Route(
        "GET", path, operation, summary, handle, {200: schema}, needs=rest.pop("needs", "reader"), **rest
    )


def _record_routes(records: Records, paging: type[Model], removing: type[Model] | None) -> list[Route]:
    kind, model = records.kind, records.model.__name__
    every, stored = f"{V1}/{kind}s", f"Stored{model}"
    one = f"{every}/{{{records.key}}}"
    return [
        _get(every, f"list_{kind}s", f"A page of {kind}s", records.list_page, f"{model}Page", options=paging),
        _get(one, f"get_{kind}", f"A {kind} and its state", records.show, stored, versioned=True),
        Route("PUT", one, f"put_{kind}", f"Create or replace a {kind}", records.replace,
              {200: stored, 201: stored}, body=f"{model}Fields", versioned=True),
        Route("PATCH", one, f"edit_{kind}", f"Change some fields of a {kind}", records.edit,
              {200: stored}, body=f"{model}Fields|MergePatch", versioned=True),
        Route("DELETE", one, f"delete_{kind}", f"Remove a {kind}", records.remove,
              {204: ""}, removing, versioned=True),
    ]  # fmt: skip


def _create(records: Records) -> Route:
    kind, model = records.kind, records.model.__name__
    summary = f"Create a {kind}; 409 if it exists and differs"
    replies = dict.fromkeys((200, 201), f"Stored{model}")
    return Route("POST", f"{V1}/{kind}s", f"create_{kind}", summary, records.create, replies, body=model)


def _action(
    kind: str, verb: str, summary: str, handle: Handle, schema: str, takes: type[Model] | None = None
) -> Route:
    path = f"{V1}/{kind}s/{{{'id' if kind == 'job' else 'name'}}}/{verb}"
    return Route("POST", path, f"{verb.replace('-', '_')}_{kind}", summary, handle, {200: schema}, takes)


@cache
def _description() -> dict[str, Any]:
    return describe_api(ROUTES)


async def _openapi(call: Call) -> web.Response:
    prefix = call.request.rel_url.raw_path.removesuffix("/openapi.json")
    return reply(await asyncio.to_thread(_description) | {"servers": [{"url": prefix or "/"}]})


ROUTES = [
    *_record_routes(JOBS, options.JobFilter, None),
    Route("POST", f"{V1}/jobs", "create_jobs",
          "Create a job (409 if it exists and differs), or create and replace an array of them",
          operations.create_jobs, dict.fromkeys((200, 201), "StoredJob|Outcomes"), body="Job|Jobs"),
    _action("job", "pause", "Pause a job", switching(Client.pause, JOBS.show), "StoredJob", options.Pausing),
    _action("job", "resume", "End a job's own pause", switching(Client.resume, JOBS.show), "StoredJob"),
    _action("job", "trigger", "Run a job now, even if it is paused", operations.trigger, "Run"),
    _action("job", "skip", "Leave out a job's next fire", operations.skip, "Skipped"),
    _action("job", "cancel-run", "Cancel a job's active runs", operations.cancel_run, "Cancelled",
            options.Cancelling),
    _get(f"{V1}/jobs/{{id}}/runs", "list_job_runs", "A job's runs, newest first", operations.job_runs,
         "RunPage"),

    *_record_routes(GROUPS, options.Paging, options.Removing),
    _create(GROUPS),
    _action("group", "pause", "Pause a group's jobs", switching(Client.pause_group, GROUPS.show),
            "StoredGroup", options.Pausing),
    _action("group", "resume", "End a group's pause", switching(Client.resume_group, GROUPS.show),
            "StoredGroup"),
    Route("PUT", f"{V1}/groups/{{name}}/jobs", "sync_group", "Make a group's jobs equal to an array",
          operations.sync, {200: "Changes"}, options.Syncing, body="Jobs"),

    *_record_routes(HOSTS, options.Paging, options.Removing),
    _create(HOSTS),
    _action("host", "pause", "Disable a host", switching(Client.disable_host, HOSTS.show), "StoredHost"),
    _action("host", "resume", "Enable a host", switching(Client.enable_host, HOSTS.show), "StoredHost"),

    _get(f"{V1}/nodes", "list_nodes", "The nodes, newest first", operations.nodes, "NodePage"),
    _get(f"{V1}/nodes/{{name}}", "get_node", "A node", operations.node, "Node"),
    _action("node", "pause", "Stop a node from starting runs", switching(Client.pause_node, operations.node),
            "Node"),
    _action("node", "resume", "End a node's pause", switching(Client.resume_node, operations.node), "Node"),

    _get(f"{V1}/runs", "list_runs", "Active runs, then recent failures", operations.runs, "RunPage",
         options=options.RunFilter),
    _get(f"{V1}/stats", "get_stats", "The namespace's totals", operations.stats, "Stats"),
    _get(f"{V1}/preview", "preview_query", "A schedule in English, and its next fires", operations.preview,
         "Preview", reads_query=True),
    Route("POST", f"{V1}/preview", "preview", "The same for a schedule, or a whole job, in the body",
          operations.preview, {200: "Preview"}, body="Schedule", needs="reader", reads_query=True),

    _get("/openapi.json", "get_openapi", "This document", _openapi, "application/json"),
    _get("/metrics", "get_metrics", "Prometheus metrics", metrics.expose, "text/plain"),
    _get("/healthz", "get_health", "Whether the process answers", health.alive, "Health", needs=None),
    _get("/readyz", "get_readiness", "Whether it can do its work", health.ready, "Health", needs=None),
]  # fmt: skip
