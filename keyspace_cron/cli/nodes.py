"""The `node` commands."""

from datetime import datetime

from keyspace_cron.cli.connection import connected
from keyspace_cron.cli.output import Row, answer, print_listing
from keyspace_cron.cli.parameters import Json, Name, subcommands
from keyspace_cron.client.client import Client
from keyspace_cron.errors import NotFound
from keyspace_cron.model.views import Node
from keyspace_cron.present.documents import document
from keyspace_cron.present.words import length, some

nodes = subcommands("node", "Nodes: the running schedulers.")

NODE_HEADINGS = ("NAME", "STATE", "UP", "RUNNING", "LOOP LAG", "EVENTS", "HANDLERS")


@nodes.command("list")
@connected
async def list_nodes(client: Client, as_json: Json = False) -> None:
    """List nodes, newest first."""
    now, found = await client.now(), await client.nodes()
    await print_listing(found, as_json, NODE_HEADINGS, lambda node: node_row(node, now), "No nodes.")


def node_row(node: Node, now: datetime) -> Row:
    state = "dead" if not node.live else "draining" if node.draining else "paused" if node.paused else "live"
    return (
        node.name,
        state,
        length(now - node.started_at),
        f"{node.running}/{node.concurrency}",
        f"{node.loop_lag_ms:.0f}ms",
        node.events + (f" (resubscribed {node.resubscribes}x)" if node.resubscribes else ""),
        some(sorted(node.handlers)) or "-",
    )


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
    if node is None:
        raise NotFound.named("node", name)
    answer(as_json, document(node), f"node {name}: {what}")
