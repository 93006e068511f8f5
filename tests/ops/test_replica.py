"""When a Ray replica counts as serving. Its body needs no Ray."""

import os

import pytest

from augfeed import Loader
from augfeed_server.ray.replica import FeederActor
from tests.harness import eventually, free_address
from tests.server.monitoring.helpers import get
from tests.server.test_access import certificate


@pytest.fixture
def start(stack, data, tmp_path):
    def start(listen, metrics, recipe, *more):
        variables = {"AUGFEED_DEVICE": "cpu", "AUGFEED_QUEUE_MEMORY": "16M", "XDG_CACHE_HOME": tmp_path}
        replica = FeederActor(
            listen, metrics, [*map(str, [data / "voc", "--recipe", recipe, *more])], variables
        )
        stack.callback(replica.stop)
        return replica

    return start


@pytest.mark.parametrize("guard", ["token", "mutual TLS"])
def test_it_serves_once_its_feeds_are_open(start, data, tmp_path, guard):
    (tmp_path / "token").write_text("sesame")
    cert, key = certificate(tmp_path, "feeder")
    tls = ("--tls-cert", cert, "--tls-key", key, "--tls-ca", certificate(tmp_path, "client")[0])
    listen, metrics, recipe = free_address(), free_address(), tmp_path / "ssd.yaml"
    os.mkfifo(recipe)  # the feed cannot open until this is written
    access = ("--token-file", tmp_path / "token") if guard == "token" else tls
    replica = start(listen, metrics, recipe, *access)
    assert replica.state() == (False, "")
    eventually(lambda: get(f"http://{metrics}", "/healthz")[0] == 200)
    assert replica.state() == (False, "")

    recipe.write_text((data / "ssd.yaml").read_text())
    eventually(lambda: replica.state() == (True, ""), 300)
    assert get(f"http://{metrics}", "/readyz") == (200, b"serving\n")
    if guard == "token":
        Loader(listen, token="sesame", timeout=60).close()


def test_another_feeder_on_its_port_does_not_count(start, data, feeder):
    replica, states = start(feeder.address, free_address(), data / "ssd.yaml"), []
    eventually(lambda: states.append(replica.state()) or states[-1][1])
    assert not any(serves for serves, _ in states)
    assert "Address already in use" in states[-1][1]


def test_a_wrong_flag_is_named_whatever_the_log_format(start, data):
    for more, words in (
        (["--wokers"], "--wokers"),
        (["--name"], "--name"),
        (["--log-format", "text", "--cache", "much"], "--cache: "),
    ):
        replica = start(free_address(), free_address(), data / "ssd.yaml", *more)
        assert words in eventually(lambda replica=replica: replica.state()[1])


def test_a_log_line_does_not_count(start):
    replica = start(free_address(), free_address(), "serving on 127.0.0.1")
    assert "serving on 127.0.0.1" in eventually(lambda: replica.state()[1])
    assert not replica.state()[0]
