from contextlib import AsyncExitStack
from typing import Any, NamedTuple

import aiohttp
import pytest
from yarl import URL

from keyspace_cron.web import create_app
from keyspace_cron.web.app import serve


class Reply(NamedTuple):
    status: int
    json: Any
    headers: Any
    text: str

    @property
    def places(self):
        return [problem["place"] for problem in self.json["problems"]]


class Api:
    """`await api("PUT", "jobs/a", {...})`. A path with no leading slash is under /api/v1/."""

    def __init__(self, session, url):
        self.session, self.url = session, url

    async def __call__(self, method, path, json=None, *, token="admin-token", headers=(), **options):
        url = URL(self.url + (path if path.startswith("/") else f"/api/v1/{path}"), encoded=True)
        headers = ({"Authorization": f"Bearer {token}"} if token else {}) | dict(headers)
        async with self.session.request(method, url, json=json, headers=headers, **options) as response:
            text = await response.text()
            decoded = await response.json() if text and "json" in response.content_type else None
            return Reply(response.status, decoded, response.headers, text)


@pytest.fixture
async def open_api():
    """`await open_api(client, node=None, wrap=None)`; `wrap` turns the application into the one to serve."""
    async with AsyncExitStack() as stack:

        async def start(client, node=None, wrap=lambda app: app):
            app = create_app(client, token="admin-token", read_token="read-token", node=node)
            url = await stack.enter_async_context(serve(wrap(app), "127.0.0.1", 0))
            return Api(await stack.enter_async_context(aiohttp.ClientSession()), url)

        yield start


@pytest.fixture
async def api(client, open_api):
    return await open_api(client)
