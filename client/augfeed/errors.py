"""What a Loader raises. Every message is one line."""

import re

import grpc
from grpc import StatusCode

from augfeed_protos.text import escaped


class FeedError(Exception):
    """The base of all errors of this package."""

    def __str__(self) -> str:
        return escaped(super().__str__())


class OptionError(FeedError, ValueError):
    """An argument that is wrong, or that does not fit the feed."""


class UnreachableError(FeedError):
    """No feeder gave a batch within the timeout."""


class RefusedError(FeedError):
    """The feeder turned the job down: a wrong token, no room, or too old a feeder."""


class MismatchError(FeedError):
    """A saved state or another feeder that would give different samples."""


class SampleError(FeedError):
    """The next batch holds a sample that can be neither read nor replaced."""


class FullError(RefusedError):
    """The feeder has no room for another stream."""


_BY_STATUS = {
    StatusCode.INVALID_ARGUMENT: OptionError,
    StatusCode.NOT_FOUND: OptionError,
    StatusCode.UNAUTHENTICATED: RefusedError,
    StatusCode.PERMISSION_DENIED: RefusedError,
    StatusCode.UNIMPLEMENTED: RefusedError,
    StatusCode.RESOURCE_EXHAUSTED: FullError,
    StatusCode.FAILED_PRECONDITION: MismatchError,
    StatusCode.DATA_LOSS: SampleError,
}


def from_status(address: str, error: grpc.RpcError) -> FeedError:
    """An UnreachableError if trying again may help."""
    if kind := _BY_STATUS.get(error.code()):
        return kind(f"{address}: {error.details()}")
    cause = re.sub(r".*last error: \w+: \S+: ", "", error.details() or error.code().name)
    return UnreachableError(f"no answer from {address} ({cause})")
