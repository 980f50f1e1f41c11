"""The filters by which an operator stops or replays notifications. All that are given must match."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from .fields import Id, Moment, Text


class Selection(BaseModel):
    model_config = ConfigDict(extra="forbid")

    rule: Text | None = None
    source: Text | None = Field(None, description="An event's source, or its Kafka topic.")
    channel: Text | None = None
    event_type: Text | None = None
    since: Moment | None = Field(None, description="Events created at or after this.")
    until: Moment | None = Field(None, description="Events created at or before this.")
    all: bool = Field(False, description="Needed when there is no other filter, so that none is forgotten.")

    def filters(self) -> dict[str, object]:
        return {name: value for name, value in self if name in self._filter_names() and value is not None}

    @classmethod
    def _filter_names(cls) -> set[str]:
        return set(cls.model_fields) - {"all", "effect", "note", "events", "include_uncertain", "dry_run"}

    @model_validator(mode="after")
    def _is_deliberate(self) -> Self:
        if not (self.all or self.filters()):
            raise ValueError("give a filter, or all")
        if self.since and self.until and self.since > self.until:
            raise ValueError("since is after until")
        return self


class StopRequest(Selection):
    effect: Literal["pause", "cancel"]
    event: Id | None = Field(None, description="One event, by its id. It need not have arrived yet.")
    key: Id | None = Field(None, description="The notifications with this cancel key, also later ones.")
    recipient: Id | None = None
    note: Text | None = Field(None, description="Why. It is kept in audit.stops.")

    @model_validator(mode="after")
    def _has_one_scope(self) -> Self:
        if sum(map(bool, (self.event, self.key, self.recipient))) > 1:
            raise ValueError("give only one of event, key and recipient")
        return self


class ReplayRequest(Selection):
    reason: Text | None = None
    provider: Text | None = None
    template_version: Text | None = None
    events: bool = Field(False, description="Replay rejected and unmatched events, not notifications.")
    include_uncertain: bool = Field(False, description="Also those with a call whose outcome is unknown.")
    dry_run: bool = Field(True, description="Only count.")


@dataclass
class Replayed:
    replayed: Counter[tuple[str, str]] = field(default_factory=Counter)  # by rule, and why it was missed
    skipped: Counter[str] = field(default_factory=Counter)  # by cause

    @property
    def total(self) -> int:
        return self.replayed.total()
