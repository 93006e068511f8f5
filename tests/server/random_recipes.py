"""Draws what a job may send, for every family. Each number is often at an end of its range."""

import numpy as np

from augfeed_augment.recipes.generators import CHROMATIC, EIGEN, RAND_TYPES, SPATIAL

SIDES = (1, 2, 3, 7, 16, 33, 64, 97, 200)
EFFECTS = (
    "fog_amount",
    "fog_size",
    "motion_blur_angle",
    "shadow_angle",
    "shadow_distance",
    "shadow_strength",
)
ONE_VIEW = ("affine", "quarter_turn", "mosaic", "mixup", "iou_crop", "sanitize")
ONE_VIEW += ("refit", "cutmix", "copy_paste", "mirror_paste")
TWO_VIEWS = ("scale", "pair_crop")


class Draws:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def some(self, fields, chance=0.5):
        return {name: value for name, value in fields.items() if self.rng.random() < chance}

    def number(self, least, most):
        return self.pick(least, most, float(self.rng.uniform(least, most)), least + (most - least) / 50)

    def span(self, least, most, names=("low", "high")):
        return dict(zip(names, sorted([self.number(least, most), self.number(least, most)]), strict=True))

    def sides(self):
        return dict(zip(("low", "high"), sorted([self.pick(*SIDES), self.pick(*SIDES)]), strict=True))

    def size(self):
        return [self.pick(*SIDES), self.pick(*SIDES)]

    def wild(self):
        return self.pick(0, 1e-30, 1e-3, 0.5, 0.5, 1, 1, 1, 3, 255, 1e4, 1e30)

    def coins(self, *names):
        return self.some(dict.fromkeys(names, True), 0.3)

    def steps(self, views, most=5, depth=0):
        return [self.step(views, depth) for _ in range(self.rng.integers(1, most + 1))]

    def step(self, views, depth):
        def inner():
            return self.steps(views, 2, depth + 1)

        sized = self.some({"size": self.size()})
        sampled = sized | {"filter": self.pick("SMOOTH", "LINEAR")}
        kinds = {
            **dict.fromkeys(("brightness", "contrast", "saturation"), lambda: self.span(0, 64)),
            **dict.fromkeys(("flip", "vertical_flip", "quarter_turn", "shuffle_channels", "distort"), dict),
            "hue": lambda: {"shift": self.number(0, 0.5)},
            "gamma": lambda: self.span(1 / 64, 64) | self.span(0, 64, ("gain_low", "gain_high")),
            "jitter": lambda: {"contrast": self.number(0, 64), "hue": self.number(0, 0.5)},
            "hsv_shift": lambda: {"hue": self.pick(0, 90), "value": self.pick(0, 255)},
            "hsv_gain": lambda: {name: self.number(0, 1) for name in ("hue", "saturation", "value")},
            **dict.fromkeys(("swap_channels", "refit"), dict),
            "mirror_paste": lambda: {"share": self.number(0, 1), "max_cover": self.number(0, 1)},
            "long_side": lambda: sampled,
            "noise": lambda: self.span(0, 255),
            "eraser": lambda: self.sides() | {"max_count": self.pick(1, 32)},
            "resize": lambda: sampled,
            "letterbox": lambda: sampled | self.coins("centred"),
            "short_side": lambda: self.some({"sides": self.size(), "cap": self.pick(*SIDES), "for_size": 40}),
            "scale_jitter": lambda: sampled | self.span(1 / 64, 4),
            "multi_scale": lambda: sized | self.span(1 / 64, 4) | {"multiple": self.pick(1, 7, 64)},
            "zoom_out": lambda: self.span(1, self.pick(4, 64)),
            "pad": lambda: {"multiple": self.pick(1, 7, 256)} | self.some({"fill": 9, "centred_x": True}),
            "iou_crop": lambda: self.span(0.01, 1) | {"max_aspect_ratio": self.number(1, 64)},
            "size_crop": lambda: self.sides() | self.coins("square"),
            "fixed_crop": lambda: sized | {"place": self.pick("ANYWHERE", "DIAGONAL", "CENTRE")},
            "affine": lambda: (
                sized
                | self.span(1 / 64, 64)
                | self.some({"degrees": 180, "translate": 1, "perspective": 0.01})
            ),
            "sanitize": lambda: {"min_side": self.number(0, 50)} | self.some({"min_visibility": 1}),
            "scale": lambda: sized | self.span(-4, 2) | self.some({"stretch": 1, "sparse_p": 1}),
            "pair_crop": lambda: sized | self.some({"y_jitter": self.pick(*SIDES)}),
        }
        if depth < 2:
            kinds["one_of"] = lambda: {"choices": [{"steps": inner()}, {"steps": inner()}]}
            kinds["mixup"] = lambda: self.span(0, 1) | self.some({"partner": inner()})
            kinds["cutmix"] = kinds["copy_paste"] = lambda: self.some(
                {"partner": inner(), "same_steps": True}
            )
            kinds["mosaic"] = lambda: sampled | self.some({"partner": inner(), "then": inner()})
        names = [name for name in kinds if name not in (TWO_VIEWS if views == 1 else ONE_VIEW)]
        name = self.pick(*names, *TWO_VIEWS * (views - 1) * 2)
        when = self.some({self.pick("from_epoch", "until_epoch"): 1}, 0.1)
        return {name: kinds[name]() | {"p": self.pick(0, 0.5, 1, 1)} | when}

    def step_recipe(self, views=1, **more):
        output = self.some({"white": self.wild(), "std": self.wild(), "mean": -self.wild()}, 0.1)
        return {"size": self.size(), "steps": self.steps(views), "output": output, **more}

    def ssd(self):
        (height, width), scales = self.size(), self.some({"height_scale": 1, "width_scale": 1}, 0.3)
        resize = {
            "height": height,
            "width": width,
            "resize_mode": self.pick("WARP", "FIT_SMALL_SIZE", "FIT_LARGE_SIZE_AND_PAD"),
            "pad_mode": self.pick("CONSTANT", "MIRRORED", "REPEAT_NEAREST"),
            "interp_mode": [self.pick("LINEAR", "AREA", "NEAREST", "CUBIC", "LANCZOS4") for _ in range(2)],
        }
        distort = {f"{name}_prob": 0.5 for name in ("brightness", "contrast", "saturation", "hue")}
        distort |= {name: self.wild() for name in ("brightness_delta", "contrast_upper", "saturation_upper")}
        noise = self.coins("decolorize", "gauss_blur", "hist_eq", "clahe", "erode", "posterize", "inverse")
        noise |= self.coins("convert_to_hsv", "convert_to_lab") | self.some({"jpeg": 20}, 0.3)
        transform = self.some({"resize_param": resize | scales}, 0.85) | self.some(
            {
                "mirror": True,
                "distort_param": distort | {"hue_delta": self.wild()},
                "expand_param": {"prob": 0.5, "max_expand_ratio": self.number(1.01, self.pick(4, 64))},
                "emit_constraint": {"emit_type": self.pick("CENTER", "MIN_OVERLAP")},
            }
        )
        rare = {
            "scale": self.wild(),
            "mean_value": self.wild(),
            "crop_size": self.pick(1, min(height, width)),
        }
        transform |= self.some(rare | {"noise_param": noise}, 0.25) | self.some({"force_gray": True}, 0.1)
        samplers = [
            {
                "sampler": self.span(1e-4, 1, ("min_scale", "max_scale"))
                | self.span(1e-3, self.pick(2, 50), ("min_aspect_ratio", "max_aspect_ratio")),
                "sample_constraint": self.some({"min_jaccard_overlap": self.number(0, 1)}),
                "max_sample": self.pick(0, 1, 50),
            }
            for _ in range(self.rng.integers(3))
        ]
        detection = {"transform_param": transform, "annotated_data_param": {"batch_sampler": samplers}}
        return {"batch_size": 1, "detection": detection}

    def generators(self):
        chosen = self.some(dict.fromkeys(sorted({*SPATIAL, *CHROMATIC, *EIGEN, *EFFECTS, "noise"})), 0.15)
        layer = {name: self.generator() for name in chosen}
        return layer | self.some({"motion_blur_size": {"mean": self.number(0, 256)}}, 0.2)

    def generator(self):
        exp = self.pick(True, False)
        mean, spread = (
            (self.pick(-9, 0, 0, 9), self.pick(0, 0.3, 9)) if exp else (self.wild() or 1, self.wild())
        )
        return {"rand_type": self.pick(*RAND_TYPES), "prob": 0.7, "exp": exp, "mean": mean, "spread": spread}

    def dispnet(self):
        crop = {"crop_width": self.pick(1, 2, 5, 7), "crop_height": self.pick(1, 3, 8, 9)}
        first = (
            self.generators() | self.pick(crop, crop, crop, {}) | self.some({"max_multiplier": self.wild()})
        )
        first["chromatic_eigvec"] = [self.pick(-1, 0, 0.5, 0.5, 1, 1e4) for _ in range(9)]
        change = self.generators() | {"mode": self.pick("add", "replace", "regenerate")}
        rare = {name: self.wild() for name in ("image_scale", "truth_scale", "source_truth_scale")}
        pair = {"first": first, "change": change, "pad_to_multiple": self.pick(1, 7, 64)}
        return {"batch_size": self.pick(1, 3), "pair": pair | self.some(rare, 0.15)}

    def override(self, *steps):
        fields = {"size": self.size()}
        for name in steps:
            fields |= self.some(self.pick({name: None}, {f"{name}.p": self.pick(0, 0.5, 1)}), 0.4)
        return fields


def job(seed):
    """The name of a feed, and a Loader's options."""
    draws = Draws(seed)
    pairs, truth = draws.pick(("flow", "FLOW"), ("stereo", "DISPARITY"))
    masks = draws.some({"masks": True})
    match seed % 6:
        case 0:
            return "boxes", {"recipe": {"train": draws.ssd()}}
        case 1:
            return pairs, {"recipe": {"train": draws.dispnet()}}
        case 2:
            return "boxes", {"recipe": {"train": draws.step_recipe()}, **masks}
        case 3:
            return pairs, {"recipe": {"train": draws.step_recipe(2, truth=truth)}}
        case 4:
            preset, *steps = draws.pick(
                ("ssdlite", "iou_crop", "sanitize", "resize"),
                ("lsj", "scale_jitter", "fixed_crop"),
                ("rtdetr", "zoom_out", "iou_crop", "resize", "multi_scale"),
                ("yolox", "mosaic", "mixup", "letterbox"),
                ("yolo", "mosaic", "mirror_paste", "copy_paste", "mixup", "cutmix"),
                ("detr", "one_of"),
            )
            return "boxes", {"recipe": preset, "override": draws.override(*steps), **masks}
        case _:
            preset = "raft-stereo" if pairs == "stereo" else draws.pick("raft-sintel", "raft-kitti")
            return pairs, {"recipe": preset, "override": draws.override("scale", "pair_crop", "eraser")}
