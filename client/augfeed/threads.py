"""gRPC calls are made on threads of our own, never on the trainer's.

Ctrl-C raises wherever the main thread is. Inside gRPC, that can leave a channel whose closing never ends.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

Result = TypeVar("Result")


def call_aside(function: Callable[..., Result], *arguments: object) -> Result:
    """Waits for the function. If the wait is interrupted, it still runs to its end."""
    future = Future[Result]()

    def run() -> None:
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="augfeed-call", daemon=True).start()
    return future.result()
