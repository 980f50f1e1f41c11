"""Commands that import and erase recipients, and import their preferences."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from zoneinfo import ZoneInfo

import typer

from .session import DEFAULT_CONFIG, Config, actor, counted, parse_option, run

if TYPE_CHECKING:
    from ..operations.imports import Imported

app = typer.Typer()
recipients = typer.Typer(help="Who can be notified, and where.", no_args_is_help=True)
preferences = typer.Typer(help="What recipients have agreed to.", no_args_is_help=True)
topics = typer.Typer(help="Who follows what.", no_args_is_help=True)
app.add_typer(topics, name="topics")
app.add_typer(recipients, name="recipients")
app.add_typer(preferences, name="preferences")

File = Annotated[Path, typer.Argument(help="CSV or JSON Lines. - is standard input.")]
Timezone = Annotated[str | None, typer.Option(help="The IANA zone of times without an offset.")]
SkipBadRows = Annotated[
    bool, typer.Option("--skip-bad-rows", help="Import the good rows even if some are bad.")
]


@recipients.command("import")
def import_people(file: File, skip_bad_rows: SkipBadRows = False, config: Config = DEFAULT_CONFIG) -> None:
    """Create or update recipients. Columns that the file lacks keep their values."""
    from ..operations.imports import import_recipients

    report_import(
        run(config, lambda runtime: import_recipients(runtime, file, skip_bad=skip_bad_rows)), "recipient"
    )


@recipients.command()
def erase(
    wanted: Annotated[str, typer.Argument(metavar="ID|ADDRESS")],
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Remove a person's data for good, archives included. Their opt-outs stay in force."""
    from ..operations.audit.erase import erase as remove
    from ..schema.errors import PostbellError

    if not yes:
        typer.confirm(f"Erase the data of {wanted!r}? This cannot be undone", abort=True)
    erased = run(config, lambda runtime: remove(runtime, wanted, actor()))
    if not any(vars(erased).values()):
        raise PostbellError(f"Nothing is stored about {wanted!r}.")
    typer.echo(
        f"Erased {'their profile, and ' if erased.had_profile else ''}the data of "
        f"{counted(erased.notifications, 'notification')}, {counted(erased.events, 'event')} "
        f"and {counted(erased.archived, 'archived row')}."
    )
    if erased.waiting:
        typer.echo(f"{counted(erased.waiting, 'event')} will follow once others have been told of them.")


@preferences.command("import")
def import_choices(
    file: File,
    opt_outs: Annotated[bool, typer.Option("--opt-outs", help="Every row is an opt-out.")] = False,
    timezone: Timezone = None,
    skip_bad_rows: SkipBadRows = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Import opt-outs and preferences with their original time and origin. A later change is kept."""

    from ..operations.preference_import import import_preferences

    zone = zone_of(timezone)
    result = run(
        config,
        lambda runtime: import_preferences(
            runtime, file, opt_outs=opt_outs, zone=zone, skip_bad=skip_bad_rows
        ),
    )
    report_import(result, "preference")


def _subscription_command(name: str, description: str) -> None:
    @topics.command(name, help=description)
    def change(
        topic: str, file: File, skip_bad_rows: SkipBadRows = False, config: Config = DEFAULT_CONFIG
    ) -> None:
        from ..operations.imports import import_subscribers

        remove = name == "unsubscribe"
        result = run(
            config,
            lambda runtime: import_subscribers(runtime, file, topic, remove=remove, skip_bad=skip_bad_rows),
        )
        report_import(result, "unsubscription" if remove else "subscription")


_subscription_command("subscribe", "Add the recipients in a file's id column to a topic.")
_subscription_command("unsubscribe", "Remove the recipients in a file's id column from a topic.")


def zone_of(name: str | None) -> ZoneInfo | None:
    from ..schema.recipient import zone_name

    return ZoneInfo(parse_option("--timezone", zone_name, name)) if name else None


def report_import(result: "Imported", noun: str) -> None:
    if result.skipped.count:
        typer.echo(f"{result.skipped}\nSkipped {counted(result.skipped.count, 'bad row')}.", err=True)
    typer.echo(f"Imported {counted(result.rows, noun)}.")
    for fate, columns in {"Kept as attributes": result.attributes, "Ignored": result.ignored}.items():
        if columns:
            typer.echo(f"{fate}: {', '.join(sorted(columns)[:30])}")
