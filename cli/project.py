"""Commands that set a project up and feed it: init, check, migrate, send, recipients."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .session import DEFAULT_CONFIG, Config, counted, load, run

if TYPE_CHECKING:
    from ..operations.imports import Imported

app = typer.Typer()
recipients = typer.Typer(help="Who can be notified, and where.", no_args_is_help=True)
app.add_typer(recipients, name="recipients")

SkipBadRows = Annotated[
    bool, typer.Option("--skip-bad-rows", help="Import the good rows even if some are bad.")
]


@app.command()
def init(directory: Annotated[Path, typer.Argument(help="Where to put it.")] = Path()) -> None:
    """Write a starter project: configuration, templates, recipients and events."""
    from ..config.starter import write_starter

    for path in write_starter(directory):
        typer.echo(f"Wrote {path}")
    typer.echo(
        "\nNext, in that directory:\n"
        "  postbell sandbox up && set -a && . .sandbox/env && set +a\n"
        "  postbell migrate\n"
        "  postbell recipients import recipients.csv\n"
        "  postbell send events.jsonl\n"
        "  postbell run"
    )


@app.command()
def check(config: Config = DEFAULT_CONFIG) -> None:
    """Check the configuration and compile every rule and template. It contacts no server."""
    project = load(config)
    settings = project.settings
    project.require_providers(settings.providers)
    parts = (
        counted(len(settings.sources), "source"),
        counted(len(settings.rules), "rule"),
        counted(len(settings.channels), "channel"),
        counted(len(list(project.templates)), "template"),
    )
    typer.echo(f"{config} is good: {', '.join(parts)}.")


@app.command()
def migrate(config: Config = DEFAULT_CONFIG) -> None:
    """Create or update the tables, topics and queues. A new source starts from this moment."""
    from ..operations.migrate import migrate as migrate_servers

    for name in run(config, migrate_servers, needs_tables=False):
        typer.echo(f"Applied {name}")
    typer.echo("The tables, topics and queues are up to date.")


@app.command()
def send(
    file: Annotated[Path, typer.Argument(help="JSON Lines, a JSON list or one event. - is standard input.")],
    topic: Annotated[str | None, typer.Option(help="Write to this topic, not to Postbell's intake.")] = None,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Put the events of a file on Kafka."""
    from ..operations.intake import send_file

    sent = run(config, lambda runtime: send_file(runtime, file, topic), needs_tables=False)
    typer.echo(f"Kafka has {counted(sent, 'event')}.")


@recipients.command("import")
def import_(
    file: Annotated[Path, typer.Argument(help="CSV or JSON Lines. - is standard input.")],
    skip_bad_rows: SkipBadRows = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Create or update recipients. Columns that the file lacks keep their values."""
    from ..operations.imports import import_recipients

    report_import(
        run(config, lambda runtime: import_recipients(runtime, file, skip_bad=skip_bad_rows)), "recipient"
    )


@app.command()
def webhook_secret(provider: str, config: Config = DEFAULT_CONFIG) -> None:
    """Print the secret with which a webhook provider signs its calls."""
    from ..config.environment import read_environment
    from ..delivery.providers.webhook import WebhookSettings
    from ..schema.errors import PostbellError
    from ..store.keyring import Keyring

    project = load(config)
    settings = project.provider(provider) if provider in project.settings.providers else None
    if not isinstance(settings, WebhookSettings):
        raise PostbellError(f"{config} has no webhook provider {provider!r}")
    typer.echo(settings.signing_secret(provider, Keyring([read_environment().secret_key.get_secret_value()])))


def report_import(result: "Imported", noun: str) -> None:
    if result.skipped.count:
        typer.echo(f"{result.skipped}\nSkipped {counted(result.skipped.count, 'bad row')}.", err=True)
    typer.echo(f"Imported {counted(result.rows, noun)}.")
    if result.attributes:
        typer.echo(f"Kept as attributes: {', '.join(sorted(result.attributes)[:30])}")
