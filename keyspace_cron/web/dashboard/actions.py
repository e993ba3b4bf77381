"""The buttons: each is one call of the client, for one name or for every selected one.

A button sends the state that it was shown for, such as a fire or a pause, and is refused if that has gone.
"""

import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import Any, NamedTuple

from keyspace_cron.client.client import Client
from keyspace_cron.client.validate import check_removal
from keyspace_cron.errors import Conflict, InvalidInput, Modified, NotFound, as_invalid_input
from keyspace_cron.model.views import Pause, StoredJob
from keyspace_cron.present.words import exact, is_on_lost_node, local_time, paused
from keyspace_cron.store import groups, runs
from keyspace_cron.text import counted, safe_repr
from keyspace_cron.timing.durations import parse_duration
from keyspace_cron.timing.instants import parse_instant
from keyspace_cron.timing.kinds import kind_of
from keyspace_cron.web.api.resources import COLLECTIONS, JOBS
from keyspace_cron.web.dashboard import questions
from keyspace_cron.web.dashboard.render import Visit, pause_id
from keyspace_cron.web.dashboard.repeats import Outcome, digest, once
from keyspace_cron.web.http import Response

MAX_SELECTED = 200


@dataclass
class Press:
    """A button, as it applies to one record."""

    client: Client
    kind: str
    name: str
    given: Mapping[str, str]

    async def job(self) -> StoredJob:
        stored: StoredJob = await JOBS.existing(self.client, self.name)
        return stored

    async def pause(self) -> Pause | None:
        """The record's own pause. Even one that this release cannot read can be paused and resumed."""
        if self.kind == "job":
            return (await self.job()).pauses.get("job")
        if self.kind == "node":
            return next((node.pause for node in await self.client.nodes() if node.name == self.name), None)
        read = groups.get_groups if self.kind == "group" else groups.get_hosts
        found: list[Any] = await read(self.client.store, [self.name])
        return found[0].pause if found else None


class Done(NamedTuple):
    """What a button did. In `what`, `{}` stands for the records that it did so to."""

    what: str
    is_as_asked: bool = True


async def act(visit: Visit) -> Response:
    given = {**visit.form, **visit.query}
    kind, verb, back = given.get("kind", ""), given.get("do", ""), given.get("back", "")
    # A row's own button names its subject in the query, and leaves the selection alone.
    names = list(dict.fromkeys(visit.query.getall("name", visit.form.getall("name", []))))
    if kind == "namespace":
        names = [""]
    if verb not in _ACTIONS or kind not in _ACTIONS[verb][1]:
        raise InvalidInput("there is no such action")
    if kind != "job" and len(names) != 1:
        raise InvalidInput(f"name one {kind}; only jobs can be selected together")
    if not 0 < len(names) <= MAX_SELECTED:
        return visit.redirect(back, f"Select from 1 to {MAX_SELECTED} jobs first.", "warn")
    if "confirmed" not in given and await _is_drastic(visit.client, verb, names[0]):
        query = {"kind": kind, "do": verb, "fire": given.get("fire", ""), "back": back}
        return visit.redirect(await questions.link_to_confirm(visit.client, names, **query))
    return await once(visit, partial(_perform, visit.client, kind, verb, names, given))


async def _is_drastic(client: Client, verb: str, name: str) -> bool:
    if verb == "skip" and (stored := await client.get(name, history=0)) and stored.definition:
        return bool(stored.next_fire) and not kind_of(stored.definition.canonical).recurring
    return verb in ("remove", "retry_failed")


async def _perform(
    client: Client, kind: str, verb: str, names: list[str], given: Mapping[str, str]
) -> Outcome:
    back = given.get("back", "")
    if len(names) > 1:
        try:
            await _check_selection(client, verb, names, given)
        except (Conflict, NotFound) as error:
            return Outcome(back, f"Not done: {error}. No job was changed.", "bad")

    results: dict[Done, list[str]] = {}
    refusals = []
    for name in names:
        try:
            results.setdefault(await _ACTIONS[verb][0](Press(client, kind, name, given)), []).append(name)
        except (Conflict, NotFound, InvalidInput) as error:
            refusals.append(str(error))

    sentences = [
        done.what.replace("{}", f"{kind} {these[0]}" if len(these) == 1 else counted(len(these), kind), 1)
        for done, these in sorted(results.items(), key=lambda result: not result[0].is_as_asked)
    ]
    if refusals:
        others = f" ({len(refusals) - 1} more were refused too)" if len(refusals) > 1 else ""
        return Outcome(back, " ".join([*sentences, f"Not done: {refusals[0]}{others}."]), "bad")
    is_gone = verb == "remove" and back.startswith(f"{kind}?")
    is_as_asked = all(done.is_as_asked for done in results)
    return Outcome(f"{kind}s" if is_gone else back, " ".join(sentences), "good" if is_as_asked else "warn")


async def _check_selection(client: Client, verb: str, ids: list[str], given: Mapping[str, str]) -> None:
    """Raise whatever can be known to refuse the action, before any job changes."""
    if verb == "remove":
        await check_removal(client.store, ids)
    for id in ids:
        if stored := await client.get(id, history=0):
            _expect_version("job", id, stored.version, given)
            if verb == "resume":
                await _expect_pause(Press(client, "job", id, given))
            cannot_run = stored.definition is None or stored.state in ("broken", "retired")
            if cannot_run and verb in ("trigger", "skip", "retry"):
                raise Conflict(
                    f"job {safe_repr(id)} cannot run: {stored.problem or 'no live node declares it'}"
                )
        elif verb != "remove":
            raise NotFound.named("job", id)


def _expect_version(kind: str, name: str, version: str, given: Mapping[str, str]) -> None:
    if given.get(f"version {name}", version) != version:
        raise Modified(f"{kind} {safe_repr(name)} has changed since you were asked", "look at it again")


async def _pause(press: Press) -> Done:
    client, given, reason = press.client, press.given, press.given.get("reason")
    verb = "disabled" if press.kind == "host" else "paused"
    if press.kind in ("job", "group"):
        until = await _end_of_pause(press) if "until" in given and "endless" not in given else None
        pause = client.pause if press.kind == "job" else client.pause_group
        change = partial(pause, until=until, hold="hold" in given)
    else:
        change = partial(client.pause_node if press.kind == "node" else client.disable_host)
    # The button is not shown for what is paused, so it must not replace the end or the reason of a pause.
    if await press.pause() or not await change(press.name, reason=reason):
        return Done(f"Passed over {{}}: {verb} already.", False)
    return Done(f"{verb.capitalize()} {{}}.")


async def _end_of_pause(press: Press) -> datetime | timedelta:
    text = press.given["until"].strip()
    job = (await press.job()).definition if press.kind == "job" else None
    fix = f"give a duration such as 2h, or a time such as 2030-01-31 18:00{'' if job else 'Z'}"
    if not text:
        raise InvalidInput(f"the pause has no end; {fix}, or choose Pause until resumed")
    if re.fullmatch(r"[\d.,]+|\d\d?:\d\d(:\d\d)?", text):
        raise InvalidInput(f"{safe_repr(text)} could be a time of day or a duration; {fix}")
    try:
        return parse_duration(text)
    except ValueError:
        try:
            return parse_instant(text, job.timezone if job else None)
        except ValueError:
            raise InvalidInput(f"{safe_repr(text)} will not do; {fix}") from None


async def _resume(press: Press) -> Done:
    client = press.client
    await _expect_pause(press)
    resume = {"job": client.resume, "group": client.resume_group, "node": client.resume_node}[press.kind]
    changed = await resume(press.name)
    if press.kind == "job" and (owner := (await press.job()).paused_by):
        what = "Ended the pause of {}, but it is" if changed else "Passed over {}:"
        return Done(f"{what} still paused by its {owner}.", False)
    return Done("Resumed {}.") if changed else Done("Passed over {}: not paused.", False)


async def _enable(press: Press) -> Done:
    await _expect_pause(press)
    changed = await press.client.enable_host(press.name)
    return Done("Enabled {}.") if changed else Done("Passed over {}: enabled already.", False)


async def _expect_pause(press: Press) -> None:
    shown = press.given.get("pause", press.given.get(f"pause {press.name}"))
    if shown and (pause := await press.pause()) and pause_id(pause) != shown:
        news = paused(pause, await press.client.now(), "disabled" if press.kind == "host" else "paused")
        raise Modified(f"since you looked, {press.kind} {safe_repr(press.name)} was {news}")


async def _trigger(press: Press) -> Done:
    run = await press.client.trigger(press.name)
    if run.status == "skipped":
        raise Conflict(f"the run of {press.name} was skipped ({run.reason})")
    return Done("Triggered {}.")


async def _skip(press: Press) -> Done:
    stored, shown = await press.job(), press.given.get("fire")
    with as_invalid_input("fire"):
        expected = parse_instant(shown, None) if shown else None
    fire = await press.client.skip_next(press.name, if_fire=expected)
    return Done(f"Skipped the fire of {{}} on {exact(local_time(fire, stored.job))}.")


async def _cancel(press: Press) -> Done:
    run_id, stored = press.given.get("run", ""), await press.client.get(press.name, history=0)
    if not run_id:
        raise InvalidInput("name the run to cancel")
    if not await press.client.cancel_run(press.name, run_id=run_id):
        return Done("That run of {} had ended already.", False)
    run = next((run for run in stored.active if run.id == run_id), None) if stored else None
    if run and run.status == "awaiting":
        done = Done("Stopped waiting for a run of {} to report back. Its work may go on.", False)
    elif run and is_on_lost_node(run, await press.client.stats()):
        done = Done("That run of {} is on a lost node. The next live one records it as cancelled.", False)
    else:
        done = await _cancelled(press, "a run of {}")
    if run and run.cause == "backfill" and stored and stored.backfill and not (await press.job()).backfill:
        return Done(f"{done.what} That also ended its backfill.", False)
    return done


async def _cancel_notice(press: Press) -> Done:
    try:
        await press.client.cancel_run(press.given.get("run", ""))
    except NotFound:
        return Done("That notice about {} had ended already.", False)
    return await _cancelled(press, "a notice about {}")


async def _cancelled(press: Press, subject: str) -> Done:
    if await runs.ended_among(press.client.store, [press.given["run"]]):
        return Done(f"Cancelled {subject}.")
    return Done(f"Asked its node to stop {subject}. It goes on until the node has done so.", False)


async def _retry(press: Press) -> Done:
    run_id, shown = press.given.get("run"), press.given.get("attempt", "0")
    if not run_id and (await press.job()).failing_cause != "failed":
        return Done("Passed over {}: the last run did not fail.", False)
    if run_id and str((await press.client.get_run(press.name, run_id)).attempt) != shown:
        raise Modified(f"that run of {press.name} has been retried already", "look at it again")
    await press.client.retry(press.name, run_id)
    return Done("Queued a retry of {}.")


async def _retry_failed(press: Press) -> Done:
    count = await press.client.retry_failed(press.name or None)
    if not count:
        return Done("No finished job had failed.", False)
    return Done(f"Queued a retry of {counted(count, 'job')}.")


async def _backfill(press: Press) -> Done:
    _expect_version("job", press.name, (await press.job()).version, press.given)
    start, end = press.given.get("start", ""), press.given.get("end", "")
    count = await press.client.backfill(press.name, start=start, end=end)
    if not count:
        return Done("That range has no fire of {}.", False)
    return Done(f"Started a backfill of {{}}, with {counted(count, 'fire')}.")


async def _cancel_backfill(press: Press) -> Done:
    backfill, shown = (await press.job()).backfill, (press.given.get("start"), press.given.get("end"))
    if not backfill or (backfill.start.isoformat(), backfill.end.isoformat()) != shown:
        return Done("That backfill of {} had ended already.", False)
    await runs.cancel(press.client.store, press.name, runs.BACKFILL_ONLY)
    if any(run.cause == "backfill" and run.cancelling for run in (await press.job()).active):
        return Done("Cancelled the backfill of {}. One run goes on until its node has stopped it.", False)
    return Done("Cancelled the backfill of {}.")


async def _remove(press: Press) -> Done:
    client, kind, name, given = press.client, press.kind, press.name, press.given
    gone = Done("Passed over {}: removed already.", False)
    if kind != "job" and not await COLLECTIONS[kind].get(client, name):
        return gone
    options: dict[str, Any] = {"if_version": given.get(f"version {name}")}
    if kind != "job" and "with_jobs" in given:
        members = await questions.jobs_of(client, kind, name)
        if given.get("jobs", digest(members)) != digest(members):
            what = f"the jobs of {kind} {safe_repr(name)} have changed since you were asked"
            raise Modified(what, "look again")
        options |= {"with_jobs": True, "if_jobs": members}
    try:
        is_removed = await COLLECTIONS[kind].delete(client, name, **options)
    except Modified as error:
        raise Modified(error.what, "look at it again") from None
    return Done("Removed {}.") if is_removed else gone


# For each verb, what does it and the kinds of record that it is for.
_ACTIONS: dict[str, tuple[Callable[[Press], Awaitable[Done]], tuple[str, ...]]] = {
    "pause": (_pause, ("job", "group", "node")),
    "resume": (_resume, ("job", "group", "node")),
    "disable": (_pause, ("host",)),
    "enable": (_enable, ("host",)),
    "trigger": (_trigger, ("job",)),
    "skip": (_skip, ("job",)),
    "cancel": (_cancel, ("job",)),
    "cancel_notice": (_cancel_notice, ("job",)),
    "retry": (_retry, ("job",)),
    "retry_failed": (_retry_failed, ("group", "namespace")),
    "backfill": (_backfill, ("job",)),
    "cancel_backfill": (_cancel_backfill, ("job",)),
    "remove": (_remove, ("job", "group", "host")),
}
