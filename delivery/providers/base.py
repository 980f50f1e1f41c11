"""What a provider is: it builds one call, makes it once, says how it ended, and reads its receipts.

Timeouts, retries, breakers and the audit trail are the worker's.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

import msgspec

from ...config.settings import ProviderSettings
from ...schema.notification import Notification
from ...schema.receipt import Effect, Receipt
from ...schema.states import Outcome
from ...store.keyring import Keyring
from ...store.runtime import Runtime

S = TypeVar("S", bound=ProviderSettings)
T = TypeVar("T")


class CallFailed(Exception):
    """The detail goes into the trail: give codes, not the provider's words, which may quote the message."""

    outcome: ClassVar[Outcome]

    def __init__(
        self,
        detail: str,
        retry_after: float | None = None,
        *,
        effect: Effect | None = None,
        as_of: float | None = None,
    ) -> None:
        super().__init__(detail)
        self.retry_after = retry_after
        self.effect = effect  # on the address
        self.as_of = as_of  # when the provider learnt of that, if it says


class Refused(CallFailed):
    """The provider will never take this message."""

    outcome = Outcome.REFUSED


class Throttled(CallFailed):
    """Not taken, for now. It does not count as an attempt."""

    outcome = Outcome.THROTTLED


class Unavailable(CallFailed):
    """Certainly not sent, and worth another try."""

    outcome = Outcome.UNAVAILABLE


class Misconfigured(CallFailed):
    """Not sent, because of our credentials or settings."""

    outcome = Outcome.MISCONFIGURED


class Unknown(CallFailed):
    """It may have been sent."""

    outcome = Outcome.UNKNOWN


class Unsendable(CallFailed):
    """No call was made: the template gave something that cannot be sent."""

    outcome = Outcome.UNSENDABLE


class Unsigned(Exception):
    """A callback without the provider's valid signature."""


@dataclass(slots=True)
class Message:
    notification: Notification  # its address is an email address, a phone number or a device token
    parts: dict[str, str]  # the rendered template
    callback_url: str | None = None  # where this provider's receipts are taken
    unsubscribe_url: str | None = None  # set for marketing email
    urgent: bool = False  # its tier's lane is `priority`

    @property
    def recipient_name(self) -> str | None:
        name: str | None = msgspec.json.decode(self.notification.profile).get("name")
        return name

    def lifetime(self) -> float:
        """The seconds until it expires."""
        return max(0.0, self.notification.expires_at - time.time())

    def structured(self, part: str, shape: type[T]) -> T | None:
        """A part that holds JSON, as one written as a YAML mapping or list does."""
        try:
            return msgspec.json.decode(self.parts[part], type=shape | None) if self.parts.get(part) else None
        except (msgspec.MsgspecError, RecursionError) as error:
            raise Unsendable(f"{part}: {error}") from None


@dataclass(frozen=True, slots=True)
class Callback:
    """An HTTP POST that claims to come from a provider."""

    url: str  # under the public URL, with its query string as it came
    headers: Mapping[str, str]  # looked up in any letter case
    body: bytes


class Provider(ABC, Generic[S]):
    """Each lane has its own instance, so lanes share no connections."""

    Settings: ClassVar[type[ProviderSettings]]

    def __init__(self, name: str, settings: S, keyring: Keyring) -> None:
        self.name = name
        self.settings = settings

    def open(self, runtime: Runtime) -> None:
        """For a provider that needs Postbell's own servers."""

    @abstractmethod
    async def send(self, message: Message) -> str | None:
        """Return the provider's id for the message, if it gives one, or raise a CallFailed."""

    @classmethod
    def read_receipts(cls, settings: Any, callback: Callback) -> list[Receipt]:
        """Raises Unsigned unless the provider signed it, and ValueError if it cannot be read."""
        raise Unsigned

    async def close(self) -> None:
        """Release connections."""
