"""The handlers and the webhook receiver, which write down every call. Each job passes its own id to them."""

import asyncio
import json
import threading
import time
from datetime import datetime

from aiohttp import web

from keyspace_cron import Fail, Retry, current_run, handler
from tests.upgrade.checker import RETRY_AFTER_MS, Call


def now_ms():
    return time.time_ns() // 10**6


def write_down(journal, call):
    with journal.open("a") as file:
        file.write(json.dumps(call) + "\n")


def read_calls(journal):
    whole_lines = journal.read_text().split("\n")[:-1]
    return [Call(*json.loads(line)) for line in whole_lines]


def handlers(journal, names, *, hang=False):
    """A handler for each name. They differ only in which nodes have them.

    With `hang`, "hangs" and "blocks" never return, on the loop and in a thread.
    """

    def work(job, fail=False, retry_after_ms=None):
        run = current_run()
        fire_ms = round(run.scheduled_at.timestamp() * 1000)
        write_down(journal, Call(run.job_id, run.id, run.attempt, fire_ms, now_ms(), job == run.job_id))
        if fail:
            raise Fail("failing on purpose,\nin two lines: é")
        if retry_after_ms and run.attempt == 1:
            raise Retry("not yet", after=retry_after_ms / 1000)

    def make(name):
        async def on_loop(**kwargs):
            work(**kwargs)
            if hang and name == "hangs":
                await asyncio.Event().wait()

        def in_thread(**kwargs):
            work(**kwargs)
            if hang:
                threading.Event().wait()

        return handler(name)(in_thread if name == "blocks" else on_loop)

    return [make(name) for name in names]


def responder(journal):
    """For a `Receiver`. At the path /later, it turns away each run's first attempt."""

    async def respond(request):
        headers, body = request.headers, await request.json()
        job_id, attempt = headers["cron-job-id"], int(headers["cron-attempt"])
        if "type" in body:
            subject, intact = f"{body['type']} of {job_id}", body["data"]["job_id"] == job_id
        else:
            subject, intact = job_id, body["job"] == job_id
        fire_ms = round(datetime.fromisoformat(headers["cron-scheduled-at"]).timestamp() * 1000)
        write_down(journal, Call(subject, headers["webhook-id"], attempt, fire_ms, now_ms(), intact))
        if request.path == "/later" and attempt == 1:
            return web.Response(status=503, headers={"Retry-After": str(RETRY_AFTER_MS // 1000)})
        return web.Response(status=204)

    return respond
