"""Lists the members of a zip or a tar as spans. Their names are only ever keys, never paths on disk."""

import errno
import logging
import posixpath
import re
import shlex
import stat
import struct
import tarfile
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import BinaryIO, NamedTuple

from augfeed_server.storage.store import ABSENT, FOLDER, ByteRange, Packing, Stamp, Stat, StorageError
from augfeed_server.storage.urls import shown
from augfeed_server.system.text import printable

log = logging.getLogger(__name__)

_COMPRESSED = (b"\x1f\x8b\x08", b"BZh91AY", b"\xfd7zXZ\0", b"\x28\xb5\x2f\xfd")
_ZIP_PACKINGS = {zipfile.ZIP_STORED: Packing.STORED, zipfile.ZIP_DEFLATED: Packing.DEFLATED}
_ENCRYPTED, _UTF8 = 1, 1 << 11
_MOST_ZIP_HEADER_BYTES = 30 + 2 * 0xFFFF
_LONGEST_NAME = 4096
# A member that a later one of its name replaces is kept in a hidden folder beside that one.
_REPLACED = ".replaced-"
_IS_REPLACED = re.compile(rf"(.*/)?{re.escape(_REPLACED)}\d+/([^/]+)", re.DOTALL)

# A member's span, or why it cannot be read.
Members = dict[str, ByteRange | str]


class _Link(NamedTuple):
    target: str


class Archive:
    """Implements `Store` for members that appear under a path."""

    def __init__(self, root: str, members: Members) -> None:
        self.members, self._skipped = members, len(root) + 1
        self._folders = defaultdict[str, list[str]](list, {"": []})
        for name in members:
            is_new = True
            while is_new:
                name, _, last = name.rpartition("/")
                is_new = name not in self._folders
                self._folders[name].append(last)

    def stamp(self, path: str) -> Stamp:
        if (name := path[self._skipped :]) in self._folders:
            return FOLDER
        if (member := self.members.get(name)) is None:
            return ABSENT
        return (stat.S_IFREG, 0, 0, 0) if isinstance(member, str) else (stat.S_IFREG, member.length, 0, 0)

    def list(self, prefix: str) -> Iterator[Stat]:
        folder = prefix[self._skipped :]
        for name in dict.fromkeys(self._folders.get(folder, ())):
            yield Stat(name, "folder" if posixpath.join(folder, name) in self._folders else "file")

    def span(self, path: str) -> ByteRange:
        member = self.members.get(path[self._skipped :])
        if member is None:
            raise FileNotFoundError(errno.ENOENT, "no such file", path)
        if isinstance(member, str):
            raise StorageError(errno.EINVAL, member, path)
        return member

    def repeats(self, folder: str) -> dict[str, Sequence[str]]:
        """For each name that comes more than once under the folder, all its members in their order."""
        prefix = f"{folder}/"[self._skipped :]
        earlier = defaultdict[str, list[str]](list)
        for key in self.members:
            if _REPLACED in key and key.startswith(prefix) and (match := _IS_REPLACED.fullmatch(key)):
                earlier[((match[1] or "") + match[2])[len(prefix) :]].append(key[len(prefix) :])
        return {name: [*keys, name] for name, keys in earlier.items()}


def read_members(whole: ByteRange, stream: BinaryIO) -> Members:
    """Of the archive that has this span and these bytes."""
    start = stream.read(8)
    try:
        if start.startswith(_COMPRESSED) or not whole.holder.lower().endswith((".zip", ".tar")):
            command = f"tar -xf {shlex.quote(posixpath.basename(whole.holder))}"
            raise _refusal(whole, f"a compressed tar cannot be read in place; unpack it with: {command}")
        return _keeping_repeats((_zip if whole.holder.lower().endswith(".zip") else _tar)(whole, stream))
    except (zipfile.BadZipFile, tarfile.TarError, ValueError, NotImplementedError, struct.error):
        kind = whole.holder[-3:].lower()
        raise _refusal(whole, f"the archive is truncated or damaged, or is no {kind}") from None


def _keeping_repeats(listed: Iterable[tuple[str, ByteRange | str]]) -> Members:
    """The last member of a name has that name, as after unpacking."""
    members, replaced = Members(), Counter[str]()
    for key, member in listed:
        if key in members:
            replaced[key] += 1
            folder, name = posixpath.split(key)
            members[posixpath.join(folder, f"{_REPLACED}{replaced[key]}", name)] = members[key]
        members[key] = member
    return members


def _refusal(whole: ByteRange, cause: str) -> StorageError:
    return StorageError(errno.EINVAL, cause, whole.holder)


def _key(whole: ByteRange, name: str) -> str:
    if len(name) > _LONGEST_NAME:
        raise _refusal(whole, f"a member's name is over the limit of {_LONGEST_NAME:,} characters")
    return posixpath.normpath("/" + name.lstrip("/"))[1:]


def _zip(whole: ByteRange, stream: BinaryIO) -> Iterator[tuple[str, ByteRange | str]]:
    with zipfile.ZipFile(stream) as archive:
        entries = sorted(archive.infolist(), key=lambda entry: entry.header_offset)
        ends = [*(entry.header_offset for entry in entries), archive.start_dir][1:]
    for entry, end in zip(entries, ends, strict=True):
        if not 0 <= entry.header_offset <= end - entry.compress_size:
            raise ValueError
        name = entry.filename.replace("\\", "/")  # as PowerShell writes them
        if not name.isascii() and not entry.flag_bits & _UTF8:
            with suppress(UnicodeError):  # macOS writes UTF-8 without saying so
                name = name.encode("cp437").decode()
        if not name.endswith("/") and (key := _key(whole, name)):
            yield key, _zip_member(whole, entry, end)


def _zip_member(whole: ByteRange, entry: zipfile.ZipInfo, end: int) -> ByteRange | str:
    if entry.flag_bits & _ENCRYPTED:
        return "the member is encrypted; unpack the archive"
    if entry.compress_type not in _ZIP_PACKINGS or stat.S_ISLNK(entry.external_attr >> 16):
        return "only stored and deflated files are read in place; unpack the archive"
    start, packing = entry.header_offset, _ZIP_PACKINGS[entry.compress_type]
    end = min(end, start + _MOST_ZIP_HEADER_BYTES + entry.compress_size)
    return ByteRange(whole.holder, whole.version, start, end, entry.file_size, packing, entry.CRC)


def _tar(whole: ByteRange, stream: BinaryIO) -> list[tuple[str, ByteRange | str]]:
    listed: list[tuple[str, ByteRange | str | _Link]] = []
    latest = Members()
    if whole.length % tarfile.BLOCKSIZE:  # spares the walk through all that is there
        raise ValueError
    stream.seek(0)
    with tarfile.open(fileobj=stream, mode="r:", encoding="utf-8") as archive:
        while entry := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]
            key, start, size = _key(whole, entry.name), entry.offset_data, entry.size
            if size < 0:
                raise ValueError
            if entry.issparse():
                latest[key] = "a sparse file cannot be read in place; unpack the archive"
                listed.append((key, latest[key]))
            elif entry.isfile() and key:
                latest[key] = ByteRange(whole.holder, whole.version, start, start + size, size, Packing.TAR)
                listed.append((key, latest[key]))
            elif entry.issym():
                target = posixpath.join(posixpath.dirname(key), entry.linkname)
                listed.append((key, _Link(_key(whole, target))))
            # GNU tar stores a file that it is given twice as a link to itself, which adds nothing.
            elif entry.islnk() and (target := _key(whole, entry.linkname)) != key:
                listed.append((key, latest.get(target) or _Link(target)))
        # tarfile takes a damaged or missing header for the end.
        stream.seek(archive.offset)
        if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise ValueError
    if any(rest.strip(b"\0") for rest in iter(lambda: stream.read(1 << 16), b"")):
        raise _refusal(whole, "data follows its end, as when tars are joined by cat; join them with tar -A")
    found = [(key, latest.get(what.target) if isinstance(what, _Link) else what) for key, what in listed]
    if loose := [key for key, member in found if member is None]:
        said = f"{whole.holder}: {len(loose):,} links lead to none of its files, such as {loose[0]}"
        log.warning("%s", printable(shown(said)))
    return [(key, member) for key, member in found if member is not None]
