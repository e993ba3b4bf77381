"""The commands that stay up: `run` and `serve`."""

import asyncio
import gc
import os
import re
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from secrets import token_urlsafe
from typing import Annotated

import typer
import uvloop

from keyspace_cron.cli import greeting
from keyspace_cron.cli.app import exit_status
from keyspace_cron.cli.connection import located
from keyspace_cron.cli.journal import Journal, json_line, open_journal
from keyspace_cron.cli.options import (
    AllowEviction,
    Namespace,
    Redis,
    argument,
    command_set,
    option,
    split_commas,
)
from keyspace_cron.cli.signals import STOP_SIGNALS, ignore_signals
from keyspace_cron.client.client import Client
from keyspace_cron.declare.django import setup_django
from keyspace_cron.errors import InvalidInput, KeyspaceCronError
from keyspace_cron.node.scheduler import Scheduler
from keyspace_cron.text import safe_repr

commands = command_set()

_ADDRESS = re.compile(r"(?:(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]*)):)?([0-9]{1,5})")
_HTTP_HELP = "Serve the API and the dashboard here. The host defaults to 127.0.0.1."
Token = Annotated[str | None, option("TOKEN", "For HTTP. Default: a new one, printed as a link.", "--token")]
ReadToken = Annotated[str | None, option("TOKEN", "A second token, which can only read.", "--read-token")]
LogFormat = Annotated[str, option("text|json", "Default: text.", "--log-format")]


@dataclass(frozen=True)
class _Site:
    host: str
    port: int
    token: str | None
    read_token: str | None

    @classmethod
    def parse(cls, address: str, token: str | None, read_token: str | None) -> "_Site":
        match = _ADDRESS.fullmatch(address.strip())
        if not match or int(match[3]) > 65535:
            raise InvalidInput(f"--http: {safe_repr(address)} will not do; write 8080 or 0.0.0.0:8080")
        return cls(match[1] or match[2] or "127.0.0.1", int(match[3]), token, read_token)

    async def open(self, stack: AsyncExitStack, client: Client, node: Scheduler | None = None) -> str:
        """Start serving, and return the address to show: a login link if the token is our own."""
        from keyspace_cron.web.access import login_link
        from keyspace_cron.web.app import create_app
        from keyspace_cron.web.server import serve

        token = self.token or token_urlsafe(24)
        app = create_app(client, token=token, read_token=self.read_token or None, node=node)
        base_url: str = await stack.enter_async_context(serve(app, self.host, self.port))
        return base_url if self.token else login_link(base_url, token)


@commands.command("run")
def run(
    sources: Annotated[
        list[str] | None, argument("SOURCE", "Python files, modules, job files and folders of them.")
    ] = None,
    redis: Redis = None,
    namespace: Namespace = None,
    http: Annotated[str | None, option("[HOST:]PORT", _HTTP_HELP, "--http")] = None,
    token: Token = None,
    read_token: ReadToken = None,
    name: Annotated[str | None, option("NAME", "This node's name. Default: machine-pid.", "--name")] = None,
    concurrency: Annotated[int, option("N", "The most runs at once. Default: 1000.", "--concurrency")] = 1000,
    lease: Annotated[
        str, option("DURATION", "Silence that counts as death. Default: 15s.", "--lease")
    ] = "15s",
    drain: Annotated[str, option("DURATION", "A stop's wait for runs. Default: 20s.", "--drain")] = "20s",
    deny: Annotated[list[str] | None, option("NETWORK", "Refuse webhooks to it.", "--deny")] = None,
    allow: Annotated[list[str] | None, option("NETWORK", "Allow webhooks to it.", "--allow")] = None,
    allow_eviction: AllowEviction = False,
    django: Annotated[str | None, option("SETTINGS", "Set Django up from this module.", "--django")] = None,
    log_format: LogFormat = "text",
) -> None:
    """Run jobs until SIGTERM or Ctrl-C. With no Redis URL, on a private Redis in ./.keyspace-cron."""
    with _journal(log_format) as journal:
        site = None if http is None else _Site.parse(http, token, read_token)
        sys.path.insert(0, os.getcwd())
        if django:
            setup_django(django)
        with located(redis, namespace, lasting=True) as place:
            node = Scheduler(
                place.url,
                namespace=place.namespace,
                sources=sources or (),
                name=name,
                concurrency=concurrency,
                lease=lease,
                drain=drain,
                deny=split_commas(deny),
                allow=split_commas(allow),
                allow_eviction=allow_eviction,
                django=bool(django),
            )
            node.watch(journal.runs)

            @asynccontextmanager
            async def service() -> AsyncIterator[None]:
                async with AsyncExitStack() as stack:
                    await stack.enter_async_context(node.client)
                    # The port comes first: if it is taken, no run has started yet.
                    link = await site.open(stack, node.client, node) if site else None
                    greeting.connection(journal, node.client, place, link)
                    greeting.handlers(journal, node)
                    await stack.enter_async_context(node)
                    await greeting.jobs(journal, node)
                    yield

            stopping = f"stopping: runs under way get {drain} to end; signal again to hand them on"
            _stay_up(service, lambda: journal.tell(stopping), node.hurry)
        journal.tell("stopped")


@commands.command("serve")
def serve(
    redis: Redis = None,
    namespace: Namespace = None,
    http: Annotated[str, option("[HOST:]PORT", "Default: 127.0.0.1:8080.", "--http")] = "8080",
    token: Token = None,
    read_token: ReadToken = None,
    allow_eviction: AllowEviction = False,
    log_format: LogFormat = "text",
) -> None:
    """Serve the HTTP API and the dashboard until SIGTERM or Ctrl-C, running no jobs."""
    with _journal(log_format) as journal:
        site = _Site.parse(http, token, read_token)
        with located(redis, namespace, lasting=True) as place:
            client = Client(place.url, namespace=place.namespace, allow_eviction=allow_eviction)

            @asynccontextmanager
            async def service() -> AsyncIterator[None]:
                async with client, AsyncExitStack() as stack:
                    greeting.connection(journal, client, place, await site.open(stack, client))
                    yield

            _stay_up(service, lambda: journal.tell("stopping"), lambda: None)
        journal.tell("stopped")


@contextmanager
def _journal(log_format: str) -> Iterator[Journal]:
    log_format = log_format.strip().lower()
    if log_format not in ("text", "json"):
        raise InvalidInput(f"--log-format: {safe_repr(log_format)} is not one of text, json")
    try:
        with open_journal(log_format == "json") as journal:
            yield journal
    except KeyspaceCronError as error:
        if log_format == "text":
            raise
        sys.stderr.write(json_line(str(error), "error", {}).decode())
        raise typer.Exit(exit_status(error)) from None


def _stay_up(
    service: Callable[[], AbstractAsyncContextManager[None]],
    announce: Callable[[], None],
    hurry: Callable[[], None],
) -> None:
    """Hold the service open until a signal. One during the start cancels it; a second one hurries."""

    async def main() -> None:
        stop, is_up = asyncio.Event(), False

        async def hold() -> None:
            nonlocal is_up
            async with service():
                is_up = True
                gc.set_threshold(10_000)  # above what a batch of runs holds, so they die young
                gc.freeze()  # what the start made is here to stay, so collections need not walk it
                await stop.wait()

        def on_signal() -> None:
            if stop.is_set():
                hurry()
                return
            announce()
            stop.set()
            if not is_up:
                holding.cancel()

        holding = asyncio.create_task(hold())
        loop = asyncio.get_running_loop()
        for number in STOP_SIGNALS:
            loop.add_signal_handler(number, on_signal)
        await asyncio.wait([holding])
        if not holding.cancelled():
            holding.result()

    try:
        uvloop.run(main())
    finally:
        ignore_signals()
