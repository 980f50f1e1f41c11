"""The in-app inbox as a provider. Accepted means stored; the recipient's device makes it delivered."""

import asyncio
from typing import Any

from ...config.settings import ProviderSettings
from ...store import feeds
from ...store.batcher import Batcher
from ...store.feeds import NewItem
from ...store.runtime import Runtime
from .base import Message, Provider, Unavailable, Unsendable

MAX_CONTENT = 16_000  # characters, which bounds what a gateway holds for one client


class InAppSettings(ProviderSettings):
    parts = (("title", "body"),)
    optional_parts = ("url", "data")


class InApp(Provider[InAppSettings]):
    Settings = InAppSettings

    def open(self, runtime: Runtime) -> None:
        self._database = runtime.database
        self._batcher: Batcher[tuple[NewItem, asyncio.Future[Exception | None]]] = Batcher(self._append)
        self._running = asyncio.create_task(self._batcher.run())

    async def send(self, message: Message) -> None:
        notification = message.notification
        if sum(map(len, message.parts.values())) > MAX_CONTENT:
            raise Unsendable(f"longer than {MAX_CONTENT:,} characters")
        content: dict[str, object] = {**message.parts, "type": notification.event.type}
        if "data" in content:
            content["data"] = message.structured("data", dict[str, Any])
        stored: asyncio.Future[Exception | None] = asyncio.get_running_loop().create_future()
        self._batcher.add((NewItem(notification.recipient_id, notification.id, content), stored))
        if error := await asyncio.shield(stored):
            # Even if it was stored, it is not unknown: storing it again adds nothing.
            raise Unavailable(type(error).__name__)

    async def close(self) -> None:
        self._batcher.close()
        await self._running

    async def _append(self, batch: list[tuple[NewItem, "asyncio.Future[Exception | None]"]]) -> None:
        failure = None
        try:
            await feeds.append(self._database, [item for item, _ in batch])
        except Exception as error:
            failure = error
        for _, stored in batch:
            stored.set_result(failure)
