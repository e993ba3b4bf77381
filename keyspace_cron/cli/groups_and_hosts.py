"""The `group` and `host` commands. Both manage a named record that jobs refer to."""

from datetime import datetime
from functools import partial
from typing import Annotated, Any

import typer

from keyspace_cron.cli import output, parameters
from keyspace_cron.cli.parameters import (
    Json,
    Name,
    PauseOptions,
    Reason,
    Yes,
    connected,
    flag,
    option,
    subcommands,
)
from keyspace_cron.client.client import Client
from keyspace_cron.client.validate import read_pause
from keyspace_cron.errors import Conflict, InvalidInput, NotFound
from keyspace_cron.model.group import Group
from keyspace_cron.model.host import Host
from keyspace_cron.model.views import StoredGroup, StoredHost
from keyspace_cron.present.documents import document
from keyspace_cron.present.words import agent_states, describe_target, length, paused
from keyspace_cron.store.groups import Kind
from keyspace_cron.text import counted

groups = subcommands("group", "Groups: jobs that share a target, policies, limits and one pause switch.")
hosts = subcommands("host", "Hosts: named machines that jobs are aimed at.")

Unset = Annotated[list[str] | None, option("FIELD", "Clear a field. Repeatable.", "--unset")]
WithJobs = Annotated[bool, flag("Remove its jobs too.", "--with-jobs")]

_GROUP_HEADINGS = ("NAME", "STATE", "JOBS", "FAILING", "RUNNING", "WAITING", "HELD", "LIMITS", "TARGET")
_HOST_HEADINGS = ("NAME", "STATE", "ADDRESS", "JOBS", "FAILING", "AGENT", "DESCRIPTION")


@groups.command("list")
@connected
async def list_groups(client: Client, as_json: Json = False) -> None:
    """List groups, with their counts."""
    row = partial(_group_row, now=await client.now())
    await output.print_listing(client.groups(), as_json, _GROUP_HEADINGS, row, "No groups.")


def _group_row(stored: StoredGroup, now: datetime) -> output.Row:
    own, pause = stored.group, stored.pause
    limits = [f"{own.concurrency} at once" if own.concurrency else "", own.rate or ""]
    state = "paused" if pause else "active"
    if pause and pause.until:
        state += f" for {length(pause.until - now)}"
    counts = (stored.jobs, stored.failing, stored.running, stored.waiting, stored.held)
    remark = paused(pause, now) if pause else ""
    return (
        own.name,
        state,
        *map(str, counts),
        ", ".join(filter(None, limits)) or "-",
        describe_target(own),
        remark,
    )


@groups.command("show")
@connected
async def show_group(client: Client, name: Name, as_json: Json = False) -> None:
    """Show a group's settings and counts."""
    if not (stored := await client.get_group(name)):
        raise NotFound.named("group", name)
    if as_json:
        output.print_json(stored)
        return
    shown = {"name": name} | document(stored) | {"version": None}
    shown["pause"] = stored.pause and paused(stored.pause, await client.now())
    output.print_facts({key: output.value_text(value) for key, value in shown.items() if value is not None})


@groups.command("set")
@connected
@parameters.with_fields(Group)
async def set_group(
    client: Client, name: Name, unset: Unset = None, as_json: Json = False, **options: Any
) -> None:
    """Create a group, or change the given fields of one."""
    old = await client.get_group(name)  # A damaged one counts as absent, so storing it anew repairs it.
    base = old.group if old else Group(name=name)
    group = base.replace(**_cleared(unset) | parameters.read_fields(Group, options, base.webhook))
    outcome = await client.put_group(group, if_version=old.version if old else None)
    await _report(client, "group", name, outcome, as_json)


@groups.command("pause")
@connected
async def pause_group(client: Client, name: Name, how: PauseOptions, as_json: Json = False) -> None:
    """Pause all of a group's jobs."""
    await client.pause_group(name, **how._asdict())
    stored, text = await _read_back(client, "group", name), f"group {name}: paused"
    if isinstance(stored, StoredGroup):
        text = f"group {name}, with {counted(stored.jobs, 'job')}: {paused(stored.pause, await client.now())}"
    output.answer(as_json, stored, text)


@groups.command("resume")
@connected
async def resume_group(client: Client, name: Name, as_json: Json = False) -> None:
    """End a group's pause."""
    await client.resume_group(name)
    await _report(client, "group", name, "resumed", as_json)


@hosts.command("list")
@connected
async def list_hosts(client: Client, as_json: Json = False) -> None:
    """List hosts, with their counts."""
    row = partial(_host_row, agents=agent_states(await client.nodes()), now=await client.now())
    await output.print_listing(client.hosts(), as_json, _HOST_HEADINGS, row, "No hosts.")


def _host_row(stored: StoredHost, agents: dict[str, str], now: datetime) -> output.Row:
    own = stored.host
    state = "enabled" if own.enabled else "disabled"
    remark = paused(stored.pause, now, "disabled") if stored.pause else ""
    return (
        own.name,
        state,
        own.address,
        str(stored.jobs),
        str(stored.failing),
        agents.get(own.name, "away") if own.agent else "-",
        own.description or "",
        remark,
    )


@hosts.command("set")
@connected
@parameters.with_fields(Host)
async def set_host(
    client: Client,
    name: Name,
    unset: Unset = None,
    reason: Reason = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Create a host, or change the given fields of one."""
    if reason and options["enabled"] is not False:
        raise InvalidInput("--reason says why a host is disabled; add --disabled, or use --description")
    await read_pause(client.store, None, False, reason)  # A bad reason must fail before the host is changed.
    old = await client.get_host(name)  # A damaged one counts as absent, so storing it anew repairs it.
    # `enabled` is left out, so that this edit cannot undo a pause or resume that happens meanwhile.
    base = old.host.replace(enabled=None).to_dict() if old else {"name": name}
    host = base | _cleared(unset) | parameters.read_fields(Host, options)
    outcome = await client.put_host(host, if_version=old.version if old else None)
    if reason:
        await client.disable_host(name, reason=reason)
    await _report(client, "host", name, outcome, as_json)


@hosts.command("pause")
@connected
async def pause_host(client: Client, name: Name, reason: Reason = None, as_json: Json = False) -> None:
    """Disable a host, which pauses its jobs."""
    await client.disable_host(name, reason=reason)
    await _report(client, "host", name, "disabled", as_json)


@hosts.command("resume")
@connected
async def resume_host(client: Client, name: Name, as_json: Json = False) -> None:
    """Enable a host again."""
    await client.enable_host(name)
    await _report(client, "host", name, "enabled", as_json)


def _add_remove(commands: typer.Typer, kind: Kind) -> None:
    summary = f"Remove a {kind}. One in use is refused, unless its jobs go with it."

    @commands.command("remove", help=summary)
    @connected
    async def remove(
        client: Client, name: Name, with_jobs: WithJobs = False, yes: Yes = False, as_json: Json = False
    ) -> None:
        stored = await _get(client, kind, name) if with_jobs and not yes else None
        if stored and stored.jobs > output.MANY_JOBS:
            output.confirm(f"Remove {kind} {name} and its {counted(stored.jobs, 'job')}?")
        delete = client.delete_group if kind == "group" else client.delete_host
        if not await delete(name, with_jobs=with_jobs):
            raise NotFound.named(kind, name)
        output.answer(as_json, {"removed": [name]}, f"{kind} {name}: removed")


_add_remove(groups, "group")
_add_remove(hosts, "host")


def _cleared(unset: list[str] | None) -> dict[str, Any]:
    return dict.fromkeys(parameters.split_commas(unset))


async def _get(client: Client, kind: Kind, name: str) -> StoredGroup | StoredHost | None:
    return await (client.get_group(name) if kind == "group" else client.get_host(name))


async def _read_back(client: Client, kind: Kind, name: str) -> object:
    """The record after a change. One from a later release cannot be read, but the change has been made."""
    try:
        stored = await _get(client, kind, name)
    except Conflict as error:
        output.note(str(error))
        return {"name": name, "problem": str(error)}
    if stored is None:
        raise NotFound.named(kind, name)
    return stored


async def _report(client: Client, kind: Kind, name: str, what: str, as_json: bool) -> None:
    output.answer(as_json, await _read_back(client, kind, name), f"{kind} {name}: {what}")
