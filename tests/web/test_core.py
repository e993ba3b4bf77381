"""The API and the dashboard, driven with plain requests and no web framework."""

import json
import re
import subprocess
import sys
from urllib.parse import urljoin

import pytest
from multidict import CIMultiDict
from yarl import URL

from keyspace_cron.web import api, dashboard
from keyspace_cron.web.access import Site
from keyspace_cron.web.http import MIB, Refusal, Request, Router
from keyspace_cron.web.tokens import Tokens

ADMIN = {"authorization": "Bearer admin-token"}
FORM = {"content-type": "application/x-www-form-urlencoded"}


async def in_chunks(*chunks):
    for chunk in chunks:
        yield chunk


def request(method, target, headers=(), body=None, **rest):
    body = in_chunks(body) if isinstance(body, bytes) else body
    return Request(method, URL(target, encoded=True), CIMultiDict(headers), body, **rest)


@pytest.fixture
def send(client):
    site = Site(client, Tokens("admin-token"))
    router = Router(api.endpoints(site) | dashboard.endpoints(site))
    return lambda *parts, **rest: router.respond(request(*parts, prefix="/ns/shop", **rest))


def test_the_core_and_the_asgi_adapter_load_without_a_framework():
    code = (
        "import sys, keyspace_cron.web.asgi; print(bool({'aiohttp', 'starlette', 'django'} & {*sys.modules}))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


async def test_the_api_stores_and_finds_a_job_under_a_prefix(send, client):
    body = in_chunks(b'{"id": "a/b%2F", "every"', b': "1h", "handler": "h"}')
    created = await send("POST", "/ns/shop/api/v1/jobs", ADMIN, body)
    assert (created.status, created.headers["Location"]) == (201, "jobs/a%2Fb%252F")
    path = urljoin("/ns/shop/api/v1/jobs", created.headers["Location"])
    assert json.loads((await send("GET", path, ADMIN)).body)["id"] == "a/b%2F"
    assert (await send("GET", path)).status == 401
    assert (await send("GET", "/ns/shop/api/v1/jobs/a/b%252F", ADMIN)).status == 404
    assert b'kcron_jobs{cron_namespace="' in (await send("GET", "/ns/shop/metrics", ADMIN)).body


async def test_a_visitor_signs_in_and_posts_a_form(send, client):
    signed_in = await send("POST", "/ns/shop/login", FORM, b"token=admin-token", scheme="https")
    cookie = signed_in.headers["Set-Cookie"]
    assert cookie.endswith("; Secure")
    headers = FORM | {"cookie": f'odd; other={{"a": 1}}; {cookie.partition(";")[0]}'}
    page = await send("GET", "/ns/shop/host-form", headers)
    csrf = re.search(rb'name="csrf" value="(\w+)"', page.body)[1]

    assert (await send("POST", "/ns/shop/host-form", headers, b"name=db1")).status == 403
    saved = await send("POST", "/ns/shop/host-form", headers, b"name=db1&description=a%0D%0Ab&csrf=" + csrf)
    assert (saved.status, saved.headers["Location"]) == (303, "hosts")
    assert (await client.get_host("db1")).host.description == "a\nb"


async def test_a_path_or_method_that_has_no_page_is_refused(send):
    assert (await send("GET", "/ns/shop")).headers["Location"] == "./shop/"
    assert (await send("GET", "/ns/shop/nothing")).status == 404
    wrong = await send("PUT", "/ns/shop/login")
    assert (wrong.status, wrong.headers["Allow"]) == (405, "GET,HEAD,POST")


async def test_a_body_is_read_no_further_than_its_limit():
    chunks = in_chunks(b"x" * MIB, b"y", b"the rest")
    with pytest.raises(Refusal, match="1 MiB"):
        await request("POST", "/", body=chunks).read(MIB)
    assert await anext(chunks) == b"the rest"


@pytest.mark.parametrize(
    ("body", "status"),
    [(b"a=\xff", 400), (b"a=1&" * 1001, 413), (b"a=" + b"x" * MIB, 413)],
    ids=["not text", "too many fields", "too large"],
)
async def test_a_form_that_cannot_be_read_is_refused(send, body, status):
    assert (await send("POST", "/ns/shop/login", FORM, body)).status == status
