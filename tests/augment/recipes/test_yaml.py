import pytest

from augfeed_augment.recipes import load_recipe, load_recipe_file, to_yaml

OVERRIDES = """\
preset: ssd300
train:
  shuffle: no
  detection:
    transform_param:
      scale: 1e-1
      mean_value: [128]
      expand_param: null
      resize_param: {width: 400}
"""


def test_mappings_merge_lists_replace_and_null_removes(save):
    expected = load_recipe("ssd300")
    expected.shuffle = False
    transform = expected.detection.transform_param
    transform.scale, transform.resize_param.width, transform.mean_value[:] = 0.1, 400, [128]
    transform.ClearField("expand_param")
    assert load_recipe(save(OVERRIDES)) == expected
    assert load_recipe(save(OVERRIDES), "test") == load_recipe("ssd300", "test")


def test_the_printed_recipe_is_whole_and_readable(save):
    recipe_file = load_recipe_file(save(OVERRIDES))
    printed = to_yaml(recipe_file)
    assert "scale: 0.1\n" in printed
    assert "preset" not in printed
    assert load_recipe_file(save(printed)) == recipe_file


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows(save, encoding):
    expected = load_recipe(save(OVERRIDES))
    assert load_recipe(save(OVERRIDES.replace("\n", "\r\n").encode(encoding), "RECIPE.YML")) == expected


def test_anchors_and_merge_keys(save):
    path = save("train: &a {batch_size: 3, prefetch: 2, pair: {}}\ntest: {<<: *a, batch_size: 1}")
    test = load_recipe(path, "test")
    assert (test.batch_size, test.prefetch, test.WhichOneof("task")) == (1, 2, "pair")


def test_merges_of_merges_do_not_explode(save):
    merged = "&a0 {batch_size: 3, pair: {}}"
    for level in range(1, 60):
        merged = f"&a{level} {{<<: [{merged}, *a{level - 1}]}}"
    assert load_recipe(save(f"train: {merged}")).batch_size == 3


def test_a_field_gives_a_value_its_type(save):
    recipe = load_recipe(save("train: {batch_size: 010, data_param: {source: 2007}, pair: {}}"))
    assert (recipe.batch_size, recipe.data_param.source) == (10, "2007")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "preset: ssd300\ntrain:\n  batchsize: 2",
            "line 3: unknown field 'train.batchsize': did you mean batch_",
        ),
        ("train:\n  prefetch: 2\n  prefetch: 3", "line 3: 'prefetch' is already given on line 2"),
        ("novelty: 1\nversion: 2", "line 2: version is 2"),
        ("preset: ssd30", "did you mean ssd300?"),
        ("train: {batch_size: 2.5}", "train.batch_size is '2.5': write a whole number"),
        ("train: {batch_size: -1}", "train.batch_size is '-1': write a whole number"),
        ("train: {shuffle: maybe}", "write true or false"),
        ("train: {pair: {truth: depth}}", "write one of DISPARITY, FLOW"),
        ("train: {pair: {truth: 7}}", "write one of DISPARITY, FLOW"),
        ("train:\n  pair:\n    truth_scale: 0,5", "'0,5': write a number"),
        ("train: {pair: {subtract: 3}}", "write a list"),
        ("train: {pair: {subtract: [[3]]}}", "subtract[0] is a list"),
        ("train: {pair: 3}", "train.pair is '3': write a mapping"),
        ("preset: ssd300\ntrain: {pair: {}}", "already has detection"),
        ("train: {batch_size: 2}", "neither detection nor pair"),
        ("test: {pair: {}}", "has no train phase"),
        ("version: 1", "neither a train nor a test phase"),
        ("# nothing", "is empty"),
        ("- ssd300", "the file is a list"),
        ("train:\n\tpair: {}", "line 2: not valid YAML"),
        ("preset: ssd300\n---\npreset: ssd512", "single document"),
        ('"two\\nlines\\e[31m": 1', "unknown field"),
        ("train: &a {<<: *a}", "merges a mapping into itself"),
        pytest.param("[" * 600, "nested too deeply", id="deep"),
        pytest.param("#" * 70_000, "larger than the limit", id="large"),
        ("preset: ssd300 # größer".encode("cp1252"), "save it as UTF-8"),
    ],
)
def test_mistakes_are_named(save, refusal, text, expected):
    assert expected in refusal(save(text))


def test_paths_are_found_in_the_working_directory_then_beside_the_recipe(tmp_path, save, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    path = save("preset: dispnet\ntrain: {data_param: {source: lmdb}}")
    assert load_recipe(path).data_param.source == "lmdb"
    for folder in (tmp_path / "lmdb", tmp_path / "work/lmdb"):
        folder.mkdir()
        assert load_recipe(path).data_param.source == str(folder)
