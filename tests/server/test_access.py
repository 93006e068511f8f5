"""Who may talk to a feeder, and what it does with requests that make no sense."""

import logging
import os
import random
import shutil
import socket
import stat
import subprocess
from pathlib import Path

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from augfeed import Loader, OptionError, RefusedError, Tls, UnreachableError
from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_protos.v1.feeder_pb2_grpc import FeederStub
from tests.feeders import augfeed, digests, epochs, take

SERVICE = pb.DESCRIPTOR.services_by_name["Feeder"]
OPEN = {"feed": "ssd", "batch_size": 4}


def channel_to(feeder):
    return grpc.insecure_channel(feeder.address, [("grpc.enable_http_proxy", 0)])


def status(channel, method, requests, metadata=()):
    """How a call with these serialised requests ends, and how many answers came first."""
    answers = []
    try:
        answers.extend(
            channel.stream_stream(f"/{SERVICE.full_name}/{method}")(
                iter(requests), timeout=30, metadata=metadata
            )
        )
    except grpc.RpcError as error:
        return error.code().name, len(answers)
    return "OK", len(answers)


def opening(**fields):
    return pb.StreamRequest(open=pb.Open(**OPEN | fields)).SerializeToString()


def shared_file(feeder):
    with channel_to(feeder) as channel:
        description = FeederStub(channel).Describe(pb.DescribeRequest(), metadata=feeder.metadata)
    return Path("/dev/shm", description.shared_memory.name)


def test_a_wrong_token_gets_nothing_but_health(serve_ssd, feeder, tmp_path):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfsesame\r\n")
    own = serve_ssd("--token-file", tmp_path / "token")
    with channel_to(own) as channel:
        for method in SERVICE.methods_by_name:
            for metadata in ((), [("authorization", "Bearer sesam")], [("authorization", "sesame")]):
                assert status(channel, method, [opening() if method == "Stream" else b""], metadata) == (
                    "UNAUTHENTICATED",
                    0,
                )
        assert health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status == 1
    with pytest.raises(RefusedError, match="token is missing or wrong"):
        Loader(own.address, token="other")
    assert epochs(own.address, token=(tmp_path / "token").read_text()) == epochs(feeder.address, feed="ssd")
    assert "sesame" not in own.log


def certificate(folder, name):
    if shutil.which("openssl") is None:
        pytest.skip("making certificates needs openssl")
    cert, key = folder / f"{name}.pem", folder / f"{name}.key"
    command = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name}"
    more = ["-addext", "subjectAltName=DNS:localhost", "-out", cert, "-keyout", key]
    subprocess.run([*command.split(), *more], check=True, capture_output=True)
    return cert, key


def test_tls_and_mutual_tls(serve_ssd, feeder, tmp_path):
    (cert, key), client, stranger = (certificate(tmp_path, name) for name in ("feeder", "client", "stranger"))
    expected, tls = epochs(feeder.address, feed="ssd"), ("--tls-cert", cert, "--tls-key", key)
    numeric = serve_ssd(*tls).address
    one_way, mutual = (
        address.replace("127.0.0.1", "localhost")
        for address in (numeric, serve_ssd(*tls, "--tls-ca", client[0]).address)
    )
    assert epochs(one_way, tls=cert, transport="grpc") == expected
    assert epochs(mutual, tls=Tls(cert, *client)) == expected
    for address, wrong in (
        (one_way, None),
        (one_way, True),
        (one_way, stranger[0]),
        (numeric, cert),
        (mutual, cert),
        (mutual, Tls(cert, *stranger)),
    ):
        with pytest.raises(UnreachableError):
            Loader(address, tls=wrong, timeout=0)


@pytest.mark.parametrize("flag", ["--listen", "--metrics"])
def test_listening_beyond_loopback_needs_a_decision(data, flag):
    loopback = ("--listen", "127.0.0.1:0", "--metrics", "off")
    done = augfeed("serve", data / "voc", "--recipe", "ssd300", *loopback, flag, "0.0.0.0:0")
    assert done.returncode == 1
    assert "is open to other machines: add --token-file" in done.stderr


def test_malformed_requests_leave_the_feeder_serving(feeder, connect):
    loader, rng = connect(batch_size=5), random.Random(0)

    def ack(**fields):
        return pb.StreamRequest(ack=pb.Ack(**fields)).SerializeToString()

    refused = [
        ([], "INVALID_ARGUMENT"),
        ([ack()], "INVALID_ARGUMENT"),
        ([opening(feed="../voc")], "NOT_FOUND"),
        ([opening(fingerprint="other")], "FAILED_PRECONDITION"),
        ([opening(batch_size=0)], "INVALID_ARGUMENT"),
        ([opening(rank=1)], "INVALID_ARGUMENT"),
        ([opening(start={"epoch": 2**64 - 1})], "INVALID_ARGUMENT"),
        ([opening(start={"position": 37})], "INVALID_ARGUMENT"),
        ([opening(buckets=[251])], "INVALID_ARGUMENT"),
        ([opening(runs=[251])], "INVALID_ARGUMENT"),
        ([opening(lane=8)], "INVALID_ARGUMENT"),
        ([opening(half_precision=True)], "INVALID_ARGUMENT"),
        ([opening(trainer="x" * 20_000)], "INVALID_ARGUMENT"),
        ([opening(trainer="x" * (9 << 20))], "RESOURCE_EXHAUSTED"),
        ([opening(), opening()], "INVALID_ARGUMENT"),
        ([opening(), ack(batches=99)], "INVALID_ARGUMENT"),
        ([opening(), ack(pieces=1)], "INVALID_ARGUMENT"),
        ([opening(), ack(wait_seconds=float("nan"))], "INVALID_ARGUMENT"),
    ]
    with channel_to(feeder) as channel:
        for requests, code in refused:
            assert status(channel, "Stream", requests, feeder.metadata)[0] == code
        for method in [*SERVICE.methods_by_name] * 20:
            assert status(channel, method, [b"\xff" * 11 + rng.randbytes(40)], feeder.metadata)[0] != "OK"
    host, port = feeder.address.split(":")
    with socket.create_connection((host, port)) as raw:
        raw.sendall(rng.randbytes(1000))
    assert digests(take(loader, 16)) == epochs(feeder.address, feed="ssd")


def test_a_trainers_name_stays_text(feeder, connect):
    name = 'a"b\\\n\x1b[2Jc'
    take(connect(trainer=name), 1)
    assert feeder.metric("augfeed_queue_capacity_batches", trainer=name) == 6
    assert "\x1b" not in feeder.log


def test_a_unix_socket(serve_ssd, feeder, tmp_path):
    own = serve_ssd("--listen", f"unix:{tmp_path}/s")
    assert epochs(own.address, transport="grpc") == epochs(feeder.address, feed="ssd")
    own.kill()
    own.start()
    assert epochs(own.address, transport="shm") == epochs(feeder.address, feed="ssd")


def test_shared_memory_is_private_and_never_left_behind(serve_ssd, feeder):
    own = serve_ssd("--shm-group", os.getgid())
    killed = shared_file(own)
    assert [stat.S_IMODE(file.stat().st_mode) for file in (shared_file(feeder), killed)] == [0o600, 0o640]
    own.kill()
    own.start()
    stopped = shared_file(own)
    assert own.stop() == 0
    assert [file.exists() for file in (killed, stopped, shared_file(feeder))] == [False, False, True]


@pytest.mark.parametrize(
    ("queue", "reason"), [("128M", "cannot hold the queue"), ("16M", "has its own /dev/shm")]
)
def test_a_feeder_with_its_own_64_mb_of_shared_memory_streams(serve_ssd, feeder, caplog, queue, reason):
    mount = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs -o size=64m tmpfs /dev/shm && exec "$@"',
        "sh",
    ]
    if not shutil.which("unshare") or subprocess.run([*mount, "true"]).returncode:
        pytest.skip("needs a mount namespace")
    own = serve_ssd("--queue-memory", queue, "--insecure", prefix=mount)  # it may have another user id there
    with caplog.at_level(logging.WARNING):
        assert epochs(own.address) == epochs(feeder.address, feed="ssd")
    assert reason in caplog.text
    assert ("warning: /dev/shm cannot hold" in own.log) == (queue == "128M")
    with pytest.raises(OptionError, match=reason):
        Loader(own.address, transport="shm")
