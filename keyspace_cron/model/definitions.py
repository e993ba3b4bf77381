"""The content of a job file or an export."""

from dataclasses import dataclass, field
from datetime import datetime

from keyspace_cron.model.group import Group
from keyspace_cron.model.host import Host
from keyspace_cron.model.job import Job
from keyspace_cron.model.views import Pause, Source


@dataclass(frozen=True, slots=True)
class Progress:
    """How far a job had come when it was exported."""

    next_fire: datetime | None = None  # None: finished or manual
    last_fire: datetime | None = None
    runs: int = 0
    pause: Pause | None = None
    source: Source = "client"
    unfinished: datetime | None = None  # a one-off's fire whose run had not ended


@dataclass(slots=True)
class Definitions:
    groups: list[Group] = field(default_factory=list)
    hosts: list[Host] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)
    group_pauses: dict[str, Pause] = field(default_factory=dict)  # by group name; exports only
    progress: dict[str, Progress] = field(default_factory=dict)  # by job id; exports only
    is_export: bool = False
