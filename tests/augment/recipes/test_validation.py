import numpy as np
import pytest

from augfeed_augment.recipes import RecipeError, load_recipe, read_mean_file, warn_if_unrectified
from augfeed_protos.v1.records_pb2 import BlobProto


def transform(fields):
    return f"preset: ssd300\ntrain: {{detection: {{transform_param: {{{fields}}}}}}}"


def samplers(entries):
    return f"train: {{detection: {{annotated_data_param: {{batch_sampler: [{entries}]}}}}}}"


def pair(fields):
    return f"preset: dispnet\ntrain: {{pair: {{{fields}}}}}"


def data(fields):
    return f"preset: dispnet\ntrain: {{data_param: {{{fields}}}}}"


GREY = "force_gray: true, mean_value: [128]"


def box_scales(width, height):
    resize = f"resize_mode: FIT_SMALL_SIZE, width_scale: {width}, height_scale: {height}"
    return transform(f"resize_param: {{{resize}}}").replace("train: {", "train: {batch_size: 1, ")


REFUSED = [
    (box_scales(301, 301), "width_scale is 301: no resized image is that large"),
    ("preset: ssd300\ntrain: {batch_size: 0}", "batch_size is 0"),
    ("preset: ssd300\ntrain: {prefetch: 5000}", "prefetch is 5000"),
    (transform("mean_value: [1, NaN, 3]"), "mean_value[1] is nan"),
    (transform("scale: 1e60"), "scale is"),
    (transform("scale: 0"), "scale is 0"),
    (transform("mean_value: [1, 2]"), "mean_value is [1, 2]"),
    (transform("mean_file: mean.binaryproto"), "remove it or mean_file"),
    (transform("mean_file: mean.binaryproto, mean_value: null"), "mean.binaryproto: cannot be read"),
    (transform("force_gray: true, force_color: true"), "force_color is true"),
    (transform(GREY), "saturation_prob is 0.5"),
    (
        transform(f"{GREY}, distort_param: null, noise_param: {{convert_to_hsv: true}}"),
        "convert_to_hsv is true",
    ),
    (transform("force_gray: true, distort_param: null"), "mean_value is [104, 117, 123]"),
    (transform("crop_h: 200"), "crop_w is not given"),
    (transform("crop_size: 301"), "crop_size is 301: use at most resize_param.height (300)"),
    (transform("crop_size: 9000, resize_param: null"), "crop_size is 9000"),
    (transform("resize_param: {width: 0}"), "resize_param.width is 0"),
    (transform("resize_param: {height: 8193}"), "resize_param.height is 8193"),
    (transform("resize_param: {pad_value: [1, 2]}"), "pad_value is [1, 2]"),
    (transform("resize_param: {resize_mode: FIT_SMALL_SIZE}"), "set batch_size to 1 (it is 32)"),
    (transform("distort_param: {hue_delta: -1}"), "hue_delta is -1"),
    (transform("distort_param: {contrast_lower: 1.6}"), "contrast_lower is 1.6"),
    (transform("expand_param: {max_expand_ratio: 1}"), "max_expand_ratio is 1"),
    (transform("expand_param: {max_expand_ratio: 65}"), "max_expand_ratio is 65"),
    (transform("noise_param: {jpeg: 150}"), "jpeg is 150"),
    (transform("noise_param: {saltpepper: true, saltpepper_param: {fraction: 0.1}}"), "value is not given"),
    (transform("noise_param: {saltpepper: true, saltpepper_param: {fraction: 2}}"), "fraction is 2"),
    (samplers("{}, {sampler: {min_scale: 0}}"), "batch_sampler[1].sampler.min_scale is 0"),
    (samplers("{sampler: {max_scale: 1.1}}"), "max_scale is 1.1"),
    (samplers("{sampler: {min_aspect_ratio: 2}}"), "min_aspect_ratio is 2"),
    (samplers("{max_trials: 10001}"), "max_trials is 10001"),
    (samplers("{}, " * 65), "batch_samplers is 65"),
    (pair("first: {crop_height: null}"), "first.crop_height is not given"),
    (pair("first: {crop_width: 8193}"), "first.crop_width is 8193"),
    (pair("second: {crop_width: 700}"), "second.crop_width is 700"),
    (pair("first: {zoom: {rand_type: gausian}}"), "rand_type is 'gausian': did you mean gaussian?"),
    (pair("first: {zoom: {prob: 1.5}}"), "first.zoom.prob is 1.5"),
    (pair("change: {mode: Add}"), "change.mode is 'Add'"),
    (pair("first: {chromatic_eigvec: null}"), "chromatic_eigvec is not given"),
    (pair("first: {chromatic_eigvec: [1, 0, 0]}"), "chromatic_eigvec is [1, 0, 0]"),
    (pair("first: {mean: [0.4]}"), "first.mean is [0.4]"),
    (pair("first: {max_multiplier: 0}"), "max_multiplier is 0"),
    (pair("first: {gamma: {}}"), "first.gamma draws from 0 to 0"),
    (pair("first: {zoom: {multiplier: -1}}"), "first.zoom draws from -1.8"),
    (pair("first: {gamma: {mean: 0.2, spread: 0.2, discretize: true}}"), "first.gamma draws from 0 to 0"),
    (pair("first: {zoom: {mean: 1000}}"), "overflows"),
    (pair("first: {motion_blur_size: {mean: 300}}"), "within 256 pixels"),
    (pair("change_schedule: {half_life: 0}"), "half_life is 0"),
    (pair("image_scale: 0"), "image_scale is 0"),
    (pair("truth_scale: -1"), "served positive"),
    (pair("pad_to_multiple: 0"), "pad_to_multiple is 0"),
    (data("batch_size: 2"), "data_param.batch_size is 2: write it as batch_size"),
    (data("mirror: true"), "data_param.mirror is true"),
    (data("slice_point: [6, 3]"), "slice_point is [6, 3]"),
    (data("range_start: 5, range_end: 2"), "range_end is 2"),
    (data("preselection_file: split.list"), "preselection_label is not given"),
]

WARNED = [
    (box_scales(300, 301), "height_scale is above height"),
    (transform("resize_param: {prob: 0.5}"), "every image is resized"),
    (transform("noise_param: {prob: 0, erode: true}"), "run on every image"),
    (transform("expand_param: {prob: 50}"), "always runs"),
    (
        samplers("{sample_constraint: {min_object_coverage: 1, max_jaccard_overlap: 1}}"),
        "only jaccard_overlap",
    ),
    (samplers("{sample_constraint: {min_jaccard_overlap: 50}}"), "no window can meet"),
    (pair("first: {crop_width: null, crop_height: null}"), "nothing is augmented"),
    (pair("first: {recompute_mean: 10}"), "first.mean has no effect"),
    (pair("first: {gamma: {mean: 1, spread: 2}}"), "first.gamma draws from -1 to 3"),
    (pair("second: {mean: [0, 0, 0]}"), "second.mean differs"),
    (pair("second: {gamma: {exp: true}}"), "move gamma to change"),
    (pair("image_scale: 1"), "Images reach 255"),
    (pair("pad_to_multiple: 64"), "pad_to_multiple has no effect"),
]

ACCEPTED = [
    box_scales(300, 300),
    transform("noise_param: {erode: true}"),
    transform("crop_size: 200, crop_h: 900"),
    transform(f"{GREY}, distort_param: {{hue_prob: 0, saturation_prob: 0}}"),
    samplers("{use_original_image: false, sampler: {min_scale: 0}}"),
    pair("first: {gamma: {rand_type: uniform_bernoulli, prob: 0.5, mean: 1, spread: 0.2}}"),
    pair("truth: FLOW, truth_scale: -1"),
]


@pytest.mark.parametrize(("text", "expected"), REFUSED, ids=[expected for _, expected in REFUSED])
def test_what_cannot_run_is_refused(save, refusal, text, expected):
    assert expected in refusal(save(text))


@pytest.mark.parametrize(("text", "expected"), WARNED, ids=[expected for _, expected in WARNED])
def test_what_misleads_gets_one_warning(save, caplog, text, expected):
    load_recipe(save(text))
    (message,) = caplog.messages
    assert expected in message


@pytest.mark.parametrize("text", ACCEPTED)
def test_the_rest_loads_quietly(save, caplog, text):
    load_recipe(save(text))
    assert not caplog.messages


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ("first: {rotate: {spread: 0.1}}", "first.rotate"),
        ("change: {translate: {spread: 0.1}}", "change.translate"),
        ("change: {zoom: {exp: true, spread: 0.1}}", "change.zoom"),
        ("change: {mirror: {rand_type: bernoulli, prob: 0.5}}", "change.mirror"),
        ("change: {mode: regenerate}", "change.mode"),
        ("change: {mode: replace, translate_x: {spread: 0.1}}", "change.mode"),
        ("change: {mode: replace}", None),
        ("change: {translate_x: {spread: 0.1}, zoom: {exp: true}}", None),
        ("first: {rotate: {}, mirror: {rand_type: bernoulli, prob: 0.5}}", None),
    ],
)
def test_settings_that_move_rows_apart_are_named(save, caplog, fields, cause):
    warn_if_unrectified(load_recipe(save(pair(fields))))
    assert [cause in message for message in caplog.messages] == ([True] if cause else [])


@pytest.mark.parametrize(
    "blob",
    [
        BlobProto(num=1, channels=3, height=2, width=4, shape={"dim": [24]}, data=range(24)),
        BlobProto(shape={"dim": [1, 3, 2, 4]}, data=[0] * 24, double_data=range(24)),
        BlobProto(shape={"dim": [3, 2, 4]}, data=range(24)),
    ],
)
def test_mean_files(save, blob):
    mean = read_mean_file(save(blob.SerializeToString(), "mean.binaryproto"))
    np.testing.assert_array_equal(mean, np.arange(24, dtype=np.float32).reshape(3, 2, 4), strict=True)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"\x93NUMPY\x01\x00", "not a binary BlobProto"),
        (b"", "has the shape"),
        (BlobProto(shape={"dim": [2, 1, 1, 1]}, data=[1, 2]).SerializeToString(), "has the shape"),
        (BlobProto(shape={"dim": [1, 3, 2, 4]}, data=[1]).SerializeToString(), "holds 1 values"),
        (BlobProto(shape={"dim": [1, 1, 1]}, data=[np.nan]).SerializeToString(), "not finite"),
    ],
)
def test_broken_mean_files(save, content, expected):
    with pytest.raises(RecipeError, match=expected):
        read_mean_file(save(content, "mean.binaryproto"))
