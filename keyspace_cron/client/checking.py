"""Checking jobs before any is stored, with every mistake named by its place."""

import asyncio
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from keyspace_cron.client.fleet import Fleet, fields_of
from keyspace_cron.errors import InvalidInput, Problem
from keyspace_cron.model.base import MAX_PROBLEMS
from keyspace_cron.model.definition import schedule_of, spec_lines
from keyspace_cron.model.job import Job, without_delay
from keyspace_cron.model.settings import Fields, check_with_group
from keyspace_cron.store import reading
from keyspace_cron.store.writing import Kind
from keyspace_cron.text import nearest, safe_repr

JobLike = Job | Mapping[str, Any]
Rejected = dict[int, InvalidInput]  # by position
_STRETCH_S = 0.001
_MOVING_DELAY = "would move the job each time it is stored again; use at"


def raise_all(rejected: Rejected, place: Callable[[int], str] = "[{}]".format) -> None:
    problems = [
        p for position in sorted(rejected)[:MAX_PROBLEMS] for p in rejected[position].within(place(position))
    ]
    if len(rejected) > MAX_PROBLEMS:
        problems.append(Problem("", "and more"))
    if problems:
        raise InvalidInput(problems)


def invalid(place: str, message: str) -> InvalidInput:
    return InvalidInput.at(place, message)


def as_member(job: JobLike, group: str) -> Fields:
    if isinstance(job, Mapping):
        job = {"group": group, **job}
    parsed = Job.parse(job)
    if "id" not in parsed.model_fields_set:
        raise invalid("id", "is required, so that the next sync can tell that it is the same job")
    if parsed.delay is not None:
        raise invalid("delay", _MOVING_DELAY)
    if parsed.group not in (None, group):
        raise invalid(
            "group", f"is {safe_repr(parsed.group)}, but {safe_repr(group)} is being synced; leave it out"
        )
    return parsed.canonical if parsed.group else {**parsed.canonical, "group": group}


class Checking(Fleet):
    async def _taken_elsewhere(self, jobs: Mapping[int, Fields], members: Collection[str]) -> Rejected:
        """Two syncs that used one id would otherwise take the job from each other, for ever and unseen."""
        newcomers = {
            fields["id"]: position for position, fields in jobs.items() if fields["id"] not in members
        }
        return {
            newcomers[stored.id]: invalid(
                "id",
                f"{safe_repr(stored.id)} is a job of group {safe_repr(state.group)}; "
                "remove that, or use another id",
            )
            for stored, _, state in await reading.jobs_named(self.store, list(newcomers), 0)
            if state and state.group and state.group != jobs[newcomers[stored.id]]["group"]
        }

    @staticmethod
    def _stamped(fields: Fields, now_ms: int) -> Fields:
        """The fields to store."""
        if "solar" in fields:
            schedule_of(spec_lines(fields)[0])  # refuses now, not half way, if the extra is missing
        return without_delay(fields, now_ms)

    async def _check(
        self, jobs: Iterable[JobLike], read: Callable[[JobLike], Fields], *, thorough: bool = False
    ) -> tuple[dict[int, Fields], Rejected]:
        checked: dict[int, Fields] = {}
        rejected: Rejected = {}
        positions: dict[str, int] = {}
        now_ms, yield_s = await self.store.now_ms(), time.monotonic() + _STRETCH_S
        for position, job in enumerate(jobs):
            try:
                fields = self._stamped(read(job), now_ms)
                if (first := positions.setdefault(fields["id"], position)) != position:
                    raise invalid("id", f"{safe_repr(fields['id'])} is also the id of item {first}; keep one")
                checked[position] = fields
            except InvalidInput as error:
                rejected[position] = error
                if len(rejected) > MAX_PROBLEMS and not thorough:
                    break
            if time.monotonic() > yield_s:
                await asyncio.sleep(0)  # a node may share this loop
                yield_s = time.monotonic() + _STRETCH_S
        rejected |= await self._check_references(checked)
        for position in rejected:
            checked.pop(position, None)
        return checked, rejected

    async def _check_references(
        self, jobs: Mapping[int, Fields], groups: Mapping[str, Fields] = {}, hosts: Collection[str] = ()
    ) -> Rejected:
        """Check jobs against the stored groups and hosts, and those given, which are about to be stored."""
        members = {position: job for position, job in jobs.items() if "group" in job or "host" in job}
        if not members:
            return {}
        group_names = {job["group"] for job in members.values() if "group" in job} - groups.keys()
        host_names = {job["host"] for job in members.values() if "host" in job}.difference(hosts)
        stored = await reading.definitions(self.store, "group", list(group_names))
        groups = {name: fields_of("group", name, found) for name, found in stored.items()} | dict(groups)
        absent: dict[Kind, set[str]] = {
            "group": group_names - stored.keys(),
            "host": host_names - (await reading.definitions(self.store, "host", list(host_names))).keys(),
        }
        rejected: Rejected = {}
        passed = set()
        for position, job in members.items():
            shape = (
                job.get("group"),
                "handler" in job,
                "webhook" in job,
                "notify" in job,
                "args" in job,
                "host" in job,
            )
            try:
                for kind, names in absent.items():
                    if names and job.get(kind) in names:
                        raise await self._unknown(kind, job[kind], suggest=len(rejected) < 5)
                if "group" in job and shape not in passed:
                    check_with_group(job, groups[job["group"]])
                    passed.add(shape)
            except InvalidInput as error:
                rejected[position] = error
        return rejected

    async def _unknown(self, kind: Kind, name: str, *, suggest: bool = True) -> InvalidInput:
        guess = nearest(name, await reading.names_page(self.store, f"{kind}s", "", 1000)) if suggest else None
        fix = f"did you mean {safe_repr(guess)}?" if guess else f"store the {kind} first"
        return invalid(kind, f"there is no {kind} {safe_repr(name)}; {fix}")
