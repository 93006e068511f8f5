"""`augfeed` with workers that sleep for each SSD sample, so that the machine's load does not set its speed.

python -m tests.harness.probes.slow_render MILLISECONDS serve ...
"""

import sys
import time
from typing import Any

from augfeed_augment.program import Plan
from augfeed_augment.ssd.program import SsdProgram
from augfeed_server.__main__ import main

_SECONDS, _render = float(sys.argv.pop(1)) / 1000, SsdProgram.render


def slowed(program: SsdProgram, plan: Plan, *more: Any) -> None:
    end = time.monotonic() + _SECONDS * len(plan.sizes)
    _render(program, plan, *more)
    time.sleep(max(0, end - time.monotonic()))


SsdProgram.render = slowed  # type: ignore[assignment, method-assign]
time.thread_time = time.perf_counter  # workers size their launches by it, so sleep has to count as work
main()
