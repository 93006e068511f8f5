"""A stand-in for a training job: it takes batches, and sleeps where a model would take its step."""

import argparse
import itertools
import signal
import sys
import time
from pathlib import Path

from augfeed import FeedError, Loader

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("address")
parser.add_argument("--name")
parser.add_argument("--token-file", type=Path)
parser.add_argument("--batch-size", type=int)
parser.add_argument("--step-seconds", type=float, default=0.2)
parser.add_argument("--epochs", type=int, help="by default, it never ends")
arguments = parser.parse_args()

# As a container's first process, it would otherwise ignore SIGTERM.
signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
try:
    token = arguments.token_file.read_text() if arguments.token_file else None
    with Loader(
        arguments.address, trainer=arguments.name, batch_size=arguments.batch_size, token=token
    ) as loader:
        for epoch in itertools.islice(itertools.count(), arguments.epochs):
            samples = 0
            for batch in loader:
                samples += len(batch["ids"])
                time.sleep(arguments.step_seconds)
            print(f"epoch {epoch}: {samples} samples over {loader.transport}", flush=True)
except (FeedError, OSError) as error:
    sys.exit(f"error: {error}")
