"""gRPC's threads and sockets do not survive a fork, so a child that used them would hang.

Closing every Loader is no cure: gRPC's threads go on for a while, and a child inherits the locks they hold.
"""

import os

from augfeed.errors import FeedError

ADVICE = (
    "a Loader prefetches by itself, so use DataLoader(num_workers=0), "
    "or start processes with 'spawn' and open a Loader in each"
)

_owner: int | None = None  # the process that made the first Loader


def require_unforked() -> None:
    """Is called before gRPC is first used."""
    global _owner
    # gRPC's preparations for a fork now and then hang the parent, and no child of ours needs them.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    _owner = _owner or os.getpid()
    if _owner != os.getpid():
        raise FeedError(f"this process was forked after a Loader was made, which gRPC cannot bear: {ADVICE}")
