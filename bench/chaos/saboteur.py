"""Runs `postbell` with the fault that SABOTAGE names, so that the product itself needs no hooks."""

import os
import signal
import time
import types
from functools import wraps

from postbell.cli.main import main
from postbell.delivery import recorder, render, sender, suspects
from postbell.operations import fanout, flush, release
from postbell.router import router
from postbell.store import inbox, ledger, runtime, trail

POISON = "poison"  # the id of the event whose message kills a worker


# By role and step: the function after which the process dies.
STEPS: dict[str, tuple[object, str]] = {
    "router after reading tokens": (inbox, "have_tokens"),
    "router after taking limit slots": (router, "decide_batch"),
    "router after writing the trail": (trail, "write_notifications"),
    "router after committing": (router, "_report"),
    "router after publishing": (router, "dispatch"),
    "router after setting tokens": (inbox, "write_tokens"),
    "worker after the last look": (sender.Sender, "_last_look"),
    "worker after the breaker": (sender, "admit"),
    "worker after rendering": (sender.Sender, "_render"),
    "worker after claiming": (ledger.Ledger, "claim"),
    "worker after calling": (sender, "make_call"),
    "worker after the ledger": (ledger.Ledger, "settle"),
    "worker after the trail": (recorder, "record"),
    "scheduler after deciding": (release, "transition"),
    "scheduler after committing": (release, "queued_by"),
    "scheduler after publishing": (release, "dispatch"),
    "scheduler after writing a page": (fanout, "queued_by"),
    "scheduler in a digest": (flush, "_merge"),
}


def die() -> None:
    os.kill(os.getpid(), signal.SIGKILL)


def die_after(step: str, calls: int) -> None:
    owner, name = STEPS[step]
    original, left = getattr(owner, name), [calls]

    def count(arguments: tuple[object, ...]) -> None:
        left[0] -= bool(arguments[-1])  # a call with an empty batch is no step
        if left[0] <= 0:
            die()

    @wraps(original)
    def plain(*arguments: object, **options: object) -> object:
        result = original(*arguments, **options)
        if isinstance(result, types.CoroutineType):
            return awaited(result, arguments)
        count(arguments)
        return result

    async def awaited(result: types.CoroutineType, arguments: tuple[object, ...]) -> object:
        value = await result
        count(arguments)
        return value

    setattr(owner, name, plain)


def die_on_poison() -> None:
    compose = render.compose
    render.compose = lambda one, *rest: die() if one.event.source_id == POISON else compose(one, *rest)


def shift_the_calendar(seconds: float) -> None:
    """Moves the clock that ids, and so day partitions, come from. The servers' clocks stay."""
    runtime.time = types.SimpleNamespace(time=lambda: time.time() + seconds)
    entry = router._Entry
    router._Entry = lambda own, now: entry(own, now + seconds)


def forget_the_ledger() -> None:
    """Every claim is granted and every suspect is sent, as in a worker without a send ledger."""
    claim = ledger.Ledger.claim

    async def granted(*arguments: object) -> ledger.Reading:
        reading = await claim(*arguments)
        return reading._replace(entries=[None] * len(reading.entries))

    ledger.Ledger.claim = granted
    sender.resolve = lambda *_, **__: suspects.Step.SEND


if __name__ == "__main__":
    for order in os.environ["SABOTAGE"].split(","):
        match order.split(":"):
            case ["die", step, calls]:
                die_after(step, int(calls))
            case ["poison"]:
                die_on_poison()
            case ["calendar", seconds]:
                shift_the_calendar(float(seconds))
            case ["no-ledger"]:
                forget_the_ledger()
    main()
