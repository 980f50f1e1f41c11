"""Run librdkafka's memory-only broker: `python -m postbell.sandbox.mock_kafka PORT`.

The broker picks its own port, so a relay on PORT gives clients a bootstrap address that survives restarts.
"""

import asyncio
import sys
from contextlib import closing, suppress

from confluent_kafka import Producer

from .state import HOST


async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(ConnectionError):
        while chunk := await reader.read(65536):
            writer.write(chunk)
            await writer.drain()


async def serve(port: int) -> None:
    owner = Producer({"test.mock.num.brokers": 1})  # the broker lives as long as this client
    (broker,) = owner.list_topics(timeout=30).brokers.values()

    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        broker_reader, broker_writer = await asyncio.open_connection(broker.host, broker.port)
        await asyncio.gather(copy(reader, broker_writer), copy(broker_reader, writer))

    server = await asyncio.start_server(relay, HOST, port)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1])))
