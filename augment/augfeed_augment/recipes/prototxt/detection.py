"""From an AnnotatedData layer to a detection recipe."""

import logging

from augfeed_augment.recipes.prototxt.data_layer import forget_records, recipe_of, warn_of_other_sources
from augfeed_augment.recipes.prototxt.graph import Graph
from augfeed_augment.recipes.prototxt.text import ANNOTATED_DATA, Node
from augfeed_protos.v1.recipe_pb2 import DetectionRecipe, Recipe

log = logging.getLogger(__name__)

# Caffe accepts these in data_param, but reads only their namesakes in transform_param.
_UNREAD = ("scale", "mean_file", "crop_size", "mirror")


def import_detection(graph: Graph, other_phase: Graph) -> Recipe | None:
    if layers := graph.of_type(ANNOTATED_DATA):
        warn_of_other_sources(layers[0], layers)
        return _import_layer(layers[0])
    # SSD keeps its phases in two files. Testing follows from training, but not the other way round.
    if graph.phase == "test" and (layers := other_phase.of_type(ANNOTATED_DATA)):
        log.warning("There is no TEST data layer: the test phase is %s without its random steps", layers[0])
        recipe = _import_layer(layers[0])
        forget_records(recipe)
        _remove_random_steps(recipe.detection)
        return recipe
    return None


def _import_layer(node: Node) -> Recipe:
    layer, recipe = node.settings, recipe_of(node)
    recipe.detection.transform_param.CopyFrom(layer.transform_param)
    recipe.detection.annotated_data_param.CopyFrom(layer.annotated_data_param)
    for field, _ in layer.data_param.ListFields():
        if field.name in _UNREAD:
            log.warning("%s: as in Caffe, %s has no effect outside transform_param", node, field.name)
    return recipe


def _remove_random_steps(detection: DetectionRecipe) -> None:
    transform = detection.transform_param
    for name in ("mirror", "distort_param", "expand_param", "emit_constraint"):
        transform.ClearField(name)
    if len(transform.resize_param.interp_mode) > 1:
        transform.resize_param.ClearField("interp_mode")
    if transform.noise_param.saltpepper:
        transform.noise_param.ClearField("saltpepper")
    detection.annotated_data_param.ClearField("batch_sampler")
