"""Truth held against the images. Each pair is cut from one texture, so its true motion is known."""

import shutil

import cv2
import numpy as np
import pytest

from augfeed_protos.v1.records_pb2 import Datum
from augfeed_server.demo import scenes
from tests.server.datasets.helpers import flo, noise, pfm, png, sample_of, says, write, write_lmdb

SIZE = 96, 160


def texture(seed, cell=3):
    coarse = np.random.default_rng(seed).integers(0, 256, (160 // cell, 260 // cell, 3), np.uint8)
    return cv2.resize(coarse, (260, 160), interpolation=cv2.INTER_CUBIC)


def pair(motions, seed=0, cell=3):
    """The upper and the lower half move by a (u, v) each. Returns both images and the flow."""
    first = texture(seed, cell)[30:126, 50:210]
    second, flow = np.empty_like(first), np.empty((2, *SIZE), np.float32)
    for rows, (u, v) in zip((slice(48), slice(48, None)), motions, strict=True):
        second[rows] = texture(seed, cell)[30 - v : 126 - v, 50 - u : 210 - u][rows]
        flow[:, rows] = np.reshape([u, v], (2, 1, 1))
    return first, second, flow


def stereo(seed=0, **keywords):
    left, right, flow = pair([(-8, 0), (-20, 0)], seed, **keywords)
    return left, right, -flow[0]


def moving(seed=0):
    return pair([(4, -2), (-10, 5)], seed)


def flow_png(flow, scale):
    return png(np.dstack([*(flow * scale + 2**15), np.ones(SIZE)]).astype(np.uint16))


def write_list(root, *samples, name="pairs"):
    lines = []
    for number, (first, second, truth) in enumerate(samples):
        files = [f"{name}/{number}{end}" for end in ("a.png", "b.png", "t.png")]
        for file, content in zip(files, (png(first), png(second), truth), strict=True):
            write(root / file, content)
        lines.append(" ".join(files))
    return write(root / f"{name}.txt", "\n".join(lines))


@pytest.mark.parametrize("scale", [1, 16, 64, 128, 512])
def test_disparity_of_another_scale(root, load, refusal, caplog, scale):
    left, right, disparity = stereo()
    pairs = write_list(root, (left, right, png(np.uint16(disparity * scale))))
    assert says(refusal(pairs), "0t.png", "correlate", f"disparity_scale={scale};", "accept=truth-misfit")
    assert sample_of(load(pairs, disparity_scale=scale)).truth[0, 0, 0] == 8
    assert not caplog.text
    assert sample_of(load(pairs, accept="truth-misfit")).truth[0, 0, 0] == 8 * scale / 256


def test_dsecs_flow(root, load, refusal):
    first, second, flow = moving()
    pairs = write_list(root, (first, second, flow_png(flow, 128)))
    assert says(refusal(pairs), "2 times too large", "flow_scale=128;")
    assert sample_of(load(pairs, flow_scale=128)).truth[:, 0, 0].tolist() == [4, -2]


def test_kittis_scale_is_a_guess_outside_kitti(root, load, caplog):
    left, right, disparity = stereo()
    truth = png(np.uint16(disparity * 256))
    for folder, content in (("image_2", png(left)), ("image_3", png(right)), ("disp_occ_0", truth)):
        write(root / "kitti" / folder / "000000_10.png", content)
    load(root / "kitti")
    assert not caplog.text
    load(write_list(root, (left, right, truth)))
    assert says(caplog.text, "truth-scale (guessed", "divided by 256", "warping 1 pair confirms it")
    load(write_list(root, (left, stereo(1)[1], truth), name="unrelated"))
    assert "could not confirm" in caplog.text


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda left, right, truth: (right, left, truth), "left and right images are swapped"),
        (lambda left, right, truth: (left, right, truth / 2), "2 times too small; save them in pixels"),
        (lambda left, right, truth: (left, right, truth[::-1]), "upside down"),
    ],
)
def test_mistakes_in_stereo(root, refusal, mistake, advice):
    left, right, truth = mistake(*stereo())
    assert advice in refusal(write_list(root, (left, right, pfm(truth))))


def test_a_wrong_sign_that_an_option_gave(root, refusal):
    left, right, truth = stereo()
    pairs = write_list(root, (left, right, pfm(-truth)))
    assert "disparity_sign=negative" in refusal(pairs, disparity_sign="positive")


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda first, second, flow: (second, first, flow), "exchange the two frames"),
        (lambda first, second, flow: (first, second, flow[::-1]), "u and v are swapped"),
        (lambda first, second, flow: (first, second, flow * [[[1]], [[-1]]]), "v points up"),
    ],
)
def test_mistakes_in_flow(root, refusal, mistake, advice):
    first, second, flow = mistake(*moving())
    assert advice in refusal(write_list(root, (first, second, flo(flow))))


def grainy(image, gain, seed):
    return np.uint8(np.clip(image * gain + np.random.default_rng(seed).normal(0, 12, image.shape), 0, 255))


@pytest.mark.parametrize(
    "ordinary",
    [
        lambda left, right, truth: (left, right // 3 + 100, truth),
        lambda left, right, truth: (grainy(left, 0.1, 1), grainy(right, 0.1, 2), truth),
        lambda left, right, truth: (left * 0, right * 0, truth),
        lambda left, right, truth: (left, left, truth),
        lambda left, right, truth: (left, left, truth / 100),
        lambda left, right, truth: (left, np.hstack([right[:, :40], stereo(9)[0][:, 40:]]), truth),
        lambda left, right, truth: (left, right, np.where(left[..., 0] > 230, truth, np.inf)),
        lambda left, right, truth: (left, right, truth * np.inf),
        lambda left, right, truth: (left, right, truth * 0 + 1e30),
    ],
)
def test_ordinary_pairs_are_served(root, load, caplog, ordinary):
    left, right, truth = ordinary(*stereo())
    load(write_list(root, (left, right, pfm(truth))))
    assert not caplog.text


@pytest.mark.parametrize("cell", [10, 30, 60])
def test_unrelated_smooth_images_are_served(root, load, caplog, cell):
    samples = [
        (stereo(seed, cell=cell)[0], stereo(seed + 9, cell=cell)[1], pfm(stereo()[2])) for seed in range(5)
    ]
    load(write_list(root, *samples))
    assert not caplog.text


def test_the_demos_scenes_fit(root, load, caplog):
    scenes.write_stereo(root / "stereo", 3, size=(135, 240))
    scenes.write_flow(root / "flow", 3, size=(96, 128))
    load(root / "stereo"), load(root / "flow")
    assert not caplog.text


def test_one_odd_pair_is_only_noted(root, load, caplog):
    samples = [(*stereo(seed)[:2], pfm(stereo()[2] * factor)) for seed, factor in enumerate([2, 1, 1])]
    assert len(load(write_list(root, *samples)).names) == 3
    assert says(caplog.text, "truth-misfit", "0t.png", "1 of 3 pairs")


def test_a_split_without_evidence_follows_training(root, refusal):
    left, right, disparity = stereo()
    truth = png(np.uint16(disparity * 16))
    write_list(root, (left, right, truth), name="train")
    val = write_list(root, (left * 0, right * 0, truth), name="val")
    assert says(refusal(val, training=False), "of the training split", "disparity_scale=16")


def test_in_an_archive(root, refusal, tmp_path):
    left, right, disparity = stereo()
    for folder, content in (("left", left), ("right", right), ("disp", np.uint16(disparity * 16))):
        write(root / folder / "0.png", png(content))
    shutil.make_archive(tmp_path / "set", "zip", root)
    assert "disparity_scale=16" in refusal(tmp_path / "set.zip")


def test_in_an_lmdb(root, load, refusal):
    def write_database(name, first, second):
        planes = [image.transpose(2, 0, 1).tobytes() for image in (first, second)]
        data = b"".join([*planes, (-32 * disparity).astype("<i2").tobytes()])
        return write_lmdb(
            root / name, [Datum(channels=7, height=96, width=160, data=data).SerializeToString()]
        )

    left, right, disparity = stereo()
    assert sample_of(load(write_database("sound", left, right))).truth[0, 0, 0] == 8
    assert "swapped" in refusal(write_database("swapped", right, left))


@pytest.mark.parametrize("size", [(1, 1), (1, 40_000), (40_000, 2)])
def test_pairs_of_any_shape(root, load, size):
    pairs = write_list(root, (noise(1, size), noise(2, size), pfm(np.full(size, 0.25))))
    assert load(pairs).sizes.tolist() == [list(size)]
