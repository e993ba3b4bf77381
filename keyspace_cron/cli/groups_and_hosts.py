"""The `group` and `host` commands. Both manage a named record that jobs refer to."""

from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any

from keyspace_cron.cli import output
from keyspace_cron.cli.connection import connected
from keyspace_cron.cli.parameters import (
    Hold,
    Json,
    Name,
    Until,
    Yes,
    flag,
    option,
    read_fields,
    split_commas,
    subcommands,
    with_fields,
)
from keyspace_cron.client.client import Client
from keyspace_cron.errors import NotFound, StoreRefused
from keyspace_cron.model.group import Group
from keyspace_cron.model.host import Host
from keyspace_cron.model.views import StoredGroup, StoredHost
from keyspace_cron.present.documents import document
from keyspace_cron.present.words import describe_target, length, paused
from keyspace_cron.text import counted

groups = subcommands("group", "Groups: jobs that share a target, policies, limits and one pause switch.")
hosts = subcommands("host", "Hosts: named machines that jobs are aimed at.")

Unset = Annotated[list[str] | None, option("FIELD", "Clear a field. Repeatable.", "--unset")]
WithJobs = Annotated[bool, flag("Remove its jobs too.", "--with-jobs")]

_GROUP_HEADINGS = ("NAME", "STATE", "JOBS", "FAILING", "RUNNING", "WAITING", "HELD", "LIMITS", "TARGET")
_HOST_HEADINGS = ("NAME", "STATE", "ADDRESS", "JOBS", "FAILING", "DESCRIPTION")


@groups.command("list")
@connected
async def list_groups(client: Client, as_json: Json = False) -> None:
    """List groups, with their counts."""
    now = await client.now()
    await output.print_listing(
        client.groups(), as_json, _GROUP_HEADINGS, lambda one: _group_row(one, now), "No groups."
    )


def _group_row(stored: StoredGroup, now: datetime) -> output.Row:
    own, pause = stored.group, stored.pause
    limits = [f"{own.concurrency} at once" if own.concurrency else "", own.rate or ""]
    state = "paused" if pause else "active"
    if pause and pause.until:
        state += f" for {length(pause.until - now)}"
    counts = (stored.jobs, stored.failing, stored.running, stored.waiting, stored.held)
    return (own.name, state, *map(str, counts), ", ".join(filter(None, limits)) or "-", describe_target(own))


@groups.command("show")
@connected
async def show_group(client: Client, name: Name, as_json: Json = False) -> None:
    """Show a group's settings and counts."""
    fields = document(await _existing_group(client, name))
    if as_json:
        output.print_json(fields)
        return
    shown = {"name": name} | fields | {"version": None}
    output.print_facts((key, output.value_text(value)) for key, value in shown.items() if value is not None)


@groups.command("set")
@connected
@with_fields(Group)
async def set_group(
    client: Client, name: Name, unset: Unset = None, as_json: Json = False, **options: Any
) -> None:
    """Create a group, or change the given fields of one."""
    old = None
    with suppress(StoreRefused):  # An unreadable group is repaired by storing it anew.
        old = await client.get_group(name)
    base = old.group if old else Group(name=name)
    group = base.replace(**_cleared(unset) | read_fields(Group, options, base.webhook))
    outcome = await client.put_group(group, if_version=old.version if old else None)
    stored = await _existing_group(client, name)
    output.answer(as_json, document(stored), f"group {name}: {outcome}")


@groups.command("pause")
@connected
async def pause_group(
    client: Client, name: Name, until: Until = None, hold: Hold = False, as_json: Json = False
) -> None:
    """Pause all of a group's jobs."""
    await client.pause_group(name, until=until, hold=hold)
    stored = await _existing_group(client, name)
    state = paused(stored.pause, await client.now())
    output.answer(as_json, document(stored), f"group {name}, with {counted(stored.jobs, 'job')}: {state}")


@groups.command("resume")
@connected
async def resume_group(client: Client, name: Name, as_json: Json = False) -> None:
    """End a group's pause."""
    await client.resume_group(name)
    output.answer(as_json, document(await _existing_group(client, name)), f"group {name}: resumed")


@groups.command("remove")
@connected
async def remove_group(
    client: Client, name: Name, with_jobs: WithJobs = False, yes: Yes = False, as_json: Json = False
) -> None:
    """Remove a group. One in use is refused, unless its jobs go with it."""
    if with_jobs and (stored := await client.get_group(name)):
        _confirm_removal("group", name, stored.jobs, yes)
    _report_removal("group", name, await client.delete_group(name, with_jobs=with_jobs), as_json)


async def _existing_group(client: Client, name: str) -> StoredGroup:
    if stored := await client.get_group(name):
        return stored
    raise NotFound.named("group", name)


@hosts.command("list")
@connected
async def list_hosts(client: Client, as_json: Json = False) -> None:
    """List hosts, with their counts."""
    await output.print_listing(client.hosts(), as_json, _HOST_HEADINGS, _host_row, "No hosts.")


def _host_row(stored: StoredHost) -> output.Row:
    own = stored.host
    state = "enabled" if own.enabled else "disabled"
    return (own.name, state, own.address, str(stored.jobs), str(stored.failing), own.description or "")


@hosts.command("set")
@connected
@with_fields(Host)
async def set_host(
    client: Client, name: Name, unset: Unset = None, as_json: Json = False, **options: Any
) -> None:
    """Create a host, or change the given fields of one."""
    old = None
    with suppress(StoreRefused):  # An unreadable host is repaired by storing it anew.
        old = await client.get_host(name)
    # `enabled` is left out, so that this edit cannot undo a pause or resume that happens meanwhile.
    base = old.host.replace(enabled=None).to_dict() if old else {"name": name}
    host = base | _cleared(unset) | read_fields(Host, options)
    outcome = await client.put_host(host, if_version=old.version if old else None)
    await _report_host(client, name, outcome, as_json)


@hosts.command("pause")
@connected
async def pause_host(client: Client, name: Name, as_json: Json = False) -> None:
    """Disable a host, which pauses its jobs."""
    await client.disable_host(name)
    await _report_host(client, name, "disabled", as_json)


@hosts.command("resume")
@connected
async def resume_host(client: Client, name: Name, as_json: Json = False) -> None:
    """Enable a host again."""
    await client.enable_host(name)
    await _report_host(client, name, "enabled", as_json)


@hosts.command("remove")
@connected
async def remove_host(
    client: Client, name: Name, with_jobs: WithJobs = False, yes: Yes = False, as_json: Json = False
) -> None:
    """Remove a host. One in use is refused, unless its jobs go with it."""
    if with_jobs and (stored := await client.get_host(name)):
        _confirm_removal("host", name, stored.jobs, yes)
    _report_removal("host", name, await client.delete_host(name, with_jobs=with_jobs), as_json)


async def _report_host(client: Client, name: str, what: str, as_json: bool) -> None:
    stored = await client.get_host(name)
    if stored is None:
        raise NotFound.named("host", name)
    output.answer(as_json, document(stored), f"host {name}: {what}")


def _cleared(unset: list[str] | None) -> dict[str, Any]:
    return dict.fromkeys(split_commas(unset))


def _confirm_removal(kind: str, name: str, jobs: int, yes: bool) -> None:
    if jobs > output.MANY_JOBS:
        output.confirm(f"Remove {kind} {name} and its {counted(jobs, 'job')}?", yes)


def _report_removal(kind: str, name: str, existed: bool, as_json: bool) -> None:
    if not existed:
        raise NotFound.named(kind, name)
    output.answer(as_json, {"removed": [name]}, f"{kind} {name}: removed")
