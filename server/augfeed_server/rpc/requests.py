"""What a job may ask for."""

from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_protos.wire import BUCKETS, MOST_LANES
from augfeed_server.feeds.feed import Feed
from augfeed_server.system.errors import SetupError
from augfeed_server.system.resources import format_size

MOST_REQUEST_BYTES = 8 << 20  # a subset may list its samples' names
_MOST_BATCH_BYTES = 4 << 30
_MOST_BATCH_SIZE = _MOST_RANKS = 65_536
_MOST_NAME_LENGTH = 128


def check_open(request: pb.Open, feed: Feed) -> None:
    """Raises SetupError."""
    samples, world = feed.description.samples, max(request.world_size, 1)
    if not 1 <= request.batch_size <= _MOST_BATCH_SIZE:
        raise SetupError(f"batch_size is {request.batch_size}; it must be from 1 to {_MOST_BATCH_SIZE}")
    if request.batch_size > 1 and not feed.program.batchable:
        raise SetupError(
            f"batch_size is {request.batch_size}, but this recipe's images differ in size, so it must be 1"
        )
    if (size := request.batch_size * feed.layout.nbytes // feed.program.block_size) > _MOST_BATCH_BYTES:
        raise SetupError(
            f"a batch of {request.batch_size} takes {format_size(size)}; "
            f"the limit is {format_size(_MOST_BATCH_BYTES)}"
        )
    if not request.rank < world <= _MOST_RANKS:
        raise SetupError(
            f"rank is {request.rank} and world_size {world}; rank < world_size <= {_MOST_RANKS} must hold"
        )
    if request.drop_last and request.batch_size * world > samples:
        step = request.batch_size * world
        raise SetupError(f"with drop_last, {samples} samples make no step of {step}: lower batch_size")
    feed.require_position(request.start)
    if max(len(request.trainer), len(request.job)) > _MOST_NAME_LENGTH:
        raise SetupError(f"a trainer's name has at most {_MOST_NAME_LENGTH} characters")
    if request.lane >= MOST_LANES or max([*request.buckets, *request.runs], default=0) >= BUCKETS:
        raise SetupError(f"lanes are numbered below {MOST_LANES}, and buckets and runs below {BUCKETS}")
    pixels, roles = feed.description.pixels, [tensor.role for tensor in feed.description.tensors]
    if not request.knows_roles and (pixels.std or pixels.rgb or max(roles) > pb.ROLE_BOX_OWNER):
        raise SetupError("this client is too old for a recipe of steps: upgrade augfeed-client")
    if not request.knows_ratio and any(tensor.ratio for tensor in feed.description.tensors):
        raise SetupError("this client is too old for reduced masks: upgrade augfeed-client")
    if max(len(request.buckets), len(request.runs)) > BUCKETS:
        raise SetupError(f"there are only {BUCKETS} buckets, and as many runs")
    if request.half_precision and not feed.description.pixels.normalised:
        raise SetupError("half_precision is only for feeds whose pixels are normalised")
