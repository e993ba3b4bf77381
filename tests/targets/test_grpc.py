import asyncio
import socket
from contextlib import AsyncExitStack

import grpc
import pytest
import trustme
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from keyspace_cron import Fail, InvalidInput, Retry
from keyspace_cron.targets.addresses import AddressRules
from keyspace_cron.targets.base import RunnerOptions
from keyspace_cron.targets.grpc import channels
from keyspace_cron.targets.grpc.runner import GrpcRunner
from keyspace_cron.targets.grpc.types import Method, pool_of
from tests.support.calls import grpc_call
from tests.support.grpc_server import SHOP, GrpcServer, descriptors
from tests.support.waiting import eventually

RENAMED = SHOP.replace("older_than_days", "age")
RENUMBERED = SHOP.replace('"older_than_days" number: 1', '"older_than_days" number: 9')
WEEK = {"olderThanDays": 7}


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def serve(stack):
    return lambda **options: stack.enter_async_context(GrpcServer(**options))


@pytest.fixture
async def server(serve):
    return await serve()


@pytest.fixture
def new_runner(stack):
    def new_runner(deny=(), **options):
        runner = GrpcRunner(RunnerOptions({}, AddressRules(deny), **options))
        stack.push_async_callback(runner.close)
        return runner

    return new_runner


@pytest.fixture
def send(new_runner):
    runner = new_runner()
    return lambda *args, **fields: runner.call(grpc_call(*args, **fields))


@pytest.fixture
def bound_port():
    """A socket that refuses connections, or takes them and stays silent once it listens."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound, f"127.0.0.1:{bound.getsockname()[1]}"


@pytest.fixture
def names(monkeypatch):
    """What each name resolves to. grpcio cannot resolve any of them itself."""
    known = {}

    async def look_up(host, *_):
        if host not in known:
            raise socket.gaierror
        return [(socket.AF_INET, ip) for ip in known[host]]

    monkeypatch.setattr(channels, "look_up", look_up)
    return known


@pytest.mark.parametrize("options", [{}, {"versions": ["v1"]}, {"one_file": True}])
async def test_kwargs_are_the_request_and_the_reply_is_the_value(serve, send, options):
    server = await serve(**options)
    kwargs = {"older_than_days": 7, "before": "2030-01-07T09:00:00Z", "tags": ["é"]}
    assert await send(server.address, kwargs=kwargs) == {"expiredCount": 3}
    assert server.calls[0].request == {**WEEK, "before": "2030-01-07T09:00:00Z", "tags": ["é"]}


async def test_a_field_that_a_server_describes_in_camel_case_has_both_names(serve, send):
    server = await serve(shop=SHOP.replace("older_than_days", "olderThanDays"))
    for kwargs in (WEEK, {"older_than_days": 7}):
        await send(server.address, kwargs=kwargs)
    assert [call.request for call in server.calls] == [WEEK, WEEK]


async def test_metadata_tells_of_the_run_and_the_timeout_is_the_deadline(server, new_runner):
    server.token = "Bearer from-middleware"
    own = {"Authorization": "Bearer own", "x-key-bin": "AP8", "x-tenant": "acme"}
    call = grpc_call("{host}:" + str(server.port), host="127.0.0.1", metadata=own, timeout="90s")
    call.run.headers["AUTHORIZATION"] = server.token
    await new_runner().call(call)
    [received] = server.calls
    assert received.metadata.pop("user-agent").startswith("keyspace-cron ")
    assert received.metadata == {
        "authorization": server.token,
        "x-key-bin": b"\0\xff",
        "x-tenant": "acme",
        "cron-run-id": "run1",
        "cron-job-id": "caf%C3%A9%201",
        "cron-scheduled-at": "2030-01-01T00:00:00.250Z",
        "cron-attempt": "3",
    }
    assert 60 < received.seconds_left < 91


async def test_a_header_that_grpc_cannot_carry_is_named(server, new_runner):
    call = grpc_call(server.address)
    call.run.headers["x-user"] = "zoë"
    with pytest.raises(Fail, match=r"from middleware .* x-user: must be printable ASCII"):
        await new_runner().call(call)


async def test_only_statuses_that_mean_try_later_are_retried(server, send):
    retried = set()
    for status in set(grpc.StatusCode) - {grpc.StatusCode.OK}:
        server.statuses = [(status.name, "not with Bearer s3cr3t-token")]
        with pytest.raises((Retry, Fail)) as raised:
            await send(server.address, metadata={"authorization": "Bearer s3cr3t-token"})
        assert str(raised.value) == f"{status.name} from grpc://{server.address}: not with ***"
        assert raised.value.__context__ is None
        retried |= {status.name} if raised.type is Retry else set()
    assert retried == {"UNAVAILABLE", "RESOURCE_EXHAUSTED", "ABORTED", "DEADLINE_EXCEEDED"}
    assert len(server.calls) == 16


@pytest.mark.parametrize(("pushback", "wait_s"), [("2500", 2.5), ("99999999", 3600), ("-1", None)])
async def test_a_server_can_say_when_to_come_back(server, send, pushback, wait_s):
    server.statuses = [("UNAVAILABLE", "", (("grpc-retry-pushback-ms", pushback),))]
    with pytest.raises(Retry if wait_s else Fail) as raised:
        await send(server.address)
    assert not wait_s or raised.value.after.total_seconds() == wait_s


async def test_a_long_reply_is_not_kept_and_one_over_the_limit_is_not_retried(server, send):
    server.reply = {"note": "x" * 100_000}
    assert await send(server.address) is None
    server.reply = {"note": "x" * 5_000_000}
    with pytest.raises(Fail, match="RESOURCE_EXHAUSTED"):
        await send(server.address)


@pytest.mark.parametrize(
    ("method", "kwargs", "reason"),
    [
        (
            "shop.Orders/Expyre",
            {},
            "has no method shop.Orders/Expyre; shop.Orders has Expire, Upload and Watch",
        ),
        ("Orders/Expire", {}, "has no service Orders; it lists shop.Orders"),
        ("shop.ExpireReply/Expire", {}, "has no service shop.ExpireReply"),
        ("shop.Orders/Watch", {}, "shop.Orders/Watch is a streaming method"),
        ("shop.Orders/Upload", {}, "shop.Orders/Upload is a streaming method"),
        ("shop.Orders/Expire", {"days": 7}, 'do not fit shop.ExpireRequest: .* no field named "days"'),
        ("shop.Orders/Expire", {"olderThanDays": "soon"}, "do not fit .*olderThanDays"),
        ("shop.Orders/Expire", {"olderThanDays": 2**40}, "do not fit .*olderThanDays"),
        ("shop.Orders/Expire", {"before": 5}, "do not fit .*before"),
    ],
)
async def test_a_call_that_cannot_be_made_fails_with_the_reason(server, send, method, kwargs, reason):
    with pytest.raises(Fail, match=reason):
        await send(server.address, method, kwargs=kwargs)
    assert not server.calls


def test_a_service_with_no_methods_says_so():
    file = FileDescriptorProto(name="idle.proto", service=[{"name": "Idle"}])
    with pytest.raises(Fail, match="has no method Idle/Work; Idle has none"):
        Method(pool_of(frozenset([file.SerializeToString()])), "Idle/Work", "the server")


async def test_one_jobs_token_does_not_decide_what_another_may_learn(server, send):
    server.token = "right"
    calls = [send(server.address, metadata={"authorization": token}) for token in ("wrong", "right")]
    refusal, reply = await asyncio.gather(*calls, return_exceptions=True)
    assert (
        str(refusal) == f"UNAUTHENTICATED from the server reflection of grpc://{server.address}: who are you?"
    )
    assert reply == server.reply


async def test_a_protoset_takes_the_place_of_reflection(serve, send, new_runner, tmp_path):
    server = await serve(versions=())
    with pytest.raises(Fail, match=r"has no server reflection; .* --protoset FILE"):
        await send(server.address)
    (file := tmp_path / "shop.protoset").write_bytes(descriptors().SerializeToString())
    runner = new_runner(protosets=[file, file])
    assert await runner.call(grpc_call(server.address, kwargs=WEEK)) == server.reply
    assert server.calls[0].request == WEEK
    with pytest.raises(Fail, match="this node's protoset has no method"):
        await runner.call(grpc_call(server.address, "shop.Orders/Other"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot read .* No such file"),
        (b'syntax = "proto3";\n', "is not a compiled descriptor set; make one with: protoc"),
        (b"", "describes no service"),
        (type(descriptors())(file=descriptors().file[1:]).SerializeToString(), "timestamp.proto is missing"),
        (descriptors(SHOP.replace(".shop.ExpireReply", ".shop.Gone")).SerializeToString(), "cannot be used"),
    ],
    ids=["absent", "source", "empty", "no imports", "inconsistent"],
)
async def test_a_bad_protoset_is_refused_with_the_fix(new_runner, tmp_path, content, message):
    if content is not None:
        (tmp_path / "types").write_bytes(content)
    with pytest.raises(InvalidInput, match=message):
        new_runner(protosets=[tmp_path / "types"])


def test_files_need_not_say_what_they_import():
    timestamp, shop = descriptors(SHOP.replace('"shop.proto"', '"a.proto"')).file
    del shop.dependency[:]
    pool = pool_of(frozenset(file.SerializeToString() for file in (timestamp, shop)))
    assert (
        Method(pool, "shop.Orders/Expire", "").encode({"before": "1970-01-01T00:00:01Z"})
        == b"\x12\x02\x08\x01"
    )


async def test_a_burst_shares_one_connection_and_one_question(server, send):
    await asyncio.gather(*(send(server.address) for _ in range(50)))
    await send(server.address)
    assert (len(server.calls), len({call.peer for call in server.calls}), len(server.questions)) == (51, 1, 1)


async def test_a_cancelled_call_leaves_the_others_that_wait_with_it(server, send):
    first, second = (asyncio.create_task(send(server.address)) for _ in range(2))
    await asyncio.sleep(0)
    first.cancel()
    assert await second == server.reply


async def test_a_request_for_new_types_is_not_held_to_the_old_ones(server, send):
    await send(server.address, kwargs=WEEK)
    server.deploy(RENAMED)
    await send(server.address, kwargs={"age": 8})
    assert [call.request for call in server.calls] == [WEEK, {"age": 8}]


async def test_a_server_that_has_restarted_is_asked_again(serve, new_runner):
    runner = new_runner()
    async with GrpcServer() as old:
        await runner.call(grpc_call(old.address, kwargs=WEEK))
    with pytest.raises(Retry, match=f"UNAVAILABLE from grpc://{old.address}"):
        await runner.call(grpc_call(old.address))
    new = await serve(port=old.port, shop=RENUMBERED)
    await runner.call(grpc_call(new.address, kwargs=WEEK))
    assert new.calls[0].request == WEEK


async def test_types_and_connections_expire_but_calls_under_way_go_on(server, send, monkeypatch):
    monkeypatch.setattr(channels, "LIFETIME_S", 0.05)
    server.gate.clear()
    calls = [asyncio.create_task(send(server.address, kwargs=WEEK))]
    await eventually(lambda: server.calls)
    server.deploy(RENUMBERED)

    def is_noticed():
        calls.append(asyncio.create_task(send(server.address, kwargs=WEEK)))
        return len(server.calls) > 1 and server.calls[-1].request == WEEK

    await eventually(is_noticed)
    server.gate.set()
    assert await asyncio.gather(*calls) == [server.reply] * len(calls)
    assert server.calls[0].peer != server.calls[-1].peer


async def test_only_so_many_channels_stay_open_when_idle(serve, new_runner):
    runner, servers = new_runner(idle_connections=2), [await serve() for _ in range(3)]
    for server in (*servers, *reversed(servers)):
        await runner.call(grpc_call(server.address))
    assert [len({call.peer for call in server.calls}) for server in servers] == [2, 1, 1]


async def test_a_server_that_refuses_or_stays_silent_is_tried_again(send, bound_port):
    bound, address = bound_port
    with pytest.raises(Retry, match=f"UNAVAILABLE from grpc://{address}: .*refused"):
        await send(address)
    bound.listen()
    with pytest.raises(Retry, match=f"cannot connect to grpc://{address} within 0.2 s"):
        await send(address, timeout="250ms")


async def test_only_the_addresses_that_were_checked_are_used(server, new_runner, names):
    names |= {"both.invalid": ["127.0.0.1", "127.0.0.2"], "unix": ["::ffff:127.0.0.1"]}
    open_runner, runner = new_runner(), new_runner(deny=["127.0.0.1"])
    with socket.socket() as other:
        other.bind(("127.0.0.2", server.port))
        with pytest.raises(Retry, match=r"127\.0\.0\.2"):
            await runner.call(grpc_call(f"both.invalid:{server.port}"))
        with pytest.raises(Fail, match=r"not allowed to call grpc://unix:.* denied network 127\.0\.0\.1/32"):
            await runner.call(grpc_call(f"unix:{server.port}"))
        with pytest.raises(Retry, match="cannot resolve the host"):
            await runner.call(grpc_call(f"absent.invalid:{server.port}"))
        assert not server.calls and not server.questions
        names["unix"].append("127.0.0.2")
        for name in names:
            assert await open_runner.call(grpc_call(f"{name}:{server.port}")) == server.reply


def test_addresses_of_both_families_make_one_target():
    assert channels.numeric_target(["10.0.0.1", "10.0.0.2"], 5) == "ipv4:10.0.0.1:5,10.0.0.2:5"
    assert channels.numeric_target(["fe80::1%2", "10.0.0.1"], 5) == "ipv6:[fe80::1%252]:5,[::ffff:10.0.0.1]:5"


@pytest.mark.parametrize("variable", ["grpc_proxy", "https_proxy", "http_proxy", "GRPC_ADDRESS_HTTP_PROXY"])
async def test_proxy_variables_are_ignored(server, send, bound_port, monkeypatch, variable):
    for name in ("no_proxy", "no_grpc_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv(variable, bound_port[1] if variable.isupper() else f"http://{bound_port[1]}")
    monkeypatch.setenv("GRPC_ADDRESS_HTTP_PROXY_ENABLED_ADDRESSES", "127.0.0.0/8")
    assert await send(server.address) == server.reply


@pytest.mark.parametrize(
    ("trusted_by", "certified", "called", "works"),
    [
        ("SSL_CERT_FILE", "orders.invalid", "orders.invalid", True),
        ("SSL_CERT_DIR", "orders.invalid", "orders.invalid", True),
        ("SSL_CERT_FILE", "127.0.0.1", "127.0.0.1", True),
        ("SSL_CERT_FILE", "127.0.0.1", "orders.invalid", False),
        ("SSL_CERT_FILE", "other.invalid", "orders.invalid", False),
        (None, "orders.invalid", "orders.invalid", False),
    ],
)
async def test_tls_trusts_what_python_does_for_the_name_in_the_job(
    serve, send, names, monkeypatch, tmp_path, trusted_by, certified, called, works
):
    names[called], authority = ["127.0.0.1"], trustme.CA()
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "other.pem"))
    authority.cert_pem.write_to_path(file := tmp_path / "0a1b2c3d.0")
    if trusted_by:
        monkeypatch.setenv(trusted_by, str(file if trusted_by == "SSL_CERT_FILE" else tmp_path))
    issued = authority.issue_cert(certified)
    pair = issued.private_key_pem.bytes(), issued.cert_chain_pems[0].bytes()
    server = await serve(credentials=grpc.ssl_server_credentials([pair]))
    if works:
        assert await send(f"{called}:{server.port}", tls=True) == server.reply
    else:
        with pytest.raises(Retry, match=r"UNAVAILABLE from grpcs://.*(?i:verif)"):
            await send(f"{called}:{server.port}", tls=True)
