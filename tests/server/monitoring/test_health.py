import json
import os
import re
import subprocess
import sys
from pathlib import Path

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from augfeed_protos import token_files
from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_protos.v1.feeder_pb2_grpc import FeederStub
from tests.feeders import augfeed, digests, take
from tests.harness import AUGFEED, eventually, free_address
from tests.harness.probes import patched_program
from tests.server.monitoring.helpers import HOSTILE, TOKEN, get

HEALTHCHECK = Path(__file__).parents[3] / "docker/image/healthcheck.py"


def health(channel):
    stub = health_pb2_grpc.HealthStub(channel)
    answers = (
        stub.Check(health_pb2.HealthCheckRequest(service=name), 30) for name in ("", "augfeed.v1.Feeder")
    )
    return {health_pb2.HealthCheckResponse.ServingStatus.Name(answer.status) for answer in answers}


def test_probes_answer_while_feeds_open_and_are_ready_only_after(data, tmp_path, stack):
    address, metrics = free_address(), free_address()
    url, env = f"http://{metrics}", {**os.environ, "AUGFEED_METRICS": metrics}
    recipe = tmp_path / "ssd.yaml"
    os.mkfifo(recipe)  # the feed cannot open until this is written
    arguments = ["serve", data / "voc", "--recipe", recipe, "--listen", address, "--device", "cpu"]
    arguments += ["--state-dir", tmp_path, "--queue-memory", "16M"]
    process = stack.enter_context(subprocess.Popen([*AUGFEED, *arguments], env=env))
    stack.callback(process.terminate)
    eventually(lambda: get(url, "/healthz")[0] == 200)
    channel = stack.enter_context(grpc.insecure_channel(address))

    assert get(url, "/readyz") == (503, b"opening\n")
    assert health(channel) == {"NOT_SERVING"}
    assert b"augfeed_ready 0" in get(url, "/metrics")[1]
    bearer = f"Bearer {eventually(lambda: token_files.find(address))}"
    assert "is starting" in json.loads(get(url, "/status.json", Authorization=bearer)[1])["verdict"]
    assert subprocess.run([sys.executable, HEALTHCHECK], env=env).returncode == 1
    with pytest.raises(grpc.RpcError, match="still opening") as refusal:
        FeederStub(channel).Describe(pb.DescribeRequest(), 30)
    assert refusal.value.code() == grpc.StatusCode.UNAVAILABLE

    recipe.write_text((data / "ssd.yaml").read_text())
    eventually(lambda: get(url, "/readyz") == (200, b"serving\n"), 300)
    eventually(lambda: health(channel) == {"SERVING"})
    assert subprocess.run([sys.executable, HEALTHCHECK], env=env).returncode == 0
    assert (
        FeederStub(channel).Describe(pb.DescribeRequest(), 30, [("authorization", bearer)]).feeds[0].name
        == "ssd"
    )

    watch = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest(), 60)
    assert next(watch).status == health_pb2.HealthCheckResponse.SERVING
    process.terminate()
    assert next(watch).status == health_pb2.HealthCheckResponse.NOT_SERVING
    watch.cancel()
    assert process.wait(60) == 0


def reflect(channel, token, **request):
    stub = reflection_pb2_grpc.ServerReflectionStub(channel)
    requests = iter([reflection_pb2.ServerReflectionRequest(**request)])
    return next(stub.ServerReflectionInfo(requests, 30, [("authorization", f"Bearer {token}")]))


def test_reflection_describes_the_services(guarded):
    with grpc.insecure_channel(guarded.address) as channel:
        listed = reflect(channel, TOKEN, list_services="").list_services_response.service
        files = reflect(channel, TOKEN, file_containing_symbol="augfeed.v1.Feeder").file_descriptor_response
    assert {"augfeed.v1.Feeder", "grpc.health.v1.Health"} <= {service.name for service in listed}
    assert b"GetMetrics" in files.file_descriptor_proto[0]


@pytest.mark.parametrize(
    "method",
    [
        *(f"/augfeed.v1.Feeder/{method.name}" for method in pb.DESCRIPTOR.services_by_name["Feeder"].methods),
        "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
        "/no.such/Call",
    ],
)
def test_only_health_is_open_to_a_wrong_token(guarded, method):
    with grpc.insecure_channel(guarded.address) as channel:
        with pytest.raises(grpc.RpcError) as refusal:
            channel.unary_unary(method)(b"", 30, [("authorization", "Bearer wrong")])
        assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED
        assert health(channel) == {"SERVING"}


def test_json_logs_hold_one_object_a_line(serve_ssd, connect):
    feeder = serve_ssd("--log-format", "json")
    connect(address=feeder.address, trainer=f"{HOSTILE}\nsecond line").close()
    assert feeder.stop() == 0
    entries = [json.loads(line) for line in feeder.log.splitlines()]
    assert all(entry.keys() == {"time", "level", "logger", "message"} for entry in entries)
    assert any("second line' joined" in entry["message"] for entry in entries)


def test_the_log_tells_a_job_with_its_own_choices_from_a_plain_one(feeder, connect):
    connect(trainer="plain").close()
    connect(trainer="scoring", phase="test").close()
    eventually(lambda: """(phase="test"): 'scoring' left""" in feeder.log)
    assert """(phase="test"): 'scoring' joined""" in feeder.log
    assert re.search(r"feed [^ ]+: 'plain' joined", feeder.log)


@pytest.mark.parametrize("method", ["take", "finish", "await_reads", "finish_reads"])
def test_a_feeder_whose_worker_fails_exits_and_the_job_goes_on(
    serve_ssd, connect, feeder, every_replica_heard, method
):
    patch = f"""
from augfeed_server.engine.queue import PrefetchQueue
sound = PrefetchQueue.{method}
def broken(*arguments):
    sound(*arguments)
    raise KeyError("a fault of ours")
PrefetchQueue.{method} = broken
"""
    own = serve_ssd("--cache", 0, program=patched_program(patch))
    expected = digests(take(connect(), 12))
    assert digests(take(connect(address=[own.address, feeder.address]), 12)) == expected
    assert own.process.wait(60) == 1
    assert "error: a worker has failed, so the feeder stops: KeyError('a fault of ours')" in own.log


def test_a_failure_to_start_is_json_too():
    result = augfeed("serve", env={**os.environ, "AUGFEED_LOG_FORMAT": "json"})
    assert result.returncode == 1
    assert json.loads(result.stderr)["level"] == "error"
