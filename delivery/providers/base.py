"""What a provider is: it builds one call, makes it once, and says how it ended.

Timeouts, retries, breakers and the audit trail are the worker's.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

from ...config.settings import ProviderSettings
from ...schema.notification import Notification
from ...schema.states import Outcome
from ...store.keyring import Keyring

S = TypeVar("S", bound=ProviderSettings)


@dataclass(slots=True)
class Message:
    notification: Notification
    parts: dict[str, str]  # the rendered template


class CallFailed(Exception):
    """The detail goes into the trail: give codes, not the provider's words, which may quote the message."""

    outcome: ClassVar[Outcome]

    def __init__(self, detail: str, retry_after: float | None = None) -> None:
        super().__init__(detail)
        self.retry_after = retry_after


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


class Provider(ABC, Generic[S]):
    """Each lane has its own instance, so lanes share no connections."""

    Settings: ClassVar[type[ProviderSettings]]

    def __init__(self, name: str, settings: S, keyring: Keyring) -> None:
        self.name = name
        self.settings = settings

    @abstractmethod
    async def send(self, message: Message) -> str | None:
        """Return the provider's id for the message, if it gives one, or raise a CallFailed."""

    async def close(self) -> None:
        """Release connections."""
