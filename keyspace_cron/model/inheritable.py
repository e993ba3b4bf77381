"""The fields that a job can take from its group."""

from collections.abc import Set
from typing import Any, Literal, Self

from keyspace_cron.errors import Problem
from keyspace_cron.model.base import Model, option
from keyspace_cron.model.fields import (
    ARGS,
    FLAG,
    KWARGS,
    NAME,
    Args,
    Duration,
    Kwargs,
    Loose,
    choice,
    duration,
    whole_number,
)
from keyspace_cron.targets.webhook.spec import WEBHOOK, WebhookField


class Inheritable(Model):
    """A target and its policies. None stands for the group's value, or else the default."""

    handler: str | None = option(NAME, "The name of the function to call.")
    args: Args = option(ARGS, "The handler's positional arguments. A group's follow the job's.", [])
    kwargs: Kwargs = option(KWARGS, "The handler's keyword arguments, or the webhook's JSON body.", {})
    webhook: WebhookField = option(WEBHOOK, "The URL or request to call.")
    timeout: Duration = option(duration(1), "For each attempt. Default: 1h for a handler, 30s for a webhook.")
    retries: int | None = option(
        whole_number(0, 1000), "Attempts after the first. Default: 8, but 0 for a recurring handler."
    )
    backoff: Duration = option(duration(), "The wait before the first retry; it then triples. Default: 5s.")
    overlap: Loose[str | None, Literal["skip", "queue", "allow"] | None] = option(
        choice("skip", "queue", "allow"), "What a fire does while a run is active. Default: skip."
    )
    misfire: Loose[str | None, Literal["once", "all", "skip"] | None] = option(
        choice("once", "all", "skip"), "Which fires run when they are found late. Default: once."
    )
    grace: Duration = option(duration(), "How late a fire can be before misfire applies. Default: 1m.")
    recover: bool | None = option(FLAG, "Whether to run again if the node dies mid-run. Default: true.")
    history: int | None = option(whole_number(0, 1000), "Runs kept, besides the last failure. Default: 20.")
    notify: WebhookField = option(WEBHOOK, "Called when the job starts failing, and when it recovers.")

    def replace(self, /, **changes: Any) -> Self:
        """A checked copy with some fields changed. None unsets; a new target displaces the old one."""
        if changes.get("webhook") is not None:
            changes = {"handler": None, "args": None} | changes
        elif changes.get("handler") is not None:
            changes = {"webhook": None} | changes
        return super().replace(**changes)


def webhook_conflicts(given: Set[str]) -> list[Problem]:
    """What is wrong with giving these fields beside a webhook."""
    if "handler" in given:
        return [Problem("webhook", "a handler is set too; keep one of the two")]
    if "args" in given:
        return [Problem("args", "a webhook would never send them; use kwargs or the webhook's body")]
    return []
