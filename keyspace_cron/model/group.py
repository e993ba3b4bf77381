"""Jobs that share a target, policies, limits and a pause switch."""

from collections.abc import Set
from typing import Any

from keyspace_cron.errors import Problem
from keyspace_cron.model.base import Kind, option
from keyspace_cron.model.fields import NAME, TEXT, text, whole_number
from keyspace_cron.model.inheritable import Inheritable, webhook_conflicts
from keyspace_cron.timing.durations import parse_rate


class Group(Inheritable):
    """Defaults for the jobs that name it, and limits on their runs across all nodes."""

    name: str = option(NAME, "What jobs call it.", ...)
    description: str | None = option(TEXT, "A note for people.")
    concurrency: int | None = option(whole_number(1, 1_000_000), "The most runs under way at once.")
    rate: str | None = option(
        Kind(lambda value: str(parse_rate(text(value))), lambda: {"type": "string", "examples": ["10/s"]}),
        "The most runs started in a period, such as 10/s.",
    )

    @staticmethod
    def _complete(
        values: dict[str, Any], canonical: dict[str, Any], given: Set[str], problems: list[Problem]
    ) -> None:
        if "webhook" in given:
            problems += webhook_conflicts(given)
