"""Operations on many definitions at once: applying a file, syncing a group, declaring, and exporting."""

import logging
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence

from keyspace_cron.client import edits, validate
from keyspace_cron.client.validate import JobLike, Rejected
from keyspace_cron.declare import export
from keyspace_cron.declare.defaults import Defaults
from keyspace_cron.errors import InvalidInput, Problem
from keyspace_cron.model import no_fire
from keyspace_cron.model.group import Group
from keyspace_cron.model.host import Host
from keyspace_cron.model.job import Job
from keyspace_cron.model.settings import Fields
from keyspace_cron.model.targets import refuse_masks
from keyspace_cron.model.views import Applied, Changes, Definitions, Edit, Progress, StoredJob, WriteResult
from keyspace_cron.store import Store, UnknownFeature, groups, jobs, listings
from keyspace_cron.store.jobs import Advance
from keyspace_cron.text import safe_repr

log = logging.getLogger("keyspace_cron")

_MAX_LOGGED = 10


def warn_of_no_fire(stored: Iterable[Fields], results: Iterable[WriteResult], now_ms: int) -> list[Problem]:
    """Log and return why some of the jobs that were just created will never fire, by their ids."""
    warnings = [
        Problem(fields["id"], why, "no_fire")
        for fields, result in zip(stored, results, strict=True)
        if result == "created" and (why := no_fire.foreseen(fields, now_ms))
    ]
    for warning in warnings[:_MAX_LOGGED]:
        log.warning("job %r: %s", warning.place, warning.message)
    if len(warnings) > _MAX_LOGGED:
        log.warning("%d more jobs were stored with no fire to come", len(warnings) - _MAX_LOGGED)
    return warnings


async def apply(
    store: Store, definitions: Definitions, *, dry_run: bool, prune: bool, advance: Advance | None
) -> Applied:
    ids, now_ms = {job.id for job in definitions.jobs}, await store.now_ms()
    surplus = {group.name: await _surplus(store, group.name, ids) for group in definitions.groups if prune}
    pruned = {id for some in surplus.values() for id in some}
    checked = await validate.check_definitions(store, definitions, lambda stored: stored.id not in pruned)
    # What nodes declare now is newer than any export, and must not stand in the way of the rest of it.
    mode: groups.Mode = "restore" if definitions.is_export else "write"
    if mode == "write":
        await jobs.refuse_declared(store, checked)

    applied, store = Applied(), store.as_one_batch()
    for model in _groups_and_hosts(definitions):
        result = await _compare(store, model, applied) if dry_run else await groups.put(store, model, mode)
        (applied.groups if isinstance(model, Group) else applied.hosts).add(model.name, result)
    if dry_run:
        await _compare_jobs(store, checked, applied, advance)
    else:
        for name, pause in definitions.group_pauses.items():
            await jobs.set_pause(store, "group", name, pause)
        for name, pause in definitions.host_pauses.items():
            await jobs.set_pause(store, "host", name, pause)
        results = await jobs.put(store, checked, "file", mode, progress=definitions.progress, advance=advance)
        for fields, result in zip(checked, results, strict=True):
            applied.jobs.add(fields["id"], result)
            progress = definitions.progress.get(fields["id"])
            if progress and progress.pause and result != "created":  # A new job is stored with its pause.
                await jobs.set_pause(store, "job", fields["id"], progress.pause)
        if not definitions.is_export:  # The jobs of an export go on from where they were.
            applied.jobs.warnings = warn_of_no_fire(checked, results, now_ms)
    for name, some in surplus.items():
        applied.jobs.removed += some if dry_run else await jobs.delete_many(store, some, ("group", name))
    return applied


async def _surplus(store: Store, group: str, kept: Collection[str]) -> list[str]:
    """The jobs of a group that pruning removes. It leaves those that a node declares."""
    others = [id for id in await jobs.ids_of(store, "group", group) if id not in kept]
    declared = set(await jobs.declared_among(store, others))
    return [id for id in others if id not in declared]


async def _compare(store: Store, model: Group | Host, applied: Applied) -> WriteResult:
    after = model.to_dict()
    if isinstance(model, Group):
        stored = [one.group.to_dict() for one in await groups.get_groups(store, [model.name], strict=True)]
    else:
        stored = [one.host.to_dict() for one in await groups.get_hosts(store, [model.name], strict=True)]
        for name in {"enabled", "agent"} - model.model_fields_set:  # These stay unless the file sets them.
            if stored and name in stored[0]:
                after[name] = stored[0][name]
    if not stored or stored[0] == after:
        return "unchanged" if stored else "created"
    applied.edits.append(Edit("group" if isinstance(model, Group) else "host", model.name, stored[0], after))
    return "changed"


async def _compare_jobs(
    store: Store, checked: list[Fields], applied: Applied, advance: Advance | None
) -> None:
    for first in range(0, len(checked), jobs.BATCH_JOBS):
        batch = checked[first : first + jobs.BATCH_JOBS]
        found = {one.id: one for one in await jobs.get(store, [fields["id"] for fields in batch], 0)}
        for fields in batch:
            old = found.get(fields["id"])
            if old is None or old.version == jobs.version_of(fields):
                applied.jobs.add(fields["id"], "unchanged" if old else "created")
            else:
                applied.jobs.add(old.id, "changed")
                applied.edits.append(
                    Edit("job", old.id, old.job.to_dict() if old.definition else {}, dict(fields))
                )
        if advance:
            advance(len(batch))


async def sync(
    store: Store, given: Sequence[JobLike], group: str, *, allow_empty: bool, skip_invalid: bool
) -> Changes:
    if not await groups.existing(store, "group", [group]):
        raise InvalidInput.at("group", (await validate.absence_explainer(store))("group", group))
    if not given and not allow_empty:
        raise InvalidInput(
            f"an empty list would remove every job of {safe_repr(group)}; pass allow_empty=True"
        )

    checked, rejected = await validate.check_jobs(
        store, given, lambda job: _as_member(job, group), thorough=skip_invalid
    )
    members = await jobs.ids_of(store, "group", group)
    rejected |= await _in_other_groups(store, checked, group, set(members))
    if not skip_invalid:
        validate.raise_all(rejected)
    wanted = [fields for position, fields in checked.items() if position not in rejected]
    changes, keep = Changes(), {fields["id"] for fields in wanted}
    for position, error in rejected.items():
        item = given[position]
        name = item.id if isinstance(item, Job) else item.get("id") if isinstance(item, Mapping) else None
        keep.add(str(name))
        changes.rejected += error.within(name if isinstance(name, str) else f"[{position}]")
    now_ms, results = await store.now_ms(), await jobs.put(store, wanted, "file")
    for fields, result in zip(wanted, results, strict=True):
        changes.add(fields["id"], result)
    changes.warnings = warn_of_no_fire(wanted, results, now_ms)
    if wanted or not rejected:  # A list with nothing usable in it is no reason to remove anything.
        changes.removed = await jobs.delete_many(
            store, [id for id in members if id not in keep], ("group", group)
        )
    return changes


def _as_member(job: JobLike, group: str) -> Fields:
    parsed = Job.parse({"group": group, **job} if isinstance(job, Mapping) else job)
    refuse_masks(parsed.canonical)
    if "id" not in parsed.model_fields_set:
        raise InvalidInput.at("id", "is required, so that the next sync can tell that it is the same job")
    if parsed.delay is not None:
        raise InvalidInput.at("delay", "would move the job each time it is stored again; use at")
    if parsed.group not in (None, group):
        message = f"is {safe_repr(parsed.group)}, but {safe_repr(group)} is being synced; leave it out"
        raise InvalidInput.at("group", message)
    return parsed.canonical if parsed.group else {**parsed.canonical, "group": group}


async def _in_other_groups(
    store: Store, checked: Mapping[int, Fields], group: str, members: Collection[str]
) -> Rejected:
    """Two syncs that used one id would otherwise keep taking the job from each other unnoticed."""
    newcomers = {
        fields["id"]: position for position, fields in checked.items() if fields["id"] not in members
    }
    fix = "remove that, or use another id"
    return {
        newcomers[id]: InvalidInput.at("id", f"{safe_repr(id)} is a job of group {safe_repr(other)}; {fix}")
        for id, other in (await jobs.groups_of(store, list(newcomers))).items()
        if other not in ("", group)
    }


async def adopt_host(store: Store, definitions: Definitions, name: str) -> None:
    """Make a host one that has an agent, creating it if need be."""
    host = await validate.host_of_agent(store, definitions, name)
    await groups.put(store, Host(name=name, address=host.address, agent=True), "adopt")


async def declare(
    store: Store, definitions: Definitions, manifest: str, defaults: Defaults | None = None
) -> None:
    """Store what a node was started with, except what a newer node declares too."""
    store = store.as_one_batch()
    if defaults and (names := set(defaults.stored_groups.values())):
        definitions = defaults.yield_to(await groups.group_fields(store, list(names)), definitions)
    models, ids = _groups_and_hosts(definitions), {job.id for job in definitions.jobs}
    # Since the node started, an operator may have edited one of these and added jobs that rely on the edit.
    breaking = await edits.breaking(
        store, models, lambda one: one.id not in ids and validate.is_undeclared(one)
    )
    for model in models:
        if not any(error.model is model for error in breaking):
            await groups.put(store, model, manifest=manifest)
    # Redis may have lost a group that an operator made. That must not keep the other jobs out.
    declared = dict(enumerate(job.canonical for job in definitions.jobs))
    rejected = await validate.check_references(store, declared)
    usable = [fields for position, fields in declared.items() if position not in rejected]
    now_ms = await store.now_ms()
    warn_of_no_fire(usable, await jobs.put(store, usable, "declared", manifest=manifest), now_ms)
    validate.raise_all(rejected, lambda position: f"jobs.{definitions.jobs[position].id}")
    if breaking:
        raise InvalidInput(Problem(error.model.name, str(error)) for error in breaking)


def _groups_and_hosts(definitions: Definitions) -> list[Group | Host]:
    return [*definitions.groups, *definitions.hosts]


async def export_lines(store: Store, redact: bool) -> AsyncIterator[bytes]:
    """It raises at anything that only a later release can read, because a backup must not lack good jobs."""
    yield export.header_line(redact)
    group_names, host_names, job_count = set[str | None](), set[str | None](), 0
    async for names in groups.names(store, "group"):
        for group in await groups.get_groups(store, names, strict=True):
            group_names.add(group.group.name)
            yield export.group_line(group.group, group.pause, redact)
    async for names in groups.names(store, "host"):
        for host in await groups.get_hosts(store, names, strict=True):
            host_names.add(host.host.name)
            yield export.host_line(host.host, host.pause)
    async for stored in listings.each_job(store):
        job = stored.definition
        if stored.needs:
            raise UnknownFeature(stored.needs, f"job {safe_repr(stored.id)}")
        if job and (not job.group or job.group in group_names) and (not job.host or job.host in host_names):
            job_count += 1
            yield export.job_line(job, _progress(stored), redact)
        else:
            cause = stored.problem or "its group or host is not in it"
            log.warning("job %r is left out of the export: %s", stored.id, cause)
    yield export.end_line(len(group_names) + len(host_names) + job_count)


def _progress(stored: StoredJob) -> Progress:
    # A trigger counts only if it took the place of a one-off's fire.
    fired = (run.cause == "schedule" or run.scheduled_at == stored.last_fire for run in stored.active)
    unfinished = stored.next_fire is None and any(fired)
    return Progress(
        next_fire=stored.next_fire or stored.dormant_fire,
        last_fire=stored.last_fire,
        runs=stored.run_count,
        pause=stored.pause if stored.paused_by == "job" else None,
        source=stored.source,
        unfinished=stored.last_fire if unfinished else None,
        identity=stored.identity,
        last_success=stored.last_success,
    )
