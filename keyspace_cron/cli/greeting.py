"""What `run` and `serve` say as they start."""

from contextlib import suppress

from keyspace_cron.cli.connection import Place
from keyspace_cron.cli.journal import Journal
from keyspace_cron.client.client import Client
from keyspace_cron.errors import StoreError
from keyspace_cron.node.scheduler import Scheduler
from keyspace_cron.present.words import relative, some
from keyspace_cron.text import counted


def connection(journal: Journal, client: Client, place: Place, link: str | None) -> None:
    if place.private:
        verb = "started" if place.private.started else "joined"
        journal.tell(f"no Redis URL given: {verb} a private Redis, with its data in {place.private.folder}")
    where = "it" if place.private else client.url
    journal.tell(
        f"connected to {where}, namespace {client.namespace}", redis=client.url, namespace=client.namespace
    )
    if link:
        journal.tell(f"dashboard and API: {link}", url=link)


def handlers(journal: Journal, node: Scheduler) -> None:
    found = node.declarations
    names = sorted(found.handlers)
    has = f"{counted(len(names), 'handler')}: {some(names, 30)}" if names else "no handlers: webhooks only"
    journal.tell(f"node {node.name} has {has}", node=node.name, handlers=names)

    of_group = {group.name: group.handler for group in found.bundle.groups}
    orphans: dict[str, list[str]] = {}
    for job in found.bundle.jobs:
        handler = None if job.webhook else job.handler or of_group.get(job.group or "")
        if handler and handler not in found.handlers:
            orphans.setdefault(handler, []).append(job.id)
    for handler, ids in orphans.items():
        fix = "their runs wait for a node that has it; add its file to the sources"
        journal.tell(f'no handler "{handler}" here, for the jobs {some(ids, 3)}: {fix}', "warning")


async def jobs(journal: Journal, node: Scheduler) -> None:
    with suppress(StoreError):  # the node is up, and waits an outage out
        stats, upcoming = await node.client.stats(), await node.client.upcoming(5)
        for stored in upcoming:
            journal.tell(
                f"next: {stored.id} {relative(stored.next_fire, stats.now)} - {stored.job.describe()}",
                job_id=stored.id,
                next_fire=stored.next_fire,
            )
        journal.tell(f"ready, with {counted(stats.jobs, 'job')}; Ctrl-C stops", jobs=stats.jobs)
