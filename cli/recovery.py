"""Commands for when something is lost: RabbitMQ's data, or a whole region."""

from typing import TYPE_CHECKING, Annotated

import typer

from .session import DEFAULT_CONFIG, Config, actor, counted, run

if TYPE_CHECKING:
    from ..store.runtime import Runtime

app = typer.Typer()
region = typer.Typer(help="Which region sends.", no_args_is_help=True)
app.add_typer(region, name="region")


async def _recover(runtime: "Runtime", cause: str) -> None:
    from ..operations.recover import recover as republish
    from . import display

    counts = await republish(runtime, cause)
    rows = [{"priority": tier, "channel": channel, "count": n} for (tier, channel), n in counts.items()]
    display.table(f"Queued {counted(counts.total(), 'notification')} again", rows)


@app.command()
def recover(config: Config = DEFAULT_CONFIG) -> None:
    """Rebuild the queues from the trail, critical first. What was sent is skipped."""
    run(config, lambda runtime: _recover(runtime, f"by {actor()}"))


@region.command()
def status(config: Config = DEFAULT_CONFIG) -> None:
    """Show which region holds the lease."""
    from ..operations.regions import region_of

    async def work(runtime: "Runtime") -> None:
        own = region_of(runtime)
        holder = await runtime.patiently(own.holder)
        if holder.epoch != holder.active_epoch:
            state = "is being promoted, and no region sends"
        elif holder.lease_left > 0:
            state = "is active"
        else:
            state = f"is the active one, but its lease lapsed {-holder.lease_left:.0f} s ago"
        typer.echo(f"This is {own.name}. In epoch {holder.epoch}, {holder.region} {state}.")

    run(config, work, needs_tables=False)


@region.command()
def promote(
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Stop the active region, promote this one's database, and send what was unsent from here."""
    from ..operations import regions

    async def work(runtime: "Runtime") -> None:
        name = regions.region_of(runtime).name
        if not yes:
            typer.confirm(f"Stop the active region for good, and make {name} the active one?", abort=True)
        await regions.promote(runtime, actor(), typer.echo)
        await _recover(runtime, f"{name} took over, and the lost region may have sent it")

    run(config, work)
