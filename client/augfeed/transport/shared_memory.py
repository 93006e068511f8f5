"""Copies rows out of the memory of a feeder on this host."""

import mmap
import os
import re
import struct
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from augfeed.batches.partial_batch import Target
from augfeed_protos import wire
from augfeed_protos.v1 import feeder_pb2 as pb

_GENERATION = struct.Struct("<Q")

Pieces = Sequence[tuple[pb.Piece, Sequence[Target]]]  # each with a target for each of its planes


class SharedMemory:
    gpu: int | None = None  # as in Open

    def __init__(self, offer: pb.SharedMemory) -> None:
        """Raises OSError, with the reason, unless this process can read what the feeder offers."""
        if not re.fullmatch(rf"{wire.SHARED_MEMORY_PREFIX}\w+", offer.name):
            raise OSError(f"the feeder has none: {offer.absence}")
        self._path = Path(wire.SHARED_MEMORY_FOLDER, offer.name)
        try:
            # Not multiprocessing.shared_memory, whose tracker would unlink the file when we exit.
            with self._path.open("rb") as file:
                self._memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except FileNotFoundError:
            raise OSError(
                f"the feeder is on another host, or has its own {wire.SHARED_MEMORY_FOLDER}"
            ) from None
        except PermissionError:
            raise OSError("the feeder runs as another user; give it a --shm-group that we are in") from None
        if self._memory[: len(offer.signature)] != offer.signature:
            raise OSError(f"{offer.name} here is not the feeder's")
        self.signature = offer.signature

    def copy(self, pieces: Pieces) -> bool:
        """False if the feeder reused the memory meanwhile, which makes the copy worthless."""
        for piece, targets in pieces:
            for plane, (rows, finish, sent_as) in enumerate(targets):
                done = 0
                for place in piece.places:
                    out = rows[done : (done := done + place.rows)]
                    finish.apply(np.ndarray(out.shape, sent_as, self._memory, place.offsets[plane]), out)
        return self.is_intact(pieces)

    def is_alive(self) -> bool:
        """Whether the feeder still holds the lock on its file."""
        import fcntl  # not on Windows, where gRPC alone serves

        try:
            file = os.open(self._path, os.O_RDONLY)
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            finally:
                os.close(file)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def is_intact(self, pieces: Pieces) -> bool:
        return all(
            _GENERATION.unpack_from(self._memory, place.generation_offset)[0] == place.generation
            for piece, _ in pieces
            for place in piece.places
        )
