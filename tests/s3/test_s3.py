import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from augfeed import FeedError, Loader
from augfeed_server.demo import scenes
from tests.feeders import SAMPLES, augfeed, digests, epochs, take, write_yaml
from tests.harness import FeederProcess, eventually
from tests.harness.web_store import WebStore
from tests.s3.conftest import KEY, SECRET
from tests.server.datasets.conversions import parquet, webdataset
from tests.server.datasets.helpers import CAT, encoded, noise, write_voc
from tests.server.datasets.test_conversions import assert_holds, generated
from tests.server.storage.helpers import contents, files_in, pack, write_set

SET = Path("my data/100% #é")


def reads(relay):
    return [path for method, path in relay.requests if method == "GET" and "list-type" not in path]


@pytest.fixture
def serve_url(serve, data, tmp_path):
    flags = [
        "--recipe",
        data / "ssd.yaml",
        "--queue-memory",
        "16M",
        "--cache",
        0,
        "--state-dir",
        tmp_path / "state",
    ]
    return lambda url, *more, **keywords: serve(url, *flags, *more, **keywords)


@pytest.fixture(scope="module")
def wanted(data):
    with FeederProcess(data / "voc", "--recipe", data / "ssd.yaml", "--queue-memory", "16M") as local:
        return epochs(local.address)


@pytest.mark.parametrize("real", [False, True], ids=["scenes", "voc100"])
def test_the_same_batches_from_every_store(real, request, data, bucket, relay, serve, stack, tmp_path):
    images, labels = data / "voc/JPEGImages", data / "voc/Annotations"
    if real:
        voc = request.getfixturevalue("real_samples") / "voc100"
        images, labels = voc / "images", voc / "gts/pascalvoc_format"
    web = stack.enter_context(WebStore(tmp_path))
    places = {
        "folder": lambda folder: folder,
        "zip": lambda folder: pack(tmp_path / f"{folder.name}.zip", folder, f"{folder.name}/"),
        "tar": lambda folder: pack(tmp_path / f"{folder.name}.tar", folder),
        "http": lambda folder: f"{web.url}/{folder.name}.zip",
        "s3": lambda folder: bucket.upload(folder, SET / folder.name),
        "s3-tar": lambda folder: bucket.upload(tmp_path / f"{folder.name}.tar", Path(f"{folder.name}.tar")),
    }
    datasets = {name: {"path": str(put(images)), "labels": str(put(labels))} for name, put in places.items()}
    feeds = {name: {"recipe": str(data / "ssd.yaml"), "datasets": [own]} for name, own in datasets.items()}
    relay.failing = web.failing = 0.05
    feeder = serve("--config", write_yaml(tmp_path / "feeds.yaml", {"feeds": feeds}), "--cache", 0)
    served = []
    for name in places:
        with Loader(feeder.address, feed=name, timeout=120) as loader:
            served.append((digests(take(loader, 2 * len(loader))), loader.state_dict()["fingerprint"]))
    assert served == served[:1] * len(places)
    assert relay.failures
    assert web.failures


def test_pairs_and_patterns_of_shards(root, load, bucket, tmp_path):
    scenes.write_flow(root, 3, size=(48, 64))
    for number in range(2):
        pack(tmp_path / f"shards/{number}.tar", root, files=files_in(root)[number::2])
    shards = bucket.upload(tmp_path / "shards", Path("shards"))
    for url in (bucket.upload(root, SET), f"{shards}/*.tar", f"{shards}/{{0..1}}.tar"):
        assert contents(load(url)) == contents(load(root))


@pytest.mark.parametrize(("convert", "pattern"), [(parquet, "data/*.parquet"), (webdataset, "*.tar")])
def test_parquet_and_webdataset(convert, pattern, root, load, bucket, relay):
    pictures = list(generated())
    convert(root, pictures)
    url = bucket.upload(root, SET)
    for given in (url, f"{url}/{pattern}"):
        relay.failing = 0.05
        dataset = load(given)
        assert_holds(dataset, pictures)
        assert dataset.fingerprint == load().fingerprint
        relay.requests.clear()
        assert load(given).fingerprint == dataset.fingerprint
        assert not reads(relay)


def test_a_restart_checks_the_pages_of_a_listing(root, load, bucket, relay):
    write_voc(root, CAT)
    image, label = (file.read_bytes() for file in reversed(files_in(root)))

    def add(number):
        bucket.client.put(f"set/JPEGImages/{number}.jpg", image)
        bucket.client.put(f"set/Annotations/{number}.xml", label)

    add(0)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add, range(1, 1100)))
    first = load(f"{bucket.url}/set")
    relay.requests.clear()
    assert load(f"{bucket.url}/set").fingerprint == first.fingerprint
    assert (len(first.names), reads(relay)) == (1100, [])
    assert len(relay.requests) < 20
    assert any("continuation-token" in path for _, path in relay.requests)
    add(1100)
    assert len(load(f"{bucket.url}/set").names) == 1101
    bucket.client.put("set/Annotations/7.xml", label.replace(b"cat", b"dog"))
    assert load(f"{bucket.url}/set").classes[1:] == ["cat", "dog"]


def test_an_object_that_was_uploaded_in_parts(root, load, bucket, tmp_path):
    for name in "abc":
        write_voc(root, CAT, name=name, image=encoded(noise(size=(1500, 1500))), size=(1500, 1500))
    assert contents(load(bucket.upload(root, SET))) == contents(load(root))
    bucket.upload(pack(tmp_path / "a.zip", root, method=0), Path("a.zip"))
    assert contents(load(f"{bucket.url}/*.zip")) == contents(load(root))


def test_an_object_that_changes_is_noticed_until_it_is_put_back(data, bucket, serve_url, wanted):
    feeder = serve_url(bucket.upload(data / "voc", Path("voc")))
    file = files_in(data / "voc/JPEGImages")[-1]
    changed = bytearray(file.read_bytes())
    changed[-100] ^= 1
    bucket.client.put(f"voc/JPEGImages/{file.name}", changed)
    with pytest.raises(FeedError, match=f"{bucket.url}/voc/JPEGImages/{file.name}: has changed since"):
        epochs(feeder.address)
    bucket.upload(file, Path("voc/JPEGImages", file.name))
    assert epochs(feeder.address) == wanted


@pytest.mark.parametrize("path", ["", "/set", "/a.zip/set", "/*.zip"])
def test_wrong_keys_and_a_missing_bucket(root, refusal, bucket, monkeypatch, path):
    bucket.upload(write_set(root, 1), Path("set"))
    assert refusal(f"s3://missing{path}") == f"s3://missing{path}: no such bucket"
    for name, code in (
        ("SECRET_ACCESS_KEY", "SignatureDoesNotMatch"),
        ("ACCESS_KEY_ID", "InvalidAccessKeyId"),
    ):
        monkeypatch.setenv(f"AWS_{name}", "hunter2")
        advice = "check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        assert refusal(bucket.url + path) == f"{bucket.url}{path}: access is denied ({code}); {advice}"


def test_a_wrong_key_at_a_restart_is_one_line(root, bucket, tmp_path, serve):
    arguments = [bucket.upload(write_set(root), Path("set")), "--recipe", "ssd300", "--state-dir", tmp_path]
    serve(*arguments).stop()
    ports = ["--listen", "127.0.0.1:0", "--metrics", "off", "--device", "cpu"]
    result = augfeed("serve", *arguments, *ports, env=os.environ | {"AWS_SECRET_ACCESS_KEY": "hunter2"})
    (line,) = result.stderr.splitlines()
    assert result.returncode
    assert "access is denied" in line
    assert not any(secret in line for secret in ("hunter2", KEY, SECRET))


def test_the_disk_cache_survives_a_kill(data, bucket, relay, serve_url, tmp_path, wanted):
    feeder = serve_url(bucket.upload(data / "voc", SET), "--disk-cache", "64M")
    with Loader(feeder.address, batch_size=2) as loader:
        take(loader, 1)
        feeder.kill()
    feeder.start()
    assert epochs(feeder.address, 1) == wanted[:SAMPLES]
    # The look-ahead fetches the same files, so it may still be writing one, or asking for one.
    eventually(lambda: {file.stat().st_size > 0 for file in tmp_path.glob("state/cache/*/*")} == {True})
    feeder.kill()
    relay.await_hang_ups()
    relay.requests.clear()
    feeder.start()
    assert epochs(feeder.address) == wanted
    assert not reads(relay)


def test_the_disk_cache_survives_a_full_disk(data, bucket, serve_url, tmp_path, wanted):
    (tmp_path / "state").mkdir()
    small_disk = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o size=200k none "$0" && exec "$@"']
    feeder = serve_url(
        bucket.upload(data / "voc", SET), "--disk-cache", "1G", prefix=[*small_disk, str(tmp_path / "state")]
    )
    assert epochs(feeder.address) == wanted
    assert eventually(lambda: feeder.log.count("No space left on device")) == 1
