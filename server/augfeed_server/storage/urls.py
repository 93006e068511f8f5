"""URLs as paths, so that readers need not know where files lie: s3://bucket/key is /s3:/bucket/key."""

import re
import string
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

from augfeed_server.system.errors import SetupError

# Compressed tars are among them, to be refused.
ARCHIVE = re.compile(r"\.(zip|tar|tgz|tbz2|txz|tar\.(gz|bz2|xz|zst))(?=/|$)", re.IGNORECASE)

_SCHEMES = "s3|gs|az|https?"
_GIVEN = re.compile(rf"({_SCHEMES}):/+([^/?]*)(.*)", re.IGNORECASE | re.DOTALL)
_ORIGIN = re.compile(rf"/(?:{_SCHEMES}):/[^/]+")
_IN_TEXT = re.compile(rf"(?<![\w/])/({_SCHEMES}):/")
_HOST = re.compile(r"([\w.-]+|\[[\da-fA-F:.]+\])(:\d+)?")

# A server may tell these characters from their escapes, as in a%2Fb and a/b. In a path, a character for
# private use stands for such an escape. That of a slash is followed by one, so that it still ends a folder.
_RESERVED = "/:@!$&'()*+,;=[]"
_STAND_INS = {
    escape: chr(0x10FF00 + 128 * is_lower + ord(character)) + "/" * (character == "/")
    for character in _RESERVED
    for is_lower, escape in enumerate([f"%{ord(character):02X}", f"%{ord(character):02x}"])
}
_ESCAPES = {stand_in[0]: escape for escape, stand_in in _STAND_INS.items()}
_STAND_IN = re.compile(
    "({})".format("|".join(f"{each}?" if "/" in each else each for each in _STAND_INS.values()))
)


class Secret(NamedTuple):
    """The parts of an HTTP URL that may be credentials. No path has them, so nothing can show them."""

    login: str = ""  # user:password
    query: str = ""


_secrets: dict[str, Secret] = {}  # by the path that they came with


def location(given: str | Path) -> Path:
    """The path of a file's name or of a URL."""
    if not (match := _GIVEN.fullmatch(str(given))):
        return Path(given)
    scheme, (login, _, host), rest = match[1].lower(), match[2].rpartition("@"), match[3]
    if not scheme.startswith("http"):
        if login or ":" in host or not _HOST.fullmatch(host) or re.search(r"\?.*=", rest):
            raise SetupError(f"a URL must be {scheme}://BUCKET/PATH; credentials go in the environment")
        return Path(f"/{scheme}:/{host}{rest}")
    if not _HOST.fullmatch(host):
        raise SetupError(f"a URL must be {scheme}://HOST/PATH, with any password percent-encoded")
    key, _, query = rest.partition("#")[0].partition("?")
    # What follows an archive's name is never sent.
    sent = archive.end() if (archive := ARCHIVE.search(key)) else len(key)
    marked = re.sub("%..", lambda escape: _STAND_INS.get(escape[0], escape[0]), key[:sent])
    path = Path(f"/{scheme}:/{host}{unquote(marked + key[sent:], errors='surrogateescape')}")
    _secrets[str(path)] = Secret(unquote(login), query)
    return path


def holds_secret(text: str) -> bool:
    """Whether there is an HTTP URL in it with a login, or with a query, which may be a signature."""
    return bool(re.search(r"https?:/+([^/?]*@|[^#]*\?.)", text, re.IGNORECASE))


def origin_of(path: str) -> str:
    """Such as /s3:/bucket, or "" for a path on this machine."""
    match = _ORIGIN.match(path)
    return match[0] if match else ""


def secret_of(path: str) -> Secret:
    """That of the URL that leads to this file or into it, or else of another URL of its server."""
    given = {
        other: secret for other, secret in _secrets.copy().items() if origin_of(other) == origin_of(path)
    }
    own = (secret for other, secret in given.items() if f"{other}/".startswith(f"{path}/"))
    return next(own, None) or next(filter(any, given.values()), Secret())


def url_of(path: str) -> str:
    """What to ask an HTTP server for. It has the query, so it must never be shown."""
    origin, query = origin_of(path), secret_of(path).query
    pieces = _STAND_IN.split(path[len(origin) :])
    pieces[::2] = (quote(piece, _RESERVED, errors="surrogateescape") for piece in pieces[::2])
    return shown(origin) + _escaped("".join(pieces)) + (query and f"?{quote(query, string.punctuation)}")


def unescaped(path: str) -> str:
    """With the characters themselves in place of their escapes."""
    return _STAND_IN.sub(lambda stand_in: unquote(_ESCAPES[stand_in[0][0]]), path)


def _escaped(text: str) -> str:
    return _STAND_IN.sub(lambda stand_in: _ESCAPES[stand_in[0][0]], text)


def shown(text: str) -> str:
    """A message with its URLs as users write them."""
    return _escaped(_IN_TEXT.sub(r"\1://", text)) if ":/" in text else text
