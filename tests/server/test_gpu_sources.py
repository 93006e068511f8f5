"""Which decoder a feed's files get on a GPU, and that every way to a source gives the same pixels."""

import itertools

import cv2
import numpy as np
import pytest
from PIL import Image

from augfeed_augment.devices import open_gpu
from augfeed_augment.gpu import DeviceArray, on_host
from augfeed_server.datasets import DecodedSource, Source, open_dataset
from augfeed_server.demo import scenes
from augfeed_server.engine.devices.choosing import GpuBudget, equip_gpus
from augfeed_server.monitoring.metrics import Metrics
from augfeed_server.sources.cache import DecodedCache
from augfeed_server.sources.errors import PendingError
from augfeed_server.sources.fetch import Fetcher
from augfeed_server.sources.gpu_cache import GpuCache
from augfeed_server.sources.loader import SourceLoader

SAMPLES = 16
IDS = np.arange(SAMPLES)


def resave(file, mode="RGB", **options):
    Image.open(file).convert(mode).save(file, **options)


def turn(file, orientation):
    """The picture as it is shown keeps its size."""
    exif, image = Image.Exif(), Image.open(file)
    exif[0x0112] = orientation
    image.rotate(90 if orientation > 4 else 180, expand=True).save(file, exif=exif)


def rewrite(file, change, *options):
    cv2.imwrite(str(file), change(cv2.imread(str(file))), options)


FOR_THE_CPU = [
    lambda file: rewrite(file, np.zeros_like),
    lambda file: resave(file, progressive=True),
    lambda file: resave(file, "L"),
    lambda file: resave(file, "CMYK"),
    lambda file: resave(file, keep_rgb=True),
    lambda file: turn(file, 3),
    lambda file: turn(file, 6),
    lambda file: rewrite(
        file, np.copy, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_411
    ),
    lambda file: file.write_bytes(file.read_bytes() + b"trailer"),
    lambda file: file.write_bytes(file.read_bytes()[:3000]),
]


@pytest.fixture
def files(tmp_path):
    scenes.write_detection(tmp_path / "voc", SAMPLES)
    return sorted((tmp_path / "voc/JPEGImages").iterdir())


@pytest.fixture
def open_loader(cuda, files, tmp_path):
    def open_loader(cache=0, work=64 << 20):
        sources, budget = [Source(tmp_path / "voc")], GpuBudget(0, work, cache)
        dataset = open_dataset(sources, tasks=["detection"], training=True, state_dir=tmp_path / "state")
        devices = equip_gpus([open_gpu(cuda)], budget, DecodedCache(0), 2, decode=True)
        if not devices[0].jpegs:
            pytest.skip("needs a JPEG engine")
        return SourceLoader("feed", dataset, (), DecodedCache(0), Metrics(), devices)

    return open_loader


def load(loader, device, ids=IDS):
    """For each, the sample that is served with its pixels and the reasons for it, or else the error."""
    found = []
    with loader.load(ids, loader.fetcher.fetch_now(np.unique(ids).tolist()), device) as loaded:
        for at, (addresses, size) in enumerate(zip(*(part.tolist() for part in loaded.pixels), strict=True)):
            if at in loaded.failures:
                found.append(str(loaded.failures[at]))
                continue
            if device.gpu:
                pixels = on_host(DeviceArray(device.gpu, addresses[0], (*size, 3), np.dtype(np.uint8), None))
            else:
                pixels = loader.sample(loaded.ids.item(at)).images[0]
            found.append((loaded.ids.item(at), pixels.tobytes(), loaded.passed_over.get(at)))
    return found


def test_odd_and_damaged_files_give_exactly_what_they_do_on_the_cpu(files, open_loader):
    for change, file in zip(FOR_THE_CPU, files, strict=False):
        change(file)
    resave(files[len(FOR_THE_CPU)], progressive=True)  # it stands in for the damaged one
    loader, odd = open_loader(), len(FOR_THE_CPU) + 1
    ours, cpus = load(loader, loader.devices[0]), load(loader, loader.host)
    assert loader.decoder_name == "nvjpeg-hardware"
    assert [index for index, *_ in ours] == [*range(odd - 2), odd - 1, *range(odd - 1, SAMPLES)]
    assert ours[:odd] == cpus[:odd]
    for (_, one, _), (_, other, _) in zip(ours[odd:], cpus[odd:], strict=True):
        assert np.abs(np.frombuffer(one, np.uint8) - np.frombuffer(other, np.uint8).astype(int)).mean() < 2


def test_neither_memory_nor_the_cache_picks_a_files_decoder(files, open_loader):
    for change, file in zip(FOR_THE_CPU[:2], files, strict=False):
        change(file)  # the engine refuses the first, which is all that the least memory holds at a time
    ids, found = np.array([*IDS, 5, 0, 5]), []
    for cache, work in ((0, 64 << 20), (2 << 20, 1 << 20), (64 << 20, 64 << 20)):
        loader = open_loader(cache, work)
        found += [load(loader, loader.devices[0], ids) for _ in range(2)]
        assert loader.decoder_name == "nvjpeg-hardware"
        assert loader.is_overflowing() == (cache < 64 << 20)
    assert all(each == found[0] for each in found)


def test_an_engine_that_fails_every_batch_leaves_the_files_to_the_cpu(cuda_on_cpu, monkeypatch, caplog):
    monkeypatch.setattr(cv2, "imdecode", lambda *_: None)  # which the stand-in's engine decodes with
    (device,) = equip_gpus([open_gpu("cuda")], GpuBudget(0, 64 << 20, 0), DecodedCache(0), 2, decode=True)
    assert device.jpegs is None
    assert "JPEG files are decoded on the CPU: nvjpegDecodeBatched fails on" in caplog.text


def test_a_cache_is_full_once_only_a_part_of_a_source_fits(cuda):
    cache, image = GpuCache(open_gpu(cuda), 5 * 3072), np.zeros((32, 32, 3), np.uint8)
    for key in range(3):
        assert not cache.is_full
        cache.offer({key: DecodedSource((image, image))})
    assert cache.is_full
    assert cache.keys() == {0, 1}


def test_slow_reads_do_not_pick_a_feeds_decoder(open_loader, monkeypatch):
    fetch_now, tries = Fetcher.fetch_now, itertools.count()

    def stalling(fetcher, ids):
        return dict.fromkeys(ids, PendingError("slow")) if next(tries) < 2 else fetch_now(fetcher, ids)

    monkeypatch.setattr(Fetcher, "fetch_now", stalling)
    assert open_loader().decoder_name == "nvjpeg-hardware"


@pytest.mark.parametrize("is_known", [False, True], ids=["before its first use", "after it"])
def test_a_file_that_changes_is_not_served_until_it_is_put_back(files, open_loader, is_known):
    loader, kept = open_loader(), files[3].read_bytes()
    expected = load(used := loader if is_known else open_loader(), used.devices[0])
    rewrite(files[3], np.flipud)
    found = load(loader, loader.devices[0])
    assert f"{files[3].name} has changed since its labels were read" in found.pop(3)
    assert found == expected[:3] + expected[4:]
    files[3].write_bytes(kept)
    assert load(loader, loader.devices[0]) == expected


def test_a_launchs_sources_are_decoded_in_one_call(cuda_on_cpu, open_loader):
    loader, names = open_loader(), ("nvjpegDecodeBatched", "decoded_images", "cudaMalloc")
    load(loader, loader.devices[0])
    before = np.array([*map(cuda_on_cpu.calls, names)])
    load(loader, loader.devices[0], np.tile(IDS, 2))
    assert ([*map(cuda_on_cpu.calls, names)] - before).tolist() == [1, SAMPLES, 0]
