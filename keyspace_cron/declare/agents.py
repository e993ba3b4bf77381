"""Makes the jobs of one file the jobs of one machine, so that the file can serve any number of agents."""

from dataclasses import replace

from keyspace_cron.errors import InvalidInput, as_invalid_input
from keyspace_cron.model.fields import NAME
from keyspace_cron.model.host import Host, is_address
from keyspace_cron.model.job import Job
from keyspace_cron.model.views import Definitions
from keyspace_cron.text import safe_repr


def read_agent(name: object) -> str | None:
    with as_invalid_input("agent"):
        return None if name is None else str(NAME.read(name))


def new_host(name: str) -> Host:
    """The host that an agent creates if there is none."""
    return Host(name=name) if is_address(name.lower()) else Host(name=name, address="localhost")


def for_agent(definitions: Definitions, host: str) -> Definitions:
    """Each job gets the agent's host, and its name after the id."""

    def on_host(job: Job) -> Job:
        try:
            if job.host not in (None, host):
                what = f"is {safe_repr(job.host)}, but an agent's jobs run on its own host"
                raise InvalidInput.at("host", f"{what}; leave it out, or declare the job on another node")
            return job.replace(id=f"{job.id}-{host}", host=host)
        except InvalidInput as error:
            raise InvalidInput(error.within(f"jobs.{job.id}")) from None

    return replace(definitions, jobs=list(map(on_host, definitions.jobs)))
