"""Training batches from an augfeed feeder.

with Loader("localhost:50051", batch_size=32) as loader:
    for batch in loader:
        step(batch["images"], batch["boxes"], batch["labels"])
"""

from augfeed.batch import Batch
from augfeed.errors import (
    FeedError,
    MismatchError,
    OptionError,
    RefusedError,
    SampleError,
    UnreachableError,
)
from augfeed.loader import Loader
from augfeed.local import local
from augfeed.preprocessor import Preprocessor
from augfeed.security import Tls

__all__ = [
    "Batch",
    "FeedError",
    "Loader",
    "MismatchError",
    "OptionError",
    "Preprocessor",
    "RefusedError",
    "SampleError",
    "Tls",
    "UnreachableError",
    "local",
]
