import pytest

from augfeed_augment.recipes import RecipeError, load_recipe


@pytest.fixture
def save(tmp_path):
    def save(text, name="recipe.yaml"):
        path = tmp_path / name
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return save


@pytest.fixture
def refusal():
    """The message for a file, which must be one line that starts with its name."""

    def refusal(path, phase="train"):
        with pytest.raises(RecipeError) as caught:
            load_recipe(path, phase)
        message = str(caught.value)
        assert message.startswith(f"{path}: ")
        assert message.isprintable()
        return message

    return refusal
