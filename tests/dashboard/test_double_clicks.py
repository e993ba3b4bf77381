"""Crawls the dashboard, and double-clicks each kind of button on each kind of page over a slow link."""

import asyncio
import html
import re
from contextlib import asynccontextmanager
from secrets import token_hex
from typing import NamedTuple

import pytest
from playwright.async_api import expect
from yarl import URL

from keyspace_cron import Client, Job, Scheduler
from keyspace_cron.web.app import create_app, serve
from keyspace_cron.web.dashboard import actions
from tests.dashboard.test_actions import fail, refuse
from tests.support.proxy import FaultProxy
from tests.support.waiting import eventually

# What a verb leaves in the audit, where that is another word.
AUDITED = {
    "skip": "skip_next",
    "remove": "delete",
    "disable": "pause",
    "enable": "resume",
    "retry_failed": "retry",
    **dict.fromkeys(["cancel", "cancel_notice", "cancel_backfill"], "cancel_run"),
}
TABS = 8
TICKED = {"resume": "paused-1", "retry": "failed-1"}
TYPED = {"id": "new", "name": "new", "cron": "0 3 * * *", "handler": "absent", "until": "2h"}
BUTTONS = "form[method=post] button:not([type=button], [name=preview]), button[form]"
DESCRIBE = f"""(markup) => [...new DOMParser().parseFromString(markup, "text/html")
    .querySelectorAll("main :is({BUTTONS})")]
    .map((one) => [one.getAttribute("formaction") ?? one.form.getAttribute("action"), one.textContent])"""


class World(NamedTuple):
    client: Client
    url: str
    run_ids: list[str]


@asynccontextmanager
async def world(redis_url, receiver):
    """A namespace with something for every button, and two of each so that there is a row to slide up."""
    namespace = f"test-{token_hex(4)}"
    async with (
        Client(redis_url, namespace=namespace) as client,
        Scheduler(redis_url, namespace=namespace, sources=[fail], name="node-1", drain=0),
        Scheduler(redis_url, namespace=namespace, name="node-2", drain=0),
        serve(create_app(client, token="admin-token"), "127.0.0.1", 0) as url,
    ):
        for n in "12":
            await client.put_group({"name": f"group-{n}"})
            await client.put_host({"name": f"host-{n}", "address": "127.0.0.1"})
            for id in (f"job-{n}", f"paused-{n}"):
                await client.put(Job(id=id, cron="0 3 29 2 *", handler="absent", overlap="allow"))
            await client.trigger(f"job-{n}")
            await client.pause(f"paused-{n}")
            failing = Job(id=f"failed-{n}", delay=0, handler="fail", retries=0, group="group-1")
            await client.put(failing.replace(notify={"url": receiver.url}))
        await client.backfill("paused-2", start="2020-01-01", end="2024-12-31")
        await client.pause_group("group-2")
        await client.disable_host("host-2")

        async def notices():
            found = [run for run in await client.active_runs() if run.cause == "notice" and run.retry_at]
            return len(found) == 2

        await eventually(notices)
        await client.pause_node("node-1")
        ids = [(await client.runs(id))[-1].id for id in ("job-1", "job-2", "failed-1", "failed-2")]
        yield World(client, url, ids)


async def crawl(tab, place):
    """For each kind of page and button: the first such page, with the button's action and label."""
    # A recurring job comes first, because the audit leaves out the edits and removals of one-offs.
    queue, found = ["job?id=job-1", "./", "backfill?id=job-1&start=2020-01-01&end=2020-12-31"], {}
    await tab.request.get(f"{place.url}/login?token=admin-token")
    for page in queue:
        markup = await (await tab.request.get(f"{place.url}/{page}")).text()
        links = map(html.unescape, re.findall(r'<a [^>]*href="([a-z-]+(?:\?[^"]*)?)"', markup))
        queue += [link for link in dict.fromkeys(links) if link not in queue and "cursor=" not in link]
        for action, label in await tab.evaluate(DESCRIBE, markup):
            query = URL(action).query
            kind = (
                URL(page).path,
                label,
                query.get("kind"),
                query.get("for"),
                "name" in query or "id" in query,
            )
            found.setdefault(kind, (page, action, label))
    return list(found.values())


async def double_click(tab, client, page, action, label):
    """Returns the verb of the button, after checking that the audit has just its change."""
    query = URL(action).query
    verb, name = query.get("do"), query.get("name") or query.get("id")
    before = len([entry async for entry in client.audit()])
    await tab.goto(page)
    start = re.sub(r"&(run|fire|pause)=.*", "", action)
    button = tab.locator(f'[formaction^="{start}"], [action^="{start}"] button').filter(has_text=label).first
    form = button.locator("xpath=ancestor::form")
    if await form.count() and await form.get_attribute("popover") is not None:
        await tab.locator(f'[popovertarget="{await form.get_attribute("id")}"]').first.click()
    if not verb:
        await form.locator("[name=description]").fill("changed")
        verb = "edit" if name else "create"
    for field in TYPED if verb in ("create", "pause") else ():
        if await (box := form.locator(f"input[name={field}]:visible")).count():
            await box.fill(TYPED[field])
    if "for=hosts" in action:
        await tab.get_by_label("host-1").check()
        name = "new-host-1"
    elif query.get("kind") == "job" and not name:
        await tab.get_by_label(f"Select {(name := TICKED.get(verb, 'job-1'))}").check()

    await button.dblclick(delay=30)
    if verb in ("remove", "retry_failed"):
        await expect(tab.locator("#question")).to_be_visible()
        for box in await tab.get_by_role("checkbox").all():
            await box.check()
        await tab.locator("#question button").dblclick(delay=30)
    await expect(tab.locator("#notice :is(.good, .warn)")).to_be_visible()
    await expect(tab.locator(".acting")).to_have_count(0)

    entries = [entry async for entry in client.audit()][:-before]
    changes = [(entry.action, entry.subjects) for entry in entries]
    expected = [(AUDITED.get(verb, verb), [name or "new"])]
    if verb == "retry_failed":
        expected = [("retry", ["failed-1", "failed-2"])]
    assert changes == expected, (page, label)
    return verb


@pytest.mark.timeout(300)
async def test_a_double_click_does_one_thing_to_the_record_that_was_meant(browser, redis_server, receiver):
    receiver.respond = refuse
    context, verbs = await browser.new_context(), set()
    async with world(redis_server.url, receiver) as first, await context.new_page() as tab:
        buttons = await crawl(tab, first)

    async def try_some():
        """A new tab costs more than a button does, and a new address would miss the browser's cache."""
        async with await context.new_page() as tab:
            with FaultProxy(None, delay_s=0.125) as link:
                while buttons:
                    page, action, label = buttons.pop()
                    async with world(redis_server.url, receiver) as place:
                        for theirs, ours in zip(first.run_ids, place.run_ids, strict=True):
                            page = page.replace(theirs, ours)
                        link.target_port = URL(place.url).port
                        link.cut()
                        await tab.request.get(f"{place.url}/login?token=admin-token")
                        url = f"http://127.0.0.1:{link.port}/{page}"
                        verbs.add(await double_click(tab, place.client, url, action, label))
                        # A page left open would be refused by the next server, and would then reload itself.
                        await tab.goto("about:blank")

    async with asyncio.TaskGroup() as group:
        for _ in range(TABS):
            group.create_task(try_some())
    assert verbs == {*actions._ACTIONS, "create", "edit"}
