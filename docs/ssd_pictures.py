"""The pictures of ssd.md. A picture is a name and rows of (caption, BGR image) tiles."""

import numpy as np
from google.protobuf import text_format

from augfeed_augment.draws import sample_keys
from augfeed_augment.recipes import load_recipe
from augfeed_augment.ssd import SsdAugmenter
from augfeed_augment.ssd.boxes import follow_boxes
from augfeed_augment.ssd.plan import draw_plans
from augfeed_protos.v1.recipe_pb2 import DetectionRecipe
from augfeed_server.drawing.labels import draw_boxes

MEAN = "mean_value: [104, 117, 123]"
SQUARE = "width: 300 height: 300"
SMALL = "resize_param { width: 200 height: 150 }"


class Scene:
    """The landscape-format image with the most boxes."""

    def __init__(self, dataset):
        landscape = dataset.sizes[:, 1] > dataset.sizes[:, 0]
        index = int(np.argmax(np.diff(dataset.boxes.offsets) * landscape))
        self.image = dataset.decode(index, dataset.read(index)).images[0]
        self.boxes, self.classes = dataset.boxes, dataset.classes
        self.spans = dataset.boxes.offsets[None, index : index + 2]

    def tile(self, transform="", sampler=None, **options):
        samplers = "" if sampler is None else f"batch_sampler {{ {sampler} }}"
        text = f"transform_param {{ {transform} }} annotated_data_param {{ {samplers} }}"
        return self.render(text_format.Parse(text, DetectionRecipe()), **options)

    def render(self, recipe, *, seed=0, training=True, boxes=True, normalised=False, **decisions):
        """`decisions` replace the plan's draws, to show the ends of a range."""
        augmenter, corners = SsdAugmenter(recipe, training=training), self.boxes.corners
        keys = sample_keys(seed, np.zeros(1, np.int64), np.zeros(1, np.int64))
        samples = keys, np.int32([self.image.shape[:2]]), corners, self.spans
        plans = draw_plans(augmenter.settings, augmenter.samplers, augmenter.interpolations, *samples)
        for name, value in decisions.items():
            plans[name] = value
        out = np.empty((augmenter.channels, *augmenter.locate(plans)[0][0]), augmenter.dtype)
        augmenter.render(plans, [self.image], [out])
        if normalised:
            out = (out - augmenter.mean) * augmenter.scale
        if out.dtype != np.uint8:
            out = np.clip(out + 128, 0, 255)  # signed values, with 0 as mid grey
        pixels = np.broadcast_to(out, (3, *out.shape[1:])).transpose(1, 2, 0).astype(np.uint8, order="C")
        if not boxes:
            return pixels
        kept, rows, _ = follow_boxes(augmenter.settings, plans, corners, self.spans)
        return draw_boxes(pixels, kept, self.boxes.labels[rows], self.classes, self.boxes.difficult[rows])


def colour(scene):
    steps = [
        *(("brightness", -32), ("contrast", 0.5), ("saturation", 0.5), ("hue", -18)),
        *(("brightness", 32), ("contrast", 1.5), ("saturation", 1.5), ("hue", 18)),
    ]
    tiles = [(f"{step} {value}", scene.tile(boxes=False, **{step: value})) for step, value in steps]
    shuffled = "random_order: R, B, G", scene.tile(boxes=False, channel_order=(2, 0, 1))
    return [[("source", scene.tile(boxes=False)), *tiles[:4]], [shuffled, *tiles[4:]]]


def expand(scene):
    def tile(ratio, mean):
        offset = (int(160 * (ratio - 1)), int(220 * (ratio - 1)))
        transform = f"{mean} resize_param {{ width: 320 height: 240 }}"
        return scene.tile(transform, expand_ratio=ratio, expand_offset=offset)

    tiles = [(f"ratio {ratio}", tile(ratio, MEAN)) for ratio in (1, 1.5, 4)]
    return [[*tiles, ("ratio 1.5, no mean_value", tile(1.5, ""))]]


def samplers(scene):
    def shaped(scale, aspect):
        fields = (
            f"{end}_{name}: {value}"
            for name, value in (("scale", scale), ("aspect_ratio", aspect))
            for end in ("min", "max")
        )
        sampler = f"sampler {{ {' '.join(fields)} }} sample_constraint {{ min_object_coverage: 0.9 }}"
        return f"scale {scale}, aspect {aspect}", scene.tile("", sampler)

    def constrained(bound, seed):
        shapes = "sampler { min_scale: 0.15 max_scale: 0.7 } max_sample: 1 max_trials: 2000"
        sampler = f"{shapes} sample_constraint {{ {bound} }}"
        return bound, scene.tile("resize_param { width: 320 height: 240 }", sampler, seed=seed)

    bounds = ("min_jaccard_overlap: 0.6", "max_jaccard_overlap: 0.05")
    coverages = ("min_sample_coverage: 0.9", "min_object_coverage: 1")
    return [
        [shaped(1, 1), shaped(0.6, 1), shaped(0.6, 0.5), shaped(0.6, 2)],
        [constrained(bound, seed) for seed, bound in enumerate((*bounds, *coverages))],
    ]


def emit(scene):
    rules = {
        "no emit_constraint": "",
        "CENTER": "emit_constraint { emit_type: CENTER }",
        "MIN_OVERLAP 0.9": "emit_constraint { emit_type: MIN_OVERLAP emit_overlap: 0.9 }",
    }
    # A window in which the three rules all keep different boxes.
    window = "max_sample: 1 sampler { min_scale: 0.7 max_scale: 0.7 }"
    for seed in range(500):
        tiles = [(name, scene.tile(rule, window, seed=seed)) for name, rule in rules.items()]
        if len({pixels.tobytes() for _, pixels in tiles}) == len(rules):
            return [tiles]
    raise RuntimeError("no window tells the emit rules apart in this scene")


def resize(scene):
    def tile(fields):
        return scene.tile(f"resize_param {{ {fields} }}")

    modes = ("WARP", "FIT_SMALL_SIZE", "FIT_LARGE_SIZE_AND_PAD")
    pads = ("pad_value: [200, 120, 40]", "pad_mode: MIRRORED", "pad_mode: REPEAT_NEAREST")
    fitted = f"{SQUARE} resize_mode: FIT_SMALL_SIZE width_scale: 300 height_scale: 240"
    return [
        [
            *((mode, tile(f"{SQUARE} resize_mode: {mode}")) for mode in modes),
            ("width_scale 300, height_scale 240", tile(fitted)),
        ],
        [(pad, tile(f"width: 300 height: 320 resize_mode: {modes[2]} {pad}")) for pad in pads],
    ]


def interpolation(scene):
    modes = ("LINEAR", "AREA", "NEAREST", "CUBIC", "LANCZOS4")
    resizes = {mode: f"resize_param {{ width: 57 height: 43 interp_mode: {mode} }}" for mode in modes}
    return [[(mode, scene.tile(transform, boxes=False)) for mode, transform in resizes.items()]]


def noise(scene):
    switches = ("decolorize", "gauss_blur", "hist_eq", "clahe", "erode", "posterize", "inverse")
    steps = {"none": "", **{name: f"{name}: true" for name in switches}, "jpeg 5": "jpeg: 5"}
    steps["saltpepper, fraction 0.05"] = "saltpepper: true saltpepper_param { fraction: 0.05 value: 255 }"
    steps |= {name: f"{name}: true" for name in ("convert_to_hsv", "convert_to_lab")}
    tiles = [
        (name, scene.tile(f"{SMALL} noise_param {{ {step} }}", boxes=False)) for name, step in steps.items()
    ]
    return [tiles[:4], tiles[4:8], tiles[8:]]


def finish(scene):
    crop = "crop_w: 400 crop_h: 260"
    return [
        [
            ("source", scene.tile()),
            ("crop_w 400, crop_h 260: train", scene.tile(crop, crop_offset=(5, 70))),
            ("the same: test", scene.tile(crop, training=False)),
            ("mirror", scene.tile(mirror=True)),
        ],
        [
            ("force_color", scene.tile("force_color: true", boxes=False)),
            ("force_gray", scene.tile("force_gray: true", boxes=False)),
            ("mean_value (0 is mid grey)", scene.tile(MEAN, boxes=False, normalised=True)),
            ("and scale 0.4", scene.tile(f"{MEAN} scale: 0.4", boxes=False, normalised=True)),
        ],
    ]


def preset(scene):
    recipe = load_recipe("ssd300").detection
    tiles = [(f"ssd300, seed {seed}", scene.render(recipe, seed=seed)) for seed in range(10)]
    return [tiles[:5], tiles[5:]]


def pictures(dataset):
    scene = Scene(dataset)
    for make in (preset, colour, expand, samplers, emit, resize, interpolation, noise, finish):
        yield f"ssd-{make.__name__}", make(scene)
