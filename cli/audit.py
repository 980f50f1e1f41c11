"""`postbell audit`: one person's messages, exports, legal holds, the archive and the auditors' role."""

import sys
from datetime import datetime
from enum import StrEnum, auto
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .session import DEFAULT_CONFIG, AsJson, Config, actor, counted, parse_option, print_json, run

if TYPE_CHECKING:
    from ..store.runtime import Runtime

app = typer.Typer(help="Answers for auditors and regulators.", no_args_is_help=True)

From = Annotated[str | None, typer.Option("--from", help="A date, a time, or an age such as 30d.")]
To = Annotated[str | None, typer.Option("--to", help="Likewise. A date counts whole, in UTC.")]


class Format(StrEnum):
    CSV = auto()
    JSONL = auto()


def _period(since: str | None, until: str | None) -> tuple[datetime | None, datetime | None]:
    from ..config.times import parse_end_or_age, parse_time_or_age

    start = parse_option("--from", parse_time_or_age, since) if since else None
    end = parse_option("--to", parse_end_or_age, until) if until else None
    if start and end and start >= end:
        raise typer.BadParameter("should be before --to", param_hint="--from")
    return start, end


@app.command()
def subject(
    wanted: Annotated[str, typer.Argument(metavar="ID|ADDRESS")],
    since: From = None,
    until: To = None,
    as_json: AsJson = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Show one person's messages and their consent at each moment, archives included."""
    from ..operations.audit.subject import report_on
    from . import display

    period = _period(since, until)
    report = run(config, lambda runtime: report_on(runtime, wanted, *period))
    if as_json:
        print_json(report)
        return
    display.table(
        f"Messages ({len(report['messages']):,})", [_message_row(one) for one in report["messages"]]
    )
    for title, rows, columns in (
        ("Changes of consent", report["consent"], ("setting", "channel", "category", "event_type", "value")),
        ("Suppression list", report["suppressions"], ("kind", "active")),
    ):
        display.table(
            title,
            [
                {"at": datetime.fromisoformat(row["changed_at"])}
                | {key: row[key] for key in (*columns, "origin")}
                for row in rows
            ],
        )


def _message_row(message: dict[str, Any]) -> dict[str, object]:
    stood = "the default"
    if consent := message["consent"]:
        stood = f"{'yes' if consent['enabled'] else 'no'} to {consent['scope']}, {consent['changed_at'][:10]}"
    return {
        "at": datetime.fromisoformat(message["sent_at"] or message["created_at"]),
        "event": message["event_type"],
        **{name: message[name] for name in ("channel", "address", "delivery_state", "reason")},
        "consent then": "; ".join(
            [stood, *(message["suppressed_as"] or ()), *["mandatory"] * message["mandatory"]]
        ),
    }


@app.command()
def export(
    view: Annotated[str, typer.Argument(help="A view of the schema audit.")] = "notifications",
    since: From = None,
    until: To = None,
    form: Annotated[Format, typer.Option("--format", case_sensitive=False)] = Format.CSV,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Write a view to standard output, archives included."""
    from ..operations.audit.export import export as stream

    period = _period(since, until)

    async def work(runtime: "Runtime") -> None:
        async for chunk in stream(runtime, view.removeprefix("audit."), *period, form.value):  # type: ignore[arg-type]
            sys.stdout.buffer.write(chunk)

    run(config, work)


@app.command()
def hold(
    note: Annotated[str, typer.Option(help="The matter that it is for.")],
    recipient: Annotated[str | None, typer.Option(help="A recipient's id. The default is everyone.")] = None,
    since: From = None,
    until: To = None,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Place a legal hold: what it covers is neither archived nor erased."""
    from ..operations.audit.holds import place_hold

    period = _period(since, until)
    hold_id = run(config, lambda runtime: place_hold(runtime.database, recipient, *period, note, actor()))
    typer.echo(f"Hold {hold_id} is in force.")


@app.command()
def holds(config: Config = DEFAULT_CONFIG) -> None:
    """Show the legal holds in force."""
    from ..operations.audit.holds import holds_in_force
    from . import display

    display.table("Legal holds", run(config, lambda runtime: holds_in_force(runtime.database)))


@app.command()
def release(
    hold_id: Annotated[int, typer.Argument(min=1, max=2**62)], config: Config = DEFAULT_CONFIG
) -> None:
    """End a legal hold."""
    from ..operations.audit.holds import release_hold

    run(config, lambda runtime: release_hold(runtime.database, hold_id, actor()))
    typer.echo(f"Hold {hold_id} is released.")


@app.command()
def verify(config: Config = DEFAULT_CONFIG) -> None:
    """Read every part of the archive against its checksum. Exits with 1 if one is missing or changed."""
    from ..schema.errors import PostbellError
    from ..store.archive import Archive

    async def work(runtime: "Runtime") -> int:
        archive, bad = await Archive.open(runtime), 0
        for part_id in (parts := await archive.find(runtime.database)):
            try:
                await archive.read(runtime.database, part_id)
            except PostbellError as error:
                bad += 1
                typer.echo(str(error), err=True)
        typer.echo(f"{len(parts) - bad:,} of {counted(len(parts), 'part')} are whole.")
        return bad

    if run(config, work):
        raise typer.Exit(1)


@app.command()
def role(name: str, config: Config = DEFAULT_CONFIG) -> None:
    """Let a database role read the audit views and nothing else. If it is new, print its password."""
    from ..operations.audit.role import grant_auditor

    password = run(config, lambda runtime: grant_auditor(runtime.database, name))
    typer.echo(f"{name} can read the schema audit." + " Its password is:" * bool(password), err=True)
    if password:
        typer.echo(password)
