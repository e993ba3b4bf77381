"""A stop that an operator put on a job or a group."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True, slots=True)
class Pause:
    until: datetime | None = None  # None: until someone resumes it
    hold: bool = False  # whether a job that was due meanwhile runs once on resume
