"""How a client proves who it is, and checks who the feeder is."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import grpc

from augfeed.errors import OptionError
from augfeed_protos import token_files

File = str | os.PathLike[str]


@dataclass(frozen=True)
class Tls:
    """PEM files. Without `ca`, public authorities are trusted. `cert` and `key` are for mutual TLS."""

    ca: File | None = None
    cert: File | None = None
    key: File | None = None


TlsOption = bool | File | Tls | grpc.ChannelCredentials | None
Metadata = tuple[tuple[str, str], ...]


def credentials(tls: TlsOption) -> grpc.ChannelCredentials | None:
    if tls is None or tls is False or isinstance(tls, grpc.ChannelCredentials):
        return tls or None
    if not isinstance(tls, Tls):
        if not isinstance(tls, bool | str | os.PathLike):
            raise OptionError(f"tls is {tls!r}; give True, the path of a CA certificate, or an augfeed.Tls")
        tls = Tls() if isinstance(tls, bool) else Tls(tls)
    if (tls.cert is None) != (tls.key is None):
        raise OptionError("mutual TLS needs both cert and key")
    try:
        ca, key, cert = (Path(file).read_bytes() if file else None for file in (tls.ca, tls.key, tls.cert))
    except OSError as error:
        raise OptionError(f"tls: cannot read {error.filename} ({error.strerror})") from None
    return grpc.ssl_channel_credentials(ca, key, cert)


def metadata(token: str | None) -> Metadata:
    if token is None:
        return ()
    # As read from the feeder's token file, it may come with a line end and a byte order mark.
    if not (
        isinstance(token, str) and re.fullmatch(r"[ -~]{1,1024}", token := token.lstrip("\ufeff").strip())
    ):
        raise OptionError("token must be one line of at most 1024 ASCII characters")
    return (("authorization", f"Bearer {token}"),)


def found_metadata(target: str) -> Metadata:
    """With the token that our user's feeder made for this very gRPC target, if there is one."""
    return metadata(token_files.find(re.sub("^ipv[46]:", "", target)))
