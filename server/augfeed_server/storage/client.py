"""obstore's clients, and their errors in words that hold no credential."""

import errno
import re
from datetime import timedelta
from typing import Any

from augfeed_server.storage.rate_limit import BusyError
from augfeed_server.storage.store import StorageError
from augfeed_server.storage.urls import shown

# Brief, so that a wrong address is reported soon. While serving, a read that has failed is made again.
MOST_RETRIES, RETRY_SECONDS = 8, 15
_RETRIES: Any = {
    "max_retries": MOST_RETRIES,
    "retry_timeout": timedelta(seconds=RETRY_SECONDS),
    "backoff": {"init_backoff": timedelta(milliseconds=50), "max_backoff": timedelta(seconds=2), "base": 3},
}
_OPTIONS: Any = {"connect_timeout": "5s", "read_timeout": "30s", "timeout": "1h", "allow_http": True}

_KEYS = {
    "s3": "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
    "gs": "GOOGLE_APPLICATION_CREDENTIALS",
    "az": "AZURE_STORAGE_ACCOUNT_NAME and AZURE_STORAGE_ACCOUNT_KEY",
}
_BUSY = r"status code: 429|<Code>(SlowDown|ServerBusy)</Code>"
# By what obstore's message has. EIO is for what may pass.
_CAUSES = (
    (r"NoSuchBucket|ContainerNotFound", errno.ENODEV, "no such bucket"),
    (r"404 Not Found", errno.ENOENT, "no such file or folder"),
    (r"416 Range Not", errno.ERANGE, "is shorter than it was"),
    (r"401 Unauthorized|403 Forbidden", errno.EACCES, "access is denied{code}; check {keys}"),
    (r"RangeNotSupported|NotPartial", errno.ENOTSUP, "the server sends no byte ranges of it"),
    (r"BareRedirect|AuthorizationHeaderMalformed", errno.EINVAL, "the region is wrong; set AWS_REGION"),
    (r"api/token|computeMetadata|oauth2|TokenRequest", errno.EIO, "found no credentials; set {keys}"),
    (r"MissingAccount", errno.EINVAL, "found no account; set {keys}"),
    (r"EmptySegment|BadSegment|InvalidPath", errno.EINVAL, "a key has an empty part or a control character"),
    (r"status code: \d", errno.EIO, "the server answers {status}{code}"),
    (r"(?i)certificate", errno.EIO, "the server's certificate is not trusted"),
    (r"(?i)timed ?out", errno.EIO, "the server does not answer in time"),
    (r"(?i)dns error", errno.EIO, "the server's name is not known"),
    (r"ConnectionRefused|ConnectError", errno.EIO, "cannot connect to the server"),
)


def connect(origin: str) -> Any:
    """Each cloud's client reads that cloud's usual variables."""
    try:
        from obstore.store import from_url
    except ImportError:
        raise StorageError(errno.EIO, "reading it needs: pip install 'augfeed[cloud]'", origin) from None
    return from_url(shown(origin), client_options=_OPTIONS, retry_config=_RETRIES)


def failure(path: str, error: Exception) -> StorageError:
    """obstore's message may quote a signed URL or the server's answer, so only fixed words are passed on."""
    if isinstance(error, StorageError):
        return error
    text = str(error)
    status, code = re.search(r"status code: (\d{3})", text), re.search(r"<Code>([A-Za-z]{1,40})</Code>", text)
    keys = _KEYS[path[1:].partition(":")[0]]
    if re.search(_BUSY, text):
        return BusyError(errno.EIO, f"the server limits requests ({code[1] if code else 429})", path)
    for pattern, number, cause in _CAUSES:
        if re.search(pattern, text):
            words = {"status": status and status[1], "code": f" ({code[1]})" if code else "", "keys": keys}
            return StorageError(number, cause.format(**words), path)
    return StorageError(errno.EIO, f"the request failed ({type(error).__name__})", path)
