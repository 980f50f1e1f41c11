"""This region's lease on the current epoch, kept in a witness database outside every region."""

import math
import time
from typing import Any, NamedTuple

from psycopg.errors import UndefinedTable

from ..config.environment import Environment
from ..config.settings import Regions
from ..schema.errors import PostbellError
from .database import Database, queries
from .outage import Unreachable

_SQL = queries("witness")
LEASE = "The region's lease"
_NOT_ENROLLED = "The witness knows no region yet. In the first region, run: postbell migrate"


class Holder(NamedTuple):
    region: str
    epoch: int
    active_epoch: int  # behind `epoch` while a promotion is under way
    leased_until: float
    lease_left: float


class Region:
    def __init__(self, namespace: str, settings: Regions, environment: Environment) -> None:
        if not (environment.region and environment.witness_url):
            raise PostbellError(
                "The configuration has regions, so set POSTBELL_REGION and POSTBELL_WITNESS_URL."
            )
        self.name = environment.region
        self.seconds = settings.lease
        self.witness = Database(environment.witness_url.get_secret_value(), "The witness database")
        self.epoch = 0  # as last heard
        self._namespace = namespace
        self._held_until = -math.inf

    @property
    def is_held(self) -> bool:
        return time.monotonic() < self._held_until

    def require(self) -> None:
        if not self.is_held:
            raise Unreachable(LEASE, f"{self.name} is standing by, or cannot reach the witness")

    async def renew(self) -> None:
        asked_at = time.monotonic()  # so it ends here before it ends at the witness
        if renewed := await self._ask("renew", seconds=self.seconds):
            self.epoch, self._held_until = renewed[0][0], asked_at + self.seconds
        else:
            self._held_until = -math.inf

    async def enrol(self, epoch: int) -> None:
        """The first region to do so is the active one."""
        async with self.witness.transaction() as transaction:
            await transaction.rows(_SQL["prepare"])
        await self._ask("enrol", epoch=epoch)

    async def holder(self) -> Holder:
        if not (rows := await self._ask("read")):
            raise PostbellError(_NOT_ENROLLED)
        holder = Holder(*rows[0])
        self.epoch = holder.epoch
        return holder

    async def raise_epoch(self, current: int) -> bool:
        """From now on no lease is renewed. False if another promotion came first."""
        return bool(await self._ask("raise_epoch", epoch=current))

    async def activate(self, epoch: int) -> bool:
        return bool(await self._ask("activate", epoch=epoch))

    async def leave_receipts(self, provider: str, sealed: str) -> None:
        await self._ask("leave_receipts", provider=provider, sealed=sealed)

    async def left_receipts(self, limit: int) -> list[tuple[Any, ...]]:
        """The oldest, as (id, provider, sealed)."""
        return await self._ask("left_receipts", limit=limit)

    async def drop_receipts(self, ids: list[int]) -> None:
        await self._ask("drop_receipts", ids=ids)

    async def _ask(self, query: str, **parameters: object) -> list[tuple[Any, ...]]:
        try:
            return await self.witness.rows(
                _SQL[query], namespace=self._namespace, region=self.name, **parameters
            )
        except UndefinedTable:
            raise PostbellError(_NOT_ENROLLED) from None
