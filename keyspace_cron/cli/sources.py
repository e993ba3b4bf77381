"""The options that say what a node declares, which `run` and `check` share."""

from typing import Annotated, Any, NamedTuple

from keyspace_cron.cli.parameters import option, read_fields
from keyspace_cron.declare.sources import Crontab
from keyspace_cron.model.job import Job

_ZONE_HELP = "For jobs that set none. Default: UTC, but the machine's for a crontab."


class SourceOptions(NamedTuple):
    crontabs: Annotated[list[str] | None, option("FILE", "A user's crontab. Repeatable.", "--crontab")] = None
    system_crontabs: Annotated[
        list[str] | None, option("FILE", "A crontab with a user column. Repeatable.", "--system-crontab")
    ] = None
    agent: Annotated[
        str | None, option("HOST", "Be this host's agent, which alone runs its jobs.", "--agent")
    ] = None
    default_timezone: Annotated[str | None, option("ZONE", _ZONE_HELP, "--default-timezone")] = None
    default_notify: Annotated[
        str | None, option("URL|JSON", "Told of failures, for jobs that set no notify.", "--default-notify")
    ] = None

    def sources(self, named: list[str] | None) -> list[object]:
        of_system = (Crontab(path, system=True) for path in self.system_crontabs or ())
        return [*(named or ()), *map(Crontab, self.crontabs or ()), *of_system]

    def notify(self) -> Any:
        return read_fields(Job, {"notify": self.default_notify}).get("notify")
