"""Resampling and composition on every device, beside Pillow, OpenCV and NumPy."""

import ctypes
import mmap

import cv2
import numpy as np
import pytest
from PIL import Image

from augfeed_augment.devices import open_gpu
from augfeed_augment.recipes import load_recipe, override_recipe
from tests.augment.steps.helpers import Server, difference, noise_image, photo, positions, recipe_of

NOISE = noise_image(45, 70)


def serve(gpu, *steps, images=(NOISE,), count=1, boxes=None):
    return Server(recipe_of(*steps), images, boxes).serve(positions(count), gpu)


def smooth(image, *size):
    return np.array(Image.fromarray(image).resize(size, Image.BILINEAR))


def linear(image, *size):
    return cv2.resize(image, size)


def fitted(image, side):
    return linear(image, *(length * side // max(image.shape[:2]) for length in image.shape[1::-1]))


def letterboxed(image, side):
    image = fitted(image, side)
    return np.pad(
        image, [(0, side - image.shape[0]), (0, side - image.shape[1]), (0, 0)], constant_values=114
    )


def short_side(resize, image, side, cap, rounded):
    (height, width), short, long = image.shape[:2], *sorted(image.shape[:2])
    wanted = min(side, cap * short / long)
    sides = rounded(wanted), int(wanted * long / short)
    return resize(image, *(sides if width < height else sides[::-1]))


TEST_PHASES = {
    "rtdetr": lambda image, size: smooth(image, size, size),
    "detr": lambda image, size: short_side(smooth, image, size, round(1333 * size / 800), round),
    "lsj": lambda image, size: short_side(linear, image, round(size / 1.28), round(1333 * size / 1024), int),
    "yolox": letterboxed,
    "ssdlite": lambda image, size: linear(image, size, size),
}


def require_test_phase(recipe, name, images, gpu):
    pictures = Server(recipe, images, training=False).serve(positions(len(images)), gpu)[1]
    for image, ours in zip(images, pictures, strict=True):
        errors = difference(ours, TEST_PHASES[name](image, recipe.size[0]))
        assert errors.mean() < 0.3
        assert errors.max() <= 1


@pytest.mark.parametrize("name", TEST_PHASES)
def test_test_phases_are_the_originals_on_noise(gpu, name):
    images = [
        noise_image(*size) for size in [(480, 640), (333, 200), (97, 120), (31, 250), (96, 96), (20, 15)]
    ]
    require_test_phase(override_recipe(load_recipe(name, "test"), {"size": 96}), name, images, gpu)


@pytest.mark.parametrize("name", TEST_PHASES)
def test_test_phases_are_the_originals_on_photos(name, real_samples):
    images = [cv2.imread(str(path)) for path in sorted(real_samples.glob("coco16/*/*.jpg"))[:4]]
    require_test_phase(load_recipe(name, "test"), name, images, None)


@pytest.mark.parametrize("source", [(1, 1), (1, 50), (50, 1), (2, 2), (33, 31), (300, 11)])
def test_any_size_resizes_to_any_other(gpu, source):
    image = noise_image(*source)
    for size in [(1, 1), (3, 40), (31, 2), (65, 33)]:
        for name, resize in (("SMOOTH", smooth), ("LINEAR", linear)):
            [ours] = serve(gpu, {"resize": {"size": size, "filter": name}}, images=[image])[1]
            assert difference(ours, resize(image, *size)).max() <= 1


def test_flips_and_turns_move_pixels_unchanged(gpu):
    assert (serve(gpu, {"flip": {"p": 1}})[1][0] == NOISE[:, ::-1]).all()
    assert (serve(gpu, {"vertical_flip": {"p": 1}})[1][0] == NOISE[::-1]).all()
    for image in (NOISE, NOISE[:1].copy(), NOISE[:, :1].copy()):
        pictures = serve(gpu, {"quarter_turn": {"p": 1}}, images=[image], count=12)[1]
        assert {each.tobytes() for each in pictures} <= {np.rot90(image, k).tobytes() for k in (1, 2, 3)}
        assert len({each.shape for each in pictures}) == 2


@pytest.mark.parametrize("size", [(20, 13), (100, 90)])
def test_a_resize_after_a_turn_is_as_smooth_as_any(gpu, size):
    for ours in serve(gpu, {"quarter_turn": {"p": 1}}, {"resize": {"size": size}}, count=6)[1]:
        assert min(difference(ours, smooth(np.rot90(NOISE, k), *size)).max() for k in (1, 2, 3)) <= 1


@pytest.mark.parametrize("size", [(9, 8), (75, 50)])
def test_a_resize_sees_nothing_outside_the_crop_before_it(gpu, size):
    steps = (
        {"fixed_crop": {"size": [30, 21], "place": "CENTRE"}},
        {"flip": {"p": 1}},
        {"resize": {"size": size}},
    )
    assert difference(*serve(gpu, *steps)[1], smooth(NOISE[12:33, 20:50][:, ::-1], *size)).max() <= 1


def test_padding(gpu):
    [ours] = serve(gpu, {"pad": {"centred_x": True}})[1]
    assert (ours == np.pad(NOISE, [(0, 19), (13, 13), (0, 0)], "edge")).all()
    [ours] = serve(gpu, {"letterbox": {"size": 70, "centred": True, "fill": 9}})[1]
    assert (ours == np.pad(NOISE, [(12, 13), (0, 0), (0, 0)], constant_values=9)).all()


def test_an_affine_is_opencvs_warp_by_to_source(gpu):
    step = {"affine": {"size": [90, 60], "degrees": 180, "shear": 20, "low": 0.4, "high": 2, "fill": 114}}
    plan, pictures = serve(gpu, step, count=8)
    for ours, matrix in zip(pictures, plan.labels["to_source"], strict=True):
        warp = {"M": matrix, "dsize": (90, 60), "flags": cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP}
        theirs = cv2.warpAffine(NOISE.astype(np.float32), **warp, borderMode=cv2.BORDER_REPLICATE)
        x, y = np.tensordot(matrix, [*np.indices((60, 90))[::-1], np.ones((60, 90))], 1)
        inside = (abs(x - 34.5) < 35) & (abs(y - 22) < 22.5)
        assert inside.any()
        assert np.abs(ours - np.where(inside[..., None], theirs, 114)).mean() < 0.3


def test_a_mosaic_has_a_corner_of_each_source_at_its_centre(gpu):
    images = [noise_image(*size) for size in [(45, 70), (64, 30), (20, 20), (9, 50), (100, 100)]]
    plan, pictures = serve(gpu, {"mosaic": {"size": 40, "fill": 114}}, images=images, count=8)
    for ours, sources, matrix in zip(
        pictures, plan.draws["plans.sources"], plan.labels["to_source"], strict=True
    ):
        corner = np.array(images[sources[0]].shape[1::-1]) - 0.5
        x, y = np.rint((corner - matrix[:, 2]) / matrix.diagonal() + 0.5).astype(int) + 40
        canvas = np.full((160, 160, 3), 114)
        for n, tile in enumerate(fitted(images[source], 40) for source in sources):
            top, left = y - len(tile) * (n < 2), x - tile.shape[1] * (n % 2 == 0)
            canvas[top : top + len(tile), left : left + tile.shape[1]] = tile
        assert difference(ours, canvas[40:120, 40:120]).max() <= 1


def test_a_mixup_blends_with_a_partner_that_has_boxes(gpu):
    images = [NOISE, noise_image(45, 70, 1), noise_image(45, 70, 2)]
    step = {"mixup": {"partner": [{"flip": {"p": 1}}]}}
    plan, pictures = serve(gpu, step, images=images, boxes=[[], [0, 0, 7, 9], []], count=3)
    for ours, image in zip(pictures, images, strict=True):
        assert (ours == (image.astype(int) + images[1][:, ::-1]) // 2).all()
    assert plan.labels["box_image"].tolist() == [0, 1, 1, 2]
    assert plan.labels["box_source"].tolist() == [1] * 4
    assert plan.labels["boxes"][0] == pytest.approx([0.9, 0, 1, 0.2])


def test_mixups_nest(gpu):
    images = [np.full((4, 40, 3), level, np.uint8) for level in (0, 64, 128, 192, 240)]
    step = {"mixup": {"partner": [{"mixup": {"partner": [{"mixup": {}}]}}]}}
    plan, pictures = serve(gpu, step, images=images, count=5)
    for ours, sources in zip(pictures, plan.draws["plans.sources"], strict=True):
        assert (ours == np.dot([images[source][0, 0, 0] for source in sources], [4, 2, 1, 1]) / 8).all()


@pytest.mark.parametrize("name", TEST_PHASES)
def test_a_gpu_agrees_with_the_cpu(cuda, name):
    gpu = open_gpu(cuda)
    images, boxes = [photo(60 + 9 * n, 90 - 7 * n, n) for n in range(5)], [[10, 10, 50, 50]] * 5
    server = Server(override_recipe(load_recipe(name), {"size": 64}), images, boxes)
    for ours, cpus in zip(server.serve(positions(12), gpu)[1], server.serve(positions(12))[1], strict=True):
        assert difference(ours, cpus).mean() < 0.05


@pytest.mark.parametrize("shape", [(1, 1), (9, 1), (3, 2), (20, 37)])
def test_the_cpu_reads_nothing_outside_a_source(shape):
    # The source touches a page that cannot be read, first at its start and then at its end.
    page, image = mmap.PAGESIZE, noise_image(*shape)
    memory = np.frombuffer(mmap.mmap(-1, 3 * page), np.uint8)
    for guard in (memory, memory[2 * page :]):
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard.ctypes.data), ctypes.c_size_t(page), 0)
    for start in (page, 2 * page - image.size):
        guarded = memory[start : start + image.size].reshape(image.shape)
        guarded[:] = image
        for last in ({"resize": {"size": 50}}, {"resize": {"size": 15}}, {"affine": {"size": 50}}):
            steps = {"flip": {}}, {"vertical_flip": {}}, {"quarter_turn": {}}, last
            found, expected = (serve(None, *steps, images=[each], count=16)[1] for each in (guarded, image))
            assert np.array_equal(found, expected)
