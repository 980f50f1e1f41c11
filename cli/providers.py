"""Commands about providers: forcing a breaker, and what text messages cost."""

from typing import Annotated, Literal

import typer

from .session import DEFAULT_CONFIG, AsJson, Config, actor, parse_option, print_json, run

app = typer.Typer()


@app.command()
def breaker(
    state: Annotated[Literal["open", "closed", "auto"], typer.Argument(help="auto ends the forcing.")],
    provider: str,
    country: Annotated[str | None, typer.Option(help="Only its route to this country.")] = None,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Force a provider's breaker open or closed, for every worker."""
    from ..operations.providers import force_breaker
    from . import display

    display.table(
        "Providers", run(config, lambda runtime: force_breaker(runtime, provider, state, country, actor()))
    )


@app.command()
def sms_usage(
    last: Annotated[str, typer.Option(help="The period.")] = "24h",
    digits: Annotated[int, typer.Option(min=0, max=8, help="The length of the prefixes to group by.")] = 4,
    as_json: AsJson = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Show texts, cost and the share of codes that were used, by country and prefix."""
    from ..config.units import parse_duration
    from ..operations.providers import sms_usage as read_usage
    from . import display

    period = parse_option("--last", parse_duration, last)
    rows = run(config, lambda runtime: read_usage(runtime, period, digits))
    if as_json:
        print_json(rows)
    else:
        display.table(f"Text messages, last {last}", rows)
