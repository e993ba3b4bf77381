"""The handlers that are particular to one route."""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any

from aiohttp import web

from keyspace_cron.client.base import clean, missing
from keyspace_cron.errors import InvalidInput
from keyspace_cron.model.fields import write_instant
from keyspace_cron.model.job import Job
from keyspace_cron.present.documents import document, own_fields, preview_document, schedule_alone
from keyspace_cron.web.api.bodies import a_batch, an_object, reply
from keyspace_cron.web.api.options import Previewing
from keyspace_cron.web.api.records import JOBS
from keyspace_cron.web.api.routing import Call, query_of

Handle = Callable[[Call], Awaitable[web.Response]]


def switching(switch: Callable[..., Awaitable[None]], show: Handle) -> Handle:
    """A handler that calls one of the client's pause or resume methods, and shows the result."""

    async def handle(call: Call) -> web.Response:
        await switch(call.client, call.name, **dict(call.options or ()))
        return await show(call)

    return handle


async def create_jobs(call: Call) -> web.Response:
    if not isinstance(call.body, list):
        return await JOBS.create(call)
    ids: list[str] = []

    def parsed() -> Iterator[Any]:
        """Parsed here to learn the generated ids. From the first bad item on, it is left to the client."""
        items = _own(a_batch(call.body))
        for item in items:
            try:
                job = Job.parse(item)
            except InvalidInput:
                yield item
                yield from items
            else:
                ids.append(job.id)
                yield job

    outcomes = await call.client.put_many(parsed())
    items = [{"id": id, "outcome": outcome} for id, outcome in zip(ids, outcomes, strict=True)]
    return reply({"items": items}, 201 if "created" in outcomes else 200)


async def sync(call: Call) -> web.Response:
    jobs = _own(a_batch(call.body))
    if await call.client.get_group(call.name) is None:
        raise missing("group", call.name)
    return reply(document(await call.client.sync(jobs, group=call.name, **dict(call.options))))


def _own(items: list[Any]) -> Iterator[Any]:
    return (own_fields(Job, item) if isinstance(item, dict) else item for item in items)


async def trigger(call: Call) -> web.Response:
    return reply(document(await call.client.trigger(call.name)))


async def skip(call: Call) -> web.Response:
    return reply({"skipped": write_instant(await call.client.skip_next(call.name))})


async def cancel_run(call: Call) -> web.Response:
    return reply({"cancelled": await call.client.cancel_run(call.name, run_id=call.options.run_id)})


async def job_runs(call: Call) -> web.Response:
    runs = await call.client.runs(call.name)
    if not runs and await call.client.get(call.name, history=0) is None:
        raise missing("job", call.name)
    return _all(runs)


async def runs(call: Call) -> web.Response:
    node, limit = call.options.node, call.options.limit
    active = await call.client.active_runs(node=node, limit=limit)
    failures = await call.client.recent_failures(limit=limit)
    return _all(active + [run for run in failures if node in (None, run.node)])


async def nodes(call: Call) -> web.Response:
    return _all(await call.client.nodes())


async def node(call: Call) -> web.Response:
    for found in await call.client.nodes():
        if found.name == clean(call.name, "name"):
            return reply(document(found))
    raise missing("node", call.name)


async def stats(call: Call) -> web.Response:
    return reply(document(await call.client.stats()))


async def preview(call: Call) -> web.Response:
    """Takes a whole job as readily as a schedule alone, so that a form can send what it has."""
    given = query_of(call.request, repeatable="exclude")
    if call.body is not None:
        given |= own_fields(Job, an_object(call.body))
    options = Previewing.parse({name: given.pop(name, None) for name in Previewing.model_fields})
    job = schedule_alone(given)
    return reply(preview_document(job, job.upcoming(options.after, options.count)))


def _all(views: Iterable[object]) -> web.Response:
    """A list that is always whole, in the shape of a page."""
    return reply({"items": list(map(document, views)), "next": None})
