"""A named machine that jobs are aimed at."""

from collections.abc import Set
from typing import Any

from keyspace_cron.errors import Problem
from keyspace_cron.model.base import Kind, Model, option
from keyspace_cron.model.fields import FLAG, NAME, TEXT, Loose, text
from keyspace_cron.targets.webhook.urls import is_address

_EXAMPLES = "db1.internal, 10.0.0.7:9000 or [fd00::7]:9000"


def _read_address(value: object) -> str:
    address = text(value).strip().lower()
    if not is_address(address):
        raise ValueError(f"must be a host and an optional port, with no scheme, user or path: {_EXAMPLES}")
    return address


class Host(Model):
    """A machine that jobs are aimed at. It does not decide which node runs them."""

    name: str = option(NAME, "What jobs call it.", ...)
    address: Loose[str | None, str] = option(
        Kind(_read_address, lambda: {"type": "string", "minLength": 1, "examples": ["db1.internal:9000"]}),
        "The host[:port] that replaces {host} in a webhook's URL. Default: the name.",
    )
    enabled: bool = option(FLAG, "False pauses the host's jobs.", True)
    description: str | None = option(TEXT, "A note for people.")

    @staticmethod
    def _complete(
        values: dict[str, Any], canonical: dict[str, Any], given: Set[str], problems: list[Problem]
    ) -> None:
        if "address" not in given and "name" in values:
            values["address"] = canonical["address"] = values["name"].lower()
            if not is_address(values["address"]):
                problems.append(
                    Problem("address", f"the name cannot serve as one; give one like {_EXAMPLES}")
                )
