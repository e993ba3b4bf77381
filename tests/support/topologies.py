"""Real Sentinel and Cluster deployments on loopback. Their methods block until the change is complete."""

import itertools
import secrets
import tempfile
from contextlib import ExitStack
from urllib.parse import quote, urlencode

import redis
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from tests.support.servers import HOST, Certificates, RedisServer
from tests.support.waiting import eventually_sync

FAILURE_TIMEOUT_MS = 1500  # short, yet a busy machine should not look like a dead server


def _wait(condition):
    return eventually_sync(condition, 60, ignoring=(redis.ConnectionError, redis.ResponseError))


def _replication(server):
    return server.admin.info("replication")


class _Topology:
    """`servers` holds those that store data."""

    def __init__(self, extra_args, tls, password):
        self._extra_args, self._tls, self.password = extra_args, tls, password

    def __enter__(self):
        with ExitStack() as self._cleanup:
            folder = self._cleanup.enter_context(tempfile.TemporaryDirectory())
            self.certificates = Certificates(folder) if self._tls else None
            self._build()
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def _data_server(self, *arguments):
        arguments += ("--repl-diskless-sync-delay", 0, "--repl-ping-replica-period", 1)
        if self.password:
            arguments += ("--masterauth", self.password)
        return RedisServer(*arguments, *self._extra_args, tls=self.certificates, password=self.password)

    def _start(self, servers):
        for server in servers:
            server.prepare()
            self._cleanup.push(server)
            server.launch()
        for server in servers:
            server.wait_until_ready()

    def _url(self, kind, servers, path="", **options):
        scheme = "rediss" if self.certificates else "redis"
        credentials = f":{quote(self.password, safe='')}@" if self.password else ""
        hosts = ",".join(f"{HOST}:{server.port}" for server in servers)
        options["ssl_ca_certs"] = self.certificates and self.certificates.ca_file
        query = urlencode({name: value for name, value in options.items() if value})
        return f"{scheme}+{kind}://{credentials}{hosts}{path}?{query}".removesuffix("?")

    def _at(self, port):
        return next(server for server in self.servers if server.port == int(port))

    def _caught_up_replica(self, primary):
        """The replica of `primary`, once it has every write made so far."""
        offset = _replication(primary)["master_repl_offset"]

        def follows(server):
            state = _replication(server)
            linked = state.get("master_port") == primary.port and state["master_link_status"] == "up"
            return linked and state["slave_repl_offset"] >= max(offset, 1)

        return _wait(lambda: next((s for s in self.servers if s.running and follows(s)), None))


class Sentinel(_Topology):
    """A primary, its replica and some sentinels, for the length of a `with` block."""

    service = "main"

    def __init__(self, *extra_args, sentinels=3, tls=False, password=None, sentinel_password=None):
        super().__init__(extra_args, tls, password)
        self._sentinel_count, self.sentinel_password = sentinels, sentinel_password

    @property
    def url(self):
        path = f"/{self.service}/0"
        return self._url("sentinel", self.sentinels, path, sentinel_password=self.sentinel_password)

    def primary(self):
        """The server that the sentinels name, once they agree."""

        def agreed_port():
            ports = {s.admin.sentinel_master(self.service)["port"] for s in self.sentinels if s.running}
            return len(ports) == 1 and ports.pop()

        return self._at(_wait(agreed_port))

    def force_failover(self):
        """Promote the replica and return it. For some seconds more, the old primary still takes writes."""
        replica = self._caught_up_replica(self.primary())
        sentinel = next(s for s in self.sentinels if s.running)
        _wait(lambda: sentinel.admin.execute_command("SENTINEL", "FAILOVER", self.service))
        _wait(lambda: self.primary() is replica)
        return replica

    def kill_primary(self):
        """Crash the primary once its replica has caught up, and return the replica once it is promoted."""
        primary = self.primary()
        replica = self._caught_up_replica(primary)
        primary.kill()
        _wait(lambda: self.primary() is replica)
        return replica

    def _build(self):
        primary = self._data_server()
        self.servers = [primary, self._data_server("--replicaof", HOST, primary.port)]
        self._start(self.servers[:1])
        self._start(self.servers[1:])
        self._caught_up_replica(primary)
        self.sentinels = [
            RedisServer("--sentinel", tls=self.certificates, password=self.sentinel_password)
            for _ in range(self._sentinel_count)
        ]
        ids = {sentinel: secrets.token_hex(20) for sentinel in self.sentinels}
        for sentinel in self.sentinels:
            sentinel.config = self._config(sentinel, ids)
        self._start(self.sentinels)
        _wait(lambda: all(map(self._sees_replica, self.sentinels)))

    def _config(self, sentinel, ids):
        """Names every peer, which saves the seconds that discovery takes."""
        primary, replica = self.servers
        lines = [
            f"myid {ids[sentinel]}",
            f"monitor {self.service} {HOST} {primary.port} {len(ids) // 2 + 1}",
            f"down-after-milliseconds {self.service} {FAILURE_TIMEOUT_MS}",
            f"failover-timeout {self.service} {2 * FAILURE_TIMEOUT_MS}",
            f"known-replica {self.service} {HOST} {replica.port}",
            *(f"known-sentinel {self.service} {HOST} {s.port} {ids[s]}" for s in ids if s is not sentinel),
        ]
        if self.password:
            escaped = "".join(f"\\x{byte:02x}" for byte in self.password.encode())
            lines.append(f'auth-pass {self.service} "{escaped}"')
        return "".join(f"sentinel {line}\n" for line in lines)

    def _sees_replica(self, sentinel):
        return any(r["master-link-status"] == "ok" for r in sentinel.admin.sentinel_slaves(self.service))


class Cluster(_Topology):
    """Three primaries, each with a replica if `replicas` is true, for the length of a `with` block."""

    def __init__(self, *extra_args, replicas=False, tls=False, password=None):
        super().__init__(extra_args, tls, password)
        self._replicas = replicas

    @property
    def url(self):
        return self._url("cluster", self.servers)

    def owner(self, key):
        """The primary that holds `key`, once all running servers agree."""
        slot = key_slot(key.encode())

        def agreed_port():
            ports = {self._owner_port(server, slot) for server in self.servers if server.running}
            return len(ports) == 1 and ports.pop()

        return self._at(_wait(agreed_port))

    def move_slot(self, key, midway=None):
        """Migrate the slot of `key` to another primary and return that one.

        `midway` is called after the first key has moved, while the slot is split between the two.
        """
        slot, source = key_slot(key.encode()), self.owner(key)
        primaries = [s for s in self.servers if s.running and _replication(s)["role"] == "master"]
        target = next(server for server in primaries if server is not source)
        _cluster(target, "SETSLOT", slot, "IMPORTING", self._ids[source])
        _cluster(source, "SETSLOT", slot, "MIGRATING", self._ids[target])
        sign_in = ("AUTH", self.password) if self.password else ()
        while keys := _cluster(source, "GETKEYSINSLOT", slot, 1 if midway else 1000):
            source.admin.execute_command(
                "MIGRATE", HOST, target.port, "", 0, 10_000, "REPLACE", *sign_in, "KEYS", *keys
            )
            if midway:
                midway()
                midway = None
        for server in dict.fromkeys([target, source, *primaries]):
            _cluster(server, "SETSLOT", slot, "NODE", self._ids[target])
        _wait(lambda: self.owner(key) is target)
        return target

    def force_failover(self, key):
        """Have the replica of the owner of `key` take over, and return it."""
        replica = self._successor(key)
        _cluster(replica, "FAILOVER")
        _wait(lambda: self.owner(key) is replica)
        return replica

    def kill_primary(self, key):
        """Crash the owner of `key` once its replica has caught up, and return the replica once it serves."""
        replica = self._successor(key)
        self.owner(key).kill()
        _wait(lambda: self.owner(key) is replica and self._healthy())
        return replica

    def _successor(self, key):
        assert self._replicas, "A failover needs Cluster(replicas=True)."
        return self._caught_up_replica(self.owner(key))

    def _build(self):
        arguments = ["--cluster-enabled", "yes", "--cluster-node-timeout", FAILURE_TIMEOUT_MS]
        arguments += ["--tls-cluster", "yes"] if self.certificates else []
        self.servers = [self._data_server(*arguments) for _ in range(6 if self._replicas else 3)]
        self._start(self.servers)
        self._ids = {server: _cluster(server, "MYID").decode() for server in self.servers}
        bounds = [REDIS_CLUSTER_HASH_SLOTS * third // 3 for third in range(4)]
        for primary, (first, end) in zip(self.servers, itertools.pairwise(bounds), strict=False):
            _cluster(primary, "ADDSLOTS", *range(first, end))
        for epoch, server in enumerate(self.servers, 1):
            _cluster(server, "SET-CONFIG-EPOCH", epoch)
        for one, other in itertools.combinations(self.servers, 2):
            _cluster(one, "MEET", HOST, other.port)
        pairs = list(zip(self.servers, self.servers[3:], strict=False))
        for primary, replica in pairs:
            _wait(lambda p=primary, r=replica: _cluster(r, "REPLICATE", self._ids[p]))
        for primary, _ in pairs:
            self._caught_up_replica(primary)
        _wait(lambda: all(_cluster(s, "NODES").count(b"slave ") == len(pairs) for s in self.servers))
        _wait(self._healthy)

    def _healthy(self):
        return all(b"cluster_state:ok" in _cluster(s, "INFO") for s in self.servers if s.running)

    @staticmethod
    def _owner_port(server, slot):
        ranges = _cluster(server, "SLOTS")
        return next((primary[1] for first, last, primary, *_ in ranges if first <= slot <= last), None)


def _cluster(server, *words):
    """A CLUSTER command's raw reply, which unlike the parsed one is the same on every redis-py."""
    return server.admin.execute_command("CLUSTER", *words)
