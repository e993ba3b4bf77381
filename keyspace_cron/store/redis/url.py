"""Reading a Redis URL.

If a password has an unescaped delimiter, part of it ends up in the host, the path or the options. So the
URL is split by hand, and errors quote only what cannot be part of a password.
"""

import ipaddress
import re
from dataclasses import dataclass
from typing import Any, Literal, cast
from urllib.parse import parse_qsl, quote, unquote

from keyspace_cron.errors import InvalidInput
from keyspace_cron.text import nearest

Kind = Literal["standalone", "sentinel", "cluster"]

_SCHEME = re.compile(r"(?:redis|valkey)(?P<tls>s?)(?:\+(?P<kind>sentinel|cluster))?|(?P<unix>unix)")
_ADDRESS = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<name>[\w.-]*))(?::(?P<port>[0-9]{0,5}))?")
_PADDING = " \t\r\n\"'\ufeff\u00a0\u200b\u2018\u2019\u201c\u201d"
_ESCAPES = "In a password, write # as %23, / as %2F, ? as %3F, @ as %40 and & as %26."

_FILE_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_TLS_OPTIONS = (*_FILE_OPTIONS, "ssl_cert_reqs", "ssl_check_hostname")
_SENTINEL_OPTIONS = ("sentinel_username", "sentinel_password")
_FREE_TEXT_OPTIONS = ("username", "password", "client_name", *_SENTINEL_OPTIONS, *_FILE_OPTIONS)
_OPTIONS = ("db", "username", "password", *_SENTINEL_OPTIONS, *_TLS_OPTIONS)
# A REDIS_URL shared with an application may tune that application's client. We choose these for ourselves.
_IGNORED_OPTIONS = (
    *("socket_connect_timeout", "socket_timeout", "timeout", "retry_on_error", "retry_on_timeout"),
    *("health_check_interval", "socket_keepalive", "socket_keepalive_options", "socket_read_size"),
    *("auto_close_connection_pool", "max_connections", "read_from_replicas", "single_connection_client"),
    *("charset", "decode_responses", "encoding", "encoding_errors", "legacy_responses", "protocol"),
    *("client_name", "lib_name", "lib_version"),
)


@dataclass(frozen=True, repr=False)
class RedisUrl:
    """Where Redis is and how to sign in. Printing one never shows a password."""

    kind: Kind = "standalone"
    addresses: tuple[tuple[str, int], ...] = ()  # the server, the sentinels or some nodes of a Cluster
    socket_path: str | None = None
    db: int = 0
    service: str | None = None  # the name under which the sentinels know the primary
    username: str | None = None
    password: str | None = None
    sentinel_username: str | None = None
    sentinel_password: str | None = None
    tls: dict[str, Any] | None = None  # keyword arguments for redis.asyncio.SSLConnection

    def __str__(self) -> str:
        # A lone word before the @ is a user to redis-py and a password to redis-cli, so it is hidden too.
        user = f"{quote(self.username or '', safe='')}:***@" if self.password else ""
        if self.socket_path:
            path = quote(self.socket_path, errors="surrogateescape")
            return f"unix://{user}{path}" + (f"?db={self.db}" if self.db else "")
        scheme = ("rediss" if self.tls else "redis") + ("" if self.kind == "standalone" else f"+{self.kind}")
        hosts = (f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in self.addresses)
        service = f"/{quote(self.service, safe='')}" if self.service else ""
        db = "" if self.kind == "cluster" else f"/{self.db}"
        return f"{scheme}://{user}{','.join(hosts)}{service}{db}"

    def __repr__(self) -> str:
        return f"RedisUrl({str(self)!r})"


def parse_redis_url(text: str) -> RedisUrl:
    """Read `text`, or raise InvalidInput with the fix."""
    written_scheme, separator, rest = text.strip(_PADDING).partition("://")
    scheme = _SCHEME.fullmatch(written_scheme.lower())
    if not separator or not scheme:
        raise _invalid(
            "must start with redis://, rediss:// (TLS), unix://, redis+sentinel:// or redis+cluster://, "
            "as in redis://localhost:6379/0."
        )
    if re.search(r"[\x00-\x1f\x7f\ud800-\udfff]", rest):
        raise _invalid("holds a line break or another character that is not text. Remove it.")
    location, _, query = rest.partition("?")
    authority, _, path = location.partition("/")
    pairs = [(name.strip().lower(), value) for name, value in parse_qsl(query, keep_blank_values=True)]
    # An @ after the host most likely ends a password that a / or a ? cut short.
    if (
        "#" in rest
        or ("@" in path and (authority or not scheme["unix"]))
        or any("@" in name + value for name, value in pairs if name not in _FREE_TEXT_OPTIONS)
    ):
        raise _invalid(f"has a #, /, ? or @ out of place. {_ESCAPES}")

    kind = cast(Kind, scheme["kind"] or "standalone")
    options = _read_options(pairs)
    if kind != "sentinel" and options.keys() & _SENTINEL_OPTIONS:
        raise _invalid("has a sentinel_ option, so it must start with redis+sentinel://.")
    if not scheme["tls"] and options.keys() & _TLS_OPTIONS:
        raise _invalid("has an ssl_ option but would not use TLS. Start it with rediss, or drop the option.")

    credentials, _, hosts = authority.rpartition("@")
    username, _, password = map(unquote, credentials.partition(":"))
    service, db = (None, "") if scheme["unix"] else _read_path(path, kind)
    return RedisUrl(
        kind=kind,
        addresses=() if scheme["unix"] else _read_addresses(hosts, kind),
        socket_path=_read_socket_path(hosts, path) if scheme["unix"] else None,
        db=_read_db(_either("db", db, options) or "0", kind),
        service=service,
        username=_either("username", username, options),
        password=_either("password", password, options),
        sentinel_username=options.get("sentinel_username"),
        sentinel_password=options.get("sentinel_password"),
        tls=_read_tls(options) if scheme["tls"] else None,
    )


def _invalid(message: str) -> InvalidInput:
    return InvalidInput(f"The Redis URL {message}")


def _read_options(pairs: list[tuple[str, str]]) -> dict[str, str]:
    options: dict[str, str] = {}
    for position, (name, value) in enumerate(pairs, 1):
        if name in _OPTIONS:
            _set_once(options, name, value)
        elif name not in _IGNORED_OPTIONS:
            # It may be the end of a `password=`, or the middle of a password that a later @ ends.
            follows_password = any("password" in earlier for earlier in options)
            precedes_at = any("@" in later for _, later in pairs[position:])
            raise _unknown_option(name, position, follows_password or precedes_at)
    return {name: value for name, value in options.items() if value}


def _set_once(options: dict[str, str], name: str, value: str) -> None:
    if options.setdefault(name, value) != value:
        raise _invalid(f"gives {name} twice, with different values. Keep one.")


def _either(name: str, inline: str, options: dict[str, str]) -> str | None:
    """A value that may stand before the `?` or after it."""
    if inline:
        _set_once(options, name, inline)
    return options.get(name)


def _unknown_option(name: str, position: int, may_be_secret: bool) -> InvalidInput:
    guess = nearest(name, _OPTIONS + _IGNORED_OPTIONS)
    fix = f"Did you mean {guess}?" if guess else f"The options are {', '.join(_OPTIONS)}."
    if name == "ssl":
        fix = "For TLS, start the URL with rediss://."
    if may_be_secret or not re.fullmatch(r"\w{1,40}", name):
        return _invalid(f"has an unknown option in position {position} after the ?. {fix} {_ESCAPES}")
    return _invalid(f"has an unknown option {name!r}. {fix}")


def _read_addresses(hosts: str, kind: Kind) -> tuple[tuple[str, int], ...]:
    entries = [entry.strip() for entry in hosts.split(",") if entry.strip()] or ["localhost"]
    if kind == "standalone" and len(entries) > 1:
        raise _invalid("names several servers, so it must start with redis+sentinel:// or redis+cluster://.")
    return tuple(_read_address(entry, 26379 if kind == "sentinel" else 6379) for entry in entries)


def _read_address(entry: str, default_port: int) -> tuple[str, int]:
    # A name is lowered before it is checked, since that can add characters. An IPv6 scope keeps its case.
    match = _ADDRESS.fullmatch(entry if entry.startswith("[") else entry.lower())
    if not match or not _is_host(match["name"], match["ipv6"]):
        raise _invalid(
            "has an address that is not host:port. Write it as in redis://localhost:6379, "
            "redis://[::1]:6379 or redis://user:password@localhost:6379."
        )
    port = int(match["port"] or default_port)
    if not 0 < port < 65536:
        raise _invalid("has a port outside 1 to 65535. Redis usually listens on 6379.")
    return unquote(match["ipv6"]) if match["ipv6"] else match["name"] or "localhost", port


def _is_host(name: str, ipv6: str | None) -> bool:
    try:
        if ipv6:
            ipaddress.IPv6Address(unquote(ipv6))
        else:
            name.encode("idna")  # The resolver will do the same.
    except ValueError:
        return False
    return True


def _read_socket_path(hosts: str, path: str) -> str:
    if hosts or not path.strip("/") or "%00" in path:
        raise _invalid("needs the socket's full path after unix://, as in unix:///run/redis.sock?db=0.")
    return unquote(f"/{path}", errors="surrogateescape")


def _read_path(path: str, kind: Kind) -> tuple[str | None, str]:
    """The Sentinel service, and the database as written."""
    path = path.strip("/ ")
    if kind != "sentinel":
        return None, path
    service, _, db = path.partition("/")
    if not service:
        raise _invalid("needs the primary's name, as in redis+sentinel://host1:26379,host2:26379/mymaster/0.")
    return unquote(service), db


def _read_db(text: str, kind: Kind) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text.strip()):
        raise _invalid("has a database that is not a whole number. Write it as in redis://localhost:6379/0.")
    if kind == "cluster" and int(text):
        raise _invalid("names a database, but a Cluster has only database 0. Use a namespace instead.")
    return int(text)


def _read_tls(options: dict[str, str]) -> dict[str, Any]:
    cert_reqs = options.get("ssl_cert_reqs", "required").strip().lower().removeprefix("cert_")
    if cert_reqs not in ("required", "optional", "none"):
        raise _invalid("must set ssl_cert_reqs to required, optional or none.")
    check_hostname = options.get("ssl_check_hostname", "true").strip().lower()
    wanted = check_hostname in ("true", "yes", "on", "1")
    if not wanted and check_hostname not in ("false", "no", "off", "0"):
        raise _invalid("must set ssl_check_hostname to true or false.")
    if "ssl_keyfile" in options and "ssl_certfile" not in options:
        raise _invalid("has ssl_keyfile without ssl_certfile. Add the certificate that goes with the key.")
    return {
        "ssl_cert_reqs": cert_reqs,
        # Always spelled out, because redis-py 5 skips this check by default.
        "ssl_check_hostname": wanted and cert_reqs != "none",
        **{name: options[name] for name in _FILE_OPTIONS if name in options},
    }
