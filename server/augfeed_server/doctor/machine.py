"""Versions, CPUs, shared memory and GPUs: all that needs no feeder."""

import platform
import re
import shutil
from importlib import metadata
from pathlib import Path

from augfeed_augment.gpu import DeviceError, Gpu
from augfeed_augment.gpu.device import count_gpus
from augfeed_protos.wire import SHARED_MEMORY_FOLDER
from augfeed_server.doctor.findings import Finding
from augfeed_server.system.resources import format_size, usable_cpus, usable_memory

_PACKAGES = re.compile(
    r"augfeed|numpy|numba|opencv-.*|grpcio|protobuf|torch|cupy.*|nvidia-(cuda-nvrtc|nvjpeg)(-cu\d+)?"
)
_INSTALL = (
    'Install augfeed with the extra that fits the CUDA version in nvidia-smi: "[cuda12]" or "[cuda13]".'
)


def installed() -> dict[str, str]:
    versions = {each.name.lower().replace("_", "-"): each.version for each in metadata.distributions()}
    return {name: versions[name] for name in sorted(versions) if _PACKAGES.fullmatch(name)}


def versions() -> Finding:
    packages = ", ".join(f"{name} {version}" for name, version in installed().items())
    return Finding(
        "versions", "ok", f"Python {platform.python_version()} on {platform.platform()}; {packages}"
    )


def cpus() -> Finding:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    name = model[1] if model else platform.machine()
    return Finding("CPUs", "ok", f"{usable_cpus()} usable ({name}), {format_size(usable_memory())} of memory")


def shared_memory(needed: int) -> Finding:
    folder = Path(SHARED_MEMORY_FOLDER)
    free = shutil.disk_usage(folder).free if folder.is_dir() else 0
    if free >= needed:
        return Finding(str(folder), "ok", f"{format_size(free)} free")
    return Finding(
        str(folder),
        "warning",
        f"{format_size(free)} free, and the default queue takes {format_size(needed)}",
        "Enlarge it (Docker's --shm-size) or lower --queue-memory, or batches go through gRPC.",
    )


def gpus() -> tuple[list[Gpu], list[Finding]]:
    """Those that open, and a finding for each that there is."""
    if not any(name.startswith("cupy") for name in installed()):
        return [], [Finding("GPUs", "absent", "CuPy is not installed", f"If there is a GPU: {_INSTALL}")]
    advice = f"See that nvidia-smi shows the GPU, with memory to spare (Docker needs --gpus). {_INSTALL}"
    try:
        count = count_gpus()
    except DeviceError as error:
        return [], [Finding("GPUs", "failed", str(error), advice)]
    opened, findings = [], []
    for index in range(count):
        try:
            gpu = Gpu(index)
            findings.append(Finding(f"cuda:{index}", "ok", gpu.describe()))
            opened.append(gpu)
        except DeviceError as error:
            findings.append(Finding(f"cuda:{index}", "failed", str(error), advice))
    return opened, findings
