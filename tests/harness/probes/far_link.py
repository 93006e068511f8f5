"""A loopback port that passes connections on to another, with the delay of a long cable."""

import asyncio
import contextlib
import math
import threading
from collections.abc import Iterator

from augfeed_protos import token_files


@contextlib.contextmanager
def far_link(address: str, round_trip: float, bytes_a_second: float = math.inf) -> Iterator[str]:
    """Yields the address to connect to. The rate is that of each connection, each way."""
    host, _, port = address.rpartition(":")
    loop = asyncio.new_event_loop()

    async def carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError):
            while data := await reader.read(1 << 16):
                await asyncio.sleep(len(data) / bytes_a_second)
                loop.call_later(round_trip / 2, lambda sent: writer.is_closing() or writer.write(sent), data)
        await asyncio.sleep(round_trip)
        writer.close()

    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        far_reader, far_writer = await asyncio.open_connection(host, int(port))
        await asyncio.gather(carry(reader, far_writer), carry(far_reader, writer))

    async def finish() -> None:
        server.close()
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)

    server = loop.run_until_complete(asyncio.start_server(connect, "127.0.0.1", 0))
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        near, token = f"127.0.0.1:{server.sockets[0].getsockname()[1]}", token_files.find(address)
        with token_files.published(token, [near]) if token else contextlib.nullcontext():
            yield near
    finally:
        asyncio.run_coroutine_threadsafe(finish(), loop).result(30)
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
