"""Says how one sample of a job was made: from which files, and with which draws."""

import json
import shlex
from collections.abc import Iterator

import numpy as np
from google.protobuf import json_format

from augfeed_augment.cpu.jit import Array
from augfeed_augment.steps.tracing import traced
from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_server.feeds.blocks import BlockKey
from augfeed_server.feeds.feed import Feed
from augfeed_server.feeds.rendering import render_block
from augfeed_server.system.text import printable


def locate_sample(feed: Feed, request: pb.ExplainRequest) -> tuple[BlockKey, int]:
    """The sample's block, and its row there. Raises SetupError."""
    samples, (epoch, position) = feed.description.samples, (request.at.epoch, request.at.position)
    feed.require_position(request.at)
    number, row = divmod(epoch * samples + position, feed.program.block_size)
    key = BlockKey(request.seed, request.shuffle, number)
    if feed.program.draws_per_step:
        size = request.step_size or feed.description.batch_size
        start = request.step_start if request.HasField("step_start") else position - position % size
        key = key._replace(step_start=start, step_size=size)
    return key, row


def explain(feed: Feed, request: pb.ExplainRequest, configured_phase: str) -> str:
    """It renders the sample again, since only that shows a stand-in. Raises UnavailableError."""
    key, row = locate_sample(feed, request)
    with traced() as trace:
        block = render_block(feed, key)
    dataset, own = feed.dataset, int(block["ids"][row])
    name, at = dataset.names[own], request.at
    lines = [f"{name}: position {at.position} of epoch {at.epoch}, with seed {request.seed}"]
    asked = feed.locate([key])[1]
    if (meant := int(asked.values[asked.offsets[row]])) != own:
        lines.append(f"It stands in for {dataset.names[meant]}, which does not decode.")
    lines += ["Files:", *(f"  {file}" for file in dataset.files(own))]
    lines += [f"  {dataset.place(each)}, as a partner" for each in partners_in(block, row)]
    lines += ["Draws:", *(f"  {line}" for line in trace.lines or _recorded(block, row))]
    lines += ["To draw it, add this to `augfeed preview` with the feeder's --config, or dataset and recipe:"]
    flags = _preview_flags(feed, meant, request, key) + ["--phase", "test"] * (configured_phase == "test")
    lines += ["  " + shlex.join(flags)]
    return "\n".join(map(printable, lines))


def partners_in(block: dict[str, Array], row: int) -> list[int]:
    """The other sources that show in the picture, each once."""
    sources = block["plans.sources"][row, 1:].tolist() if "plans.sources" in block else []
    return [each for each in dict.fromkeys(sources) if each >= 0]


def _recorded(block: dict[str, Array], row: int) -> Iterator[str]:
    """Caffe's recipes keep their draws as numbers."""
    for name, values in block.items():
        if name.startswith("plans.") or name == "coefficients":
            text = np.array2string(values[row], 1 << 20, 4, True, ", ")
            yield f"{name.removeprefix('plans.')}: {' '.join(text.split())}"


def _preview_flags(feed: Feed, sample: int, request: pb.ExplainRequest, key: BlockKey) -> list[str]:
    flags = ["--sample", feed.dataset.names[sample], "--epoch", str(request.at.epoch)]
    # Only a mix repeats samples, and finding their positions sorts the whole epoch.
    if (
        feed.mix
        and len(feed.positions_of(sample, request.seed, request.at.epoch, shuffle=request.shuffle)) > 1
    ):
        flags += ["--position", str(request.at.position)]
    flags += ["--seed", str(request.seed)]
    flags += ["--feed", feed.name, "--fingerprint", feed.description.fingerprint]
    job = pb.ExplainRequest(choices=request.choices if request.choices.ByteSize() else None)
    if request.shuffle != feed.description.shuffle:
        job.shuffle = request.shuffle
    if key.step_size not in (0, feed.description.batch_size):
        job.step_size = key.step_size
    if key.step_size and key.step_start != request.at.position - request.at.position % key.step_size:
        job.step_start = key.step_start
    fields = json_format.MessageToDict(job, preserving_proto_field_name=True)
    return flags + ["--job", json.dumps(fields)] * bool(fields)
