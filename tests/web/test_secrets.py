"""Plants a secret in each place that can hold one, and looks for it in all that a reader or a log gets."""

import json
import logging
import re
from base64 import b64encode
from itertools import product
from urllib.parse import quote

import pytest
from aiohttp import web
from fastapi.encoders import jsonable_encoder
from pydantic import TypeAdapter

from keyspace_cron import InvalidInput, Job, handler, scheduled
from keyspace_cron.declare.export import read_export
from keyspace_cron.model.views import Definitions
from keyspace_cron.present.documents import document
from keyspace_cron.web.access import Site
from keyspace_cron.web.routing import endpoints
from keyspace_cron.web.tokens import Tokens
from tests.support.servers import RedisServer
from tests.support.waiting import eventually

# Every secret has this in it, which no escaping changes. Signing keys must be base64, and so is this.
MARK = "Planted0"
IN_BASE64 = [b64encode(bytes(lead) + MARK.encode() * 2).decode()[4:14] for lead in range(3)]
ARGUMENTS = {"api_token": f"{MARK}/é+arg", "db": {"password": f"{MARK}db", "url": f"pg://u:{MARK}url@db/x"}}


def webhook(receiver, place, **more):
    return {
        "url": f"{receiver.url}/services/{MARK}{place}?sig={MARK}%2Fquery&run={{run_id}}",
        "headers": {"Authorization": f"Bearer {MARK}/{place}+header", "Cookie": f"a={MARK}cookie; b=1"},
        "secret": [f"whsec_{MARK}AAAA", f"whsec_{MARK}BBBB"],
    } | more


def leaks(text):
    return [text[max(at - 80, 0) : at + 80] for mark in (MARK, *IN_BASE64) if (at := text.find(mark)) >= 0]


def handlers(trouble):
    @handler
    async def in_task(**kwargs):
        if trouble:
            raise ValueError(f"repeats {kwargs} {json.dumps(kwargs)}")

    @scheduled(id="declared", manual=True, retries=0, kwargs={"password": MARK * 400})
    def in_thread(password):
        if trouble:
            raise ValueError(f"repeats {password}")  # It is too long to be kept whole.

    return in_task, in_thread


async def plant(client, receiver):
    notify = webhook(receiver, "notify", body={"routing_key": f"{MARK}routing"})
    await client.put_host({"name": "host", "address": f"127.0.0.1:{receiver.port}"})
    await client.put_group(
        {"name": "group", "webhook": webhook(receiver, "group"), "kwargs": ARGUMENTS, "notify": notify}
    )
    targets = {
        "kwargs": {"webhook": webhook(receiver, "job"), "kwargs": ARGUMENTS, "notify": notify},
        "json": {"webhook": webhook(receiver, "job", body=[ARGUMENTS])},
        "text": {"webhook": webhook(receiver, "job", body=f"a=1&client_secret={MARK}text")},
        "basic": {"webhook": f"http://ann:{MARK * 2}@{{host}}/", "host": "host"},
        "member": {"group": "group"},
        "task": {"handler": "in_task", "kwargs": ARGUMENTS, "notify": notify},
        "heir": {"handler": "in_task", "group": "group"},
    }
    await client.put_many({"id": id, "every": "1h", "retries": 0} | one for id, one in targets.items())
    return [*targets, "declared"]


async def all_that_a_reader_gets(api, client, names):
    """Every route of the application, by GET and POST, with each name in its path or in its query."""
    site = Site(client, Tokens("admin-token"))
    replies = {}
    for route in endpoints(site):
        route = route.replace("{run_id}", "latest")
        paths = {re.sub(r"\{\w+\}|\*", quote(name, safe=""), route) for name in names}
        if "{" not in route and "*" not in route:
            paths |= {f"{route}?id={name}&name={name}" for name in map(quote, names)}
        for method, path in product(("GET", "POST"), paths):
            path = "/" + path.removeprefix("/")
            reply = await api(method, path, token="read-token", allow_redirects=False)
            assert reply.status < 500, path
            replies[f"{method} {path}"] = f"{reply.headers} {reply.text}"
    return replies


async def test_no_secret_reaches_a_reader_or_a_log(namespace, start_node, open_api, receiver, caplog):
    caplog.set_level(logging.DEBUG)
    trouble = [True]

    async def echo(request):
        if not trouble:
            return web.Response()
        seen = [
            request.raw_path,
            *request.path.split("/"),
            *request.query.values(),
            *request.cookies.values(),
        ]
        seen += [request.headers["Authorization"].split()[1], await request.text()]
        if "webhook-signature" in request.headers:
            seen.append(f"expected the key {MARK}AAAA")
        return web.Response(status=503, text="repeats " + json.dumps(seen).replace("/", "\\/"))

    receiver.respond = echo
    with RedisServer(password=f"{MARK}/redis") as server:
        node = await start_node(*handlers(trouble), url=server.url, name="node")
        watched = []
        node.watch(watched.extend)  # This is what `keyspace-cron run` prints.
        client, api = node.client, await open_api(node.client, node)
        ids = await plant(client, receiver)
        names = [*ids, "group", "host", "node"]

        async def run_all(failing):
            async def have_ended():
                return (await client.stats()).failing == failing

            for id in ids:
                await client.trigger(id)
            await eventually(have_ended)

        async def notices_have_failed():
            return sum(bool(run.error) for run in await client.active_runs()) == 4

        async def notices_have_arrived():
            return not await client.active_runs()

        await run_all(failing=len(ids))
        await eventually(notices_have_failed)
        while_failing = await all_that_a_reader_gets(api, client, names)
        trouble.clear()
        await run_all(failing=0)
        await eventually(notices_have_arrived)
        recovered = await all_that_a_reader_gets(api, client, names)

        versions = {id: (await client.get(id)).version for id in ids if id not in ("member", "heir")}
        digests = [*versions.values(), (await client.get_group("group")).version]
        digests += [one.manifest for one in await client.nodes()]
        for query in (MARK, MARK.lower()):
            assert (await api("GET", f"jobs?q={query}", token="read-token")).json["items"] == []
        guess = await api("GET", "jobs/task", token="read-token", headers={"If-Match": versions["task"]})
        other = await api("GET", "jobs/task", token="read-token", headers={"If-Match": "wrong"})
        assert guess.status == other.status
        export = b"".join([line async for line in client.export(redact=True)]).decode()
        assert leaks((await api("GET", "jobs/kwargs")).text)  # The search does find what is there.

        server.admin.config_set("requirepass", "another")
        server.admin.client_kill_filter(_type="normal", skipme=True)
        refused = {path: await api("GET", path, token="read-token") for path in ("jobs", "/", "/metrics")}
        assert refused["jobs"].status == 503
        await node.stop()

    for id in ids:
        assert "repeats" in while_failing[f"GET /api/v1/jobs/{id}/runs"]
        assert "repeats" in while_failing[f"GET /api/v1/jobs/{id}/runs/latest"]
        assert "repeats" in while_failing[f"GET /job?id={id}&name={id}"]
    assert "a delivery to notify" in while_failing["GET /api/v1/runs"]
    assert "kcron_runs" in recovered["GET /metrics"]
    found = {f"{place} while failing": text for place, text in while_failing.items()} | recovered
    found |= {f"{path} without Redis": reply.text for path, reply in refused.items()}
    found |= {"log": caplog.text, "runs": repr(watched), "export": export}
    assert {place: leaks(text) for place, text in found.items() if leaks(text)} == {}
    assert [place for place, text in found.items() if any(digest in text for digest in digests)] == []


async def test_no_output_or_result_reaches_a_reader(start_node, open_api, receiver):
    """No job names these secrets, so no mask can find them."""

    @handler
    async def returns():
        return {"customer": MARK}

    async def answer(request):
        if request.path == "/result":
            return web.json_response([MARK])
        return web.Response(status=500, text="An error quotes only the start. " * 200 + MARK)

    receiver.respond = answer
    node = await start_node(returns)
    client, api = node.client, await open_api(node.client, node)
    jobs = {
        "output": {"webhook": f"{receiver.url}/output"},
        "result": {"webhook": f"{receiver.url}/result"},
        "returns": {"handler": "returns"},
    }
    for id, target in jobs.items():
        await client.put({"id": id, "delay": 0, "retries": 0, "keep_output": "always"} | target)

    async def have_ended():
        return {stored.state async for stored in client.jobs()} == {"finished"}

    await eventually(have_ended)
    found = await all_that_a_reader_gets(api, client, jobs)
    for id in jobs:
        run = (await api("GET", f"jobs/{id}/runs/latest")).json
        assert leaks(json.dumps([run["output"], run["result"]]))  # The main token is shown them.
        shown = await api("GET", f"jobs/{id}/runs/{run['id']}", token="read-token")
        assert shown.json == run | {"output": "", "result": None}
    assert [place for place, text in found.items() if leaks(text)] == []


async def test_a_reader_sees_the_origin_and_the_harmless_values(api, client):
    fields = {"every": "1h", "webhook": "https://a.test/hooks/x", "kwargs": {"token": "t", "days": 7}}
    await client.put(fields | {"id": "a"})
    shown = (await api("GET", "jobs/a", token="read-token")).json
    assert (shown["webhook"], shown["kwargs"]) == ({"url": "https://a.test/***"}, {"token": "***", "days": 7})
    shown = (await api("GET", "jobs/a")).json
    assert (shown["webhook"], shown["kwargs"]) == ({"url": fields["webhook"]}, fields["kwargs"])


@pytest.mark.parametrize(
    "path",
    [
        "/services/T01/B02/TOKEN",  # Slack
        "/webhookb2/TOKEN@TOKEN/IncomingWebhook/TOKEN",  # Teams
        "/TOKEN/reports-{run_id}.json",
        "/TOKEN",
    ],
)
async def test_a_token_in_a_path_is_masked_for_writers_too_and_survives_their_edits(api, client, path):
    url = "https://a.test" + path.replace("TOKEN", MARK * 3)
    await client.put({"id": "a", "every": "1h", "webhook": url, "notify": url})
    shown = (await api("GET", "jobs/a")).json
    masked = "https://a.test" + re.sub("TOKEN(@TOKEN)?", "***", path)
    assert shown["webhook"] == shown["notify"] == {"url": masked}

    assert (await api("PUT", "jobs/a", {"every": "2h", "webhook": masked, "notify": masked})).status == 200
    assert (await api("PATCH", "jobs/a", {"notify": f"{masked}/slack"})).status == 200
    moved = {masked.replace("a.test", "b.test"), masked.replace("a.test", "a.test/v2"), "https://a.test/***"}
    for other in moved - {masked}:
        assert (await api("PATCH", "jobs/a", {"webhook": other})).places == ["webhook.url"]
    job = (await client.get("a")).job
    assert (job.webhook.url, job.notify.url) == (url, f"{url}/slack")


@pytest.mark.parametrize(
    ("fields", "place"),
    [
        ({"webhook": "https://a.test/***"}, "webhook.url"),
        ({"notify": {"url": "https://a.test", "headers": {"A": "Bearer ***"}}}, "notify.headers.A"),
        ({"webhook": {"url": "https://a.test", "body": "token=***"}}, "webhook.body"),
        ({"kwargs": {"db": {"password": "***"}}}, "kwargs"),
    ],
)
async def test_a_copied_mask_is_never_stored(api, client, fields, place):
    fields = {"webhook": "https://a.test"} | fields
    job = fields | {"id": "a", "every": "1h"}
    await client.put_group({"name": "g"})
    for method, path, body in (("PUT", "jobs/a", job), ("POST", "jobs", job), ("PUT", "groups/g", fields)):
        assert (await api(method, path, body)).places == [place]
    for method, path in (("POST", "jobs"), ("PUT", "groups/g/jobs")):
        assert (await api(method, path, [job])).places == [f"[0].{place}"]
    with pytest.raises(InvalidInput, match="holds the mask"):
        await client.apply(Definitions(jobs=[Job(**job)]))

    # An earlier release may have stored one, and then it must open and be restored.
    await client.apply(Definitions(jobs=[Job(**job)], is_export=True))
    assert (await client.get("a")).job == Job(**job)
    with pytest.raises(InvalidInput, match="--with-secrets"):
        read_export(b"".join([line async for line in client.export(redact=True)]).decode())


async def test_a_stored_job_is_masked_in_a_frameworks_reply_a_repr_and_a_difference(client, receiver):
    hook = webhook(receiver, "-in-the-path", body=ARGUMENTS)
    job = Job(id="a", every="1h", webhook=hook, notify=hook, kwargs=ARGUMENTS)
    await client.put(job)
    stored = await client.get("a")
    applied = await client.apply(Definitions(jobs=[job.replace(every="2h")]), dry_run=True)
    shown = [jsonable_encoder(stored), TypeAdapter(type(stored)).dump_json(stored), stored, document(applied)]
    assert leaks(repr(shown)) == []
    assert stored.job.to_dict()["webhook"] == hook


async def test_large_cookies_and_many_headers_are_accepted(api):
    headers = {"Cookie": "other=" + "x" * 30_000} | {f"X-{number}": "y" for number in range(140)}
    assert (await api("GET", "jobs", headers=headers)).status == 200
