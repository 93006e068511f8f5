"""Files and folders that are made once, and kept between runs."""

import fcntl
import os
import shutil
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).parents[2]
CACHE = ROOT / ".benchmarks_cache"


def made_once(folder: Path, make: Callable[[Path], object]) -> Path:
    """`make` fills the empty folder. Processes may race here, and what an interrupted one left is dropped."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    done = folder.with_name(f"{folder.name}.done")
    with folder.with_name(f"{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (done.exists() and folder.exists()):
            done.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make(folder)
            done.touch()
    return folder


def python_path(checkout: Path) -> str:
    """The PYTHONPATH under which a process imports that checkout's packages."""
    return os.pathsep.join(str(checkout / package) for package in ("protos", "augment", "server", "client"))
