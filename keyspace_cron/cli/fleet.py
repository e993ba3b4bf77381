"""The `group`, `host` and `node` commands."""

from contextlib import suppress
from typing import Annotated, Any, TypeVar

from keyspace_cron.cli import rows
from keyspace_cron.cli.connection import connected
from keyspace_cron.cli.fields import read_fields, with_fields
from keyspace_cron.cli.options import (
    Hold,
    Json,
    Until,
    Yes,
    argument,
    command_set,
    flag,
    option,
    split_commas,
)
from keyspace_cron.cli.tables import print_facts, print_views
from keyspace_cron.cli.terminal import MANY_JOBS, answer, confirm, json_text, print_json
from keyspace_cron.client.base import missing
from keyspace_cron.client.client import Client
from keyspace_cron.errors import StoreRefused
from keyspace_cron.model.group import Group
from keyspace_cron.model.host import Host
from keyspace_cron.present.documents import document
from keyspace_cron.text import counted

T = TypeVar("T")

commands = command_set()
groups = command_set("Groups: jobs that share a target, policies, limits and one pause switch.")
hosts = command_set("Hosts: named machines that jobs are aimed at.")
nodes = command_set("Nodes: the running schedulers.")
commands.add_typer(groups, name="group")
commands.add_typer(hosts, name="host")
commands.add_typer(nodes, name="node")

Name = Annotated[str, argument("NAME", "Its name.")]
Unset = Annotated[list[str] | None, option("FIELD", "Clear a field. Repeatable.", "--unset")]
WithJobs = Annotated[bool, flag("Remove its jobs too.", "--with-jobs")]


def _found(stored: T | None, kind: str, name: str) -> T:
    if stored is None:
        raise missing(kind, name)
    return stored


def _cleared(unset: list[str] | None) -> dict[str, Any]:
    return dict.fromkeys(split_commas(unset))


def _confirm_jobs(kind: str, name: str, jobs: int, yes: bool) -> None:
    if jobs > MANY_JOBS:
        confirm(f"Remove {kind} {name} and its {counted(jobs, 'job')}?", yes)


def _removed(kind: str, name: str, existed: bool, as_json: bool) -> None:
    if not existed:
        raise missing(kind, name)
    answer(as_json, {"removed": [name]}, f"{kind} {name}: removed")


@groups.command("list")
@connected
async def list_groups(client: Client, as_json: Json = False) -> None:
    """List groups, with their counts."""
    now = await client.now()
    await print_views(client.groups(), as_json, rows.GROUP, lambda one: rows.group(one, now), "No groups.")


@groups.command("show")
@connected
async def show_group(client: Client, name: Name, as_json: Json = False) -> None:
    """Show a group's settings and counts."""
    fields = document(_found(await client.get_group(name), "group", name))
    if as_json:
        print_json(fields)
        return
    shown = {
        key: value
        for key, value in ({"name": name} | fields).items()
        if value is not None and key != "version"
    }
    print_facts((key, value if isinstance(value, str) else json_text(value)) for key, value in shown.items())


@groups.command("set")
@connected
@with_fields(Group)
async def set_group(
    client: Client, name: Name, unset: Unset = None, as_json: Json = False, **options: Any
) -> None:
    """Create a group, or change the given fields of one."""
    old = None
    with suppress(StoreRefused):  # an unreadable one is repaired by storing it anew
        old = await client.get_group(name)
    base = old.group if old else Group(name=name)
    group = base.replace(**_cleared(unset) | read_fields(options, base.webhook))
    outcome = await client.put_group(group, if_version=old.version if old else None)
    stored = _found(await client.get_group(name), "group", name)
    answer(as_json, document(stored), f"group {name}: {outcome}")


@groups.command("pause")
@connected
async def pause_group(
    client: Client, name: Name, until: Until = None, hold: Hold = False, as_json: Json = False
) -> None:
    """Pause all of a group's jobs."""
    await client.pause_group(name, until=until, hold=hold)
    stored = _found(await client.get_group(name), "group", name)
    state = rows.pause_text(stored.pause, await client.now()) if stored.pause else "paused"
    answer(as_json, document(stored), f"group {name}, with {counted(stored.jobs, 'job')}: {state}")


@groups.command("resume")
@connected
async def resume_group(client: Client, name: Name, as_json: Json = False) -> None:
    """End a group's pause."""
    await client.resume_group(name)
    answer(as_json, document(_found(await client.get_group(name), "group", name)), f"group {name}: resumed")


@groups.command("remove")
@connected
async def remove_group(
    client: Client, name: Name, with_jobs: WithJobs = False, yes: Yes = False, as_json: Json = False
) -> None:
    """Remove a group. One in use is refused, unless its jobs go with it."""
    if with_jobs and (stored := await client.get_group(name)):
        _confirm_jobs("group", name, stored.jobs, yes)
    _removed("group", name, await client.delete_group(name, with_jobs=with_jobs), as_json)


@hosts.command("list")
@connected
async def list_hosts(client: Client, as_json: Json = False) -> None:
    """List hosts, with their counts."""
    await print_views(client.hosts(), as_json, rows.HOST, rows.host, "No hosts.")


@hosts.command("set")
@connected
@with_fields(Host)
async def set_host(
    client: Client, name: Name, unset: Unset = None, as_json: Json = False, **options: Any
) -> None:
    """Create a host, or change the given fields of one."""
    old = None
    with suppress(StoreRefused):
        old = await client.get_host(name)
    # The switch is left out, so that an edit cannot undo what an operator does meanwhile.
    base = old.host.replace(enabled=None).to_dict() if old else {"name": name}
    host = base | _cleared(unset) | read_fields(options)
    await _report_host(
        client, name, await client.put_host(host, if_version=old.version if old else None), as_json
    )


@hosts.command("pause")
@hosts.command("disable", hidden=True)
@connected
async def pause_host(client: Client, name: Name, as_json: Json = False) -> None:
    """Disable a host, which pauses its jobs."""
    await client.disable_host(name)
    await _report_host(client, name, "disabled", as_json)


@hosts.command("resume")
@hosts.command("enable", hidden=True)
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
        _confirm_jobs("host", name, stored.jobs, yes)
    _removed("host", name, await client.delete_host(name, with_jobs=with_jobs), as_json)


async def _report_host(client: Client, name: str, what: str, as_json: bool) -> None:
    answer(as_json, document(_found(await client.get_host(name), "host", name)), f"host {name}: {what}")


@nodes.command("list")
@connected
async def list_nodes(client: Client, as_json: Json = False) -> None:
    """List nodes, newest first."""
    now = await client.now()
    await print_views(await client.nodes(), as_json, rows.NODE, lambda one: rows.node(one, now), "No nodes.")


@nodes.command("pause")
@connected
async def pause_node(client: Client, name: Name, as_json: Json = False) -> None:
    """Stop a node from starting runs. Those under way go on."""
    await client.pause_node(name)
    await _report_node(client, name, "paused", as_json)


@nodes.command("resume")
@connected
async def resume_node(client: Client, name: Name, as_json: Json = False) -> None:
    """Let a paused node start runs again."""
    await client.resume_node(name)
    await _report_node(client, name, "resumed", as_json)


async def _report_node(client: Client, name: str, what: str, as_json: bool) -> None:
    node = next((node for node in await client.nodes() if node.name == name.strip()), None)
    answer(as_json, document(_found(node, "node", name)), f"node {name}: {what}")
