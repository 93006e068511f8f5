"""Where a feeder listens, and who may then talk to it."""

import contextlib
import errno
import ipaddress
import re
import secrets
import socket
import ssl
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import grpc
from grpc_health.v1 import health, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from augfeed_protos import token_files
from augfeed_protos.wire import KEEPALIVE_MS, MOST_LANES
from augfeed_server.monitoring.health import FEEDER_SERVICE, Health
from augfeed_server.rpc.gate import Gate
from augfeed_server.rpc.requests import MOST_REQUEST_BYTES
from augfeed_server.system.errors import SetupError
from augfeed_server.system.threads import DaemonPool

_SPARE_THREADS = 128  # each call holds a thread, also a refusal or a health check
_OPTIONS = (
    ("grpc.so_reuseport", 0),  # or a second feeder would silently share the port
    ("grpc.max_receive_message_length", MOST_REQUEST_BYTES),
    # A client that is frozen or cut off is dropped after about 30 s.
    ("grpc.keepalive_time_ms", KEEPALIVE_MS),
    ("grpc.keepalive_timeout_ms", 2 * KEEPALIVE_MS),
    ("grpc.http2.ping_timeout_ms", 2 * KEEPALIVE_MS),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", KEEPALIVE_MS // 2),
)


@dataclass(frozen=True)
class Access:
    token_file: Path | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_ca: Path | None = None  # clients must then show a certificate that it signed
    insecure: bool = False

    def token(self) -> str | None:
        if self.token_file is None:
            return None
        token = _read("--token-file", self.token_file).decode("utf-8-sig", "replace").strip()
        if not re.fullmatch(r"[ -~]{1,1024}", token):
            raise SetupError(
                f"--token-file {self.token_file} must hold one line of at most 1024 ASCII characters"
            )
        return token

    def made_token(self) -> str | None:
        """It is new for each start, so it is of no use to whoever takes over the port afterwards."""
        return None if self.token_file or self.insecure else secrets.token_hex(16)

    def credentials(self) -> grpc.ServerCredentials | None:
        if not (self.tls_cert or self.tls_key or self.tls_ca):
            return None
        if not (self.tls_cert and self.tls_key):
            raise SetupError("TLS needs both --tls-cert and --tls-key")
        pair = _read("--tls-key", self.tls_key), _read("--tls-cert", self.tls_cert)
        authority = _read("--tls-ca", self.tls_ca) if self.tls_ca else None
        try:  # gRPC would only say that it cannot bind
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=self.tls_ca)
            context.load_cert_chain(self.tls_cert, self.tls_key, password="")
        except ssl.SSLError as error:
            raise SetupError(
                f"the TLS files must be PEM, with an unencrypted key that fits the certificate: {error}"
            ) from error
        return grpc.ssl_server_credentials([pair], authority, require_client_auth=authority is not None)

    def check(self, option: str, address: str) -> None:
        if not (self.token_file or self.tls_ca or self.insecure or is_local(option, address)):
            raise SetupError(
                f"{option} {address} is open to other machines: "
                "add --token-file, --tls-ca (mutual TLS) or --insecure"
            )


class BoundServer(NamedTuple):
    server: grpc.Server  # it has yet to start
    address: str  # as it was given, with the port that it got
    sockets: list[str]  # those that it holds, as IP:PORT or unix:PATH


def bind_grpc(address: str, access: Access, gate: Gate, state: Health, jobs: int) -> BoundServer:
    access.check("--listen", address)
    _require_free(address)
    threads = jobs * MOST_LANES + _SPARE_THREADS
    executor: Any = DaemonPool(threads, "call")  # a reload may be indexing, or hang, when the feeder stops
    server = grpc.server(executor, interceptors=[gate], options=_OPTIONS, maximum_concurrent_rpcs=threads)
    health_pb2_grpc.add_HealthServicer_to_server(state.servicer, server)
    reflection.enable_server_reflection(
        [FEEDER_SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME], server
    )
    credentials = access.credentials()
    name, _, port = address.rpartition(":")
    is_unix, sockets = address.startswith("unix:"), []
    # Given a name, gRPC would not say which of its addresses it got, and the token is for those alone.
    for host in [name] if is_unix else [f"[{ip}]" if ":" in ip else ip for ip in sorted(hosts_of(address))]:
        with contextlib.suppress(RuntimeError):
            place = f"{host}:{port}"
            got = (
                server.add_secure_port(place, credentials) if credentials else server.add_insecure_port(place)
            )
            port = port if is_unix else str(got)
            sockets.append(f"{host}:{port}")
    if not sockets:
        raise SetupError(f"cannot listen on {address}: choose another --listen")
    return BoundServer(server, f"{name}:{port}", sockets)


@contextlib.contextmanager
def handing_out(token: str, sockets: Sequence[str]) -> Iterator[Path]:
    """Lets this user's clients find the token. Yields a file that holds it."""
    with contextlib.ExitStack() as stack:
        try:
            file = stack.enter_context(token_files.published(token, sockets))
        except OSError as error:
            raise SetupError(f"cannot write the feeder's token ({error}): give --token-file") from error
        yield file


def is_local(option: str, address: str) -> bool:
    """Whether only this machine can reach it."""
    return address.startswith("unix:") or all(
        ipaddress.ip_address(found[4][0]).is_loopback for found in resolve(option, address)
    )


def hosts_of(listen: str) -> set[str]:
    """The IP addresses that --listen stands for."""
    return set() if listen.startswith("unix:") else {found[4][0] for found in resolve("--listen", listen)}


def _require_free(address: str) -> None:
    """gRPC would take over a live Unix socket, and make do with one of a name's two addresses."""
    if address.startswith("unix:"):
        with socket.socket(socket.AF_UNIX) as probe, contextlib.suppress(OSError):
            probe.connect(address.removeprefix("unix:"))
            raise SetupError(f"cannot listen on {address} (Address already in use): choose another --listen")
        return
    for family, kind, _, _, place in resolve("--listen", address):
        try:
            with socket.socket(family, kind) as probe:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                probe.bind(place)
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise SetupError(
                    f"cannot listen on {address} ({error.strerror}): choose another --listen"
                ) from error


def resolve(option: str, address: str) -> Sequence[Any]:
    host, _, port = address.rpartition(":")
    if not (host and re.fullmatch("[0-9]{1,5}", port) and int(port) < 65536):
        raise SetupError(f"{option} {address!r} is not HOST:PORT, such as 127.0.0.1:50051")
    try:
        return socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise SetupError(f"{option} {address!r}: cannot find that host ({error})") from error


def _read(option: str, path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise SetupError(f"{option} {path}: {error.strerror}") from error
