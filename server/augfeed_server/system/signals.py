"""Ends the main thread's work on SIGTERM or Ctrl-C, wherever it is."""

import contextlib
import signal
import sys
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any

_REPEAT_SECONDS = 0.02


@contextlib.contextmanager
def exiting_on_signal() -> Iterator[None]:
    """Raises SystemExit inside. Python drops what a callback or a finaliser raises, so it is repeated."""

    def stop(_: int, frame: FrameType | None) -> None:
        signal.setitimer(signal.ITIMER_REAL, _REPEAT_SECONDS)
        # While an exception is handled, a clean-up is under way, which must not be cut short.
        if sys.exception() is None and not _is_in_llvm(frame):
            raise SystemExit(0)

    def report(dropped: Any) -> None:
        if dropped.exc_type is not SystemExit:
            usual_report(dropped)

    usual_report, sys.unraisablehook = sys.unraisablehook, report
    numbers = (signal.SIGALRM, signal.SIGTERM, signal.SIGINT)
    for number in numbers:
        signal.signal(number, stop)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0)
        sys.unraisablehook = usual_report


def _is_in_llvm(frame: FrameType | None) -> bool:
    """It would go on without the machine code that an interrupted callback was to keep or hand over."""
    callers = traceback.walk_stack(frame)
    return any(caller.f_globals.get("__name__", "").startswith("llvmlite.binding") for caller, _ in callers)
