import asyncio
import html
import re
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keyspace_cron import Job, handler, scheduled
from keyspace_cron.model.views import Minute
from keyspace_cron.present.words import relative
from keyspace_cron.web.dashboard.charts import HEIGHT, SPANS, charts
from tests.support.waiting import eventually

NOW = datetime(2030, 1, 7, 9, 41, 30, tzinfo=UTC)


@handler
async def hang():
    await asyncio.Event().wait()


@handler
async def explode():
    raise RuntimeError("the disk is full")


@scheduled(cron="0 3 29 2 *")
async def leap():
    pass


def manual(id, **fields):
    return Job(id=id, manual=True, **({"handler": "hang"} | fields))


async def test_the_overview_says_why_a_job_has_not_run(admin, client, start_node):
    # Once its grace is over, the job would soon be failing, and the pages would say that instead.
    await client.put(Job(id="late", at="2020-01-01T00:00Z", handler="absent", grace="36500d"))
    text = await admin.get("")
    assert "No node is live" in text

    await start_node(hang)
    await eventually(client.active_runs)
    assert "1 run waiting because no working node can run handler absent" in await admin.get("")
    for page in ("jobs", "runs"):
        assert "because no working node can run handler absent" in await admin.get(page)


async def test_an_overdue_job_is_listed_with_its_cause(admin, client, clock):
    await client.put(Job(id="late", every="1h", handler="hang"))
    clock.advance("3h")
    assert re.search(
        "Needs attention.*late.*Overdue Was due 2h ago, but no node is live", await admin.get("")
    )


async def test_a_failing_job_shows_its_error_even_with_no_history(admin, client, start_node):
    await start_node(explode)
    await client.put(manual("dump", handler="explode", history=0, retries=0))
    await client.trigger("dump")
    await eventually(client.recent_failures)
    for page in ("", "?span=day", "jobs", "job?id=dump", "runs"):
        assert "RuntimeError: the disk is full" in await admin.get(page)


async def test_a_run_shows_on_its_node_and_can_be_cancelled(admin, client, start_node):
    await start_node(hang, name="worker-1")
    await client.put(manual("slow"))
    assert "Triggered job slow." in await admin.act("job", "trigger", "slow")
    (run,) = await eventually(lambda: client.active_runs(node="worker-1"))
    assert "slow for" in await admin.get("nodes")
    assert "Not done: the run of slow was skipped" in await admin.act("job", "trigger", "slow")

    await admin.act("job", "cancel", "slow", run=run.id)

    async def is_cancelled():
        return "Cancelled" in await admin.get("job", id="slow")

    await eventually(is_cancelled)


async def test_a_jobs_page_goes_on_from_its_armed_fire_and_names_the_groups_settings(admin, client):
    await client.put_group({"name": "g", "handler": "hang", "timeout": "7m", "kwargs": {"a": 1}})
    await client.put(
        Job(id="j", cron="0 9 * * *", start="2090-01-01T00:00Z", max_runs=2, group="g", kwargs={"b": 2})
    )
    await admin.act("job", "skip", "j")

    text = await admin.get("job", id="j")
    assert re.findall(r"(2090-\S+) 09:00:00 UTC", text.partition("Next fires")[2]) == [
        "2090-01-02",
        "2090-01-03",
    ]
    for setting in ("timeout7mfrom group", '{"b":2} kwargs{"a":1}from group', "overlapskipdefault"):
        assert setting in text


async def test_pauses_say_whose_they_are_and_when_they_end(admin, client):
    await client.put_group({"name": "g"})
    await client.put_host({"name": "h"})
    await client.put(manual("j", group="g", host="h"))
    assert "will not do" in await admin.act("group", "pause", "g", until="soon")
    await admin.act("group", "pause", "g", until="30h", hold="on")
    assert re.search(
        r"Its group was paused by .*, until .* UTC \(in 1d \dh\), holding fires", await admin.get("jobs")
    )
    assert "still paused by its group" in await admin.act("job", "resume", "j")
    await admin.act("group", "resume", "g")
    await admin.act("host", "disable", "h")
    assert "Its host was disabled by" in await admin.get("jobs")
    await admin.act("host", "enable", "h")
    assert re.search("enabled host h .* disabled host h .* paused group g", await admin.get("audit"))
    assert (await client.get("j")).pause is None


async def test_removal_asks_first_and_spares_declared_jobs(admin, client, start_node):
    await start_node(leap)
    await client.put_many([manual("a"), manual("b")])
    assert "Remove 3 jobs?" in await admin.act("job", "remove", "a", "leap", "b")
    assert await client.get("a")

    text = await admin.act("job", "remove", "a", "leap", "b", confirmed="1")
    assert "Not done: job 'leap' is declared" in text
    assert [stored.id async for stored in client.jobs()] == ["a", "b", "leap"]
    await client.delete("a")
    assert "Removed job b." in await admin.act("job", "remove", "a", "b", confirmed="1")
    assert [stored.id async for stored in client.jobs()] == ["leap"]
    assert not re.search("Edit|Remove", await admin.get("job", id="leap"))
    assert (await admin.post("job-form", {}, id="leap"))[0] == 409


async def test_a_group_takes_its_jobs_with_it_only_when_told_to(admin, client):
    await client.put_group({"name": "g"})
    await client.put(manual("j", group="g"))
    assert "Remove its 1 job too" in await admin.act("group", "remove", "g")
    assert "Not done" in await admin.act("group", "remove", "g", confirmed="1")
    assert await client.get("j")
    await admin.act("group", "remove", "g", confirmed="1", with_jobs="on", back="group?name=g")
    assert await client.get("j") is None


@pytest.mark.parametrize("page", ["jobs", "groups", "hosts"])
async def test_paging_through_a_search_shows_each_match_once(admin, client, page):
    names = [f"m&{n:02}" for n in range(90)]
    for name in ["l", *names, "n"]:
        await client.put_group({"name": name})
        await client.put_host({"name": name, "address": "127.0.0.1"})
        await client.put(manual(name))
    seen, link = [], f"{page}?q=m%26"
    while link:
        markup = await (await admin.http.get(f"{admin.base}/{link}")).text()
        seen += map(html.unescape, re.findall(r'<tr data-key="(.*?)"', markup))
        link = html.unescape("".join(re.findall(r'rel="next" href="(.*?)"', markup)))
    assert seen == names


@pytest.mark.parametrize(
    ("address", "status"),
    [
        ("job?id=no", 404),
        ("job", 404),
        ("group?name=%ff", 404),
        ("jobs?state=x", 400),
        ("hosts?q=%EE%80%80", 200),
    ],
)
async def test_an_odd_address_gets_a_page(admin, address, status):
    response = await admin.http.get(f"{admin.base}/{address}")
    assert (response.status, response.content_type) == (status, "text/html")


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (-0.2, "just now"),
        (59.7, "in 1m"),
        (-90, "1m 30s ago"),
        (7500, "in 2h 5m"),
        (-86_400 * 40.5, "40d 12h ago"),
    ],
)
def test_times_are_told_from_now(seconds, text):
    assert relative(NOW + timedelta(seconds=seconds), NOW) == text


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.dictionaries(st.integers(0, 1439), st.integers(1, 10**7)), st.sampled_from(list(SPANS)))
def test_charts_count_the_runs_of_their_period_and_stay_in_their_frame(runs_by_age, span):
    minutes = [
        Minute(NOW.replace(second=0) - timedelta(minutes=age), runs, 1, runs, runs / 2, runs)
        for age, runs in sorted(runs_by_age.items(), reverse=True)
    ]
    period_min = 60 if span == "hour" else 1440
    drawn = charts(minutes, span, NOW)
    assert drawn[0].summary == f"{sum(n for age, n in runs_by_age.items() if age < period_min):,}"
    for chart in drawn:
        assert all(0 < bar.height <= HEIGHT and 0 <= bar.place < chart.width for bar in chart.bars)


async def test_a_job_due_at_the_end_of_the_calendar_has_a_page(admin, client):
    await client.put(Job(id="far", at="9999-12-31T23:00Z", timezone="Asia/Tokyo", handler="hang"))
    for page in ("job", "job-form"):
        assert "9999-12-31 23:00:00 UTC" in await admin.get(page, id="far")


async def test_a_list_by_state_has_every_match_however_far_apart_they_are(admin, client, monkeypatch):
    monkeypatch.setattr("keyspace_cron.store.listings.MOST_READ", 100)
    await client.put_many({"id": f"job-{number:04}", "every": "1h", "handler": "h"} for number in range(1100))
    for number in (*range(10), 1050):
        await client.pause(f"job-{number:04}")

    page = await admin.get("jobs", state="paused")
    assert "job-0009" in page and "job-1050" in page


@pytest.mark.parametrize("verb", ["pause", "trigger"])
async def test_an_action_on_many_jobs_checks_them_all_first(admin, client, verb):
    await client.put(manual("a"))
    assert "Not done: there is no job 'gone'" in await admin.act("job", verb, "a", "gone")
    assert (await client.get("a")).state == "manual"


async def test_a_job_with_no_fire_to_come_says_why(admin, client):
    await client.put(Job(id="old", cron="0 9 * * *", end="2020-02-01T00:00Z", handler="hang"))
    for page in ("jobs", "job?id=old", "job-form?id=old"):
        assert "its end, 2020-02-01T00:00:00Z, is past" in await admin.get(page)
