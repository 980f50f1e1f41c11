"""`postbell campaign`."""

import asyncio
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from .session import DEFAULT_CONFIG, AsJson, Config, actor, counted, parse_option, print_json, run, validated

if TYPE_CHECKING:
    from ..operations.campaigns.start import Forecast
    from ..store.runtime import Runtime

app = typer.Typer(help="One message to many, at a pace.", no_args_is_help=True)


@app.command()
def start(
    name: str,
    event: Annotated[str, typer.Option(help="The type of event whose rules say what is sent.")],
    audience: Annotated[Path | None, typer.Option(help="A file with an id column.")] = None,
    topic: Annotated[str | None, typer.Option(help="Instead: this topic's subscribers.")] = None,
    where: Annotated[
        str | None, typer.Option("--filter", help="Instead: an expression on `recipient`.")
    ] = None,
    data: Annotated[str, typer.Option(help="The event's data, as JSON.")] = "{}",
    rate: Annotated[float | None, typer.Option(help="Members a second.")] = None,
    at: Annotated[
        str | None, typer.Option(help="Start each time zone at this local time, such as 10:00.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the reach, the cost and the duration.")
    ] = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Take a snapshot of an audience and start. It returns once the campaign is stored."""
    import msgspec

    from ..operations.campaigns.audience import Audience, ids_in_file
    from ..operations.campaigns.control import summary_of
    from ..operations.campaigns.start import Plan, forecast_campaign, start_campaign

    if sum(map(bool, (audience, topic, where))) != 1:
        raise typer.BadParameter("give one of --audience, --topic and --filter")
    plan = validated(
        Plan,
        {
            "name": name,
            "event": event,
            "data": parse_option("--data", msgspec.json.decode, data),
            "rate": rate,
            "at": at,
        },
    )
    members = Audience(ids_in_file(audience) if audience else None, topic, where)
    if dry_run:
        _show_forecast(run(config, lambda runtime: forecast_campaign(runtime, plan, members)))
    else:
        stored = summary_of(run(config, lambda runtime: start_campaign(runtime, plan, members, actor())))
        typer.echo(
            f"Stored with {counted(stored.members, 'member')}. Next: postbell campaign status {name} --watch"
        )
    if members.unjudged:
        typer.echo(f"Left out {counted(members.unjudged, 'recipient')} for whom the filter raised an error.")


def _show_forecast(forecast: "Forecast") -> None:
    from . import display

    members, duration = counted(forecast.members, "member"), timedelta(seconds=round(forecast.seconds))
    display.line(0, f"It would reach {forecast.reach:,} of {members}, in about {duration}.")
    if forecast.sms_segments:
        cost = (
            "; set the channel's prices to see their cost"
            if forecast.sms_cost is None
            else f", costing {forecast.sms_cost:,.2f}"
        )
        display.line(0, f"Its texts have {counted(forecast.sms_segments, 'segment')}{cost}.")
    rows = [
        one.model_dump() | ({"state": "would be sent"} if one.state == "queued" else {})
        for one in forecast.outcomes
    ]
    display.table("Outcomes", rows)


def _control_command(action: Literal["pause", "resume", "cancel"], description: str) -> None:
    @app.command(action, help=description)
    def control(name: str, config: Config = DEFAULT_CONFIG) -> None:
        from ..operations.campaigns.control import control_campaign

        status = run(config, lambda runtime: control_campaign(runtime, name, action, actor()))
        typer.echo(f"{name} is {status.state}, with {status.reached:,} of {status.members:,} reached.")


_control_command("pause", "Hold it within a second, also what is already queued.")
_control_command("resume", "Carry on from where it was paused.")
_control_command("cancel", "Stop it for good within a second, also what is already queued.")


@app.command()
def status(
    name: Annotated[str | None, typer.Argument(help="Without one, list the latest.")] = None,
    watch: Annotated[bool, typer.Option("--watch", help="Show its progress until it has ended.")] = False,
    as_json: AsJson = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Show how a campaign stands, with the count of each outcome."""
    from ..operations.campaigns.control import campaign_status, summary_of
    from ..operations.campaigns.model import load_campaigns
    from . import display

    if name and watch:
        run(config, lambda runtime: _watch(runtime, name))
    if not name:
        latest = [
            summary_of(one).model_dump(exclude={"outcomes"})
            for one in run(config, lambda runtime: load_campaigns(runtime.database))
        ]
        return print_json(latest) if as_json else display.table("Campaigns", latest)
    found = run(config, lambda runtime: campaign_status(runtime.database, name))
    if as_json:
        return print_json(found)
    waiting = f", waiting for {found.waiting_for}" if found.waiting_for else ""
    display.line(
        0,
        f"{name} is {found.state}{waiting}. {found.reached:,} of {counted(found.members, 'member')} reached.",
    )
    return display.table("Outcomes", [one.model_dump() for one in found.outcomes])


async def _watch(runtime: "Runtime", name: str) -> None:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    from ..operations.campaigns.control import summary_of
    from ..operations.campaigns.model import load_campaigns

    columns = (
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.description}", markup=False),
    )
    with Progress(*columns, console=Console(stderr=True)) as progress:
        bar = progress.add_task("", total=None)
        while True:
            (campaign,) = await runtime.patiently(lambda: load_campaigns(runtime.database, name))
            now = summary_of(campaign)
            doing = f"waiting for {now.waiting_for}" if now.waiting_for else now.state
            progress.update(bar, total=now.members, completed=now.reached, description=doing)
            if campaign.has_ended:
                return
            await asyncio.sleep(0.5)
