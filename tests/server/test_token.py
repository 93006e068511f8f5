"""The token that a feeder makes: its user's clients find it, and nobody else gets anything from it."""

import json
import os
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest

from augfeed import Loader, RefusedError
from augfeed_protos import token_files
from augfeed_protos.v1 import feeder_pb2_grpc
from tests.feeders import augfeed, digests, epochs, take
from tests.harness import FeederProcess, eventually
from tests.server.monitoring.helpers import get, name_with_records
from tests.server.test_access import SERVICE, channel_to, status


@pytest.fixture(scope="module")
def plain(data):
    """It has no home, and none of the folders that this process's variables name."""
    env = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "XDG_RUNTIME_DIR", "TMPDIR"), "/dev/null/none")
    with FeederProcess(data / "voc", "--recipe", data / "ssd.yaml", "--queue-memory", "16M", env=env) as own:
        yield own


class Listener(feeder_pb2_grpc.FeederServicer):
    """Notes the token of each call, and refuses it."""

    def __init__(self, stack, address):
        self.heard, self.server = [], grpc.server(ThreadPoolExecutor(2))
        feeder_pb2_grpc.add_FeederServicer_to_server(self, self.server)
        self.server.add_insecure_port(address)
        self.server.start()
        stack.callback(self.server.stop, None)

    def Describe(self, request, context):
        self.heard.append(dict(context.invocation_metadata()).get("authorization"))
        context.abort(grpc.StatusCode.UNAUTHENTICATED, "no")


def test_without_it_no_call_is_answered_and_the_refusal_gives_the_way_in(plain):
    with channel_to(plain) as channel:
        assert {status(channel, method, [b""]) for method in SERVICE.methods_by_name} == {
            ("UNAUTHENTICATED", 0)
        }
    with pytest.raises(RefusedError, match=r"same user and machine.*--token-file FILE.*token="):
        Loader(plain.address, token="guess")


def test_its_user_finds_it_by_any_name_for_the_address(plain):
    expected = epochs(plain.address, 1, token=plain.token)
    for host in ("127.0.0.1", "localhost", "[::ffff:127.0.0.1]"):
        assert epochs(plain.address.replace("127.0.0.1", host), 1, transport="grpc") == expected
    assert augfeed("reload", plain.address).returncode == 0


def test_only_its_user_can_read_the_files(plain):
    for parent in ("/tmp", "/dev/shm"):
        file = Path(parent, f"augfeed.tokens.{os.geteuid()}", plain.address)
        assert file.read_text().strip() == plain.token
        assert [stat.S_IMODE(path.stat().st_mode) for path in (file, file.parent)] == [0o600, 0o700]


def test_the_pages_tables_need_it_and_the_log_gives_their_address(plain):
    url = plain.metrics_url
    assert plain.page_url == f"{url.removesuffix('metrics')}#token={plain.token}"
    assert [get(url, path)[0] for path in ("/", "/token.js", "/metrics", "/healthz", "/readyz")] == [200] * 5
    assert [get(url, path)[0] for path in ("/status.json", "/samples.json?feed=ssd")] == [401] * 2
    tables = json.loads(get(url, "/status.json", Authorization=f"Bearer {plain.token}")[1])
    assert tables["address"] == plain.address


def test_insecure_asks_for_none(serve_ssd):
    own = serve_ssd("--insecure")
    with channel_to(own) as channel:
        assert status(channel, "Describe", [b""]) == ("OK", 1)
    assert get(own.metrics_url, "/status.json")[0] == 200
    assert token_files.find(own.address) is None


def test_each_replica_has_its_own_and_a_job_outlasts_a_restart(plain, serve_ssd, stack, every_replica_heard):
    own, expected = serve_ssd("--listen", "localhost:0"), epochs(plain.address)
    assert epochs([plain.address, own.address], transport="grpc") == expected
    assert own.metric("augfeed_samples_rendered_total") > 0
    own.stop()
    own = serve_ssd()
    loader, first = stack.enter_context(Loader(own.address, batch_size=5, timeout=120)), own.token
    batches = take(loader, 8)
    own.kill()
    with ThreadPoolExecutor(1) as beside:
        more = beside.submit(take, loader, 8)
        own.start()
    assert digests(batches + more.result()) == expected
    assert len({first, own.token, plain.token}) == 3
    assert own.stop() == 0
    assert not [*Path("/tmp").glob(f"augfeed.tokens.*/{own.address}")]


def test_another_listener_behind_the_same_name_does_not_hear_it(plain, stack, monkeypatch):
    port = plain.address.rpartition(":")[2]
    other = Listener(stack, f"127.0.0.2:{port}")
    name_with_records(monkeypatch, "both.test", ["127.0.0.1", "127.0.0.2"])
    with Loader(f"both.test:{port}"):  # which asks again, if it gave up its first call to the other
        eventually(lambda: other.heard)
    assert set(other.heard) == {None}
    assert token_files.find(f"192.0.2.1:{port}") is None


def test_whoever_takes_over_a_dead_feeders_port_does_not_hear_it(serve_ssd, stack):
    (own := serve_ssd()).kill()
    assert own.token  # the file is left behind
    successor = Listener(stack, own.address)
    with pytest.raises(RefusedError):
        Loader(own.address)
    assert successor.heard == [None]


def test_a_socket_is_found_by_any_path_but_not_one_put_in_its_place(serve_ssd, stack, tmp_path, monkeypatch):
    own = serve_ssd("--listen", f"unix:{tmp_path}/socket")
    monkeypatch.chdir(tmp_path)
    Path("socket").rename("moved")
    Loader("unix:moved").close()
    successor = Listener(stack, own.address)
    with pytest.raises(RefusedError):
        Loader(own.address)
    assert successor.heard == [None]


def test_a_folder_that_others_could_have_prepared_is_not_used(tmp_path, monkeypatch):
    name, address = f"augfeed.tokens.{os.geteuid()}", "127.0.0.1:50051"
    linked, shared, free = parents = [tmp_path / each for each in ("linked", "shared", "free")]
    for folder in (*parents, tmp_path / "elsewhere", shared / name):
        folder.mkdir(0o700)
    (linked / name).symlink_to(tmp_path / "elsewhere")
    (shared / name).chmod(0o777)
    monkeypatch.setattr(token_files, "PARENTS", parents)
    with token_files.published("sesame", [address]):
        assert [*tmp_path.rglob(address)] == [free / name / address]
        assert token_files.find(address) == "sesame"
        (free / name).chmod(0o777)
        assert token_files.find(address) is None
    with pytest.raises(OSError, match="not this user's alone"), token_files.published("sesame", [address]):
        pass
