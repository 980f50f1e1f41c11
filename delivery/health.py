"""Tells all workers, through Redis, what a batch of calls says about each provider."""

from collections import defaultdict
from functools import partial

from ..config.units import HOUR
from ..schema.notification import Call
from ..schema.states import Outcome
from ..store.breakers import Route, Tally
from ..store.runtime import Runtime
from ..store.spend import charge
from ..telemetry import metrics
from ..telemetry.logs import log
from .job import Job


async def report_calls(runtime: Runtime, calls: list[tuple[Job, Call]]) -> None:
    """The calls are of one channel."""
    project, name = runtime.project, calls[0][0].notification.channel
    channel, patiently = project.settings.channels[name], partial(runtime.patiently, even_if_stopping=True)
    for provider in {call.provider for _, call in calls if call.provider}:
        own = [(job, call) for job, call in calls if call.provider == provider]
        settings = project.provider(provider)
        waits = [call.retry_after or 0 for _, call in own if call.outcome is Outcome.THROTTLED]
        report = partial(
            runtime.breakers.report,
            provider,
            settings,
            _tallies(own),
            throttled_for=min(max(0, *waits), HOUR) if waits and not settings.throttles_by_address else None,
            failover=channel.failover if project.is_split(name) else None,
            accepted_at=[
                call.called_at + (call.seconds or 0) for _, call in own if call.outcome is Outcome.ACCEPTED
            ],
        )
        await patiently(report)
        if wrong := [call for _, call in own if call.outcome is Outcome.MISCONFIGURED]:
            log.error("provider_misconfigured", provider=provider, detail=wrong[0].detail, held=len(wrong))
    for job, call in calls:
        if call.cost:
            metrics.SPEND.labels(name, job.route.country).inc(call.cost)
    if channel.budget and (refund := sum(job.cost or 0 for job, call in calls if not call.cost)):
        await patiently(partial(charge, runtime.redis, name, channel, [-refund]))


def _tallies(calls: list[tuple[Job, Call]]) -> dict[Route, Tally]:
    tallies: defaultdict[Route, Tally] = defaultdict(Tally)
    for job, call in calls:
        tally = tallies[job.route]
        # A refusal is about one message, and shows that the provider is up. Throttling shows nothing.
        if call.outcome in (Outcome.ACCEPTED, Outcome.REFUSED):
            tally.succeeded += 1
            tally.probe_succeeded |= job.is_probe
        tally.failed += call.outcome in (Outcome.UNAVAILABLE, Outcome.UNKNOWN)
        tally.misconfigured += call.outcome is Outcome.MISCONFIGURED
    return tallies
