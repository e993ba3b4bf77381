"""What is declared in the models and the tables of kinds reaches the forms with no edit to the dashboard."""

import pytest
from playwright.async_api import expect

from keyspace_cron import Group, Host, Job
from keyspace_cron.model.base import Model, option
from keyspace_cron.model.fields import NAME, nested
from keyspace_cron.model.targets import TARGETS
from keyspace_cron.timing.kinds import KINDS, ScheduleKind
from keyspace_cron.web.dashboard import forms, render


class Voice(Model):
    pitch: str | None = option(NAME, "How high.")


class Echo(Model):
    word: str = option(NAME, "What to say.", ...)
    voice: Voice | None = option(nested(Voice), "How to say it.")


@pytest.mark.parametrize(
    ("base", "key", "given"),
    [(Job, "id", {"every": "1h", "handler": "h"}), (Group, "name", {}), (Host, "name", {})],
)
def test_a_new_field_is_on_its_form_and_survives_an_edit(base, key, given):
    class Extended(base):
        owner: str | None = option(NAME, "Who to ask.")
        greeting: Echo | None = option(nested(Echo), "What to say first.")

    sections = forms.sections_of(Extended, key)
    old = Extended(**{key: "a"}, **given, owner="ops", greeting={"word": "hi", "voice": {"pitch": "low"}})
    texts = forms.to_texts(sections, old.to_dict())
    assert (texts["owner"], texts["greeting.voice.pitch"]) == ("ops", "low")
    model, problems = forms.from_texts(sections, texts | {"description": "Edited"}, old.to_dict())
    assert (Extended.parse(model), problems) == (old.replace(description="Edited"), [])


@pytest.fixture
def new_kinds(monkeypatch):
    class Extended(Job):
        tide: str | None = option(NAME, "At high tide in this port.")
        echo: Echo | None = option(nested(Echo), "What to say.")

    monkeypatch.setitem(KINDS, "tide", ScheduleKind(field="tide", describe=lambda job: "At high tide"))
    monkeypatch.setitem(TARGETS, "echo", TARGETS["webhook"])
    monkeypatch.setattr(forms, "JOB", forms.sections_of(Extended, "id", without=("manual",)))
    render.assets.cache_clear()
    yield
    render.assets.cache_clear()


@pytest.mark.parametrize("has_script", [True, False])
async def test_the_inputs_of_a_new_kind_show_only_while_it_is_chosen(new_kinds, browser, site, has_script):
    page = await browser.new_page(base_url=site, java_script_enabled=has_script)
    await page.goto("/login?token=admin-token")
    await page.goto("/job-form")
    tide, word = page.locator("#f-tide"), page.get_by_label("Echo word")
    echo_fold, webhook_fold = page.get_by_text("More echo options"), page.get_by_text("Method, headers, body")
    for part in (tide, word, echo_fold, webhook_fold):
        await expect(part).to_have_count(1)
        await expect(part).to_be_hidden()

    await page.get_by_role("radio", name="Tide").check()
    await expect(tide).to_be_visible()
    await expect(page.get_by_label("Cron expression")).to_be_hidden()

    await page.get_by_role("radio", name="Echo").check()
    await expect(word).to_be_visible()
    await echo_fold.click()
    await expect(page.get_by_label("Voice pitch")).to_be_visible()
    await expect(webhook_fold).to_be_hidden()

    await page.get_by_role("radio", name="Webhook").check()
    await expect(webhook_fold).to_be_visible()
    await expect(echo_fold).to_be_hidden()


async def test_a_jobs_page_shows_its_schedule_as_written_if_that_is_an_expression(admin, client):
    await client.put(Job(id="a", cron="7 9 * * *", handler="h"))
    await client.put(Job(id="b", every="77m", handler="h"))
    assert "7 9 * * *" in await admin.get("job", id="a")
    assert "1h17m" not in await admin.get("job", id="b")
