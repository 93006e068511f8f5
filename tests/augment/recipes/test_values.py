"""Numbers that would make a sample infinite are refused."""

import pytest

from augfeed_augment.recipes import RecipeError, override_recipe, recipe_from_job


@pytest.mark.parametrize(
    ("preset", "field", "value"),
    [
        ("detr", "output.std", 1e-300),
        ("detr", "output.std", 1e-5),  # in float16
        ("detr", "output.mean", -1e300),
        ("ssdlite", "output.white", 1e-300),
        ("ssdlite", "output.white", 1e300),
        ("ssd300", "transform_param.scale", 1e38),
        ("ssd300", "transform_param.mean_value", [1e38]),
        ("dispnet", "image_scale", 1e38),
        ("dispnet", "truth_scale", 1e38),
        ("dispnet", "first.noise.mean", 1e38),
    ],
)
def test_the_refusal_names_the_field(preset, field, value):
    name = field.removesuffix(".mean").rpartition(".")[2]
    with pytest.raises(RecipeError, match=f"{name}.*could become infinite"):
        override_recipe(recipe_from_job(preset, "train"), {field: value})
