"""Makes threads stall at random inside the feeder's and the client's functions, as on a crowded machine.

python -m tests.harness.probes.stalls CHANCE serve ...
"""

import random
import sys
import threading
import time
from types import FrameType

_PACKAGES = ("augfeed.", "augfeed_server.")
_LEAST_SECONDS, _MOST_SECONDS = 0.0005, 0.3


def stall_new_threads(chance: float) -> None:
    """At each call and return. Most stalls are short, and a few are long."""

    def stall(frame: FrameType, *_: object) -> None:
        if random.random() < chance and frame.f_globals.get("__name__", "").startswith(_PACKAGES):
            time.sleep(min(_LEAST_SECONDS * random.paretovariate(1), _MOST_SECONDS))

    threading.setprofile(stall if chance else None)


if __name__ == "__main__":
    from augfeed_server.__main__ import main

    stall_new_threads(float(sys.argv.pop(1)))
    main()
