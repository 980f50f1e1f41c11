"""Times the Celery baseline under one tuning."""

import sys
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.harness import Shop, eventually

from ..flow import LATENCY, orders, sent

_TABLES = """
CREATE SCHEMA baseline;
CREATE TABLE baseline.notifications (
    id uuid PRIMARY KEY, event_id text UNIQUE, recipient_id text, data json, state text,
    created_at timestamptz, updated_at timestamptz);
CREATE INDEX ON baseline.notifications (recipient_id);
CREATE TABLE baseline.attempts (notification_id uuid PRIMARY KEY, at timestamptz, message_id text);
"""


class Tuning(NamedTuple):
    pool: str
    workers: int
    concurrency: int
    is_batched: bool = True

    def __str__(self) -> str:
        audit = "batched audit rows" if self.is_batched else "a transaction a task"
        return f"{self.workers} × {self.pool} of {self.concurrency}, {audit}"


TUNINGS = (
    Tuning("gevent", 2, 100),
    Tuning("gevent", 2, 100, is_batched=False),
    Tuning("gevent", 3, 50),
    Tuning("gevent", 2, 400),
    Tuning("threads", 2, 100),
    Tuning("prefork", 1, 64),
)


async def celery_rate(shop: Shop, tuning: Tuning, count: int) -> float:
    await shop.open()
    await shop.add_people(count)
    shop.sql(_TABLES + "ANALYZE postbell.recipients")
    await shop.emit(*orders(count))
    await shop.simulator.behave("sendgrid", latency=LATENCY)
    env = {
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "BASELINE_NAMESPACE": shop.namespace,
        "BATCHED": "1" * tuning.is_batched,
        "C_FORCE_ROOT": "1",
    }
    options = ("--pool", tuning.pool, "--concurrency", str(tuning.concurrency), "--loglevel", "warning")
    quiet = ("--without-gossip", "--without-mingle", "--without-heartbeat")
    celery = (sys.executable, "-m", "celery", "--app", "bench.baseline.tasks")
    workers = [shop.spawn("worker", *options, *quiet, program=celery, **env) for _ in range(tuning.workers)]
    try:
        async with await shop.runtime.broker.connect() as connection:
            queue = await (await connection.channel()).declare_queue(f"{shop.namespace}.celery", durable=True)

            async def are_consuming() -> bool:
                return (await queue.declare()).consumer_count == tuning.workers

            await eventually(are_consuming)
        shop.spawn(shop.topic, program=(sys.executable, "-m", "bench.baseline.consumer"), **env)
        await sent(shop, count)
        await eventually(lambda: shop.sql("SELECT count(*) FROM baseline.attempts")[0]["count"] == count)
    finally:
        for child in (child for worker in workers for child in psutil.Process(worker.pid).children()):
            child.kill()
    (span,) = shop.sql("SELECT max(updated_at) - min(created_at) AS span FROM baseline.notifications")
    return count / span["span"].total_seconds()
