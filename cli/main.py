"""The `postbell` command. Each command imports what it needs when it runs, so that help comes at once."""

import sys

import typer

from . import (
    addresses,
    audit,
    campaign,
    demo,
    keys,
    operate,
    project,
    providers,
    recipients,
    recovery,
    roles,
    sandbox,
    trail,
    users,
)
from .process import relax_garbage_collector

app = typer.Typer(
    help="Turns business events on Kafka into messages, and can say of each what happened and why.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in (
    project.app,
    roles.app,
    trail.app,
    operate.app,
    recovery.app,
    providers.app,
    recipients.app,
    addresses.app,
    demo.app,
):
    app.add_typer(commands)
app.add_typer(audit.app, name="audit")
app.add_typer(campaign.app, name="campaign")
app.add_typer(keys.app, name="keys")
app.add_typer(users.app, name="users")
app.add_typer(sandbox.app, name="sandbox")


def main() -> None:
    relax_garbage_collector()
    try:
        app()
    except Exception as error:
        from ..schema.errors import PostbellError
        from ..telemetry.logs import locate

        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        # Any other error's message could quote users' data.
        sys.exit(str(error) if isinstance(error, PostbellError) else f"Postbell failed: {locate(error)}")
