"""The route by which work reports back. The token in its path is all the sign-in that it needs."""

import logging
import re

from keyspace_cron.errors import StoreError, StoreUnavailable
from keyspace_cron.store.callbacks import TOKEN, awaiting_run
from keyspace_cron.targets.output import Output
from keyspace_cron.web.api.calls import Call, reply
from keyspace_cron.web.http import Refusal, Response

_HOW = "post to the callback URL with /0 after it for a success, or /1 to /255 for a failure"


async def report(call: Call) -> Response:
    token, status = call.request.variables
    if not re.fullmatch(r"[0-9]{1,3}", status := status.strip()) or int(status) > 255:
        raise Refusal(400, f"that is no exit status; {_HOW}")
    if call.site.is_front:  # The path names no namespace, so it gets the answer to a wrong token.
        token = ""
    try:
        await awaiting_run(call.client.store, token.strip())  # A stranger's body is refused unread.
    except StoreError:
        # Anyone can get this far, and the error has the address of Redis and what it answered.
        raise StoreUnavailable("Redis is away or refuses this server", "send the report again") from None
    output = Output()
    async for chunk in call.request.chunks():
        output.write(chunk)
    error = f"it reported exit status {int(status)}" if int(status) else None
    if not await call.client.complete(token, error, bytes(output)):
        raise Refusal(410, "this report does not count: another came first, or the run has ended")
    return reply({"status": "failed" if error else "succeeded"})


async def incomplete(call: Call) -> Response:
    """Left to the dashboard, such a path would get a redirect, which a script takes for a success."""
    raise Refusal(400, f"the path is not /callbacks/TOKEN/STATUS; {_HOW}")


def hide_tokens(record: logging.LogRecord) -> bool:
    """A filter for a server's access log, whose lines hold the path of each request."""

    def hidden(value: object) -> object:
        return TOKEN.sub("***", value) if isinstance(value, str) and "/callbacks/" in value else value

    vars(record).update({name: hidden(value) for name, value in vars(record).items()})
    if isinstance(record.args, tuple):
        record.args = tuple(map(hidden, record.args))
    return True
