import json
import shlex
from datetime import UTC, datetime, timedelta

from aiohttp import web
from standardwebhooks import Webhook

from tests.support.pages import Page
from tests.support.servers import free_port
from tests.support.waiting import eventually


async def test_the_recipe_for_other_languages(terminal, own_redis, receiver):
    async def respond(request):
        if request.headers["cron-job-id"] == "digest":
            return web.Response(status=400, text="no such task")
        return web.Response()

    receiver.respond, port = respond, free_port()
    swaps = {
        "redis://localhost:6379/0": own_redis.url,
        "localhost:8080": f"127.0.0.1:{port}",
        "--http 8080 &": f"--http {port}",
        "orders.internal": f"127.0.0.1:{receiver.port}",
        '"30m"': '"200ms"',
    }
    page = Page("docs/recipes/other-languages.md", swaps)
    page.save_files(terminal.folder)
    await terminal.run(page.block("api() {"))
    secret = await terminal.run('printf %s "$WEBHOOK_SECRET"')
    await terminal.start(page.block("keyspace-cron run"), ready="ready, with")

    replies = await terminal.run(page.block("api PUT"))
    assert secret not in replies
    await terminal.run(page.block("api DELETE"))
    assert "404" in await terminal.run("api GET jobs/remind:43", status=22)

    [call] = await receiver.wait_for(1)
    assert (call.path, call.json()) == ("/cron", {"task": "remind", "order": 42})

    async def items(text):
        return json.loads(await terminal.run(page.block(text)))["items"]

    async def succeeded():
        return [run for run in await items("/runs") if run["status"] == "succeeded"]

    [run] = await eventually(succeeded)
    assert (run["id"], run["attempt"]) == (call.headers["webhook-id"], 1)

    await terminal.run("api POST jobs/digest/trigger")
    [failing] = await eventually(lambda: items("state=failing"))
    assert failing["id"] == "digest"
    assert "no such task" in failing["last_run"]["error"]

    async def verify(body, id, timestamp, signatures, *, status):
        arguments = shlex.join([id, str(timestamp), signatures])
        await terminal.run(f"printf %s {shlex.quote(body)} | sh verify.sh {arguments}", status=status)

    body = call.body.decode()
    id, timestamp, signature = (call.headers[f"webhook-{name}"] for name in ("id", "timestamp", "signature"))
    await verify(body, id, timestamp, signature, status=0)
    await verify(body, id, timestamp, f"v1,b2xk {signature}", status=0)
    await verify(body.replace("42", "43"), id, timestamp, signature, status=1)
    await verify(body, id, timestamp, "", status=1)
    for age_minutes, status in ((1, 0), (6, 1)):
        then = datetime.now(UTC) - timedelta(minutes=age_minutes)
        await verify(body, id, int(then.timestamp()), Webhook(secret).sign(id, then, body), status=status)
    assert not page.unused
