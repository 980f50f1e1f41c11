"""The settings by which Postbell rides out outages and floods. docs/outages.md describes them."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from .sections import Section
from .units import HOUR, MINUTE, Duration, Rate, RateSetting

Share = Annotated[float, Field(ge=0, le=1)]


class BreakerSettings(Section):
    failures: int = Field(20, ge=1, description="It opens once failures lead successes by this many.")
    setup_failures: int = Field(3, ge=1, description="The same, for bad credentials or settings.")
    open_for: Duration = Field(10.0, description="The time between probes.")
    ramp_from: float = Field(20, gt=0, description="Calls a second just after it closes.")
    ramp_doubles_every: Duration = 1.0


class Quota(Section):
    rate: RateSetting | None = None
    reserved: Share = Field(0.3, description="The share that bulk cannot touch.")
    urgent: Share = Field(0.1, description="The part of that which is for urgent tiers alone.")
    recovery_doubles_every: Duration = Field(5.0, description="After a 429 has halved the rate.")

    @model_validator(mode="after")
    def _is_nested(self) -> Self:
        if self.urgent > self.reserved:
            raise ValueError("urgent is a part of reserved, and cannot be larger")
        return self


class Failover(Section):
    step: float = Field(10, gt=0, le=100, description="The points of traffic that move at a time.")
    every: Duration = MINUTE
    floor: float = Field(
        5, ge=0, le=50, description="The points that a sick provider keeps, to show its health."
    )
    return_after: Duration = Field(HOUR, description="How long all must be well before traffic drifts back.")
    least_calls: int = Field(10, ge=1, description="Fewer say nothing about a provider.")
    error_share: Share = 0.1
    late_after: Duration = Field(4 * MINUTE, description="A receipt that takes longer is late.")
    late_window: Duration = 10 * MINUTE
    late_share: Share = 0.3
    late_share_opens: Share = Field(
        0.9, description="So many late ones open the breaker, if another is well."
    )

    @model_validator(mode="after")
    def _can_see_late_ones(self) -> Self:
        if self.late_window < 1.25 * self.late_after:
            raise ValueError("late_window should be well above late_after")
        return self


class Adjacent(Section):
    """Against pumping: bursts of texts to numbers that differ only in their last digits."""

    numbers: RateSetting = Field(Rate(20, HOUR), description="Different numbers in one block.")
    digits: int = Field(3, ge=1, le=6, description="The last digits, in which a block's numbers differ.")
    recipients: Literal["inline", "all", "none"] = "inline"
