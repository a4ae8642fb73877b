"""A loopback TCP proxy that adds a round-trip time, in a process of its own."""

import asyncio
import subprocess
import sys
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit


@contextmanager
def delayed(options, seconds=0.020):
    """The same `storage_options`, by way of the proxy."""
    port = urlsplit(options["endpoint_url"]).port
    command = [sys.executable, __file__, str(port), str(seconds)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield {**options, "endpoint_url": f"http://127.0.0.1:{int(process.stdout.readline())}"}
        finally:
            process.kill()


async def _forward(reader, writer, seconds):
    """Holds each piece for `seconds` from its arrival, so latency grows but bandwidth stays."""
    loop, queue = asyncio.get_running_loop(), asyncio.Queue(256)

    async def receive():
        with suppress(OSError):
            while data := await reader.read(2**20):
                await queue.put((loop.time() + seconds, data))
        await queue.put(None)

    task = asyncio.create_task(receive())
    with suppress(OSError):
        while item := await queue.get():
            if item[0] > loop.time():
                await asyncio.sleep(item[0] - loop.time())
            writer.write(item[1])
            await writer.drain()
    task.cancel()
    writer.close()


async def _serve(port, seconds):
    async def connect(reader, writer):
        answers, questions = await asyncio.open_connection("127.0.0.1", port, limit=2**20)
        await asyncio.gather(_forward(reader, questions, seconds), _forward(answers, writer, 0))

    server = await asyncio.start_server(connect, "127.0.0.1", 0, limit=2**20, backlog=1024)
    sys.stdout.write(f"{server.sockets[0].getsockname()[1]}\n")
    sys.stdout.flush()
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_serve(int(sys.argv[1]), float(sys.argv[2])))
