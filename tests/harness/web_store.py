"""An HTTP server for a folder, on loopback, that can be made slow and unreliable."""

import asyncio
import math
import os
import random
import re
import ssl
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Self
from urllib.parse import unquote


class WebStore:
    """Runs on a thread. Its settings may be changed at any time."""

    def __init__(self, folder: Path, seconds: float = 0, tls: ssl.SSLContext | None = None) -> None:
        self.seconds = seconds  # added to each request
        self.failing = 0.0  # the share of requests that get a 503, no answer, or half of one
        self.secret = ""  # a request that lacks this text is denied, and quoted in the answer
        self.has_ranges = True
        self.last_request = math.inf  # all after it get a 503
        self.intercept: Callable[[str], bytes | None] = lambda _: None  # may answer a request itself
        self.requests = self.failures = 0
        self._folder, self._random = folder, random.Random(0)
        self._loop, self._connections = asyncio.new_event_loop(), set[asyncio.Transport]()
        listening = self._loop.create_server(lambda: _Connection(self), "127.0.0.1", 0, backlog=1024, ssl=tls)
        self._server = self._loop.run_until_complete(listening)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        def stop() -> None:
            self._server.close()
            for transport in self._connections:
                transport.abort()
            self._loop.call_soon(self._loop.stop)

        self._loop.call_soon_threadsafe(stop)
        self._thread.join()
        self._loop.close()

    def _answer(self, request: str, transport: asyncio.Transport) -> None:
        self.requests += 1
        answer = self.intercept(request) or self._reply(request)
        if self._random.random() < self.failing:
            self.failures += 1
            transport.write(self._random.choice([response("503 Busy"), b"", answer[:-1]]))
            transport.close()
        elif not transport.is_closing():
            transport.write(answer)

    def _reply(self, request: str) -> bytes:
        if self.requests > self.last_request:
            return response("503 Busy")
        if self.secret not in request:
            return response("403 Forbidden", request.encode())
        try:
            with (self._folder / unquote(request.split()[1].partition("?")[0][1:])).open("rb") as file:
                status, wanted = os.fstat(file.fileno()), re.search(r"(?i)range: bytes=(\d+)-(\d+)", request)
                tag = f'ETag: "{status.st_mtime_ns:x}"\r\n'
                if not wanted or not self.has_ranges:
                    return response("200 OK", file.read(), tag)
                first, last = int(wanted[1]), min(int(wanted[2]), status.st_size - 1)
                if first > last:
                    return response("416 Range Not Satisfiable")
                body = os.pread(file.fileno(), last + 1 - first, first)
        except IsADirectoryError:
            return response("200 OK", b"<h1>Index</h1>")
        except OSError:
            return response("404 Not Found")
        return response("206 Partial", body, f"{tag}Content-Range: bytes {first}-{last}/{status.st_size}\r\n")


def response(status: str, body: bytes = b"", headers: str = "") -> bytes:
    return f"HTTP/1.1 {status}\r\n{headers}Content-Length: {len(body)}\r\n\r\n".encode() + body


class _Connection(asyncio.Protocol):
    def __init__(self, store: WebStore) -> None:
        self._store, self._received = store, b""

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._store._connections.add(transport)

    def connection_lost(self, error: Exception | None) -> None:
        self._store._connections.discard(self._transport)

    def data_received(self, data: bytes) -> None:
        self._received += data
        if self._received.endswith(b"\r\n\r\n"):
            request, self._received, store = self._received.decode(), b"", self._store
            store._loop.call_later(store.seconds, store._answer, request, self._transport)
