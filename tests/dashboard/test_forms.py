import html
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keyspace_cron import Group, Host, Job, handler
from keyspace_cron.model.targets import masked
from keyspace_cron.web.dashboard import forms, render
from tests.support.waiting import eventually

NEW = {"id": "j", "schedule": "every", "every": "1h", "target": "handler", "handler": "h"}
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@handler
async def nothing():
    pass


def as_shown(sections, model, version):
    return forms.to_texts(sections, masked(model.to_dict())) | {"version": version}


@pytest.mark.parametrize(
    ("sections", "model", "switches"),
    [(forms.JOB, Job, {"manual"}), (forms.GROUP, Group, set()), (forms.HOST, Host, {"enabled"})],
)
def test_a_form_has_a_field_for_everything_in_its_model(sections, model, switches):
    def inputs(name):
        inner = model.about(name).model
        return [one for part in inner.model_fields for one in inputs(f"{name}.{part}")] if inner else [name]

    expected = [one for name in model.model_fields.keys() - switches for one in inputs(name)]
    assert sorted(field.name for section in sections.values() for field in section) == sorted(expected)


def test_the_style_sheet_reveals_the_inputs_of_every_kind_of_schedule_and_target():
    css = render.assets()["base.css"].body.decode()
    for kind in {kind for section in forms.JOB.values() for field in section for kind in field.when}:
        assert f"[value={kind}]:checked) [data-when~={kind}]" in css


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.sampled_from(
        [
            {"manual": True},
            {"every": 90},
            {"rrule": "DTSTART:20300107 RRULE:FREQ=WEEKLY", "holidays": "DE-BY", "on_excluded": "next"},
            {"at": "2090-01-01 09:00", "timezone": "Asia/Tokyo"},
            {"solar": {"event": "dusk", "latitude": 0, "longitude": -1e-7}},
        ]
    ),
    st.dictionaries(st.text(), JSON, max_size=3),
    JSON,
)
def test_a_job_typed_as_the_form_shows_it_is_the_same_job(schedule, kwargs, body):
    job = Job(id="j", **schedule, kwargs=kwargs, webhook={"url": "http://127.0.0.1/", "body": body})
    model, problems = forms.from_texts(forms.JOB, forms.to_texts(forms.JOB, job.to_dict()), {})
    assert (Job.parse(model), problems) == (job, [])


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ({"every": "1 month"}, "Interval '1 month' is not a valid duration"),
        ({"every": " "}, "Interval is required"),
        ({"timezone": "Europe/Berln"}, "Europe/Berlin"),
        ({"kwargs": "{'a': 1}", "retries": "many"}, "Retries must be a whole number"),
        (
            {"kwargs": "{'a': 1}"},
            "is not JSON: Expecting property name enclosed in double quotes at line 1, column 2",
        ),
        ({"kwargs": f'{{"a": {2**64}}}'}, "does not fit in 64 bits"),
        ({"group": "nope"}, "Group there is no group 'nope'"),
        ({"target": "none"}, "not saved. a job needs a target"),
        ({"command": "true"}, "a command cannot be stored"),
        ({"target": "webhook"}, "Webhook URL is required"),
        ({"notify.url": "http://127.0.0.1/", "notify.headers": "no colon"}, "as Name: value"),
    ],
)
async def test_a_mistake_is_shown_beside_its_field_and_nothing_is_stored(admin, client, typed, message):
    status, text = await admin.post("job-form", NEW | typed)
    assert status == 422
    assert message in text
    assert await client.get("j") is None


async def test_the_form_stores_what_to_expect_to_keep_and_to_gather(admin, client):
    fields = {"expect_success": "2h", "keep_output": "always"}
    await admin.post("job-form", NEW | fields | {"notify.url": "http://127.0.0.1:9/", "notify.digest": "1m"})
    stored = (await client.get("j")).job.to_dict()
    assert stored.items() >= fields.items() and stored["notify"]["digest"] == "1m"


async def test_a_form_overwrites_nothing_that_its_author_has_not_seen(admin, client):
    await admin.post("job-form", NEW)
    assert "exists already" in (await admin.post("job-form", NEW | {"every": "2h"}))[1]
    version = (await client.get("j")).version
    await client.edit("j", {"every": "3h"})
    assert "has changed since" in (await admin.post("job-form", NEW | {"version": version}, id="j"))[1]
    assert (await client.get("j")).job.to_dict()["every"] == "3h"


async def test_a_groups_secrets_stay_hidden_and_do_not_follow_its_url_elsewhere(admin, client):
    group = Group(
        name="g",
        webhook={"url": "http://127.0.0.1:1/hunter2hunter2hunter2?key=hunter2", "headers": {"A": "hunter2"}},
    )
    await client.put_group(group)
    await client.put(Job(id="j", manual=True, group="g"))
    for page in ("group?name=g", "group-form?name=g", "job?id=j"):
        markup = await (await admin.http.get(f"{admin.base}/{page}")).text()
        assert "key=***" in markup
        assert "hunter2" not in markup
    texts = as_shown(forms.GROUP, group, (await client.get_group("g")).version)

    status, text = await admin.post(
        "group-form", texts | {"webhook.url": "http://127.0.0.1:2/a?key=***"}, name="g"
    )
    assert status == 422
    assert "origin has changed" in text

    await admin.post("group-form", texts | {"webhook.headers": "A: ***\r\n\r\nB: new\r\n"}, name="g")
    webhook = (await client.get_group("g")).group.webhook
    assert (webhook.url, webhook.headers) == (group.webhook.url, {"A": "hunter2", "B": "new"})


async def test_editing_a_disabled_host_leaves_it_disabled(admin, client):
    await client.put_host(Host(name="h", enabled=False))
    stored = await client.get_host("h")
    await admin.post(
        "host-form", as_shown(forms.HOST, stored.host, stored.version) | {"address": "b"}, name="h"
    )
    assert (await client.get_host("h")).host == Host(name="h", address="b", enabled=False)


async def test_one_unknown_host_stops_the_jobs_of_all(admin, client):
    for name in ("db1", "db2"):
        await client.put_host(Host(name=name))
    _, text = await admin.post("job-form?for=hosts", NEW | {"hosts": "db1\r\nweb"})
    assert "there is no host 'web'" in text
    assert (await client.stats()).jobs == 0

    _, text = await admin.post("job-form?for=hosts", NEW | {"all_hosts": "on"})
    assert "2 jobs created." in text
    assert [stored.id async for stored in client.jobs()] == ["j-db1", "j-db2"]


async def test_a_pasted_rule_is_previewed_and_stored_with_its_zone(admin, client):
    rule = "DTSTART;TZID=Europe/Berlin:20900102T090000\r\nRRULE:FREQ=WEEKLY;\r\n INTERVAL=2\r\n"
    texts = NEW | {"id": "j", "schedule": "rrule", "rrule": rule, "holidays": "de-by", "on_excluded": "next"}
    _, text = await admin.post("job-form", texts | {"preview": "1"})
    assert "every 2 weeks, on Monday, starting 2090-01-02, moved from DE-BY holidays" in text
    await admin.post("job-form", texts)
    job = (await client.get("j")).job
    assert (job.timezone, job.holidays, job.on_excluded) == ("Europe/Berlin", "DE-BY", "next")


async def opened(admin, page):
    """The fields that a browser would send back for a form, if it has only plain inputs filled in."""
    return fields_in(await (await admin.http.get(f"{admin.base}/{page}")).text())


def fields_in(markup):
    inputs = re.findall(r'<input [^>]*?name="([^"]*)"[^>]*? value="([^"]*)"([^>]*)>', markup)
    return {
        name: html.unescape(value)
        for name, value, rest in inputs
        if name not in ("schedule", "target") or "checked" in rest
    }


async def refused(admin, page, fields):
    response = await admin.http.post(f"{admin.base}/{page}", data=fields)
    assert response.status == 422
    return await response.text()


def fires_in(text):
    return re.findall(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d \w+?(?=in )", text.partition("Next fires")[2])


async def test_a_form_that_is_sent_twice_makes_one_job_and_says_so_twice(admin, client):
    typed = {"id": "", "schedule": "delay", "delay": "1h", "handler": "h"}
    fields = await opened(admin, "job-form") | typed
    for _ in range(2):
        assert "Created the job." in (await admin.post("job-form", fields))[1]
    assert (await client.stats()).jobs == 1


async def test_after_a_conflict_the_form_has_both_peoples_changes_and_can_be_saved(admin, client):
    await client.put(Job(id="j", every="1h", handler="h", timeout="1m"))
    fields = await opened(admin, "job-form?id=j") | {"every": "2h"}
    await client.edit("j", {"every": "3h", "timeout": "9m"})
    markup = await refused(admin, "job-form?id=j", fields)
    assert "was meanwhile set to 3h" in markup
    await admin.post("job-form?id=j", fields_in(markup))
    assert (await client.get("j")).job == Job(id="j", every="2h", handler="h", timeout="9m")


async def test_a_form_outlives_its_record(admin, client):
    await client.put(Job(id="j", every="1h", handler="h"))
    fields = await opened(admin, "job-form?id=j") | {"every": "2h"}
    await client.delete("j")
    markup = await refused(admin, "job-form?id=j", fields)
    assert "It was removed" in markup
    await admin.post("job-form?id=j", fields_in(markup))
    assert (await client.get("j")).job == Job(id="j", every="2h", handler="h")


@pytest.mark.parametrize("zone", ["UTC", "Asia/Tokyo"])
async def test_correcting_a_one_offs_zone_keeps_its_time_of_day(admin, client, zone):
    await client.put(Job(id="j", at="2090-01-31 09:00", timezone=zone, handler="h"))
    fields = await opened(admin, "job-form?id=j")
    assert "Nothing was changed." in (await admin.post("job-form?id=j", fields))[1]
    await admin.post("job-form?id=j", fields | {"timezone": "Europe/Berlin"})
    assert (await client.get("j")).next_fire.isoformat() == "2090-01-31T08:00:00+00:00"


@pytest.mark.parametrize(
    ("page", "typed"),
    [
        ("job-form?id=j", {"end": "2090-01-01T00:00Z"}),
        ("job-form?id=j", {"every": "2h"}),
        ("job-form?id=j", {"jitter": "30m"}),
        ("job-form", {"cron": "0 9 * * *", "jitter": "30m"}),
        (
            "job-form",
            {"schedule": "rrule", "rrule": "DTSTART:20200131T090000Z\r\nRRULE:FREQ=MONTHLY;BYDAY=-1FR"},
        ),
        ("job-form", {"cron": "0 9 25 12 *", "holidays": "DE", "on_excluded": "next"}),
    ],
)
async def test_the_preview_shows_the_fires_that_saving_gives(admin, client, clock, page, typed):
    await client.put(Job(id="j", every="1h", handler="h"))
    clock.advance("20m")
    fields = await opened(admin, page) | typed | {"handler": "h"}
    previewed = fires_in((await admin.post(page, fields | {"preview": "1"}))[1])
    status, saved = await admin.post(page, fields)
    assert (status, len(previewed)) == (200, 5)
    assert previewed == fires_in(saved)


async def test_the_preview_counts_the_runs_that_a_job_has_had(admin, client, start_node):
    await start_node(nothing)
    await client.put(Job(id="j", every="100ms", max_runs=2, handler="nothing"))

    async def has_finished():
        return (await client.get("j")).state == "finished"

    await eventually(has_finished)
    fields = await opened(admin, "job-form?id=j") | {"preview": "1", "every": "1h"}
    for most, left in (("1", 0), ("3", 1)):
        assert len(fires_in((await admin.post("job-form?id=j", fields | {"max_runs": most}))[1])) == left


async def test_a_group_with_webhook_chosen_needs_a_url(admin):
    status, text = await admin.post("group-form", {"name": "g", "target": "webhook"})
    assert (status, "Webhook URL is required" in text) == (422, True)


async def test_an_edit_of_a_declared_host_says_that_it_will_not_last(admin, start_node, tmp_path):
    (file := tmp_path / "jobs.toml").write_text('[hosts.db]\naddress = "127.0.0.1"\n')
    await start_node(file)
    assert "A node declares this host" in await admin.get("host-form", name="db")
    fields = await opened(admin, "host-form?name=db") | {"address": "127.0.0.2"}
    assert "only until a node that declares it" in (await admin.post("host-form?name=db", fields))[1]


async def test_jobs_for_many_hosts_need_an_id_and_replace_others_only_when_told_to(
    admin, client, monkeypatch
):
    monkeypatch.setattr(forms, "_HOSTS_TO_TICK", 1)
    for name in ("db1", "db2"):
        await client.put_host(Host(name=name))
    await client.put(Job(id="j-db2", every="5m", handler="other"))
    page, fields = "job-form?for=hosts", NEW | {"all_hosts": "on"}
    assert "the first 1 of 2 hosts" in await admin.get(page)
    assert "Id is required" in (await admin.post(page, fields | {"id": ""}))[1]
    assert "'j-db2' exists already" in (await admin.post(page, fields))[1]
    assert (await client.stats()).jobs == 1
    assert "1 job created, 1 job changed." in (await admin.post(page, fields | {"replace": "on"}))[1]
