"""The stop button and replay."""

import sys
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import typer

from .session import DEFAULT_CONFIG, Config, actor, counted, parse_option, run, validated

if TYPE_CHECKING:
    from ..schema.selection import Replayed, Selection
    from ..store.runtime import Runtime

S = TypeVar("S", bound="Selection")
app = typer.Typer()

Rule = Annotated[str | None, typer.Option(help="Only this rule.")]
Source = Annotated[str | None, typer.Option(help="Only events of this source, or from this Kafka topic.")]
Channel = Annotated[str | None, typer.Option(help="Only this channel.")]
EventType = Annotated[str | None, typer.Option(help="Only events of this type.")]
Since = Annotated[str | None, typer.Option(help="Only events created since: a time, or an age such as 2h.")]
Until = Annotated[str | None, typer.Option(help="Only events created until: a time, or an age.")]
Everything = Annotated[bool, typer.Option("--all", help="Needed when there is no other filter.")]
Note = Annotated[str | None, typer.Option(help="Why. It is kept in audit.stops.")]


def selected(shape: type[S], since: str | None, until: str | None, **fields: object) -> S:

    from ..config.times import parse_time_or_age

    for name, text in {"since": since, "until": until}.items():
        fields[name] = text and parse_option(f"--{name}", parse_time_or_age, text)
    return validated(shape, fields)


def show_stops(title: str, stops: list[dict[str, Any]]) -> None:
    from . import display

    filters = ("key", "rule", "source", "channel", "event_type", "since", "until")
    display.table(
        title,
        [
            {
                "stop": stop["stop_id"],
                "effect": stop["effect"],
                "covers": ", ".join(
                    f"{stop['scope'] if name == 'key' else name} {display.plain(stop[name])}"
                    for name in filters
                    if stop[name]
                )
                or "everything",
                "by": stop["actor"],
                "note": stop["note"],
            }
            for stop in stops
        ],
    )


def _stop_command(effect: Literal["pause", "cancel"], description: str) -> None:
    @app.command(effect, help=description)
    def stop(
        rule: Rule = None,
        source: Source = None,
        channel: Channel = None,
        since: Since = None,
        until: Until = None,
        everything: Everything = False,
        event_type: EventType = None,
        event: Annotated[str | None, typer.Option(help="Only the event with this id.")] = None,
        key: Annotated[str | None, typer.Option(help="Only notifications with this cancel key.")] = None,
        recipient: Annotated[str | None, typer.Option(help="Only this recipient.")] = None,
        note: Note = None,
        config: Config = DEFAULT_CONFIG,
    ) -> None:
        from ..operations.stopping import add_stop, urgent_rules_covered
        from ..schema.selection import StopRequest

        request = selected(
            StopRequest,
            since,
            until,
            effect=effect,
            rule=rule,
            source=source,
            channel=channel,
            all=everything,
            event_type=event_type,
            event=event,
            key=key,
            recipient=recipient,
            note=note,
        )

        async def work(runtime: "Runtime") -> None:
            show_stops("In force within a second", [await add_stop(runtime, request, actor())])
            if source and source not in runtime.project.topics:
                typer.echo(
                    f"No source has the topic {source}, so it covers only events that name that source."
                )
            if urgent := urgent_rules_covered(runtime.project, request):
                typer.echo(f"It can also stop urgent messages, of: {', '.join(urgent)}")

        run(config, work)


_stop_command("pause", "Hold what matches all the filters, also what is already queued, until it is resumed.")
_stop_command("cancel", "Cancel for good what matches all the filters. Later events are sent as usual.")


@app.command()
def resume(
    stop: Annotated[
        int | None, typer.Argument(help="The number of a pause, in place of its filters.")
    ] = None,
    rule: Rule = None,
    source: Source = None,
    channel: Channel = None,
    since: Since = None,
    until: Until = None,
    everything: Everything = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """End the pauses that were made with these filters. What they held goes on, unless it has expired."""
    from ..operations.stopping import pauses_matching
    from ..schema.selection import Selection
    from ..store import stops

    selection = selected(
        Selection, since, until, rule=rule, source=source, channel=channel, all=everything or bool(stop)
    )

    async def work(runtime: "Runtime") -> bool:
        lifted = await stops.lift(
            runtime.database, [stop] if stop else await pauses_matching(runtime, selection), actor()
        )
        typer.echo(f"Ended {counted(len(lifted), 'pause')}.")
        if left := [one for one in await stops.in_force(runtime.database) if one["effect"] == "pause"]:
            show_stops("Still in force", left)
        return bool(lifted)

    if not run(config, work):
        raise typer.Exit(1)


@app.command()
def replay(
    rule: Rule = None,
    reason: Annotated[str | None, typer.Option(help="Only those missed for this reason.")] = None,
    provider: Annotated[str | None, typer.Option(help="Only those last tried with this provider.")] = None,
    template_version: Annotated[str | None, typer.Option(help="Only those of this template version.")] = None,
    event_type: EventType = None,
    source: Source = None,
    channel: Channel = None,
    since: Since = None,
    until: Until = None,
    everything: Everything = False,
    events: Annotated[bool, typer.Option("--events", help="Rejected and unmatched events instead.")] = False,
    include_uncertain: Annotated[
        bool, typer.Option("--include-uncertain", help="Also those with a call that may have gone through.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not count first and ask.")] = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Send dead, expired and unknown-recipient notifications again, under today's configuration."""
    from ..operations.replay import replay as replay_missed
    from ..schema.selection import ReplayRequest

    request = selected(
        ReplayRequest,
        since,
        until,
        rule=rule,
        reason=reason,
        provider=provider,
        template_version=template_version,
        event_type=event_type,
        source=source,
        channel=channel,
        all=everything,
        events=events,
        include_uncertain=include_uncertain,
    )
    noun = "event" if events else "notification"
    if dry_run or not yes:
        found = run(config, lambda runtime: replay_missed(runtime, request))
        _show_replay(f"Would replay {counted(found.total, noun)}", found)
        if dry_run or not found.total:
            return
        if not sys.stdin.isatty():
            typer.echo("\nNothing was replayed. Pass --yes to go ahead.")
            return
        typer.confirm("\nGo ahead?", abort=True)
    request.dry_run = False
    done = run(config, lambda runtime: replay_missed(runtime, request))
    _show_replay(f"Replayed {counted(done.total, noun)}", done)


def _show_replay(title: str, result: "Replayed") -> None:
    from . import display

    display.table(
        title, [{"rule": rule, "missed for": why, "count": n} for (rule, why), n in result.replayed.items()]
    )
    if result.skipped:
        display.table("Skipped", [{"because": cause, "count": n} for cause, n in result.skipped.items()])
