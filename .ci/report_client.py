"""Prints, as JSON, what this environment holds and what its Loader gets from the feeder at an address."""

import hashlib
import importlib.metadata
import importlib.util
import json
import sys
from pathlib import Path

import augfeed

SERVER_MODULES = ("cv2", "numba", "augfeed_server", "augfeed_augment")


def digest_two_epochs(address: str, feed: str, transport: str) -> str:
    digest, samples = hashlib.sha256(), 0
    with augfeed.Loader(address, feed=feed, batch_size=4, transport=transport, with_plans=True) as loader:
        for batch in [*loader, *loader]:
            samples += len(batch["ids"])
            for name, array in sorted(batch.items()):
                digest.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
        assert loader.transport == transport
        assert samples == 2 * len(loader.sample_names) > 0
    return digest.hexdigest()


def main() -> None:
    report = {
        "location": str(Path(augfeed.__file__).resolve()),
        "installed": {package.name: package.version for package in importlib.metadata.distributions()},
        "importable": [name for name in SERVER_MODULES if importlib.util.find_spec(name)],
        "digests": {
            f"{feed} over {transport}": digest_two_epochs(sys.argv[1], feed, transport)
            for feed in ("shapes", "stereo")
            for transport in ("shm", "grpc")
        },
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main()
