"""gRPC's threads and sockets do not survive a fork, so a child that used them would hang."""

import os
import weakref

from augfeed.errors import FeedError

open_loaders: weakref.WeakSet[object] = weakref.WeakSet()
_forked_while_open = False

ADVICE = (
    "a Loader prefetches by itself, so use DataLoader(num_workers=0), "
    "or start processes with 'spawn' and open a Loader in each"
)


def require_unforked() -> None:
    if _forked_while_open:
        raise FeedError(f"this process was forked while a Loader was open, which gRPC cannot bear: {ADVICE}")


def _note_fork() -> None:
    global _forked_while_open
    _forked_while_open = _forked_while_open or bool(open_loaders)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
