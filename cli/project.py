"""Commands that set a project up and feed it: init, check, migrate, send."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

import typer

from .session import DEFAULT_CONFIG, Config, counted, load, parse_option, print_json, run

app = typer.Typer()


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
        "  postbell devices import devices.csv\n"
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
def preview(
    template: str,
    channel: Annotated[str | None, typer.Option(help="Only this channel.")] = None,
    locale: Annotated[str | None, typer.Option(help="The recipient's.")] = None,
    timezone: Annotated[str | None, typer.Option(help="The recipient's.")] = None,
    data: Annotated[
        str, typer.Option(help="The event's data as JSON, or a list of them for a digest.")
    ] = "{}",
    recipient: Annotated[str, typer.Option(help="More of the recipient's profile, as JSON.")] = "{}",
    html: Annotated[Path | None, typer.Option(help="Also write the HTML part to this file.")] = None,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Render a template with sample data. It contacts no server."""
    from ..operations.preview import preview as render
    from ..operations.preview import read_data, read_profile
    from ..schema.errors import PostbellError
    from . import display

    profile = parse_option("the recipient", lambda text: read_profile(text, locale, timezone), recipient)
    messages = render(load(config), template, channel, profile, parse_option("--data", read_data, data))
    for name, parts in messages.items():
        display.line(0, name)
        display.message(parts, indent=1)
    if html:
        if not (page := next((parts["html"] for parts in messages.values() if "html" in parts), None)):
            raise PostbellError(f"The template {template} has no html part.")
        html.write_text(page, encoding="utf-8")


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


@app.command()
def inbox_component() -> None:
    """Print the JavaScript of <postbell-inbox>, to serve with your own pages."""
    from importlib.resources import files

    from .. import api

    typer.echo(files(api).joinpath("postbell-inbox.js").read_text(encoding="utf-8"), nl=False)


@app.command()
def schema(name: Annotated[Literal["event", "envelope", "config", "openapi"], typer.Argument()]) -> None:
    """Print the JSON Schema of the event, the envelope or the configuration, or the OpenAPI document."""
    from ..api.app import document
    from ..operations.schemas import config_schema, envelope_schema, event_schema

    makers: dict[str, Callable[[], object]] = {
        "event": event_schema,
        "envelope": envelope_schema,
        "config": config_schema,
        "openapi": document,
    }
    print_json(makers[name]())
