"""Commands that read: why, status and explain."""

from pathlib import Path
from typing import Annotated

import typer

from .operate import show_stops
from .session import DEFAULT_CONFIG, AsJson, Config, parse_option, print_json, run

app = typer.Typer()
_LATE = 5.0


@app.command()
def why(
    wanted: Annotated[
        str,
        typer.Argument(
            metavar="ID", help="An event, notification, correlation or recipient id, or an address."
        ),
    ],
    limit: Annotated[int, typer.Option(min=1, help="How many of the latest events to show.")] = 20,
    messages: Annotated[bool, typer.Option("--messages", help="Also show what each message said.")] = False,
    as_json: AsJson = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Show what happened, and why, as a timeline."""
    from ..operations.why import why as gather
    from ..schema.errors import PostbellError
    from . import display

    story = run(config, lambda runtime: gather(runtime.database, wanted, limit, messages=messages))
    if not (story["events"] or story["consent"]):
        raise PostbellError(f"The trail has no event, notification, correlation id or recipient {wanted!r}.")
    if as_json:
        print_json(story)
        return
    for event in story["events"]:
        display.timeline(event)
    if story["consent"]:
        display.table(
            "Consent",
            [
                {key: row[key] for key in row if key not in ("recipient_id", "enabled", "recorded_at")}
                for row in story["consent"]
            ],
        )
    if story["truncated"]:
        display.line(0, "There is more: raise --limit, or query the audit views.")


@app.command()
def status(
    last: Annotated[str, typer.Option(help="The period that the counts cover.")] = "24h",
    as_json: AsJson = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Show backlogs, breakers and outcomes. Exits with 1 if a server is down."""
    from ..config.units import parse_duration
    from ..operations.status import read_status
    from . import display

    period = parse_option("--last", parse_duration, last)
    found = run(config, lambda runtime: read_status(runtime, period), needs_tables=False)
    if as_json:
        print_json(found)
    else:
        for server in ("Kafka", "PostgreSQL", "RabbitMQ", "Redis"):
            display.line(0, f"{server:<12}", f"down: {found.down[server]}" if server in found.down else "up")
        if found.timers_late_by > _LATE:
            display.line(0, f"Timers are {found.timers_late_by:.0f} s late. Is a scheduler running?")
        if found.stops:
            show_stops("Stops", found.stops)
        display.table("Sources", found.sources)
        display.table("Queues", found.queues)
        display.table("Providers", found.providers)
        if found.budgets:
            display.table("Budgets", found.budgets)
        display.table(f"Events, last {last}", found.events)
        display.table(f"Notifications, last {last} or unfinished", found.notifications)
    if found.down:
        raise typer.Exit(1)


@app.command()
def explain(
    file: Annotated[Path, typer.Argument(help="JSON Lines, a JSON list or one event. - is standard input.")],
    topic: Annotated[str | None, typer.Option(help="Read the events as this source maps them.")] = None,
    as_json: AsJson = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Show each rule, check and message that events would meet. Nothing is sent or written."""
    from ..operations.explain import explain_file
    from . import display

    explanations = run(config, lambda runtime: explain_file(runtime, file, topic))
    if as_json:
        print_json(explanations)
        return
    for explanation in explanations:
        display.explanation(explanation)
