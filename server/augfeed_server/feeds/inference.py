"""What a Preprocessor needs to know of a job's test phase."""

import json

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
    rules = origin.data.dataset.indexes[0].image_rules
    return json.dumps({"recipe": to_fields(file), "max_side": rules.max_side, "image_bits": rules.bits})
