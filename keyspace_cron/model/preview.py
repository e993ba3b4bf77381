"""A schedule looked at alone, with no target and no Redis."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from keyspace_cron.model.inheritable import Inheritable
from keyspace_cron.model.job import Job
from keyspace_cron.model.kinds import write_instant

NOT_SCHEDULE = frozenset({*Inheritable.model_fields, "group", "host", "description"})


def schedule_alone(fields: Mapping[str, Any]) -> Job:
    """A stand-in job that fires when one with these fields would, whatever is wrong with the others."""
    schedule = {name: value for name, value in fields.items() if name not in NOT_SCHEDULE}
    return Job.parse(schedule | {"handler": "preview"})


def preview_document(job: Job, fires: list[datetime]) -> dict[str, Any]:
    return {
        "description": job.describe(),
        "timezone": job.timezone,
        "next_fires": [write_instant(fire.astimezone(UTC)) for fire in fires],
        "local_fires": [fire.isoformat() for fire in fires],
    }
