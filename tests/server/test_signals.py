"""A signal ends a feeder that is still starting, wherever it arrives."""

import subprocess
import sys

# Sends itself one SIGTERM from a callback out of C, which drops exceptions, once the compiler is at work.
PROGRAM = """
import ctypes, signal, time
from numba.core import event
from augfeed_server.cli import main

class Interrupter(event.Listener):
    is_done = False

    def on_start(self, _):
        if callable(signal.getsignal(signal.SIGTERM)) and not self.is_done:
            self.is_done = True
            ctypes.CFUNCTYPE(None)(lambda: signal.raise_signal(signal.SIGTERM))()
            time.sleep(5)  # as compiling takes

    def on_end(self, _):
        pass

event.register("numba:compiler_lock", Interrupter())
main()
"""


def test_a_sigterm_inside_the_compilers_callback_is_not_lost(data, tmp_path):
    arguments = ["serve", data / "voc", "--recipe", data / "ssd.yaml", "--state-dir", tmp_path]
    arguments += ["--listen", "127.0.0.1:0", "--metrics", "off", "--device", "cpu", "--queue-memory", "4M"]
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM, *arguments], capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0
    assert "serving on" not in done.stderr
    assert "Traceback" not in done.stderr
