"""Keeps the state folder from other users, since it holds copies of files that they may not read."""

import logging
import os
import re
import stat
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, cast

log = logging.getLogger(__name__)

_PARTS = ("index", "means", "truth", "repacked", "cache")
_IN_STATE = re.compile("|".join([*_PARTS, r"kernels-.+"]))
_IN_PART = re.compile(r"[0-9a-f]{2}|[0-9a-f]{8,}(\..+)?|lock|tmp\w{8}")


def make_folder(path: Path) -> None:
    """Those above it that are missing become private too, which `mkdir(parents=True)` would not see to."""
    if not path.parent.exists():
        make_folder(path.parent)
    path.mkdir(0o700, exist_ok=True)


def create_file(path: Path, mode: str = "wb") -> BinaryIO:
    return cast("BinaryIO", open(path, mode, opener=lambda name, flags: os.open(name, flags, 0o600)))


def make_private(state_dir: Path) -> None:
    """Closes what is there already. Other things in it keep their modes, as do the folders around them."""
    for part in (state_dir / name for name in _PARTS):
        try:
            if part.stat().st_mode & 0o077:
                for entry in part.iterdir():
                    if _IN_PART.fullmatch(entry.name):
                        for path in (*entry.rglob("*"), entry):
                            _close(path)
                _close_if_only(part, _IN_PART)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            log.warning("other users may read %s, as its mode cannot be changed (%s)", part, error.strerror)
    with suppress(OSError):  # it may not be there yet, and its parts are private either way
        _close_if_only(state_dir, _IN_STATE)


def _close_if_only(folder: Path, own_names: re.Pattern[str]) -> None:
    is_shared = folder.stat().st_mode & stat.S_ISVTX  # as /tmp is, and the images' volume
    if not is_shared and all(own_names.fullmatch(entry.name) for entry in folder.iterdir()):
        _close(folder.resolve())


def _close(path: Path) -> None:
    with suppress(FileNotFoundError):  # another feeder has just removed it
        status = path.lstat()
        if status.st_uid == os.geteuid() and not stat.S_ISLNK(status.st_mode):
            path.chmod(status.st_mode & 0o700)
