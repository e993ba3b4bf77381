"""`asgi_app` inside FastAPI under uvicorn, for one namespace and for several."""

import asyncio
import gzip
import json
import socket
import zlib
from urllib.parse import quote

import pytest
import uvicorn
from fastapi import FastAPI
from hypothesis import given, settings
from hypothesis import strategies as st
from multidict import CIMultiDict
from playwright.async_api import expect
from yarl import URL

from keyspace_cron import BlockingClient, Client, InvalidInput, current_run, handler
from keyspace_cron.web import Viewer, asgi_app
from keyspace_cron.web.received import received
from tests.support.servers import RedisServer
from tests.support.waiting import eventually, eventually_sync

JOB = {"every": "1h", "handler": "h"}
ANN, BOB = {"Cookie": "user=ann"}, {"Cookie": "user=bob"}
BY_HEADER = {"X-User": "ann"}


def who(request):
    """Ann may do everything, Bob may read all but billing, and Eve makes it fail for billing."""
    name = request.cookies.get("user") or request.headers.get("x-user")
    if request.namespace == "billing" and name != "ann":
        return {"eve": "not a viewer"}.get(name)
    return Viewer(name, can_write=name == "ann") if name else None


@pytest.fixture
def mount(stack):
    async def mount(clients, *, root_path="", **options):
        service = FastAPI()
        service.mount("/cron", asgi_app(clients, **options or {"authorize": who}))
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # as on a socket of uvicorn's own
        server = uvicorn.Server(uvicorn.Config(service, log_config=None, root_path=root_path, ws="none"))
        serving = asyncio.create_task(server.serve([listener]))
        stack.push_async_callback(asyncio.wait_for, serving, 20)
        stack.callback(setattr, server, "should_exit", True)
        return f"http://127.0.0.1:{listener.getsockname()[1]}/cron"

    return mount


@pytest.fixture
async def send(visit):
    http = (await visit()).http

    async def send(method, url, headers=BY_HEADER, **options):
        response = await http.request(method, URL(url, encoded=True), headers=headers, **options)
        await response.read()
        return response

    return send


@pytest.fixture
async def billing(redis_server):
    async with Client(redis_server.url, namespace="billing") as billing:
        await billing.put({"id": "invoice", **JOB})
        yield billing


@pytest.mark.parametrize(
    ("times", "options", "cause"),
    [
        (1, {}, "say who may"),
        (1, {"authorize": who, "token": "t"}, "keep one"),
        (1, {"authorize": True}, "must be a function"),
        (0, {"token": "t"}, "give a Client"),
        (2, {"token": "t"}, "given twice"),
    ],
)
def test_a_mount_that_cannot_work_is_refused(client, times, options, cause):
    with pytest.raises(InvalidInput, match=cause):
        asgi_app([client] * times, **options)


@pytest.mark.parametrize("root_path", ["", "/behind/a%20proxy"])
async def test_odd_ids_and_links_survive_a_prefix(mount, send, client, redis_server, root_path):
    base = await mount(BlockingClient(redis_server.url, namespace=client.namespace), root_path=root_path)
    for id in ("a/runs", "50%", "a%2Fb", "é ?#+"):
        url = f"{base}/api/v1/jobs/{quote(id, safe='')}"
        assert (await send("PUT", url, json=JOB)).status == 201
        assert (await (await send("POST", f"{url}/pause")).json())["id"] == id
        assert (await client.get(id)).pause.by == "ann"
    assert (await send("GET", f"{base}/api/v1/jobs/a/runs")).status == 404
    whole, head = (
        await send("GET", f"{base}/static/base.css", {}),
        await send("HEAD", f"{base}/static/base.css", {}),
    )
    assert head.content_length == len(await whole.text()) > 0


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.text("a/%2Fé ?", min_size=1), min_size=1), st.sampled_from(["", "/cron", "/a%2Fb/c"]))
def test_segments_are_recovered_whatever_prefix_the_raw_path_has(segments, prefix):
    raw = prefix + "".join(f"/{quote(segment, safe='')}" for segment in segments)
    rest = {"query": b"", "headers": CIMultiDict(), "body": None, "scheme": "http", "context": None}
    request = received("GET", mount="/é %", path="/" + "/".join(segments), raw_path=raw.encode(), **rest)
    assert not request.lost_slashes
    assert request.path.split("/")[1:] == [one.replace("%", "%25").replace("/", "%2F") for one in segments]


async def test_bodies_are_inflated_within_the_limit(mount, send, client):
    url, job = await mount(client) + "/api/v1/jobs/a", json.dumps(JOB).encode()
    for encoding, body, status in [
        ("gzip", gzip.compress(job + b" " * 200_000), 201),
        ("Deflate", zlib.compress(job), 200),
        ("gzip", gzip.compress(job)[:-4], 400),
        ("gzip", gzip.compress(job) + b"more", 400),
        ("gzip", job, 400),
        ("br", job, 415),
        ("gzip", gzip.compress(b" " * (17 << 20), 1), 413),
    ]:
        assert (
            await send("PUT", url, BY_HEADER | {"Content-Encoding": encoding}, data=body)
        ).status == status


async def test_a_change_that_a_browser_could_forge_needs_its_users_csrf_value(mount, send, client):
    base, twin = await mount(client), await mount(client)
    await client.put({"id": "a", **JOB})
    pause, form = f"{base}/api/v1/jobs/a/pause", f"{base}/act?kind=job&do=pause&name=a"
    ann, bob = [
        (await send("GET", f"{twin}/api/v1/stats", one)).headers["X-CSRF-Token"] for one in (ANN, BOB)
    ]
    for headers in (
        ANN,
        ANN | {"X-CSRF-Token": bob},
        ANN | {"Authorization": "Bearer anything"},
        BY_HEADER | {"Origin": "null"},
        BOB | {"X-CSRF-Token": bob},
    ):
        assert (await send("POST", pause, headers)).status == 403
    for csrf in ("", bob):
        assert (await send("POST", form, ANN, data={"csrf": csrf})).status == 403
    assert (await send("POST", pause, {"X-CSRF-Token": ann})).status == 401
    assert (await client.get("a")).pause is None
    assert (await send("POST", pause, ANN | {"X-CSRF-Token": ann})).status == 200


async def test_a_viewer_of_one_namespace_learns_nothing_of_another(mount, send, client, billing, start_node):
    tokens = []

    @handler
    def work():
        tokens.append(current_run().callback_token)

    await start_node(work)
    await client.put({"id": "own", "delay": 0, "handler": "work", "completion": "callback"})
    await eventually(lambda: tokens)
    base, report = await mount([client, billing]), f"/callbacks/{tokens[0]}/0"

    async def answer(method, name, path, headers):
        reply = await send(method, f"{base}/ns/{name}{path}", headers, allow_redirects=False)
        kept = {key: value for key, value in reply.headers.items() if key.lower() != "date"}
        return f"{reply.status} {kept} {await reply.text()}".replace(f"./{name}/", "")

    pages = ["", "/", "/job?id=invoice", "/act", "/login", "/logout", "/no/page", "/static/base.css"]
    others = ["/api/v1/jobs", "/api/no", "/metrics", "/openapi.json", "/readyz", "/callbacks/x", report]
    for headers in (BOB | {"Accept": "text/html"}, {"X-User": "eve"}, {}):
        for method in ("GET", "POST"):
            for path in pages + others:
                hidden = await answer(method, "billing", path, headers)
                assert hidden == await answer(method, "nothing", path, headers)
                assert "billing" not in hidden

    for path in ("/", f"/ns/{client.namespace}/"):
        page = await (await send("GET", base + path, BOB)).text()
        assert client.namespace in page and "billing" not in page
    assert "billing" in await (await send("GET", f"{base}/", ANN)).text()
    assert (await send("GET", f"{base}/", {})).status == 401
    assert (await send("POST", f"{base}/ns/{client.namespace}{report}", BOB)).status == 200


async def test_a_redis_that_is_away_takes_only_its_own_namespace(mount, send, client):
    with RedisServer() as server:
        gone = Client(server.url, namespace="gone")
    base = await mount([gone, client])
    front = await (await send("GET", f"{base}/")).text()
    assert "It cannot be read" in front and "No jobs yet" in front
    paths = [
        "readyz",
        "ns/gone/readyz",
        f"ns/{client.namespace}/",
        "ns/gone/metrics",
        "ns/gone/",
        "api/v1/jobs",
    ]
    assert [(await send("GET", f"{base}/{path}")).status for path in paths] == [200, 200, 200, 200, 503, 404]

    # Work must send its report again, but its token is unchecked, so it learns nothing of that Redis.
    report = await send("POST", f"{base}/ns/gone/callbacks/1-1.0.{'0' * 32}/0", {})
    assert (report.status, report.headers["Retry-After"]) == (503, "1")
    assert (await report.json())["detail"] == "Redis is away or refuses this server; send the report again"


async def test_one_sign_in_opens_every_namespace_and_one_sign_out_ends_it(
    mount, send, browser, client, billing
):
    base, page = await mount([client, billing], token="admin-token"), await browser.new_page()
    await page.goto(f"{base}/ns/billing/job?id=invoice")
    await page.get_by_label("Token").fill("admin-token")
    await page.get_by_role("button", name="Sign in").click()
    await expect(page.get_by_role("heading", name="invoice")).to_be_visible()
    await page.get_by_role("link", name="Namespaces").click()
    await expect(page.get_by_role("row", name="billing")).to_contain_text("No node is live")
    await page.get_by_role("link", name=client.namespace).click()
    await expect(page.get_by_role("heading", name="No jobs yet")).to_be_visible()

    (cookie,) = await page.context.cookies()
    copy = {"Cookie": f"{cookie['name']}={cookie['value']}"}
    paths = ["", "ns/billing/", f"ns/{client.namespace}/", "ns/nothing/"]
    assert [(await send("GET", f"{base}/{path}", copy)).status for path in paths] == [200, 200, 200, 404]
    await page.get_by_role("button", name="Sign out").click()
    await expect(page.get_by_text("Signed out.")).to_be_visible()
    assert [(await send("GET", f"{base}/{path}", copy)).status for path in paths] == [401] * 4


def test_it_serves_one_loop_after_another_and_leaves_no_connection(redis_server, namespace):
    app, sent = asgi_app(Client(redis_server.url, namespace=namespace), token="t"), []
    scope = {"type": "http", "method": "GET", "path": "/readyz", "query_string": b"", "headers": []}

    async def note(message):
        sent.append(message.get("status"))

    before = {one["id"] for one in redis_server.admin.client_list()}
    for _ in range(2):
        asyncio.run(app(scope, None, note))
    assert sent == [200, None] * 2
    eventually_sync(lambda: {one["id"] for one in redis_server.admin.client_list()} <= before)
