"""Each kind of schedule, through a node."""

from datetime import UTC, datetime, timedelta
from itertools import pairwise

from tests.node.helpers import at, caught_up, ended, job, minutely, outcome, reaches, trace


async def test_an_interval_does_not_drift(client, node, work):
    await client.put(job(every="100ms", max_runs=4, overlap="allow"))
    stored = await reaches(client, "finished")
    assert [b - a for a, b in pairwise(sorted(work.fires))] == [timedelta(milliseconds=100)] * 3
    assert (stored.run_count, stored.next_fire) == (4, None)


async def test_cron_fires_at_each_match(travel, client, node, work):
    await client.put(job(cron="0,30 13 * * *", timezone="Europe/Berlin"))
    for time in ("11:59:30", "12:00:05", "12:15:00", "12:30:05"):
        await travel(time)
    assert work.fires == [at("12:00"), at("12:30")]
    assert (await client.get("job")).next_fire == at("12:00") + timedelta(days=1)


async def test_a_one_off_runs_once_and_not_early(travel, client, node, work):
    await client.put(job(at=at("12:00")))
    await travel("11:59:30")
    assert not work.runs
    await travel("12:00:05")
    await travel("13:00:00")
    assert work.fires == [at("12:00")]
    assert (await client.get("job")).state == "finished"


async def test_a_one_off_in_the_past_runs_now(client, node):
    run = await outcome(client, at="2001-02-03T04:05Z")
    assert (run.status, run.scheduled_at) == ("succeeded", datetime(2001, 2, 3, 4, 5, tzinfo=UTC))


async def test_a_solar_job_follows_the_sun(travel, client, node, work):
    sunset = job(solar={"event": "sunset", "latitude": 51.5, "longitude": 0})
    today, tomorrow = sunset.upcoming(after=at("12:00"), count=2)
    await client.put(sunset)
    await travel(today + timedelta(seconds=5))
    assert work.fires == [today]
    assert (await client.get("job")).next_fire == tomorrow


async def test_a_manual_job_runs_only_when_triggered(travel, client, node, work):
    await client.put(job(manual=True))
    await travel("23:00:00")
    assert not work.runs
    run = await client.trigger("job")
    assert [(row.id, row.status, row.triggered) for row in await ended(client)] == [
        (run.id, "succeeded", True)
    ]
    assert (await client.get("job")).state == "manual"


async def test_jitter_delays_each_job_by_its_own_steady_amount(travel, client, node, work):
    await client.put_many(job(f"job-{n}", cron="0 * * * *", jitter="30s") for n in range(10))
    await travel("12:00:35")
    await travel("13:00:35")
    first, second = (
        {run.job_id: run.scheduled_at for run in runs} for runs in (work.runs[:10], work.runs[10:])
    )
    assert len(set(first.values())) > 5
    assert all(at("12:00") <= fire <= at("12:00:30") for fire in first.values())
    assert second == {id: fire + timedelta(hours=1) for id, fire in first.items()}


async def test_start_and_end_bound_the_fires(travel, client, node, work):
    await client.put(minutely(start=at("12:01"), end=at("12:02")))
    for minute in range(4):
        await travel(f"12:0{minute}:05")
    assert work.fires == [at("12:01"), at("12:02")]
    await reaches(client, "finished")


async def test_excluded_dates_are_left_out(travel, client, node, work):
    await client.put(job(cron="0 12 * * *", exclude=["2030-01-08"]))
    for days in range(3):
        await travel(at("12:00:05") + timedelta(days=days))
    assert [fire.day for fire in work.fires] == [7, 9]


async def test_max_runs_counts_neither_skipped_fires_nor_triggers(travel, client, node):
    await client.put(minutely(max_runs=1))
    await client.trigger("job")
    await ended(client)
    await client.skip_next("job")
    await travel("12:01:05")
    await reaches(client, "finished")
    assert trace(await ended(client))[1:] == [("skipped", "12:00", 1), ("succeeded", "12:01", 1)]


async def test_the_next_fire_is_armed_while_the_run_is_under_way(travel, client, node, work):
    work.hold()
    await client.put(minutely())
    await travel("12:00:25")
    stored = await client.get("job")
    assert (stored.state, stored.last_fire, stored.next_fire) == ("running", at("12:00"), at("12:01"))


async def test_a_repeated_hour_fires_once_across_a_restart(travel, clock, client, start, work):
    def utc(time):
        return datetime.fromisoformat(f"2026-10-25T{time}Z")

    nightly = job(cron="30 2 * * *", timezone="Europe/Berlin")
    clock.set(utc("00:00"))
    first = await start(nightly)
    await travel(utc("00:30:05"))
    await ended(client)
    await first.stop()
    clock.set(utc("01:00"))
    await start(nightly)
    await travel(utc("01:30:05"))
    assert work.fires == [utc("00:30")]
    assert (await client.get("job")).next_fire == utc("01:30") + timedelta(days=1)


async def test_a_one_off_in_a_job_file_never_runs_again(travel, clock, client, start, work, tmp_path):
    file = tmp_path / "jobs.toml"
    file.write_text('[jobs.job]\nat = "2020-01-01T00:00Z"\nhandler = "work"\n')
    first = await start(file)
    await reaches(client, "finished")
    await first.stop()
    clock.advance("7d")
    await start(file)
    await caught_up(client)
    assert len(work.runs) == 1
    assert (await client.get("job")).state == "finished"
