import pytest

from augfeed_server.datasets import DatasetError, Source, open_dataset


@pytest.fixture
def root(tmp_path):
    """Where a test puts its dataset."""
    (tmp_path / "set").mkdir()
    return tmp_path / "set"


@pytest.fixture
def load(root, tmp_path):
    """Opens `root`, or another path. Keywords are a Source's, open_dataset's, or else options."""

    def load(*paths, tasks=("detection", "stereo", "flow"), training=True, **options):
        def take(*names):
            return {name: options.pop(name) for name in names if name in options}

        feed, source = (
            take("classes", "data_param", "label_map"),
            take("labels", "split", "format", "include"),
        )
        sources = [
            path if isinstance(path, Source) else Source(path, **source, options=options)
            for path in paths or [root]
        ]
        return open_dataset(sources, tasks=tasks, training=training, state_dir=tmp_path / "state", **feed)

    return load


@pytest.fixture
def refusal(load):
    """The message with which `load` refuses."""

    def refusal(*paths, **keywords):
        with pytest.raises(DatasetError) as caught:
            load(*paths, **keywords)
        return str(caught.value)

    return refusal
