import pytest

from keyspace_cron.targets.addresses import AddressRules
from keyspace_cron.targets.base import RunContext, RunnerOptions
from keyspace_cron.targets.webhook.runner import Request, WebhookRunner
from tests.support.receiver import Receiver


@pytest.fixture
async def receiver():
    async with Receiver() as receiver:
        yield receiver


@pytest.fixture
async def send():
    """Makes one attempt of a webhook, with the default address rules."""
    sender = WebhookRunner(RunnerOptions({}, AddressRules()))

    async def send(url, *, kwargs=None, job_id="job", host=None, timeout_ms=30_000, **fields):
        run = RunContext("run1", job_id, 1_893_456_000_250, 3)
        await sender.send(Request({"url": url, **fields}, host, timeout_ms), run, kwargs or {})

    yield send
    await sender.close()
