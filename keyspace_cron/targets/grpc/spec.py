"""A gRPC call as the models see it: its fields, its defaults, and how its secrets are hidden."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from keyspace_cron.errors import InvalidInput, Problem
from keyspace_cron.model.base import FieldType, Model, option
from keyspace_cron.model.fields import FLAG, Loose, nested, read_flag, text
from keyspace_cron.model.headers import (
    header_place,
    header_secrets,
    headers_type,
    masked_headers,
    unfilled_mask,
)
from keyspace_cron.model.host import is_address
from keyspace_cron.model.masks import MASK

INSTALL = "pip install grpcio grpcio-reflection"

_METHOD = re.compile(r"/?((?:[A-Za-z_]\w*\.)*[A-Za-z_]\w*)[/.]([A-Za-z_]\w*)", re.ASCII)
_MAX_METHOD = 500
_KEY = re.compile(r"[0-9A-Za-z_.-]{1,200}")
_BASE64 = re.compile(r"(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}(?:==)?|[A-Za-z0-9+/]{3}=?)?")
_KEYS_WE_SET = re.compile(r"cron-(run-id|job-id|scheduled-at|attempt|callback-token|callback-url)")
_KEYS_OF_GRPC = re.compile(
    r"grpc-.*|content-(type|length)|te|user-agent|host|(proxy-)?connection|keep-alive|transfer-encoding|upgrade"
)


def _read_address(value: object) -> str:
    address = text(value).strip().lower()
    if not is_address(address.replace("{host}", "host")):
        raise ValueError(
            "must be a host and a port, with no scheme or path, as in orders.internal:50051, "
            "[fd00::7]:50051 or {host}:50051; for TLS, set tls"
        )
    return address


def _read_method(value: object) -> str:
    """It also takes the forms with a leading slash, and with a dot before the method."""
    name = text(value).strip()
    if len(name) > _MAX_METHOD or not (match := _METHOD.fullmatch(name)):
        raise ValueError("must be a service's full name and one of its methods, as in shop.Orders/Expire")
    return f"{match[1]}/{match[2]}"


def metadata_problem(key: str, value: str) -> Problem | None:
    if not _KEY.fullmatch(key):
        # The key is not quoted, because the usual mistake is to give a whole `authorization: ...` line.
        return Problem("", "a key is not valid; use letters, digits, -, _ and ., with no colon or space")
    if _KEYS_OF_GRPC.fullmatch(key.lower()):
        return Problem(key, "is reserved by gRPC; remove it")
    if key.lower().endswith("-bin") and not _BASE64.fullmatch(value):
        return Problem(key, "ends in -bin, so its value is bytes; write them in base64")
    if not (value.isascii() and value.isprintable()):
        return Problem(
            key, "must be printable ASCII; send anything else as base64, under a key ending in -bin"
        )
    return None


def _own_metadata_problem(key: str, value: str) -> Problem | None:
    if _KEYS_WE_SET.fullmatch(key.lower()):
        return Problem(key, "is set for each call by keyspace-cron; remove it")
    return metadata_problem(key, value)


class Grpc(Model):
    """A call of a unary gRPC method. The job's kwargs are the request."""

    address: str = option(
        FieldType(_read_address, lambda: {"type": "string", "minLength": 1}, metavar="HOST:PORT"),
        "The server's host and port. May hold {host}.",
        ...,
        example="orders.internal:50051",
    )
    method: str = option(
        FieldType(_read_method, lambda: {"type": "string", "minLength": 3, "maxLength": _MAX_METHOD}),
        "A service's full name and one of its unary methods.",
        ...,
        example="shop.Orders/Expire",
    )
    tls: bool = option(FLAG, "Whether to connect with TLS.", False, label="TLS", default_words="false")
    metadata: Loose[Mapping[str, str] | None, dict[str, str]] = option(
        headers_type(_own_metadata_problem), "Metadata to send.", {}
    )

    def __repr_args__(self) -> list[tuple[str | None, Any]]:
        return [("address", self.address), ("method", self.method), ("tls", self.tls)]


GrpcField = Loose[Grpc | Mapping[str, Any] | None, Grpc | None]
GRPC = nested(Grpc)


class GrpcSpec:
    """What the models know about gRPC calls. `model.targets.TargetSpec` explains each member."""

    name = "grpc"
    noun = "gRPC call"
    runner = "keyspace_cron.targets.grpc.runner:GrpcRunner"
    schemes = ("grpc", "grpcs")
    on_every_node = True
    extra_modules = ("grpc", "grpc_reflection")
    default_timeout = "30s"
    retries_recurring = True
    retries_timeouts = False  # The server may still be at work, and the next fire is coming anyway.
    takes_args = False
    instead_of_args = "kwargs, which are the request"

    def queue(self, value: Mapping[str, Any], host_address: str | None) -> str:
        return _origin(value).replace("{host}", host_address or "")

    def needs_host(self, value: Mapping[str, Any]) -> bool:
        return "{host}" in value["address"]

    def misfit(self, value: Mapping[str, Any], host_address: str) -> str | None:
        address = value["address"].replace("{host}", host_address)
        if is_address(address):
            return None
        fix = "give the host a plain name with no port as its address, or call {host} alone"
        return f"address {value['address']} would become {address}, which is not valid; {fix}"

    def describe(self, value: Mapping[str, Any]) -> str:
        return f"{_origin(value)}/{value['method']}"

    def describe_queue(self, queue: str) -> str:
        """Every origin is served by the same nodes, so what a run can lack is always the extra."""
        return f"the gRPC target (needs: {INSTALL})"

    def masked(self, value: dict[str, Any]) -> dict[str, Any]:
        return value | {"metadata": dict.fromkeys(value["metadata"], MASK)} if "metadata" in value else value

    redacted = masked

    def secrets(self, value: Mapping[str, Any]) -> Iterator[str]:
        return header_secrets(value.get("metadata", {}))

    def masks(self, value: Mapping[str, Any]) -> list[str]:
        return [f"metadata.{key}" for key, _ in masked_headers(value.get("metadata", {}), {})]

    def unmasked(self, value: Any, stored: dict[str, Any] | None, *, same_host: bool) -> Any:
        """Whoever can edit a job must not get its secrets by sending them elsewhere, or without TLS."""
        if not (isinstance(value, dict) and isinstance(metadata := value.get("metadata"), dict)):
            return value
        filled = dict(masked_headers(metadata, (stored or {}).get("metadata", {})))
        moved = stored is not None and not (
            _has_origin(value, _origin(stored)) and (same_host or not self.needs_host(stored))
        )
        if problems := [
            unfilled_mask(header_place("metadata", key), "the address or tls" if moved else None)
            for key, real in filled.items()
            if moved or real is None
        ]:
            raise InvalidInput(problems)
        return value | {"metadata": metadata | filled}


def _origin(value: Mapping[str, Any]) -> str:
    return f"{'grpcs' if value.get('tls') else 'grpc'}://{value['address']}"


def _has_origin(unchecked: Mapping[str, Any], origin: str) -> bool:
    try:
        address, tls = _read_address(unchecked.get("address")), read_flag(unchecked.get("tls") or False)
    except ValueError:
        return False
    return _origin({"address": address, "tls": tls}) == origin
