"""A provider for a pager service. Postbell adds the timeout, the breaker, the retries and the trail."""

import json

from postbell.delivery.providers import Credential, HttpProvider, Message, ProviderSettings


class PagerSettings(ProviderSettings):
    address = "pager_id"  # an attribute of the recipient
    parts = (("text",),)

    url: str
    token: Credential


class Pager(HttpProvider[PagerSettings]):
    Settings = PagerSettings

    async def send(self, message: Message) -> str | None:
        page = {"pager": message.notification.address, "text": message.parts["text"]}
        headers = {
            "Authorization": f"Bearer {self.settings.token.get_secret_value()}",
            "Content-Type": "application/json",
        }
        reply = await self.post(self.settings.url, headers, json.dumps(page).encode())
        if not reply.ok:
            raise reply.failure()  # Refused, Throttled, Unavailable and so on, by the status
        return reply.headers.get("X-Page-Id")
