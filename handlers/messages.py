"""Handlers that know which run they are. Copy the file, and keep what you need."""

import logging

from keyspace_cron import Retry, current_run, handler

log = logging.getLogger(__name__)


@handler
async def say(text: str) -> None:
    """Try: ./dev cli add tea --delay 10s --handler say --kwargs '{"text": "Tea is ready"}'"""
    log.info("%s", text)


@handler
async def send_digest(team: str) -> None:
    run = current_run()
    # An attempt can be repeated, always under the same run id: give that to whatever must not act twice.
    log.info("digest for %s, due %s (idempotency key %s)", team, f"{run.scheduled_at:%F %R %Z}", run.id)


@handler
async def flaky(succeed_on_attempt: int = 3) -> None:
    """Shows retries at work. Try: ./dev cli trigger retry-demo"""
    if current_run().attempt < succeed_on_attempt:
        raise Retry(after="2s")
