"""PostgreSQL: a pool, and the named queries in sql/.

A batch travels as one JSON parameter, which is several times cheaper to build than arrays.
"""

import re
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from importlib.resources import files
from typing import Any, TypeVar

import msgspec
import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import AsyncRowFactory, dict_row, tuple_row
from psycopg.types.json import Json
from psycopg_pool import AsyncConnectionPool

from ..schema.errors import PostbellError
from ..schema.ids import FIRST_ID
from .outage import reaching

T = TypeVar("T")
_TRANSIENT = (
    psycopg.OperationalError,
    psycopg.InterfaceError,
    errors.ReadOnlySqlTransaction,
    errors.IdleInTransactionSessionTimeout,
)
# A peer that vanishes without a word is noticed in about 15 seconds. The URL can override these.
_DEFAULTS = {
    "application_name": "postbell",
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 3,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
}


def queries(name: str) -> dict[str, str]:
    """The statements of sql/NAME.sql, each under its `-- name:` line."""
    text = files(__package__).joinpath("sql", f"{name}.sql").read_text(encoding="utf-8")
    _, *pieces = re.split(r"^-- name: (\w+)\n", text, flags=re.MULTILINE)
    return {key: re.sub(r"(?m)^--.*\n", "", sql) for key, sql in zip(pieces[::2], pieces[1::2], strict=True)}


def uuids(ids: Iterable[str]) -> str:
    """An array constant, which lets the planner skip the day partitions that no id names.

    For an empty one it would skip none, so that holds an id that nothing has.
    """
    return "{" + (",".join(ids) or FIRST_ID) + "}"


class Sql:
    """Runs queries. Lists, dicts and structs among the parameters are sent as JSON."""

    async def rows(self, query: str, **parameters: object) -> list[tuple[Any, ...]]:
        return await self._fetch(query, parameters, tuple_row)

    async def dicts(self, query: str, **parameters: object) -> list[dict[str, Any]]:
        return await self._fetch(query, parameters, dict_row)

    async def value(self, query: str, **parameters: object) -> Any:
        rows = await self.rows(query, **parameters)
        return rows[0][0] if rows else None

    async def decode(self, shape: type[T], query: str, **parameters: object) -> T:
        """For a query that returns one JSON document as text."""
        return msgspec.json.decode(await self.value(query, **parameters), type=shape)

    async def _fetch(self, query: str, parameters: dict[str, object], factory: AsyncRowFactory[T]) -> list[T]:
        raise NotImplementedError


class Transaction(Sql):
    def __init__(self, connection: psycopg.AsyncConnection[Any]) -> None:
        self.connection = connection

    async def columns(self, relation: str) -> list[str]:
        cursor = await self.connection.execute(f"SELECT * FROM {relation} LIMIT 0".encode())
        return [column.name for column in cursor.description or ()]

    async def _fetch(self, query: str, parameters: dict[str, object], factory: AsyncRowFactory[T]) -> list[T]:
        adapted = {
            name: Json(value, msgspec.json.encode)
            if isinstance(value, list | dict | msgspec.Struct)
            else value
            for name, value in parameters.items()
        }
        cursor = await self.connection.cursor(row_factory=factory).execute(query.encode(), adapted or None)
        return await cursor.fetchall() if cursor.description else []


class Database(Sql):
    """Each query on it is a transaction of its own."""

    def __init__(self, url: str, title: str = "PostgreSQL") -> None:
        self._title = title
        self.fence: Callable[[], None] | None = None  # raises while the database must not be used
        try:
            self._options: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url)
        except psycopg.ProgrammingError:
            raise PostbellError(f"{title}'s URL is not valid") from None
        # Nothing is prepared: a plan made while the day's partition was empty would scan all of it.
        self._options |= {"autocommit": True, "prepare_threshold": None, "client_encoding": "UTF8"}
        self._pool: AsyncConnectionPool | None = None

    @asynccontextmanager
    async def transaction(self, *, roll_back: bool = False) -> AsyncIterator[Transaction]:
        async with self._connection() as connection, connection.transaction(force_rollback=roll_back):
            yield Transaction(connection)

    @asynccontextmanager
    async def snapshot(self) -> AsyncIterator[Transaction]:
        """Reads that all see one moment, however long their reader takes."""
        async with self.transaction() as transaction:
            await transaction.rows(
                "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY;"
                "SET LOCAL idle_in_transaction_session_timeout = 0"
            )
            yield transaction

    async def listen(self, channel: str) -> AsyncIterator[str | None]:
        """None once it is listening, then each signal's payload."""
        with reaching(self._title, *_TRANSIENT):
            async with await psycopg.AsyncConnection.connect(**self._options) as connection:
                await connection.execute(f"LISTEN {channel}".encode())
                yield None
                async for signal in connection.notifies():
                    yield signal.payload

    async def close(self) -> None:
        if self._pool:
            await self._pool.close(timeout=1)

    async def _fetch(self, query: str, parameters: dict[str, object], factory: AsyncRowFactory[T]) -> list[T]:
        async with self._connection() as connection:
            return await Transaction(connection)._fetch(query, parameters, factory)

    @asynccontextmanager
    async def _connection(self) -> AsyncIterator[psycopg.AsyncConnection[Any]]:
        if self.fence:
            self.fence()
        with reaching(self._title, *_TRANSIENT):
            pool = self._pool or await self._open()
            async with pool.connection() as connection:
                yield connection

    async def _open(self) -> AsyncConnectionPool:
        # A direct connection first, since the pool would hide the cause of a failure behind a timeout.
        await (await psycopg.AsyncConnection.connect(**self._options)).close()
        if not self._pool:
            self._pool = AsyncConnectionPool(
                kwargs=self._options,
                min_size=1,
                max_size=12,
                timeout=5,
                reconnect_timeout=4,  # past this its back-off grows, and would delay recovery
                configure=_configure,
                open=False,
            )
        await self._pool.open()
        return self._pool


async def _configure(connection: psycopg.AsyncConnection[Any]) -> None:
    # The timeout frees the locks of a process that froze or was cut off in mid-transaction.
    await connection.execute(
        "SET jit = off; SET max_parallel_workers_per_gather = 0;"
        "SET timezone = 'UTC'; SET idle_in_transaction_session_timeout = '60s';"
        "SELECT set_config(name, 'lz4', false) FROM pg_settings"
        " WHERE name = 'default_toast_compression' AND 'lz4' = ANY(enumvals)"
    )
