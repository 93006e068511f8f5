import contextlib
import os
import pty
import re
import select
import shutil
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest
import typer
from typer.testing import CliRunner

from augfeed import FeedError
from augfeed_server.cli import app
from augfeed_server.ray.placing import Place, spread
from augfeed_server.system.errors import SetupError
from tests.harness import AUGFEED, eventually, free_address
from tests.harness.probes import patched_program
from tests.server.monitoring.helpers import HOSTILE, TOKEN, get, name_with_records, training
from tests.server.test_access import certificate

# After some seconds the feeder would call its files unreadable, and the trainer would go on without it.
PATIENT_FEEDER = patched_program("from augfeed_server.sources import fetch; fetch.STALL_SECONDS *= 100")
PATIENT_TRAINER = """
import sys, augfeed
from augfeed.replicas import discovery, probes
discovery._GRACE_SECONDS *= 100
probes._STALL_SECONDS *= 100
loader = augfeed.Loader(sys.argv[1:])
while True:
    list(loader)
"""


def run(*arguments):
    result = CliRunner().invoke(
        app, list(map(str, arguments)), env={"COLUMNS": "200"}, catch_exceptions=False
    )
    assert result.exit_code == 0, result.output
    return result.stdout


def test_top_reads_either_port_and_keeps_names_as_text(guarded, token_file, monkeypatch):
    def await_rise(name, amount):
        goal = guarded.metric(name, trainer=HOSTILE) + amount
        eventually(lambda: guarded.metric(name, trainer=HOSTILE) >= goal)

    def let_it_train(seconds):
        """A job that is held up between two readings would have no rate, and no wait."""
        await_rise("augfeed_trainer_wait_seconds_total", seconds)
        await_rise("augfeed_samples_served_total", 80)

    monkeypatch.setattr("augfeed_server.commands.top.time", SimpleNamespace(sleep=let_it_train))
    url = guarded.metrics_url
    addresses = [guarded.address, url, url.removesuffix("metrics"), url.split("/")[2]]
    with training(guarded.address, 0, token=TOKEN, trainer=HOSTILE, batch_size=8):
        output = run("top", *addresses, "--once", "--interval", 0.2, "--token-file", token_file)
    assert all(f"{address}  device cpu; workers 1" in output for address in addresses)
    name = re.escape(HOSTILE.replace("\x1b", r"\x1b"))
    assert len(re.findall(rf"{name} +ssd +0 +[\d,]+ +\d+% +[█·]{{6}} \d of 6", output)) == len(addresses)
    assert len(re.findall(rf"{name} waits \d+% of the time", output)) == len(addresses)
    assert "\x1b" not in output


def test_top_in_a_terminal_outlives_its_feeder(serve_ssd, stack):
    feeder, (screen, terminal) = serve_ssd(), pty.openpty()
    stack.callback(os.close, screen)
    command, env = [*AUGFEED, "top", feeder.address, "--interval", "0.1"], {**os.environ, "TERM": "xterm"}
    top = stack.enter_context(subprocess.Popen(command, stdout=terminal, env=env))
    stack.callback(top.kill)
    os.close(terminal)

    def await_words(words):
        shown = b""
        while words not in shown:
            shown += os.read(screen, 4096)
            assert len(shown) < 1 << 19

    await_words(b"No trainer is connected.")
    feeder.stop()
    await_words(b"no answer from")
    top.send_signal(signal.SIGINT)
    with contextlib.suppress(OSError):  # a terminal that nobody reads would block its last words
        while select.select([screen], [], [], 60)[0] and top.poll() is None:
            os.read(screen, 4096)
    assert top.wait(60) == 0


def test_top_shows_the_living_replicas_and_names_the_missing_ones(guarded, token_file, monkeypatch):
    host, _, port = guarded.address.partition(":")
    dead, records = free_address(), ["127.0.0.2", host]
    name_with_records(monkeypatch, "feeders.test", records)
    output = run("top", dead, f"feeders.test:{port}", "--once", "--interval", 0.1, "--token-file", token_file)
    assert f"no answer from {dead}" in output
    assert f"no answer from feeders.test:{port} (127.0.0.2:{port})" in output
    assert f"feeders.test:{port} ({guarded.address})  device cpu" in output


def test_a_replica_that_waits_for_another_is_not_blamed(serve, serve_ssd, data, tmp_path, stack):
    dataset = shutil.copytree(data / "voc", tmp_path / "voc")
    well, program = serve_ssd(), PATIENT_FEEDER
    stuck = serve(dataset, "--recipe", data / "ssd.yaml", "--cache", 0, program=program)
    for image in list(dataset.glob("JPEGImages/*")):
        image.unlink()
        os.mkfifo(image)  # a read never returns
    stack.callback(stuck.kill)
    addresses = [well.address, stuck.address]
    trainer = stack.enter_context(subprocess.Popen([sys.executable, "-c", PATIENT_TRAINER, *addresses]))
    stack.callback(trainer.kill)

    def verdicts():
        output = run("top", *addresses, "--once", "--interval", 0.5)
        return "another replica is the limit" in output and "feed ssd renders nothing" in output

    eventually(verdicts)


def test_bench_times_only_samples_that_were_rendered_for_it(guarded, token_file):
    for _ in range(2):  # under one seed, the second run would find the first one's blocks
        before = guarded.metric("augfeed_samples_rendered_total")
        arguments = ("--seconds", 0.5, "--batch-size", 8, "--dtype", "uint8", "--transport", "grpc")
        output = run("bench", guarded.address, "--token-file", token_file, *arguments)
        rendered = guarded.metric("augfeed_samples_rendered_total") - before
        counts = re.search(r"([\d,]+) samples in .* after ([\d,]+) batches", output).groups()
        timed, skipped = (int(count.replace(",", "")) for count in counts)
        assert skipped > 6
        assert 0 < timed < rendered
    assert "samples/s in batches of 8, as uint8 over grpc" in output
    assert "0% from the cache" in output
    assert "is the limit" in output


def test_mutual_tls_serves_top_and_bench_but_no_pictures(serve_ssd, tmp_path):
    (cert, key), (own_cert, own_key) = certificate(tmp_path, "feeder"), certificate(tmp_path, "client")
    feeder = serve_ssd("--tls-cert", cert, "--tls-key", key, "--tls-ca", own_cert)
    address = feeder.address.replace("127.0.0.1", "localhost")
    tls = ("--tls-ca", cert, "--tls-cert", own_cert, "--tls-key", own_key)
    assert "No trainer is connected." in run("top", address, "--once", "--interval", 0.1, *tls)
    assert "samples/s" in run("bench", address, "--seconds", 0.5, *tls)
    with pytest.raises(FeedError, match="no answer"):
        run("top", address, "--once", "--tls-ca", cert)
    assert get(feeder.metrics_url, "/samples.jpg?feed=ssd")[0] == 403


@pytest.mark.parametrize("command", ["top", "bench"])
def test_bad_addresses_and_tokens_are_errors_that_the_command_prints(guarded, command, tmp_path):
    for arguments, words in (
        ([guarded.address], "token is missing or wrong"),
        ([guarded.address, "--token-file", tmp_path / "absent"], "No such file"),
        ([free_address()], "no answer from"),
        (["no-port"], "neither HOST:PORT"),
        ([f"http://{guarded.address}"], "no answer from|neither HOST:PORT"),
        (["http://["], "no answer from|neither HOST:PORT"),
    ):
        with pytest.raises((FeedError, SetupError), match=words):
            run(command, *arguments)


def test_replicas_go_on_every_node_before_two_share_one():
    free = {"b": {"CPU": 8, "GPU": 1}, "a": {"CPU": 16, "GPU": 1}, "head": {}}
    assert spread(3, {"CPU": 4, "GPU": 0}, free) == [Place("a", 0), Place("b", 0), Place("a", 1)]
    assert len(spread(18, {"CPU": 1, "GPU": 0.1}, free)) == 18
    with pytest.raises(SetupError, match="room for 2 replicas of 4 CPU and 1 GPU, not 3"):
        spread(3, {"CPU": 4, "GPU": 1}, free)
    assert Place("::1", 2).address(50051) == "[::1]:50053"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--gpus", "1.5", "--", "/data"], "whole number"),
        (["--gpus", "nan", "--", "/data"], "whole number"),
        (["--", "/data", "--listen=127.0.0.1:1"], "use --port"),
    ],
)
def test_ray_refuses_bad_options_before_it_joins_a_cluster(arguments, words):
    with pytest.raises(SetupError, match=words):
        run("ray", "up", *arguments)


def test_the_manual_names_every_option_of_serve(pytestconfig):
    manual = (pytestconfig.rootpath / "docs/operating.md").read_text()
    flags = [flag for each in typer.main.get_command(app).commands["serve"].params for flag in each.opts]
    assert [flag for flag in flags if flag.startswith("--") and f"`{flag}" not in manual] == []
