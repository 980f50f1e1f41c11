"""The stops that a rule's `cancels` make."""

from collections.abc import Iterator

from ..store.stops import Stop
from .rules import NOBODY, Match, key_of


def stops_of(match: Match) -> Iterator[Stop]:
    """Raises EvaluationError."""
    occurrence, rule = match.occurrence, match.rule
    if occurrence.in_shadow(rule):
        return
    origin = occurrence.origin
    note = f"rule {rule.name}, event {origin.id}"
    for cancels in rule.cancels:
        filters = {"rule": cancels.rule, "event_type": cancels.event, "note": note}
        until = origin.occurred_at + (cancels.within or 0)
        if cancels.key:
            # A key names one thing, so it holds in whichever order the two events were made.
            key = key_of(cancels.key, occurrence.variables, required=True) or ""
            yield Stop("cancel", "key", key, until=until if cancels.within else None, **filters)  # type: ignore[arg-type]
        else:
            for recipient_id in match.recipients:
                if recipient_id != NOBODY:
                    yield Stop("cancel", "recipient", recipient_id, until=until, **filters)  # type: ignore[arg-type]
