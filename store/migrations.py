"""Applies the numbered SQL files in schema/migrations, and makes day partitions ahead."""

from importlib.resources import files

from .. import schema
from ..schema.errors import PostbellError
from .database import Database, Sql, queries

_SQL = queries("migrations")
_FOLDER = files(schema) / "migrations"
DAYS_AHEAD = 7


async def pending_migrations(sql: Sql) -> list[str]:
    applied = await sql.rows(_SQL["applied"]) if await sql.value(_SQL["is_prepared"]) else []
    return sorted({file.name for file in _FOLDER.iterdir()} - {name for (name,) in applied})


async def apply_migrations(database: Database) -> list[str]:
    """Apply all that are pending or none, and name them."""
    async with database.transaction() as transaction:
        await transaction.rows(_SQL["prepare"])
        pending = await pending_migrations(transaction)
        for name in pending:
            await transaction.rows((_FOLDER / name).read_text(encoding="utf-8"))
            await transaction.rows(_SQL["mark_applied"], name=name)
    return pending


async def require_migrated(sql: Sql) -> None:
    if pending := await pending_migrations(sql):
        raise PostbellError(f"The database lacks migration {pending[0]}. Run: postbell migrate")


async def make_partitions(sql: Sql, now: float) -> None:
    await sql.rows(_SQL["make_partitions"], now=now, days_ahead=DAYS_AHEAD)
