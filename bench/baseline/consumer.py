"""The Kafka side of the baseline. Dedup, preferences, limits and audit rows are all done in batches."""

import json
import os
import sys
import time
import uuid

import psycopg
import redis
from confluent_kafka import Consumer

from .tasks import NAMESPACE, app, send

_PEOPLE = """
SELECT id, name, email FROM postbell.recipients r WHERE id = ANY(%s) AND active AND NOT EXISTS (
    SELECT FROM postbell.preferences WHERE recipient_id = r.id AND channel = 'email' AND value = 'false')
"""
_ENTER = """
INSERT INTO baseline.notifications
SELECT gen_random_uuid(), id, user_id, data, 'queued', now(), now()
FROM json_to_recordset(%s) AS (id text, user_id text, data json)
ON CONFLICT DO NOTHING RETURNING event_id, id
"""
_LIMIT = """
local fits = {}
for index, key in ipairs(KEYS) do
    redis.call('ZREMRANGEBYSCORE', key, '-inf', ARGV[1] - 86400)
    fits[index] = redis.call('ZCARD', key) < 100 and redis.call('ZADD', key, ARGV[1], ARGV[2] .. index) or 0
    redis.call('EXPIRE', key, 86400)
end
return fits
"""


def consume(topic: str) -> None:
    options = {"group.id": NAMESPACE, "auto.offset.reset": "earliest", "enable.auto.commit": False}
    consumer = Consumer({"bootstrap.servers": os.environ["POSTBELL_KAFKA_URL"], **options})
    consumer.subscribe([topic])
    database = psycopg.connect(os.environ["POSTBELL_DATABASE_URL"], autocommit=True, prepare_threshold=None)
    limit = redis.Redis.from_url(os.environ["POSTBELL_REDIS_URL"]).register_script(_LIMIT)
    with app.producer_or_acquire() as producer:
        while True:
            if not (
                events := [
                    json.loads(record.value())
                    for record in consumer.consume(1000, 0.05)
                    if not record.error()
                ]
            ):
                continue
            new = dict(database.execute(_ENTER, [json.dumps(events)]).fetchall())
            people = {
                row[0]: row[1:] for row in database.execute(_PEOPLE, [[one["user_id"] for one in events]])
            }
            going = [one for one in events if one["id"] in new and one["user_id"] in people]
            fits = limit(
                [f"{NAMESPACE}:limit:{one['user_id']}" for one in going], [time.time(), uuid.uuid4().hex]
            )
            for event, is_within in zip(going, fits, strict=True):
                if is_within:
                    send.apply_async(
                        (str(new[event["id"]]), *people[event["user_id"]], event["data"]), producer=producer
                    )
            consumer.commit()


if __name__ == "__main__":
    consume(sys.argv[1])
