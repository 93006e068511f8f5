"""The pictures of dispnet.md. A picture is a name and rows of (caption, BGR image) tiles."""

import numpy as np
from google.protobuf import text_format

from augfeed_augment.draws import sample_keys
from augfeed_augment.program import Annotations, PixelTable, Positions
from augfeed_augment.programs import build_program
from augfeed_augment.recipes import load_recipe
from augfeed_protos.v1.recipe_pb2 import PairRecipe, Recipe
from augfeed_server.drawing.labels import colour_disparity, colour_flow

EIGVEC = list(load_recipe("dispnet").pair.first.chromatic_eigvec)
DISPNET_CROP = "crop_width: 768 crop_height: 384"
CROP = "crop_width: 360 crop_height: 260"


def planned(recipe, task, size, *, count=1, seed=0, iteration=1, mean=(0, 0, 0)):
    """The recipe's program for one source of this size, and its plan for so many samples."""
    known = Annotations(task, ["pair"], np.int32([size]), None, frozenset(["right_disparity"]))
    mean, zeros = np.float32(mean).reshape(3, 1, 1), np.zeros(count, np.int64)
    program = build_program(Recipe(batch_size=1, pair=recipe), known, training=True, mean=mean)
    at = Positions(sample_keys(seed, zeros, np.arange(count)), zeros, zeros + iteration - 1)
    return program, program.plan(at, program.sources(at, zeros), known)


def table(arrays, size):
    return PixelTable(
        np.array([[0 if each is None else each.ctypes.data for each in arrays]]), np.int32([size])
    )


class Scene:
    """The first pair of a dataset."""

    def __init__(self, dataset):
        self.task, self.stereo = dataset.task, dataset.task == "stereo"
        dataset = dataset.reading(["right_disparity"] * self.stereo)
        sample = dataset.decode(0, dataset.read(0))
        self.parts = *sample.images, sample.truth, sample.labels.get("right_disparity")

    def render(self, recipe, *, lift=0, **options):
        """Both views, with `lift` added, and the truth."""
        program, plan = planned(recipe, self.task, size := self.parts[0].shape[:2], **options)
        first, second, truth, valid = planes = [
            np.empty(spec.shape, spec.dtype) for spec in program.outputs[:4]
        ]
        program.render(plan, table(self.parts, size), table(planes, plan.sizes[0]), None)
        views = np.stack([first, second]).transpose(0, 2, 3, 1)
        truth = colour_disparity(truth[0], valid) if self.stereo else colour_flow(truth, valid)
        return *np.clip(255 * (views + lift), 0, 255).astype(np.uint8), truth

    def fixed(self, **values):
        """The first view under generators that always give these values."""
        caption = ", ".join(f"{name} {value}" for name, value in values.items())
        return caption or "neutral", self.render(recipe_of(constants(**values)))[0]


def constants(**values):
    return " ".join(f"{name} {{ mean: {value} }}" for name, value in values.items())


def recipe_of(first, rest="", *, crop=CROP, ceiling=1):
    text = f"first {{ {crop} chromatic_eigvec: {EIGVEC} max_multiplier: {ceiling} {first} }} {rest}"
    return text_format.Parse(text, PairRecipe())


def presets(stereo, flow):
    def row(scene, preset, seed, names):
        tiles = scene.render(load_recipe(preset).pair, seed=seed)
        return [(f"{preset}: {name}", tile) for name, tile in zip(names, tiles, strict=True)]

    return [
        row(stereo, "dispnet", 3, ("left", "right", "disparity")),
        row(flow, "flownet", 2, ("first", "second", "flow")),
    ]


def geometry(_, flow):
    first = ({}, {"mirror": 1}, {"translate": 0.15}, {"translate_x": 0.2})
    second = ({"translate_y": 0.2}, {"rotate": 0.3}, {"zoom": 1.6}, {"squeeze": 1.4})
    return [[flow.fixed(**values) for values in row] for row in (first, second)]


def chromatic(_, flow):
    tint = flow.render(recipe_of("color { exp: true spread: 0.4 }"), seed=1)[0]
    steps = ({}, {"gamma": 2}, {"brightness": 0.2}, {"contrast": 1.8})
    return [[*(flow.fixed(**values) for values in steps), ("color, spread 0.4", tint)]]


def eigen(_, flow):
    values = {"ladd": (0.5, 0.2, 2), "col": (0.6, 0.2, 1.8), "sat": (1.6, 0.3, 0.3), "lmult": (2, 0.2, 0.6)}
    extras = (flow.fixed(), flow.fixed(col_rotate=1), flow.fixed(col_rotate=-1))
    return [
        [extra, *(flow.fixed(**{f"{part}_{step}": values[part][row]}) for part in values)]
        for row, (step, extra) in enumerate(zip(("pow", "add", "mult"), extras, strict=True))
    ]


def effects(_, flow):
    def tile(caption, **values):
        return caption, flow.fixed(**values)[1]

    return [
        [
            flow.fixed(fog_amount=0.5, fog_size=100),
            flow.fixed(fog_amount=1, fog_size=30),
            flow.fixed(motion_blur_size=25),
            tile("and motion_blur_angle 1.2", motion_blur_size=25, motion_blur_angle=1.2),
        ],
        [
            flow.fixed(shadow_strength=0.3),
            tile("and shadow_angle 0.8", shadow_strength=0.3, shadow_angle=0.8),
            tile("and shadow_distance 70", shadow_strength=0.3, shadow_angle=0.8, shadow_distance=70),
            flow.fixed(noise=0.15),
        ],
    ]


def modes(_, flow):
    first, change = constants(zoom=1.6, col_rotate=1.5), constants(rotate=0.2)
    runs = {
        mode: flow.render(recipe_of(first, f"change {{ {change} mode: '{mode}' }}"))
        for mode in ("add", "replace", "regenerate")
    }
    seconds = [(f"second: rotate 0.2, {mode}", run[1]) for mode, run in runs.items()]
    return [[("first: zoom 1.6, col_rotate 1.5", runs["add"][0]), *seconds]]


def draws(*_):
    generators = {
        "uniform": "spread: 0.3",
        "gaussian": "spread: 0.3 rand_type: 'gaussian'",
        "bernoulli 0.5": "rand_type: 'bernoulli' prob: 0.5 multiplier: 0.3",
        "uniform_bernoulli 0.5": "spread: 0.3 rand_type: 'uniform_bernoulli' prob: 0.5",
        "gaussian_bernoulli 0.5": "spread: 0.3 rand_type: 'gaussian_bernoulli' prob: 0.5",
        "uniform, exp": "spread: 1 exp: true multiplier: 0.15",
        "discretize, multiplier": "spread: 2.5 discretize: true multiplier: 0.2",
    }
    tiles = [(name, histogram(recipe_of(f"brightness {{ {text} }}"))) for name, text in generators.items()]
    schedule = "first_schedule { half_life: 1000 initial_coeff: 0.2 final_coeff: 1 }"
    scheduled = recipe_of("brightness { spread: 0.6 }", schedule)
    tiles += [(f"half_life 1000, run {run}", histogram(scheduled, run)) for run in (1, 1000, 10_000)]
    return [tiles[:5], tiles[5:]]


def histogram(recipe, iteration=1, count=100_000):
    """Of the planner's brightness draws, from -0.8 to 0.8."""
    drawn = planned(recipe, "flow", (384, 512), count=count, iteration=iteration)[1].draws["coefficients"][
        :, 0, 7
    ]
    counts = np.histogram(drawn, 43, (-0.8, 0.8))[0].repeat(4)
    bars = np.arange(90, 0, -1)[:, None] <= np.ceil(84 * np.sqrt(counts / counts.max()))
    return np.where(bars[..., None], (170, 100, 40), (245, 245, 245)).astype(np.uint8)


def frames(stereo, flow):
    whole = stereo.render(recipe_of("", "pad_to_multiple: 128", crop=""))
    clamped = flow.render(recipe_of(constants(brightness=0.01), ceiling=0.55))[0]
    return [
        [
            ("crop_width 768, crop_height 384", stereo.render(recipe_of("", crop=DISPNET_CROP))[0]),
            ("no crop, pad_to_multiple 128", whole[0]),
            ("its disparity (black: not valid)", whole[2]),
        ],
        [
            flow.fixed(),
            ("max_multiplier 0.55", clamped),
            ("mean (0 is mid grey)", flow.render(recipe_of(""), mean=(0.2, 0.43, 0.6), lift=0.5)[0]),
        ],
    ]


def mirror(stereo, _):
    rows = [stereo.render(recipe_of(constants(mirror=flag), crop=DISPNET_CROP)) for flag in (0, 1)]
    captions = (("left", "right", "disparity"), ("mirrored: left", "right", "disparity"))
    return [list(zip(names, row, strict=True)) for names, row in zip(captions, rows, strict=True)]


def pictures(stereo_dataset, flow_dataset):
    stereo, flow = Scene(stereo_dataset), Scene(flow_dataset)
    for make in (presets, frames, draws, geometry, mirror, eigen, chromatic, effects, modes):
        yield f"dispnet-{make.__name__}", make(stereo, flow)
