"""Copies rows out of the memory of a feeder on this host."""

import mmap
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from augfeed.assembly import Target
from augfeed_protos import wire
from augfeed_protos.v1 import feeder_pb2 as pb


class SharedMemory:
    def __init__(self, offer: pb.SharedMemory) -> None:
        """Raises OSError, with the reason, unless this process can read what the feeder offers."""
        if not re.fullmatch(rf"{wire.SHARED_MEMORY_PREFIX}\w+", offer.name):
            raise OSError(f"the feeder has none: {offer.absence}")
        try:
            # Not multiprocessing.shared_memory, whose tracker would unlink the file when we exit.
            with Path(wire.SHARED_MEMORY_FOLDER, offer.name).open("rb") as file:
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

    def copy(self, piece: pb.Piece, targets: Sequence[Target]) -> bool:
        """False if the feeder reused the memory meanwhile, which makes the copy worthless."""
        first = 0
        for place in piece.places:
            for plane, offset, (rows, finish) in zip(piece.planes, place.offsets, targets, strict=True):
                out = rows[first : first + place.rows]
                finish.apply(np.ndarray(out.shape, wire.DTYPES[plane.type], self._memory, offset), out)
            first += place.rows
        return self.is_intact(piece)

    def is_intact(self, piece: pb.Piece) -> bool:
        return all(
            np.frombuffer(self._memory, "<u8", 1, place.generation_offset)[0] == place.generation
            for place in piece.places
        )
