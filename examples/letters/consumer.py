"""The consumer of an external channel. It imports nothing of Postbell, so any language can do the same.

It "prints" each letter into the directory that LETTERS_DIR names.
"""

import asyncio
import json
import os
from pathlib import Path

import aio_pika
import aiohttp


def print_letter(letter: dict) -> dict:
    outcome = {"id": letter["id"], "attempt": letter["attempt"]}
    try:
        page = Path(os.environ["LETTERS_DIR"], f"{letter['id']}.txt")
        page.write_text(f"{letter['address']}\n\n{letter['parts']['text']}\n", encoding="utf-8")
    except OSError as error:
        return outcome | {"outcome": "unavailable", "detail": type(error).__name__}
    return outcome | {"outcome": "accepted"}


async def main() -> None:
    headers = {"Authorization": f"Bearer {os.environ['API_KEY']}"}
    async with (
        await aio_pika.connect(os.environ["AMQP_URL"]) as connection,
        aiohttp.ClientSession(os.environ["API_URL"], headers=headers, raise_for_status=True) as api,
    ):
        channel = await connection.channel()
        await channel.set_qos(prefetch_count=10)
        arguments = {"x-queue-type": "quorum", "x-delivery-limit": -1}
        queue = await channel.declare_queue(
            f"{os.environ['NAMESPACE']}-letters", durable=True, arguments=arguments
        )
        await queue.bind(os.environ["NAMESPACE"], "letter.*")
        async for message in queue.iterator():
            listed = json.loads(message.body)["notifications"]
            wanted = [{"id": one["id"], "attempt": one.get("attempt", 1)} for one in listed]
            claimed = await (await api.post("/api/channels/letter/claims", json=wanted)).json()
            await api.post("/api/channels/letter/outcomes", json=[print_letter(letter) for letter in claimed])
            await message.ack()


if __name__ == "__main__":
    asyncio.run(main())
