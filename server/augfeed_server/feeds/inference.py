"""What a Preprocessor needs to know of a job's test phase."""

import json
import math

from augfeed_augment.recipes.yaml_format import VERSION, to_fields
from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_protos.v1.recipe_pb2 import RecipeFile
from augfeed_server.feeds.deriving import test_design
from augfeed_server.feeds.opening import Configured


def export_test_phase(origin: Configured, choices: pb.Choices, most_bytes: int) -> str:
    """JSON that names no file, so that it holds on any machine."""
    design = test_design(origin, choices, most_bytes)
    test = (file := RecipeFile(version=VERSION, test=design.recipe)).test
    for name in ("data_param", "prefetch", "shuffle", "source_labels", "divide_depth"):
        test.ClearField(name)
    if test.HasField("detection"):  # the client subtracts this mean
        test.detection.transform_param.ClearField("mean_file")
        test.detection.ClearField("annotated_data_param")
    if design.mean is not None:  # the kernels subtract one for each channel, and the client a mean image
        test.pair.first.ClearField("recompute_mean")
        test.pair.first.mean[:] = design.mean.ravel().tolist() if design.mean.size == 3 else [0, 0, 0]
    # A new photo is of none of the joined datasets, so it gets the rules that lose least.
    rules = [index.image_rules for index in origin.data.dataset.indexes]
    max_side = max((each.max_side for each in rules), key=lambda side: side or math.inf)
    bits = max(each.bits for each in rules)
    return json.dumps({"recipe": to_fields(file), "max_side": max_side, "image_bits": bits})
