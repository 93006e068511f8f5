"""A job's own recipe, override, phase and subset, and the states that record them."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import MappingProxyType

import grpc
import numpy as np
import pytest

from augfeed import Loader, MismatchError, OptionError, RefusedError
from augfeed_protos import wire
from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_protos.v1 import feeder_pb2_grpc as rpc
from tests.feeders import SAMPLES, SMALL_SSD, digests, ids, take

SMALL = {"transform_param.resize_param": MappingProxyType({"height": np.int64(48), "width": 64})}
MULTI_SCALE = {"recipe": "rtdetr", "override": {"size": 128}}


def saved(loader, batches):
    take(loader, batches)
    return json.loads(json.dumps(loader.state_dict()))


@pytest.mark.parametrize(
    ("choices", "configured"),
    [
        ({"feed": "ssd300", "override": SMALL}, "ssd"),
        ({"feed": "ssd-test", "recipe": SMALL_SSD, "phase": "train"}, "ssd"),
        ({"feed": "ssd", "recipe": "ssd300", "phase": "test"}, "ssd-test"),
        ({"feed": "stereo", "phase": "test", "override": {}}, "stereo-test"),
    ],
)
def test_a_choice_gives_what_a_feed_configured_for_it_gives(connect, choices, configured):
    chosen, model = connect(**choices), connect(configured)
    assert (chosen.batch_size, chosen.shuffle) == (model.batch_size, model.shuffle)
    model.load_state_dict(saved(chosen, 1))
    chosen.load_state_dict(model.state_dict())
    assert digests(take(chosen, 1)) == digests(take(model, 1))


def test_subsets_index_the_whole_dataset(connect):
    names = connect().sample_names
    held, rest = connect(subset=":30%"), connect(subset="30%:")
    assert sorted(ids(held) + ids(rest)) == list(range(SAMPLES))
    assert 0 < held.samples == SAMPLES - rest.samples < SAMPLES
    named = connect(subset=iter([names[20], names[3]]))
    assert (sorted(ids(named)), len(named)) == ([3, 20], 1)
    named.close()
    assert named.sample_names == names


def test_a_state_records_the_choices_and_names_those_that_differ(connect):
    names, override = connect().sample_names[:20], {"transform_param.mirror": False}
    state = saved(connect(batch_size=4, override=override, subset=names), 2)
    assert (state["version"], state["choices"]["override"], state["step_size"]) == (2, override, None)
    assert state["choices"]["subset"].startswith("20 names")
    connect(override=override, subset=names[::-1]).load_state_dict(state)
    with pytest.raises(
        MismatchError, match=r"override is \{.*False\} in the state and None here.*strict=False"
    ):
        connect(subset=names).load_state_dict(state)
    assert connect().state_dict().keys() == {"version", "fingerprint", "seed", "shuffle", "epoch", "position"}


def test_without_strict_the_place_is_kept_under_another_recipe_alone(connect, caplog):
    state, other = saved(connect(batch_size=5), 10), connect(batch_size=5, **MULTI_SCALE)
    other.load_state_dict(state, strict=False)
    assert "place is kept" in caplog.text
    assert ids(other) == ids(take(connect(batch_size=5), 16)[10:])
    for options in ({"seed": 1}, {"shuffle": False}, {"subset": ":30"}):
        with pytest.raises(MismatchError, match="other samples"):
            connect(**options).load_state_dict(state, strict=False)


def test_a_multi_scale_state_holds_for_its_global_batch_size(connect, caplog):
    state = saved(whole := connect(batch_size=4, **MULTI_SCALE), 2)
    assert state["step_size"] == 4
    whole.load_state_dict(state)
    half = connect(batch_size=2, rank=1, world_size=2, **MULTI_SCALE)
    half.load_state_dict(state)
    for ours, theirs in zip(take(half, 4), take(whole, 4), strict=True):
        np.testing.assert_array_equal(ours["images"], theirs["images"][2:])
    other = connect(batch_size=6, **MULTI_SCALE)
    other.load_state_dict(state)
    assert "is 4 in the state and 6 here, so the size that is drawn" in caplog.text
    assert other.state_dict() == state | {"step_size": 6}
    grouped = {"recipe": "rtdetr", "override": {"size": 128, "size_group": 4}}
    connect(batch_size=6, **grouped).load_state_dict(saved(connect(batch_size=4, **grouped), 1))


def test_choices_are_kept_over_replicas_and_a_death(connect, feeder, serve_ssd):
    one = serve_ssd()
    options = {"subset": "10%:", "override": {"transform_param.mirror": False}, "batch_size": 8}
    loader = connect("ssd", [one.address, feeder.address], **options)
    batches = take(loader, len(loader))
    one.kill()
    batches += take(loader, len(loader))
    assert digests(batches) == digests(take(connect(**options), len(batches)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recipe": "yolov"}, "yolov.*yolox"),
        ({"recipe": Path("mine.yaml")}, "recipe is .*give a preset's name"),
        ({"recipe": ""}, "recipe is ''"),
        ({"recipe": "flownet"}, "flow"),
        ({"recipe": "rtdetr", "override": {"zom_out.p": 0}}, "zom_out.*zoom_out"),
        ({"override": "size=512"}, "override is 'size=512'"),
        ({"override": np.zeros(2)}, "override is array"),
        ({"override": {"size": float("nan")}}, "finite numbers"),
        ({"override": {"size": object()}}, "override may hold only"),
        ({"override": {"transform_param.mean_file": "mean.binaryproto"}}, "names files"),
        ({"phase": "val"}, "phase is 'val'"),
        ({"subset": []}, r"subset is \[\]"),
        ({"subset": ""}, "subset is ''"),
        ({"subset": 0.1}, "subset is 0.1"),
        ({"subset": [1, 2]}, "subset has 1"),
        ({"subset": ["\udc80"]}, "subset has"),
        ({"subset": ["absent.jpg"]}, "absent.jpg"),
        ({"subset": "half"}, "half"),
        ({"subset": ["x" * 9_000_000]}, "the limit is 8,000,000"),
        ({"masks": True}, "masks"),
        ({"recipe": "lsj", "masks": True}, "no masks"),
        ({"recipe": "lsj", "keypoints": True}, "no keypoints"),
    ],
)
def test_a_bad_choice_is_named(connect, options, message):
    with pytest.raises(OptionError, match=message):
        connect(**options)


@pytest.mark.parametrize(
    ("code", "error", "message"),
    [
        (grpc.StatusCode.UNIMPLEMENTED, RefusedError, "its reason"),
        (grpc.StatusCode.PERMISSION_DENIED, OptionError, "its reason"),
        (grpc.StatusCode.RESOURCE_EXHAUSTED, RefusedError, "its reason"),
    ],
)
def test_a_refusal_is_not_tried_again(stack, code, error, message):
    calls = []

    class Refusing(rpc.FeederServicer):
        def Describe(self, request, context):
            return pb.DescribeResponse(feeds=[pb.Feed(name="only")], minor_version=wire.MINOR_VERSION)

        def Derive(self, request, context):
            calls.append(request)
            context.abort(code, "its reason")

    server = grpc.server(ThreadPoolExecutor(1))
    rpc.add_FeederServicer_to_server(Refusing(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    stack.callback(server.stop, None)
    with pytest.raises(error, match=message):
        Loader(f"127.0.0.1:{port}", subset=":4", phase="test", timeout=60)
    assert len(calls) == 1
