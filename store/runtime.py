"""What every role works with: the project, the four servers and the keys.

Each client is imported and connects on first use, since the imports are most of a short command's time.
"""

import asyncio
import time
from functools import cached_property
from typing import TYPE_CHECKING, Self

from ..config.environment import Environment
from ..config.project import Project
from ..config.units import DAY
from ..telemetry.health import Health
from .address_key import AddressKey, load_address_key
from .breakers import Breakers
from .database import Database
from .keyring import Keyring
from .ledger import Ledger
from .migrations import make_partitions
from .outage import Patience
from .redis import Redis
from .region import Region
from .trail import save_sinks, save_templates

if TYPE_CHECKING:
    from .broker import Broker
    from .kafka import Kafka


class Runtime:
    def __init__(self, project: Project, environment: Environment, patience: float | None = None) -> None:
        """`patience` is how long a server that is down is waited for. The default is without end."""
        self.project = project  # replaced whole when the files change
        self.environment = environment
        self.health = Health()
        self.patiently = Patience(self.health, patience)
        self.stopping = self.patiently.stopping
        self.keyring = Keyring(
            [
                environment.secret_key.get_secret_value(),
                *environment.old_secret_keys.get_secret_value().split(),
            ]
        )
        self.database = Database(environment.database_url.get_secret_value())
        self.redis = Redis(environment.redis_url.get_secret_value(), project.settings.namespace)
        self.ledger = Ledger(self.redis)
        self.breakers = Breakers(self.redis)
        regions = project.settings.regions
        self.region = Region(project.settings.namespace, regions, environment) if regions else None
        self._prepared: tuple[Project, float] | None = None
        self._address_key: AddressKey | None = None

    @cached_property
    def broker(self) -> "Broker":
        from .broker import Broker

        return Broker(self.environment.amqp_url.get_secret_value().split(), self.project)

    @cached_property
    def kafka(self) -> "Kafka":
        from .kafka import Kafka

        return Kafka(self.environment)

    async def address_key(self) -> AddressKey:
        self._address_key = self._address_key or await load_address_key(self.database, self.keyring)
        return self._address_key

    async def prepare(self, project: Project) -> None:
        """Store the partitions and templates that new rows will name. No role relies on another for this."""
        now = time.time()
        if self._prepared != (project, now // DAY):
            await make_partitions(self.database, now)
            await save_templates(self.database, project.templates)
            await save_sinks(self.database, project.settings.status)
            self._prepared = (project, now // DAY)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        used = map(vars(self).get, ("broker", "kafka"))
        clients = (self.database, self.redis, *used, self.region and self.region.witness)
        await asyncio.gather(*(client.close() for client in clients if client))
