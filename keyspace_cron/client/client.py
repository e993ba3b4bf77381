"""The client: every management operation, for Python code, the command line, the API and the dashboard."""

import getpass
import os
import socket
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping
from copy import copy
from datetime import date, datetime
from functools import partial
from typing import Any, Literal, Self, get_args

from keyspace_cron.client import apply, edits, lookup, removal, validate
from keyspace_cron.client.validate import JobLike, Until, clean, clean_all, read_pause, within
from keyspace_cron.errors import Conflict, InvalidInput, Modified, NotFound
from keyspace_cron.model import no_fire
from keyspace_cron.model.group import Group
from keyspace_cron.model.host import Host
from keyspace_cron.model.job import Job
from keyspace_cron.model.run import ACTIVE, Run, RunDetails, failing_reason
from keyspace_cron.model.targets import refuse_masks
from keyspace_cron.model.views import (
    Applied,
    AuditEntry,
    Changes,
    Definitions,
    JobState,
    Minute,
    Node,
    Page,
    Stats,
    StoredGroup,
    StoredHost,
    StoredJob,
    WriteResult,
)
from keyspace_cron.store import (
    Store,
    UnknownFeature,
    audit,
    callbacks,
    details,
    groups,
    jobs,
    listings,
    nodes,
    reruns,
    runs,
    stats,
)
from keyspace_cron.store.groups import Kind, Mode
from keyspace_cron.store.jobs import Advance
from keyspace_cron.store.jobs import put as put_jobs
from keyspace_cron.store.redis.credentials import CredentialProvider
from keyspace_cron.store.redis.url import parse_redis_url
from keyspace_cron.text import safe_repr
from keyspace_cron.timing.instants import from_ms

STATE_FILTERS = (*get_args(JobState), "failing")
RUN_FILTERS = ("running", "awaiting", "waiting")
MAX_PAGE = 1000
Moment = datetime | date | str


class Client:
    """Manages the jobs of one namespace, without running any.

    async with Client("redis://localhost:6379/0", namespace="shop") as cron:
        await cron.put(Job(id="digest", cron="0 9 * * MON", handler="send_digest"))
    """

    def __init__(
        self,
        url: str,
        *,
        namespace: str,
        allow_eviction: bool = False,
        credentials: CredentialProvider | None = None,
        actor: str | None = None,
    ) -> None:
        """Connects on first use. `allow_eviction` accepts a Redis that may throw jobs away when full.

        `credentials` is asked for the user and password at each new connection.
        `actor` is whom the audit names, by default `user@machine`.
        """
        self.actor = _default_actor() if actor is None else validate.read_label("actor", actor)
        self._new_store: Callable[[], Store] = lambda: Store(
            parse_redis_url(url, credentials), namespace, allow_eviction=allow_eviction
        ).acting_as(self.actor)
        # It makes one like this with connections of its own, as another event loop needs.
        self.new_client = partial(
            Client,
            url,
            namespace=namespace,
            allow_eviction=allow_eviction,
            credentials=credentials,
            actor=actor,
        )
        # By process id. A child keeps its parent's too: closing that would disturb the sockets they share.
        self._stores: dict[int, Store] = {}
        self.namespace = self.store.namespace
        self.url = str(self.store.url)  # It does not show the password.

    @property
    def store(self) -> Store:
        """This process's connections."""
        if (pid := os.getpid()) not in self._stores:
            self._stores[pid] = self._new_store()
        return self._stores[pid]

    def acting_as(self, actor: str) -> Self:
        """A client on the same connections, whose changes the audit puts down to someone else."""
        client = copy(self)
        client.actor = validate.read_label("actor", actor)
        client._stores, client._new_store = {}, lambda: self.store.acting_as(client.actor)
        return client

    async def __aenter__(self) -> Self:
        try:
            await self.ping()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def ping(self) -> None:
        """Raise a StoreError unless Redis answers, and holds data that this release can read."""
        await self.store.ping()

    async def close(self) -> None:
        await self.store.close()

    async def now(self) -> datetime:
        """The time by Redis's clock, which is the one that jobs fire by."""
        return from_ms(await self.store.now_ms())

    # Storing and deleting jobs

    async def put(
        self, job: JobLike, *, if_version: str | None = None, only_new: bool = False
    ) -> WriteResult:
        """Store a job, and say whether that created it, changed it or left it as it was."""
        fields = validate.as_stored(validate.fields_to_put(job), now_ms := await self.store.now_ms())
        if rejected := await validate.check_references(self.store, {0: fields}):
            raise rejected[0]
        results = await put_jobs(self.store, [fields], "client", _mode(only_new), version=if_version or "")
        apply.warn_of_no_fire([fields], results, now_ms)
        return results[0]

    async def put_many(self, jobs: Iterable[JobLike], *, only_new: bool = False) -> list[WriteResult]:
        """Store jobs, after checking them all. Up to 500 jobs and 1 MiB are stored atomically."""
        checked, rejected = await validate.check_jobs(self.store, jobs, validate.fields_to_put)
        validate.raise_all(rejected)
        now_ms = await self.store.now_ms()
        results = await put_jobs(self.store, checked.values(), "client", _mode(only_new))
        apply.warn_of_no_fire(checked.values(), results, now_ms)
        return results

    async def put_for_hosts(
        self, job: JobLike, hosts: Iterable[str], *, only_new: bool = False
    ) -> dict[str, WriteResult]:
        """Store a copy of a job for each host, as one `put_many`, and return the results by id.

        `{host}` in the id becomes the host's name; without it, `-<name>` is added.
        """
        fields = dict(job.canonical if isinstance(job, Job) else job)
        stem = clean(fields.get("id") or fields.get("group") or fields.get("handler") or "job")
        stem = stem if "{host}" in stem else stem + "-{host}"
        names = dict.fromkeys(clean_all(hosts, "hosts", "hosts"))
        if not names:
            raise InvalidInput.at("hosts", "name at least one host")
        copies = [Job.parse(fields | {"id": stem.replace("{host}", name), "host": name}) for name in names]
        results = await self.put_many(copies, only_new=only_new)
        return dict(zip((copy.id for copy in copies), results, strict=True))

    async def edit(
        self, id: str, changes: Mapping[str, Any], *, if_version: str | None = None
    ) -> WriteResult:
        """Change some fields of a stored job. None unsets a field."""
        while True:
            stored = await self.get(id, history=0)
            if stored is None:
                raise NotFound.named("job", id)
            if stored.needs:
                raise UnknownFeature(stored.needs, f"job {safe_repr(id)}")
            job = stored.job.replace(**changes)
            if job.id != stored.id:
                raise InvalidInput.at("id", "cannot be changed; store a new job and delete this one")
            try:
                return await self.put(job, if_version=if_version or stored.version)
            except Modified:
                if if_version:
                    raise

    async def delete(self, id: str, *, if_version: str | None = None) -> bool:
        """Remove a job with its waiting runs and history, and say whether it existed."""
        return await jobs.delete(self.store, clean(id), if_version or "")

    async def delete_many(self, ids: Iterable[str]) -> list[str]:
        """Remove jobs, and return the ids of those removed. Absent and declared ones are passed over."""
        return await jobs.delete_many(self.store, clean_all(ids, "ids", "id"))

    async def sync(
        self, jobs: Iterable[JobLike], *, group: str, allow_empty: bool = False, skip_invalid: bool = False
    ) -> Changes:
        """Make a group's jobs equal to a list, removing last, and return the difference.

        With `skip_invalid`, a bad item is reported in `rejected`, and a stored job of its id is kept.
        """
        name = clean(group, "group")
        return await apply.sync(
            self.store, list(jobs), name, allow_empty=allow_empty, skip_invalid=skip_invalid
        )

    async def apply(
        self,
        definitions: Definitions,
        *,
        dry_run: bool = False,
        prune: bool = False,
        advance: Advance | None = None,
    ) -> Applied:
        """Store a job file or an export, after checking all of it.

        `prune` removes the other jobs of the groups that it defines. A dry run only reports.
        """
        return await apply.apply(self.store, definitions, dry_run=dry_run, prune=prune, advance=advance)

    def export(self, *, redact: bool) -> AsyncIterator[bytes]:
        """The lines of an export: groups, hosts and jobs, with pauses and next fires but no history."""
        return apply.export_lines(self.store, redact)

    # Reading jobs and runs

    async def get(self, id: str, *, history: int = 1) -> StoredJob | None:
        """The job and its state, with its latest `history` rows; None if there is no such job."""
        found = await jobs.get(self.store, [clean(id)], within("history", history, 0, 1000))
        return self._explained(found[0]) if found else None

    async def jobs_page(
        self,
        *,
        group: str | None = None,
        host: str | None = None,
        state: str | None = None,
        q: str | None = None,
        cursor: str | None = None,
        limit: int = 100,
        history: int = 1,
    ) -> Page[StoredJob]:
        """Jobs in order of id. `q` is text in the id; `state` is a job's state, or "failing"."""
        limit, history = within("limit", limit, 1, MAX_PAGE), within("history", history, 0, 100)
        page = await listings.jobs_page(
            self.store, _filter(group, host, state, q), clean(cursor or "", "cursor"), limit, history
        )
        return Page(list(map(self._explained, page.items)), page.next)

    async def jobs(
        self,
        *,
        group: str | None = None,
        host: str | None = None,
        state: str | None = None,
        q: str | None = None,
        history: int = 1,
    ) -> AsyncIterator[StoredJob]:
        """Every matching job, a page at a time, in order of id."""
        async for stored in listings.each_job(
            self.store, _filter(group, host, state, q), within("history", history, 0, 100)
        ):
            yield self._explained(stored)

    async def upcoming(self, limit: int = 10, *, among: int | None = None) -> list[StoredJob]:
        """The jobs that fire next, paused ones left out. With `among`, it looks at only about so many."""
        found = await jobs.get(self.store, await jobs.next_to_fire(self.store, limit, among), 1)
        return [stored for stored in found if stored.next_fire]  # One may have had its last fire meanwhile.

    async def runs(self, id: str) -> list[Run]:
        """A job's active runs, its history and its last failure, newest first. Empty if it is absent."""
        return await lookup.runs_of(self.store, id) or []

    async def get_run(self, id: str, run_id: str | None = None) -> RunDetails:
        """One run with its attempts, output and result. Without `run_id`, the one that started last."""
        run = await lookup.find_run(self.store, id, run_id, lookup.latest)
        return await details.with_details(self.store, run)

    async def active_runs(self, *, node: str | None = None, limit: int = 100) -> list[Run]:
        """Runs under way, then a sample of those waiting; or only those on one node."""
        active = await runs.active(self.store, within("limit", limit, 1, MAX_PAGE), clean(node or "", "node"))
        return sorted(active, key=lambda run: (run.status == "waiting", run.scheduled_at))

    async def runs_page(
        self,
        *,
        status: str | None = None,
        node: str | None = None,
        cursor: str | None = None,
        limit: int = 100,
    ) -> Page[Run]:
        """Active runs in order of job id. `status` is "running", "awaiting" or "waiting"."""
        status = clean(status or "", "status").lower()
        if status not in ("", *RUN_FILTERS):
            raise InvalidInput.at("status", f"{safe_repr(status)} is not one of {', '.join(RUN_FILTERS)}")
        after, limit = clean(cursor or "", "cursor"), within("limit", limit, 1, MAX_PAGE)
        return await listings.runs_page(self.store, status, clean(node or "", "node"), after, limit)

    async def failing_jobs(self, *, limit: int = 10, history: int = 1) -> list[StoredJob]:
        """The failing jobs that have failed most recently."""
        limit, history = within("limit", limit, 1, MAX_PAGE), within("history", history, 0, 100)
        return list(map(self._explained, await listings.failing_jobs(self.store, limit, history)))

    async def retrying_runs(self, *, limit: int = 100) -> list[Run]:
        """The active runs that have had a failed attempt, the latest failure first."""
        return await runs.retrying(self.store, within("limit", limit, 1, MAX_PAGE))

    async def recent_failures(self, *, limit: int = 100) -> list[Run]:
        """The last failure of each job that failed lately, newest first."""
        return await runs.recent_failures(self.store, within("limit", limit, 1, MAX_PAGE))

    # Controlling a job

    async def pause(
        self, id: str, *, until: Until = None, hold: bool = False, reason: str | None = None
    ) -> bool:
        """Skip the job's fires until it is resumed, or until a time or for a duration.

        With `hold`, it runs once on resume if it was due meanwhile. A one-off is always held.
        Without `until`, a pause that is already there keeps its end and its hold.
        Like every pause and resume, it returns whether it changed anything.
        """
        return await self._pause("job", clean(id), until, hold, reason)

    async def resume(self, id: str) -> bool:
        """End the job's own pause. That of its group or host stays."""
        return await jobs.set_pause(self.store, "job", clean(id), None)

    async def trigger(self, id: str) -> Run:
        """Run the job now, even if paused. The run is `waiting`, or `skipped` if `overlap` forbids it.

        For a one-off that is still to come, this run takes the place of its fire.
        """
        return await jobs.trigger(self.store, clean(id))

    async def skip_next(self, id: str, *, if_fire: datetime | None = None) -> datetime:
        """Leave out the job's next fire, and return its time. With `if_fire`, only if it is that one."""
        return await jobs.skip_next(self.store, clean(id), if_fire)

    async def cancel_run(self, id: str, *, run_id: str | None = None) -> int:
        """Cancel a job's active runs on whatever node, or just one of them. Returns how many there were."""
        return await runs.cancel(self.store, clean(id), clean(run_id or "", "run_id"))

    async def complete(self, token: str, error: str | None = None, output: str | bytes | None = None) -> bool:
        """Report how the work of a run with `completion="callback"` ended: in failure if there is an `error`.

        Returns False if the report does not count, because another came first or the run has ended.
        """
        data = output.encode(errors="replace") if isinstance(output, str) else output or b""
        return await callbacks.complete(
            self.store, clean(token, "token"), None if error is None else str(error), data
        )

    # Doing work again

    async def retry(self, id: str, run_id: str | None = None) -> Run:
        """Give a failed run, by default the last, a fresh set of attempts with the job's present definition.

        It keeps its id and `scheduled_at`, and obeys pauses and limits.
        """
        while True:
            run = await lookup.find_run(self.store, id, run_id, lookup.last_failed)
            if run.status in ACTIVE:
                raise Conflict(f"run {run.id} is still active", "wait for it to end, or cancel it")
            if not run.has_failed:
                fix = "only a run that failed, timed out or was lost can be retried; use trigger or backfill"
                raise Conflict(f"run {run.id} has the status {run.status}", fix)
            if await reruns.retry(self.store, run):
                return Run(
                    run.id, run.job_id, "waiting", run.scheduled_at, attempt=run.attempt, cause=run.cause
                )

    async def retry_failed(self, group: str | None = None) -> int:
        """Retry every finished job whose run failed, or those of one group. Returns how many."""
        name = clean(group, "group") if group is not None else ""
        if group is not None and not await groups.existing(self.store, "group", [name]):
            raise NotFound.named("group", name)
        return await reruns.retry_failed(self.store, name)

    async def backfill(self, id: str, *, start: Moment, end: Moment) -> int:
        """Run the job's past fires from `start` to `end`, oldest first and one at a time. Returns how many.

        Times with no offset are in the job's time zone. `cancel_run` ends it.
        """
        read_range = partial(validate.read_past_range, start, end, await self.now())
        return await reruns.backfill(self.store, clean(id), read_range)

    async def past_fires(self, id: str, *, start: Moment, end: Moment) -> list[datetime]:
        """The fires that `backfill` would run."""
        read_range = partial(validate.read_past_range, start, end, await self.now())
        return await reruns.past_fires(self.store, clean(id), read_range)

    # Who changed what

    async def audit_page(
        self, job: str | None = None, *, cursor: str | None = None, limit: int = 100
    ) -> Page[AuditEntry]:
        """The latest changes, newest first; or only those of one job, even if it has been deleted."""
        position = clean(cursor or "0", "cursor")
        if not (position.isascii() and position.isdigit() and len(position) < 16):
            raise InvalidInput.at("cursor", f"{safe_repr(position)} is not from a page of the audit")
        job_id, limit = None if job is None else clean(job), within("limit", limit, 1, MAX_PAGE)
        entries, following = await audit.read(self.store, job_id, int(position), limit)
        return Page(entries, None if following is None else str(following))

    async def audit(self, job: str | None = None) -> AsyncIterator[AuditEntry]:
        """Each of the last 10,000 changes, newest first; or only those of one job."""
        page: Page[AuditEntry] = Page([], "0")
        while page.next:
            page = await self.audit_page(job, cursor=page.next, limit=MAX_PAGE)
            for entry in page.items:
                yield entry

    # Groups

    async def put_group(
        self, group: Group | Mapping[str, Any], *, if_version: str | None = None, only_new: bool = False
    ) -> WriteResult:
        """Store a group. The edit reaches all its jobs at their next fire, and keeps its pause."""
        group = Group.parse(group)
        refuse_masks(group.canonical)
        await edits.check(self.store, [group])
        return await groups.put(self.store, group, _mode(only_new), version=if_version or "")

    async def get_group(self, name: str) -> StoredGroup | None:
        return next(iter(await groups.get_groups(self.store, [clean(name, "name")], strict=True)), None)

    async def groups_page(self, *, cursor: str | None = None, limit: int = 100) -> Page[StoredGroup]:
        names = await self._names_page("group", cursor, limit)
        return Page(await groups.get_groups(self.store, names.items), names.next)

    async def groups(self) -> AsyncIterator[StoredGroup]:
        """Every group with its counts, in order of name."""
        async for names in groups.names(self.store, "group"):
            for stored in await groups.get_groups(self.store, names):
                yield stored

    async def pause_group(
        self, name: str, *, until: Until = None, hold: bool = False, reason: str | None = None
    ) -> bool:
        """As `pause`, for all the group's jobs, in one write."""
        return await self._pause("group", clean(name, "name"), until, hold, reason)

    async def resume_group(self, name: str) -> bool:
        return await jobs.set_pause(self.store, "group", clean(name, "name"), None)

    async def delete_group(
        self,
        name: str,
        *,
        with_jobs: bool = False,
        if_version: str | None = None,
        if_jobs: Collection[str] | None = None,
    ) -> bool:
        """Remove a group, and say whether it existed. One in use is refused unless its jobs go with it.

        With `if_jobs`, it is also refused if it has any job but those.
        """
        return await removal.delete_owner(self.store, "group", name, with_jobs, if_version or "", if_jobs)

    # Hosts

    async def put_host(
        self, host: Host | Mapping[str, Any], *, if_version: str | None = None, only_new: bool = False
    ) -> WriteResult:
        """Store a host. A disabled one stays so unless `enabled` is given."""
        host = Host.parse(host)
        await edits.check(self.store, [host])
        return await groups.put(self.store, host, _mode(only_new), version=if_version or "")

    async def get_host(self, name: str) -> StoredHost | None:
        return next(iter(await groups.get_hosts(self.store, [clean(name, "name")], strict=True)), None)

    async def hosts_page(self, *, cursor: str | None = None, limit: int = 100) -> Page[StoredHost]:
        names = await self._names_page("host", cursor, limit)
        return Page(await groups.get_hosts(self.store, names.items), names.next)

    async def hosts(self) -> AsyncIterator[StoredHost]:
        """Every host with its counts, in order of name."""
        async for names in groups.names(self.store, "host"):
            for stored in await groups.get_hosts(self.store, names):
                yield stored

    async def disable_host(self, name: str, *, reason: str | None = None) -> bool:
        """Pause every job that is aimed at the host."""
        return await self._pause("host", clean(name, "name"), None, False, reason)

    async def enable_host(self, name: str) -> bool:
        return await jobs.set_pause(self.store, "host", clean(name, "name"), None)

    async def delete_host(
        self,
        name: str,
        *,
        with_jobs: bool = False,
        if_version: str | None = None,
        if_jobs: Collection[str] | None = None,
    ) -> bool:
        """Remove a host, and say whether it existed. One in use is refused unless its jobs go with it.

        With `if_jobs`, it is also refused if it has any job but those.
        """
        return await removal.delete_owner(self.store, "host", name, with_jobs, if_version or "", if_jobs)

    # Nodes and totals

    async def nodes(self) -> list[Node]:
        """The nodes, newest first."""
        return await nodes.read(self.store)

    async def pause_node(self, name: str, *, reason: str | None = None) -> bool:
        """Stop a node from starting runs. Those under way go on."""
        pause = await read_pause(self.store, None, False, reason)
        return await nodes.set_paused(self.store, clean(name, "name"), True, pause.reason)

    async def resume_node(self, name: str) -> bool:
        return await nodes.set_paused(self.store, clean(name, "name"), False)

    async def stats(self) -> Stats:
        return await stats.read(self.store)

    async def activity(self) -> list[Minute]:
        """The minutes of the last day in which a run ended, oldest first."""
        return await stats.minutes(self.store)

    async def _pause(
        self, kind: Kind | Literal["job"], name: str, until: Until, hold: bool, reason: str | None
    ) -> bool:
        pause = await read_pause(self.store, until, hold, reason)
        return await jobs.set_pause(self.store, kind, name, pause, keep=True)

    def _explained(self, stored: StoredJob) -> StoredJob:
        if stored.failing and not stored.failing_since:  # Release 0.1.0 kept the error only in the history.
            error = next((run.error for run in stored.history if run.has_failed), None) or ""
            stored.failing_reason = failing_reason("failed", error.partition("\n")[0])
        return no_fire.explained(stored, self.store.clock.now_ms())

    async def _names_page(self, kind: Kind, cursor: str | None, limit: int) -> Page[str]:
        after, limit = clean(cursor or "", "cursor"), within("limit", limit, 1, MAX_PAGE)
        names = await groups.names_page(self.store, kind, after, limit + 1)
        return Page(names[:limit], names[limit - 1] if len(names) > limit else None)


def _default_actor() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container may run under a user id that has no name.
        user = str(os.getuid())
    return "".join(filter(str.isprintable, f"{user}@{socket.gethostname()}"))[:200]


def _mode(only_new: bool) -> Mode:
    return "create" if only_new else "write"


def _filter(group: str | None, host: str | None, state: str | None, search: str | None) -> listings.Filter:
    state = clean(state or "", "state").lower()
    if state and state not in STATE_FILTERS:
        raise InvalidInput.at("state", f"{safe_repr(state)} is not one of {', '.join(STATE_FILTERS)}")
    return listings.Filter(
        clean(group or "", "group"), clean(host or "", "host"), state, clean(search or "", "q")
    )
