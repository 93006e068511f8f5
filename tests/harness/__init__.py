"""A real `augfeed serve` on loopback, for tests and benchmarks to start, watch and stop."""

import contextlib
import hashlib
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from augfeed import Batch, Loader

Value = TypeVar("Value")
AUGFEED = (sys.executable, "-m", "augfeed_server")
DEFAULT_QUEUE = {"AUGFEED_QUEUE_MEMORY": ""}  # an empty variable counts as not set
_PER_BOX = ("boxes", "labels", "difficult", "box_source", "box_index", "masks", "has_mask", "keypoints")
_HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class FeederProcess:
    """Starts with free ports, the CPU and a small queue, unless the arguments say otherwise."""

    def __init__(
        self,
        *arguments: object,
        prefix: Sequence[str] = (),
        program: Sequence[str] = AUGFEED,
        env: Mapping[str, str] | None = None,
    ) -> None:
        defaults = {
            "LISTEN": "127.0.0.1:0",
            "METRICS": "127.0.0.1:0",
            "DEVICE": "cpu",
            "QUEUE_MEMORY": "192M",
        }
        self._folder = tempfile.TemporaryDirectory(prefix="augfeed-")
        self._env = {f"AUGFEED_{name}": value for name, value in defaults.items()}
        self._env |= {"XDG_CACHE_HOME": self._folder.name, **os.environ, **(env or {})}
        self._command = [*prefix, *program, "serve", *map(str, arguments)]
        self._log = Path(self._folder.name, "log")
        self.start()

    def start(self) -> None:
        """Also starts it again, at the same address."""
        with self._log.open("w") as log:
            self.process = subprocess.Popen(self._command, stdout=log, stderr=log, env=self._env)
        try:
            self.address, self.metrics_url = eventually(self._announcement, seconds=300).groups()
        except BaseException:
            self.kill()
            raise
        self._env["AUGFEED_LISTEN"] = self.address

    def _announcement(self) -> re.Match[str] | None:
        if self.process.poll() is not None:
            raise RuntimeError(f"the feeder exited with {self.process.returncode}:\n{self.log}")
        return re.search(r'serving on ([^\s,"]+)(?:, metrics at ([^\s"]+))?.*\n', self.log)

    @property
    def log(self) -> str:
        return self._log.read_text()

    @property
    def token(self) -> str | None:
        """The one that it made, for what is no Loader of today's."""
        named = re.search(r'the token, which is in ([^\s"]+)', self.log)
        return Path(named[1]).read_text().strip() if named else None

    @property
    def metadata(self) -> list[tuple[str, str]]:
        """For a call on a plain gRPC channel."""
        return [("authorization", f"Bearer {token}")] if (token := self.token) else []

    @property
    def page_url(self) -> str:
        return re.findall(r'status page at ([^\s"]+)', self.log)[0]

    def samples(self) -> list[Sample]:
        return _scrape(self.metrics_url)

    def metric(self, name: str, **labels: str) -> float:
        return metric(self.metrics_url, name, **labels)

    def pids(self) -> list[int]:
        """Its own, and those of any processes that it has started."""
        return _family(self.process.pid)

    def cpu_seconds(self) -> float:
        return sum(map(cpu_seconds, self.pids()))

    def peak_bytes(self) -> int:
        """Of resident memory."""
        return 1024 * sum(_status(pid, "VmHWM") for pid in self.pids())

    def status(self, field: str) -> int:
        """A number of /proc/PID/status, such as Threads, or VmRSS in KiB."""
        return _status(self.process.pid, field)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def stop(self) -> int:
        self.process.terminate()
        try:
            return self.process.wait(30)
        finally:
            self.kill()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._folder.cleanup()


def _scrape(url: str) -> list[Sample]:
    with _HTTP.open(url, timeout=30) as response:
        families = text_string_to_metric_families(response.read().decode())
    return [sample for family in families for sample in family.samples]


def metric(url: str, name: str, **labels: str) -> float:
    """The sum of the series that have these labels."""
    named = (sample for sample in _scrape(url) if sample.name == name)
    return sum(sample.value for sample in named if labels.items() <= sample.labels.items())


def cpu_seconds(pid: int) -> float:
    """By the process's own clock, as clock_getcpuclockid numbers it: /proc counts only hundredths."""
    return time.clock_gettime(~pid << 3 | 2)


def _status(pid: int, field: str) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().partition(f"\n{field}:")[2].split()[0])


def _family(pid: int) -> list[int]:
    children: list[str] = []
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(OSError):  # the thread has ended
            children += (thread / "children").read_text().split()
    return [pid, *(member for child in children for member in _family(int(child)))]


def eventually(probe: Callable[[], Value | None], seconds: float = 60) -> Value:
    """The probe's first true result. The limit only keeps a failure from hanging."""
    deadline = time.monotonic() + seconds
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"nothing came of {probe} in {seconds} s")
        time.sleep(0.03)
    return result


def free_address() -> str:
    """It is left in TIME_WAIT, so for a minute no other process that asks for a free port gets it."""
    with socket.create_server(("127.0.0.1", 0)) as probe, socket.create_connection(probe.getsockname()):
        probe.accept()[0].close()
        return f"127.0.0.1:{probe.getsockname()[1]}"


def endless(loader: Loader) -> Iterator[Batch]:
    while True:
        yield from loader


def sample_digests(batch: Mapping[str, Any]) -> list[str]:
    """A hash of each sample, which does not depend on the batch around it."""
    digests = []
    for row in range(len(batch["ids"])):
        digest = hashlib.sha1()
        for name in sorted(batch.keys() - {"box_image", "filler"}):
            rows = batch["box_image"] == row if name in _PER_BOX else row
            digest.update(batch[name][rows].tobytes())
        digests.append(digest.hexdigest())
    return digests
