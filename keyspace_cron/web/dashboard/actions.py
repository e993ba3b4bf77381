"""The buttons: each is one call of the client, for one name or for every selected one."""

from collections.abc import Mapping

from keyspace_cron.client.client import Client
from keyspace_cron.client.validate import check_removal
from keyspace_cron.errors import Conflict, InvalidInput, NotFound
from keyspace_cron.text import counted, safe_repr
from keyspace_cron.web.api.resources import COLLECTIONS
from keyspace_cron.web.dashboard.render import Visit, own_page
from keyspace_cron.web.http import Response

MAX_SELECTED = 200
_DONE = {
    "pause": "Paused",
    "resume": "Resumed",
    "trigger": "Triggered",
    "skip": "Skipped the next fire of",
    "cancel": "Cancelled a run of",
    "remove": "Removed",
    "disable": "Disabled",
    "enable": "Enabled",
}


async def act(visit: Visit) -> Response:
    given = {**visit.form, **visit.query}
    kind, verb, back = given.get("kind", ""), given.get("do", ""), given.get("back", "")
    # A row's own button names its subject in the query, and leaves the selection alone.
    names = list(dict.fromkeys(visit.query.getall("name", visit.form.getall("name", []))))
    if kind not in ("job", "group", "host", "node") or verb not in _DONE:
        raise InvalidInput("there is no such action")
    if kind != "job" and len(names) != 1:
        raise InvalidInput(f"name one {kind}; only jobs can be selected together")
    if not 0 < len(names) <= MAX_SELECTED:
        return visit.redirect(back, f"Select from 1 to {MAX_SELECTED} jobs first.", "warn")
    if verb == "remove" and "confirmed" not in given:
        return await _confirm(visit, kind, names, back)

    if len(names) > 1:
        try:
            names = await _check_selection(visit.client, verb, names)
        except (Conflict, NotFound) as error:
            return visit.redirect(back, f"Not done: {error}. No job was changed.", "bad")

    done, refusals = [], []
    for name in names:
        try:
            await _perform(visit.client, kind, verb, name, given)
            done.append(name)
        except (Conflict, NotFound, InvalidInput) as error:
            refusals.append(str(error))

    subject = f"{kind} {done[0]}" if len(done) == 1 else counted(len(done), kind)
    notice = f"{_DONE[verb]} {subject}." if done else ""
    if refusals:
        others = f" ({len(refusals) - 1} more were refused too)" if len(refusals) > 1 else ""
        return visit.redirect(back, f"{notice} Not done: {refusals[0]}{others}.".strip(), "bad")
    is_gone = verb == "remove" and back.startswith(f"{kind}?")
    return visit.redirect(f"{kind}s" if is_gone else back, notice)


async def _check_selection(client: Client, verb: str, ids: list[str]) -> list[str]:
    """The jobs to act on. Whatever can be known to refuse the action is raised before any job changes."""
    found = {id: stored for id in ids if (stored := await client.get(id, history=0))}
    if verb == "remove" and found:  # Those that are gone are passed over, so that a removal can be repeated.
        await check_removal(client.store, found)
        return list(found)
    for id in ids:
        if not (stored := found.get(id)):
            raise NotFound.named("job", id)
        if verb in ("trigger", "skip") and (
            stored.definition is None or stored.state in ("broken", "retired")
        ):
            raise Conflict(f"job {safe_repr(id)} cannot run: {stored.problem or 'no live node declares it'}")
    return ids


async def _perform(client: Client, kind: str, verb: str, name: str, given: Mapping[str, str]) -> None:
    until, hold = given.get("until", "").strip() or None, "hold" in given
    match kind, verb:
        case "job", "pause":
            await client.pause(name, until=until, hold=hold)
        case "job", "resume":
            await client.resume(name)
            stored = await client.get(name, history=0)
            if stored and stored.paused_by:
                raise Conflict(f"job {name} is still paused by its {stored.paused_by}")
        case "job", "trigger":
            run = await client.trigger(name)
            if run.status == "skipped":
                raise Conflict(f"the run of {name} was skipped ({run.reason})")
        case "job", "skip":
            await client.skip_next(name)
        case "job", "cancel":
            if not await client.cancel_run(name, run_id=given.get("run")):
                raise Conflict(f"that run of {name} had ended already")
        case "group", "pause":
            await client.pause_group(name, until=until, hold=hold)
        case "group", "resume":
            await client.resume_group(name)
        case "host", "disable":
            await client.disable_host(name)
        case "host", "enable":
            await client.enable_host(name)
        case "node", "pause":
            await client.pause_node(name)
        case "node", "resume":
            await client.resume_node(name)
        case "job" | "group" | "host", "remove":
            options = {} if kind == "job" else {"with_jobs": "with_jobs" in given}
            await COLLECTIONS[kind].delete_existing(client, name, **options)
        case _:
            raise InvalidInput("there is no such action")


async def _confirm(visit: Visit, kind: str, names: list[str], back: str) -> Response:
    jobs = 0
    for name in names if kind != "job" else ():
        stored = await COLLECTIONS[kind].get(visit.client, name)
        jobs += stored.jobs if stored else 0
    return await visit.page("confirm", kind=kind, names=names, jobs=jobs, back=own_page(back))
