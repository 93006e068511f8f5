"""Ways to slow a feeder down or look into it. The preloaded libraries need Linux and gcc."""

import hashlib
import struct
import subprocess
import sys
import sysconfig
from pathlib import Path

from tests.harness.cache import CACHE, made_once


def build(name: str) -> Path:
    """The library of NAME.c."""
    source, headers = Path(__file__).with_name(f"{name}.c"), sysconfig.get_path("include")
    digest = hashlib.sha1(source.read_bytes() + headers.encode()).hexdigest()[:12]

    def compile_into(folder: Path) -> None:
        options = ["-O2", "-shared", "-fPIC", f"-I{headers}", "-o", folder / f"{name}.so"]
        subprocess.run(["gcc", source, *options], check=True)

    return made_once(CACHE / f"{name}-{digest}", compile_into) / f"{name}.so"


class SlowOpen:
    """Stands in for network storage: a process started with `env` opens files as `set` last said."""

    def __init__(self, folder: Path) -> None:
        self._control = folder / "slow-open"
        self.env = {"LD_PRELOAD": str(build("slow_open")), "SLOW_OPEN": str(self._control)}
        self.set()

    def set(self, delay_ms: int = 0, hang: str = "") -> None:
        """Opening a .jpg takes `delay_ms`. Any path with `hang` in it waits until that is set otherwise."""
        draft = self._control.with_suffix(".new")
        draft.write_text(f"{delay_ms} {hang}")
        draft.replace(self._control)  # at once, since an empty file would free the hung opens


class GilTime:
    """Each CPython 3.11 process started with `env` sums the CPU time for which it holds the GIL."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.env = {"LD_PRELOAD": str(build("gil_time")), "GIL_TIME_DIR": str(folder)}

    def seconds(self, pid: int) -> float:
        return struct.unpack("q", (self._folder / str(pid)).read_bytes())[0] / 1e9


def patched_program(patch: str) -> tuple[str, ...]:
    """The `program` of a feeder that runs this code first."""
    return sys.executable, "-c", f"from augfeed_server.__main__ import main\n{patch}\nmain()"


def slowed_program(milliseconds: float) -> tuple[str, ...]:
    """The `program` of a feeder each of whose workers takes this long for a sample."""
    return sys.executable, "-m", "tests.harness.probes.slow_render", str(milliseconds)
