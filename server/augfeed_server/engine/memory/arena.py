"""The memory that all rendered blocks lie in: a file in /dev/shm if there is room, or else private."""

import contextlib
import fcntl
import logging
import mmap
import os
import secrets
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from augfeed_protos.shared_files import remove_abandoned
from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_protos.wire import SHARED_MEMORY_FOLDER, SHARED_MEMORY_PREFIX
from augfeed_server.system.errors import SetupError
from augfeed_server.system.resources import format_size

log = logging.getLogger(__name__)

HEADER_BYTES = 64  # the signature, and room to keep what follows aligned


@dataclass
class Arena:
    memory: NDArray[np.uint8]
    description: pb.SharedMemory


@contextlib.contextmanager
def open_arena(size: int, group: str | None) -> Iterator[Arena]:
    """Room for this many bytes after the header. Only our own user, and `group` if given, can read them."""
    size += HEADER_BYTES
    with contextlib.ExitStack() as stack:
        try:
            arena = _shared(stack, size, group)
        except OSError as error:
            absence = f"{SHARED_MEMORY_FOLDER} cannot hold the queue's {format_size(size)} ({error.strerror})"
            log.warning(
                "%s, so batches go through gRPC. Enlarge it (--shm-size) or lower --queue-memory", absence
            )
            arena = Arena(np.frombuffer(mmap.mmap(-1, size), np.uint8), pb.SharedMemory(absence=absence))
        yield arena


def _shared(stack: contextlib.ExitStack, size: int, group: str | None) -> Arena:
    folder = Path(SHARED_MEMORY_FOLDER)
    remove_abandoned()
    # Asking first spares others a moment in which /dev/shm is full.
    if (free := shutil.disk_usage(folder).free) < size:
        raise OSError(0, f"{format_size(free)} are free")
    path = folder / f"{SHARED_MEMORY_PREFIX}{secrets.token_hex(8)}"
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    stack.callback(os.close, descriptor)
    stack.callback(path.unlink, missing_ok=True)
    fcntl.flock(descriptor, fcntl.LOCK_EX)  # tells clients and other feeders that this one lives
    if group is not None:
        _open_to_group(path, group)
    os.posix_fallocate(descriptor, 0, size)  # touching a page that tmpfs cannot give would be a bus error
    memory, signature = mmap.mmap(descriptor, size), secrets.token_bytes(16)
    stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # the mapping would keep it
    memory.write(signature)
    return Arena(np.frombuffer(memory, np.uint8), pb.SharedMemory(name=path.name, signature=signature))


def _open_to_group(path: Path, group: str) -> None:
    try:
        shutil.chown(path, group=int(group) if group.isdecimal() else group)
    except (LookupError, OSError, OverflowError) as error:
        raise SetupError(
            f"--shm-group {group!r}: cannot give shared memory to that group ({error})"
        ) from error
    path.chmod(0o640)
