"""How a provider has been told to misbehave."""

import time
from collections import deque
from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

Count = Annotated[int, Meta(ge=0)]
Seconds = Annotated[float, Meta(ge=0, le=31_536_000)]


class Behaviour(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    # What happens.
    latency: Seconds = 0
    status: Annotated[int, Meta(ge=200, le=599)] | None = None
    code: Count | None = None
    reason: str | None = None
    message: str | None = None
    timestamp: Count | None = None  # of APNs's 410, in milliseconds
    retry_after: Seconds | None = None
    drop: bool = False
    http2: Literal["reset", "refuse", "goaway", "no_body"] | None = None
    rate: Count | None = None
    token_lifetime: Count = 3600
    # To which requests.
    to: str | None = None
    after: Count = 0
    times: Count | None = None

    @property
    def fails(self) -> bool:
        return bool(self.status or self.code or self.reason)

    def __post_init__(self) -> None:
        if self.drop and self.fails:
            raise ValueError("`drop` answers nothing, so it cannot have a `status`, `code` or `reason`")


NORMAL = Behaviour()


class Script:
    """A behaviour, and how far through it the provider is."""

    def __init__(self, behaviour: Behaviour = NORMAL) -> None:
        self.behaviour = behaviour
        self.matched = 0
        self.admitted: deque[float] = deque()
        retry_after = 1 if behaviour.retry_after is None else behaviour.retry_after
        self.throttled = Behaviour(latency=behaviour.latency, status=429, retry_after=retry_after)

    def next(self, recipients: Sequence[str]) -> Behaviour:
        """What to do with one valid request."""
        behaviour = self.behaviour
        if behaviour.to is not None and behaviour.to not in recipients:
            return NORMAL
        self.matched += 1
        turn = self.matched - behaviour.after
        if turn <= 0 or (behaviour.times is not None and turn > behaviour.times):
            return NORMAL
        if behaviour.rate is not None and not self._admit(behaviour.rate):
            return self.throttled
        return behaviour

    def _admit(self, rate: int) -> bool:
        now = time.monotonic()
        while self.admitted and self.admitted[0] <= now - 1:
            self.admitted.popleft()
        if len(self.admitted) >= rate:
            return False
        self.admitted.append(now)
        return True
