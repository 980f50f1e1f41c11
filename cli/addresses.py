"""Commands for push tokens and the suppression list."""

import time
from typing import Annotated, Literal

import typer

from .recipients import File, SkipBadRows, Timezone, report_import, zone_of
from .session import DEFAULT_CONFIG, Config, actor, counted, parse_option, run, validated

app = typer.Typer()
devices = typer.Typer(help="Push tokens.", no_args_is_help=True)
suppressions = typer.Typer(help="Addresses that are not written to.", no_args_is_help=True)
app.add_typer(devices, name="devices")
app.add_typer(suppressions, name="suppressions")

Kind = Literal["dead", "spam", "stop", "unsubscribe"]


@devices.command("import")
def import_tokens(
    file: File, timezone: Timezone = None, skip_bad_rows: SkipBadRows = False, config: Config = DEFAULT_CONFIG
) -> None:
    """Import tokens: id, token, provider, and optionally app_version and registered_at."""
    from ..operations.devices import import_devices

    zone = zone_of(timezone)
    report_import(
        run(config, lambda runtime: import_devices(runtime, file, zone=zone, skip_bad=skip_bad_rows)),
        "device",
    )


@devices.command()
def status(
    last: Annotated[str, typer.Option(help="How far back to count those that ended.")] = "7d",
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Count live, disabled and retired tokens by app version."""
    from ..config.units import parse_duration
    from ..store.devices import counts
    from . import display

    since = time.time() - parse_option("--last", parse_duration, last)
    display.table(
        f"Live, or ended in the last {last}", run(config, lambda runtime: counts(runtime.database, since))
    )


@devices.command()
def enable(provider: str, config: Config = DEFAULT_CONFIG) -> None:
    """Bring back a provider's disabled tokens, once its settings are mended."""
    from ..store.devices import enable as enable_tokens

    typer.echo(
        f"Enabled {counted(run(config, lambda runtime: enable_tokens(runtime.database, provider)), 'token')}."
    )


def _change(config: Config, address: str, **change: list[Kind]) -> None:
    from ..operations.suppress import AddressChange, change_suppressions
    from . import display

    wanted = validated(AddressChange, {"address": address, **change})
    display.table("In force", run(config, lambda runtime: change_suppressions(runtime, wanted, actor())))


@suppressions.command()
def show(address: str, config: Config = DEFAULT_CONFIG) -> None:
    """Show what is in force for an email address or a phone number."""
    _change(config, address)


@suppressions.command()
def add(kind: Kind, address: str, config: Config = DEFAULT_CONFIG) -> None:
    """Suppress an address."""
    _change(config, address, add=[kind])


@suppressions.command()
def remove(kind: Kind, address: str, config: Config = DEFAULT_CONFIG) -> None:
    """Lift a suppression."""
    _change(config, address, remove=[kind])


@suppressions.command("import")
def import_list(
    kind: Kind,
    file: File,
    timezone: Timezone = None,
    skip_bad_rows: SkipBadRows = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Suppress each address in a file's column address, email or phone."""
    from ..operations.suppress import import_suppressions

    zone = zone_of(timezone)
    report_import(
        run(
            config,
            lambda runtime: import_suppressions(runtime, file, kind, zone=zone, skip_bad=skip_bad_rows),
        ),
        "suppression",
    )
