"""The files through which a feeder hands the token that it made to the clients of its own user.

Each is named after one socket that the feeder holds, and is locked while the feeder lives. So a token goes
to no other listener, and a dead feeder's goes nowhere.
"""

import contextlib
import ipaddress
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

# No variable moves them, since feeder and trainer need not agree on any, and machines may share a home.
# There are two, as a container or a service often has one of them read-only, or to itself.
PARENTS = (Path("/tmp"), Path("/dev/shm"))

if sys.platform != "win32":  # where a client must still import
    import fcntl


def find(address: str) -> str | None:
    """The token of our user's feeder at IP:PORT or unix:PATH, if it made one."""
    for parent in PARENTS if sys.platform != "win32" else ():
        with contextlib.suppress(OSError, ValueError), _opened(_folder_in(parent)) as folder:
            if _is_held(name := _name_of(address), folder):
                with os.fdopen(os.open(name, os.O_RDONLY, dir_fd=folder), encoding="ascii") as file:
                    return file.read().strip()
    return None


@contextlib.contextmanager
def published(token: str, addresses: Sequence[str]) -> Iterator[Path]:
    """Yields one of the files. The caller must be listening on these addresses. Raises OSError."""
    names, files, reasons = [*map(_name_of, addresses)], [], []
    with contextlib.ExitStack() as stack:
        for path in map(_folder_in, PARENTS):
            try:
                with contextlib.suppress(FileExistsError):
                    path.mkdir(0o700)
                _write(stack, stack.enter_context(_opened(path)), names, token)
                files.append(path / names[0])
            except OSError as error:
                reasons.append(f"{path}: {error.strerror}")
        if not files:
            raise OSError("; ".join(reasons))
        yield files[0]


def _folder_in(parent: Path) -> Path:
    return parent / f"augfeed.tokens.{os.geteuid()}"


def _name_of(address: str) -> str:
    """Raises ValueError for an address that may be another machine's."""
    if address.startswith("unix:"):
        # The inode is the same by every path to the socket, and differs for one that is put in its place.
        status = Path(address.removeprefix("unix:")).stat()
        return f"unix:{status.st_dev}:{status.st_ino}"
    host, _, port = address.rpartition(":")
    ip = ipaddress.ip_address(host.strip("[]"))
    ip = getattr(ip, "ipv4_mapped", None) or ip
    if ip.is_unspecified:  # a connection to it arrives on loopback
        ip = ipaddress.ip_address("127.0.0.1" if ip.version == 4 else "::1")
    if not ip.is_loopback:
        raise ValueError(f"{address} is not on loopback")
    return f"{ip}:{int(port)}"


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[int]:
    """Anyone could have made a folder or a link of that name."""
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        if (status := os.fstat(folder)).st_uid != os.geteuid() or status.st_mode & 0o077:
            raise PermissionError(0, "it is not this user's alone")
        yield folder
    finally:
        os.close(folder)


def _write(stack: contextlib.ExitStack, folder: int, names: Sequence[str], token: str) -> None:
    stack.callback(_tidy, folder)
    with _tidied(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):  # a feeder that is draining has let go of its port
                os.unlink(name, dir_fd=folder)
            file = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
            stack.callback(os.close, file)
            os.write(file, f"{token}\n".encode())
            fcntl.flock(file, fcntl.LOCK_EX)


def _tidy(folder: int) -> None:
    with contextlib.suppress(OSError), _tidied(folder):
        pass


@contextlib.contextmanager
def _tidied(folder: int) -> Iterator[None]:
    """Removes the files of feeders that have ended, and keeps other feeders out meanwhile."""
    fcntl.flock(folder, fcntl.LOCK_EX)
    try:
        for name in os.listdir(folder):
            if not _is_held(name, folder):
                os.unlink(name, dir_fd=folder)
        yield
    finally:
        fcntl.flock(folder, fcntl.LOCK_UN)


def _is_held(name: str, folder: int) -> bool:
    with os.fdopen(os.open(name, os.O_RDONLY, dir_fd=folder), "rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
