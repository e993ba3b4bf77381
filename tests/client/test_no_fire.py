"""A job that is stored with no fire to come is accepted, and says why it will not run."""

import pytest

from keyspace_cron.model.views import Definitions
from tests.node.helpers import at, job

PAST = {"cron": "0 9 * * *", "start": "2020-01-01T00:00Z", "end": "2020-02-01T00:00Z"}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        (PAST, "its end, 2020-02-01T00:00:00Z, is past"),
        ({"every": "1h", "end": PAST["end"]}, "is past"),
        ({"cron": "0 0 0 1 1 * 2020"}, "no time left"),
        ({"rrule": "FREQ=DAILY;COUNT=2", "start": PAST["start"]}, "no time left"),
        ({"rrule": "FREQ=DAILY", "start": PAST["start"], "end": PAST["end"]}, "is past"),
        (
            {"rrule": "DTSTART:20200229T090000 FREQ=DAILY;INTERVAL=36500;BYMONTH=2;BYMONTHDAY=29"},
            "no time left",
        ),
        ({"cron": "0 9 * * *", "start": "2090-01-01T10:00Z", "end": "2090-01-01T11:00Z"}, "start, end and"),
        ({"every": "1h", "exclude": "2020-01-01..9999-12-31"}, "exclude"),
    ],
)
async def test_it_is_logged_once_and_shown_for_good(client, caplog, fields, cause):
    assert [await client.put(job(**fields)) for _ in range(2)] == ["created", "unchanged"]
    stored = await client.get("job")
    assert stored.state == "finished"
    assert cause in stored.problem and "Past fires are not run; `trigger` runs it once" in stored.problem
    assert caplog.messages == [f"job 'job': {stored.problem}"]
    assert [one.problem async for one in client.jobs()] == [stored.problem]
    assert (await client.jobs_page()).items[0].problem == stored.problem
    assert (await client.trigger("job")).status == "waiting"


async def test_every_way_of_storing_it_goes_on_and_warns(client, group, start_node, caplog):
    await client.put_many([job("many", **PAST), job("fine", every="1h")])
    synced = await client.sync([job("synced", **PAST)], group=group)
    applied = await client.apply(Definitions(jobs=[job("applied", **PAST)]))
    await start_node(job("declared", **PAST))
    assert [one.place for one in synced.warnings + applied.jobs.warnings] == ["synced", "applied"]
    logged = [message.split("'")[1] for message in caplog.messages if "no fire to come" in message]
    assert logged == ["many", "synced", "applied", "declared"]


async def test_a_job_that_came_to_its_end_has_no_problem_until_it_is_given_a_past_one(clock, client):
    clock.freeze(at("12:00"))
    await client.put_many([job(every="1h", end=at("13:30")), job("by hand", manual=True)])
    await client.skip_next("job")
    assert [(one.state, one.problem) async for one in client.jobs()] == [("manual", None), ("finished", None)]
    clock.freeze(at("14:00"))
    await client.edit("job", {"end": PAST["end"]})
    assert "is past" in (await client.get("job")).problem
