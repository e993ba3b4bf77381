"""The client, and its operations on a whole namespace: apply, declare and export."""

import logging
from collections.abc import AsyncIterator

from keyspace_cron.client.checking import raise_all
from keyspace_cron.client.storing import Advance, Storing
from keyspace_cron.declare import export
from keyspace_cron.model.group import Group
from keyspace_cron.model.host import Host
from keyspace_cron.model.settings import Fields
from keyspace_cron.model.views import Applied, Definitions, Edit, Progress, StoredJob, WriteResult
from keyspace_cron.store import reading, writing

log = logging.getLogger("keyspace_cron")


class Client(Storing):
    """Manages the jobs of one namespace, without running any.

    async with Client("redis://localhost:6379/0", namespace="shop") as cron:
        await cron.put(Job(id="digest", cron="0 9 * * MON", handler="send_digest"))
    """

    async def apply(
        self,
        bundle: Definitions,
        *,
        dry_run: bool = False,
        prune: bool = False,
        advance: Advance | None = None,
    ) -> Applied:
        """Store a job file or an export, after checking all of it.

        `prune` removes the other jobs of the groups that it defines. A dry run only reports.
        """
        jobs = await self.check(bundle)
        ids = {fields["id"] for fields in jobs}
        for group in bundle.groups:
            await self._check_members(group, ids)
        # What nodes declare now is newer than any export, and must not stand in the way of the rest.
        mode: writing.Mode = "restore" if bundle.is_export else "write"
        if mode == "write":
            await self._refuse_declared(jobs)

        applied = Applied()
        models: list[Group | Host] = [*bundle.groups, *bundle.hosts]
        for model in models:
            outcome = (
                await self._compare(model, applied) if dry_run else await self._configure(model, mode=mode)
            )
            (applied.groups if isinstance(model, Group) else applied.hosts).add(model.name, outcome)
        if dry_run:
            await self._compare_jobs(jobs, applied, advance)
        else:
            for name, pause in bundle.group_pauses.items():
                await writing.set_pause(self.store, "group", name, pause)
            outcomes = await self._write(jobs, "file", mode, progress=bundle.progress, advance=advance)
            for fields, outcome in zip(jobs, outcomes, strict=True):
                applied.jobs.add(fields["id"], outcome)
                if (
                    outcome != "created"
                    and (progress := bundle.progress.get(fields["id"]))
                    and progress.pause
                ):
                    await writing.set_pause(self.store, "job", fields["id"], progress.pause)
        for group in bundle.groups if prune else ():
            surplus = sorted(await self._members(group.name) - ids)
            applied.jobs.removed += surplus if dry_run else await self._delete(surplus, f"group:{group.name}")
        return applied

    async def check(self, bundle: Definitions) -> list[Fields]:
        """Check a bundle's jobs against its groups and hosts and the stored ones. Writes nothing."""
        now_ms = await self.store.now_ms()
        jobs = {position: self._stamped(job.canonical, now_ms) for position, job in enumerate(bundle.jobs)}
        groups = {group.name: group.canonical for group in bundle.groups}
        rejected = await self._check_references(jobs, groups, {host.name for host in bundle.hosts})
        raise_all(rejected, lambda position: f"jobs.{bundle.jobs[position].id}")
        return list(jobs.values())

    async def declare(self, bundle: Definitions, manifest: str) -> None:
        """Store what a node was started with, except what a newer node declares too. For nodes only."""
        models: list[Group | Host] = [*bundle.groups, *bundle.hosts]
        for model in models:
            await self._configure(model, manifest=manifest)
        # Redis may have lost a group that an operator made. That must not keep the other jobs out.
        jobs = dict(enumerate(job.canonical for job in bundle.jobs))
        rejected = await self._check_references(jobs)
        await self._write([jobs[at] for at in jobs if at not in rejected], "declared", manifest=manifest)
        raise_all(rejected, lambda position: f"jobs.{bundle.jobs[position].id}")

    async def export(self, *, redact: bool) -> AsyncIterator[bytes]:
        """The lines of an export: groups, hosts and jobs, with pauses and next fires but no history."""
        yield export.header_line(redact)
        groups, hosts, jobs = set[str | None](), set[str | None](), 0
        async for group in self.groups():
            groups.add(group.group.name)
            yield export.group_line(group.group, group.pause, redact)
        async for host in self.hosts():
            hosts.add(host.host.name)
            yield export.host_line(host.host)
        async for stored in self.jobs(history=0):
            job = stored.definition
            if job and (not job.group or job.group in groups) and (not job.host or job.host in hosts):
                jobs += 1
                yield export.job_line(job, _progress(stored), redact)
            else:
                cause = stored.problem or "its group or host is not in it"
                log.warning("job %r is left out of the export: %s", stored.id, cause)
        yield export.end_line(len(groups) + len(hosts) + jobs)

    async def _compare(self, model: Group | Host, applied: Applied) -> WriteResult:
        after = model.to_dict()
        if isinstance(model, Group):
            group = await self.get_group(model.name)
            before = group.group.to_dict() if group else None
        else:
            host = await self.get_host(model.name)
            before = host.host.to_dict() if host else None
            if host and not host.host.enabled and "enabled" not in model.model_fields_set:
                after["enabled"] = False
        if before is None or before == after:
            return "created" if before is None else "unchanged"
        applied.edits.append(Edit("group" if isinstance(model, Group) else "host", model.name, before, after))
        return "changed"

    async def _compare_jobs(self, jobs: list[Fields], applied: Applied, advance: Advance | None) -> None:
        remaining = iter(jobs)
        for batch in writing.batches(self.store, jobs, "file"):
            found = {one.stored.id: one for one in await reading.jobs_named(self.store, batch.ids, 0)}
            for id, spec, fields in zip(batch.ids, batch.specs, remaining, strict=False):
                old = found.get(id)
                applied.jobs.add(id, "created" if not old else "unchanged" if old.spec == spec else "changed")
                if old and old.spec != spec:
                    before = old.stored.job.to_dict() if old.stored.definition else {}
                    applied.edits.append(Edit("job", id, before, dict(fields)))
            if advance:
                advance(len(batch.ids))


def _progress(stored: StoredJob) -> Progress:
    unfinished = stored.next_fire is None and any(not run.triggered for run in stored.active)
    return Progress(
        next_fire=stored.next_fire or stored.dormant_fire,
        last_fire=stored.last_fire,
        runs=stored.run_count,
        pause=stored.pause if stored.paused_by == "job" else None,
        source=stored.source,
        unfinished=stored.last_fire if unfinished else None,
    )
