"""What routes take in their query. As models, they are checked and described like a job's fields."""

from base64 import b64decode, urlsafe_b64encode

from keyspace_cron.client.queries import MAX_PAGE, STATE_FILTERS
from keyspace_cron.model.base import FieldType, Model, option
from keyspace_cron.model.fields import FLAG, INSTANT, NAME, TEXT, Instant, choice, text, whole_number

_LIMIT = whole_number(1, MAX_PAGE)


def write_cursor(after: str | None) -> str | None:
    return None if after is None else urlsafe_b64encode(b">" + after.encode()).decode().rstrip("=")


def _read_cursor(value: object) -> str:
    try:
        given = text(value)
        after = b64decode(given + "=" * (-len(given) % 4), b"-_", validate=True).decode()
        if after.startswith(">"):
            return after[1:]
    except ValueError:
        pass
    raise ValueError("is not one that this API gave out; pass the `next` of the page before")


def _read_until(value: object) -> str:
    return str(value) if isinstance(value, int | float) else text(value)


class Paging(Model):
    cursor: str | None = option(FieldType(_read_cursor, TEXT.schema), "The `next` of the page before.")
    limit: int = option(_LIMIT, "The most items on the page.", 100)


class JobFilter(Paging):
    group: str | None = option(NAME, "Only the jobs of this group.")
    host: str | None = option(NAME, "Only the jobs aimed at this host.")
    state: str | None = option(choice(*STATE_FILTERS), "Only the jobs in this state, or failing.")
    q: str | None = option(TEXT, "Only the jobs with this text in their id.")


class RunFilter(Model):
    node: str | None = option(NAME, "Only the runs of this node.")
    limit: int = option(_LIMIT, "The most active runs, and the most failures.", 100)


class Pausing(Model):
    until: str | None = option(
        FieldType(
            _read_until, lambda: {"type": ["string", "number"], "examples": ["2h", "2030-01-31T18:00Z"]}
        ),
        "A time with its offset, or a duration. Default: until resumed.",
    )
    hold: bool = option(FLAG, "On resume, run each job once if it was due meanwhile.", False)


class Cancelling(Model):
    run_id: str | None = option(NAME, "Only this run. Default: all the job's active runs.")


class Removing(Model):
    with_jobs: bool = option(FLAG, "Remove its jobs too.", False)


class Syncing(Model):
    allow_empty: bool = option(FLAG, "Accept an empty array, which removes every job of the group.", False)
    skip_invalid: bool = option(FLAG, "Store the good items, and report the others in `rejected`.", False)


class Previewing(Model):
    count: int = option(whole_number(1, 100), "How many fires.", 5)
    after: Instant = option(INSTANT, "As if the job were stored at this time. Default: now.")
