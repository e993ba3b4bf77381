"""docs/fastapi.md and docs/django.md, followed as they are written, with a browser on each real server."""

import json
from urllib.parse import quote

import aiohttp
import pytest
from playwright.async_api import expect
from yarl import URL

from keyspace_cron import Client
from tests.support.pages import Page, Terminal
from tests.support.servers import free_port
from tests.support.waiting import eventually

ACCOUNTS = """
from types import SimpleNamespace

async def user_of_session(session):
    return SimpleNamespace(email="ann@shop", is_admin=True) if session == "s3cret" else None
"""
SETTINGS = """
TIME_ZONE = "Asia/Tokyo"
INSTALLED_APPS += ["orders"]
MIDDLEWARE += ["django.contrib.auth.middleware.LoginRequiredMiddleware"]
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
"""
PREPARE = """
import io, json, os
from django.contrib.auth.models import User
from django.core.management import call_command
from django.test import Client, override_settings
from keyspace_cron.django import cron
from orders.reminders import remind_later

call_command("migrate", verbosity=0)
sessions = {}
for name, is_staff, is_superuser in [("ann", True, True), ("bob", True, False), ("eve", False, True)]:
    user = User.objects.create_user(name, password="pw", is_staff=is_staff, is_superuser=is_superuser)
    (browser := Client()).force_login(user)
    sessions[name] = browser.cookies["sessionid"].value

remind_later(42)
with override_settings(KEYSPACE_CRON={"URL": cron.url, "NAMESPACE": "other"}):
    assert cron.get("remind:42") is None
out = io.StringIO()
call_command("cron", "add", "x", "--cron", "0 9 * * *", "--handler", "remind", "--json", stdout=out)
assert json.loads(out.getvalue())["timezone"] == "Asia/Tokyo"
assert cron.delete("x") and "KEYSPACE_CRON_REDIS" not in os.environ
print(json.dumps(sessions))
"""


@pytest.fixture
async def shop(redis_server):
    async with Client(redis_server.url, namespace="shop") as shop:
        yield shop


@pytest.fixture
async def terminal(tmp_path, redis_server):
    async with Terminal(tmp_path) as terminal:
        yield terminal


async def pause_in_browser(tab, shop, id):
    """Returns whom the audit names."""
    await tab.get_by_role("button", name=f"Pause: {id}").click()
    await expect(tab.get_by_text(f"Paused job {id}.")).to_be_visible()
    await shop.resume(id)
    return [entry.actor async for entry in shop.audit(id) if entry.action == "pause"]


async def test_the_fastapi_page(terminal, redis_server, shop, browser):
    page = Page("docs/fastapi.md", {"8000": str(port := free_port())})
    page.save_files(terminal.folder)
    (terminal.folder / "accounts.py").write_text(ACCOUNTS)
    await terminal.run(f"export REDIS_URL={redis_server.url}")
    assert "1 passed" in await terminal.run("pytest")
    server = await terminal.start(page.block("uvicorn"), ready="Uvicorn running")

    tab, url = await browser.new_page(), f"http://127.0.0.1:{port}/cron"
    assert (await tab.goto(url)).status == 401
    await expect(tab.get_by_role("heading", name="No access")).to_be_visible()
    await tab.context.add_cookies([{"name": "session", "value": "s3cret", "url": url}])
    await tab.goto(url)
    assert await pause_in_browser(tab, shop, "digest") == ["ann@shop"]
    await server.stop()
    assert all(line.startswith("INFO:") for line in server.log.splitlines()), server.log
    assert not page.unused


async def test_the_django_page(terminal, redis_server, shop, browser):
    page, folder = Page("docs/django.md", {"redis://localhost:6379/0": redis_server.url}), terminal.folder
    await terminal.run(
        "django-admin startproject shop .; export REDIS_URL=redis://127.0.0.1:0/another-program"
    )
    page.save_files(folder)
    for name, more in [("settings.py", SETTINGS), ("urls.py", "")]:
        with (folder / "shop" / name).open("a") as file:
            file.write(page.block(f"# {name}") + more)
    (folder / "prepare.py").write_text(PREPARE)
    sessions = json.loads(await terminal.run("python manage.py shell -v 0 -c 'import prepare'"))

    await terminal.run("python manage.py test orders.tests")

    node = await terminal.start(page.block("cron run"), ready="ready, with")
    assert "remind:42" in await terminal.run(page.block("cron list"))
    assert (await shop.get("clear_sessions")).job.timezone == "Asia/Tokyo"
    await shop.trigger("clear_sessions")
    await eventually(lambda: "succeeded clear_sessions" in node.log)
    assert await node.stop() == 0
    assert not page.unused

    servers = {
        "python manage.py runserver --noreload 127.0.0.1:{}": "Quit the server",
        "uvicorn shop.asgi:application --port {}": "Uvicorn running",
    }
    for pauses, (command, ready) in enumerate(servers.items(), 1):
        server = await terminal.start(command.format(port := free_port()), ready=ready)
        tab, base = await browser.new_page(), f"http://127.0.0.1:{port}/cron"
        await tab.goto(base)
        await tab.get_by_label("Username").fill("ann")
        await tab.get_by_label("Password").fill("pw")
        await tab.get_by_role("button", name="Log in").click()
        assert await pause_in_browser(tab, shop, "clear_sessions") == ["ann"] * pauses
        await tab.close()
        async with aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()) as http:
            await check_api(http, base, sessions, shop)
        assert "Traceback" not in server.log
        await server.stop()


async def check_api(http, base, sessions, shop):
    async def send(user, method, path, csrf="", **options):
        headers = {"Cookie": f"sessionid={sessions.get(user)}", "X-CSRF-Token": csrf}
        url = URL(f"{base}/{path}", encoded=True)
        async with http.request(method, url, headers=headers, **options) as reply:
            return reply.status, await reply.text(), reply.headers.get("X-CSRF-Token")

    for path in ("", "jobs", "job?id=clear_sessions", "api/v1/jobs", "metrics"):
        for stranger in ("eve", None):
            status, text, _ = await send(stranger, "GET", path)
            assert status == 401 and "clear_sessions" not in text
        assert (await send("bob", "GET", path))[0] == 200
    assert (await send(None, "POST", "callbacks/wrong/0"))[0] == 404

    ann, bob = [(await send(user, "GET", "api/v1/stats"))[2] for user in ("ann", "bob")]
    for user, csrf in [("ann", ""), ("bob", bob)]:
        assert (await send(user, "DELETE", "api/v1/jobs/remind:42", csrf))[0] == 403
    for id in ("eu/db 1", "50%", "a%2Fb", "é"):
        path = f"api/v1/jobs/{quote(id, safe='')}"
        assert (await send("ann", "PUT", path, ann, json={"every": "1h", "handler": "remind"}))[0] == 201
        assert json.loads((await send("ann", "POST", f"{path}/pause", ann))[1])["id"] == id
        assert await shop.delete(id)
    # Django's own limit of 2.5 MB does not apply.
    assert (await send("ann", "POST", "api/v1/jobs", ann, data="[]" + " " * 3_000_000))[0] == 200
