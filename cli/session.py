"""What the commands share: the --config option, and opening the project and its servers."""

import getpass
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

if TYPE_CHECKING:
    from pydantic import BaseModel

    from ..config.project import Project
    from ..store.runtime import Runtime

T = TypeVar("T")
M = TypeVar("M", bound="BaseModel")
DEFAULT_CONFIG = Path("postbell.yaml")
COMMAND_PATIENCE = 30.0

Config = Annotated[
    Path, typer.Option("--config", "-c", envvar="POSTBELL_CONFIG", help="The project's YAML file.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def load(config: Path) -> "Project":
    from ..config.load import load_project
    from ..delivery.providers import provider_kinds
    from ..schema.errors import PostbellError

    if not config.exists():
        raise PostbellError(
            f"There is no {config}. Pass --config, set POSTBELL_CONFIG, or run: postbell init"
        )
    return load_project(config, provider_kinds())


def run(
    config: Path,
    work: Callable[["Runtime"], Awaitable[T]],
    *,
    needs_tables: bool = True,
    patience: float | None = COMMAND_PATIENCE,
) -> T:
    import uvloop

    from ..config.environment import read_environment
    from ..store.migrations import require_migrated
    from ..store.runtime import Runtime
    from ..telemetry.logs import configure_logs

    project, environment = load(config), read_environment()
    configure_logs(environment.log_level, environment.log_format)

    async def connected() -> T:
        async with Runtime(project, environment, patience) as runtime:
            if needs_tables:
                await runtime.patiently(lambda: require_migrated(runtime.database))
            return await work(runtime)

    return uvloop.run(connected())


def print_json(value: object) -> None:
    import msgspec

    typer.echo(
        msgspec.json.format(msgspec.json.encode(value, enc_hook=lambda model: model.model_dump()), indent=2)
    )


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def parse_option(name: str, parse: Callable[[str], T], text: str) -> T:
    try:
        return parse(text)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=name) from None


def actor() -> str:
    try:
        return f"cli:{getpass.getuser()}"
    except (KeyError, OSError):  # a container's user may have no name
        return "cli"


def validated(shape: type[M], fields: Mapping[str, object]) -> M:
    from pydantic import ValidationError

    from ..schema.errors import PostbellError, summary

    try:
        return shape.model_validate(fields)
    except ValidationError as error:
        raise PostbellError(summary(error).replace("or all", "or --all")) from None
