"""The Celery side of the baseline: one task claims, renders, sends and records one notification.

Where tuning and safety disagree it takes speed: its queue is a classic one, nothing is confirmed, and with
BATCHED it acknowledges a task before the audit row is written.
"""

import json
import os
import queue
import threading
import time
from functools import cache

import redis
import urllib3
from celery import Celery
from jinja2 import Template
from psycopg_pool import ConnectionPool

NAMESPACE = os.environ["BASELINE_NAMESPACE"]
app = Celery(broker=os.environ["POSTBELL_AMQP_URL"])
app.conf.update(
    task_default_queue=f"{NAMESPACE}.celery",
    task_acks_late=True,
    task_ignore_result=True,
    task_protocol=1,  # it has fewer headers to encode
    worker_enable_remote_control=False,
    worker_prefetch_multiplier=8,
)
_SUBJECT = Template("Order {{ data.order_id }} has shipped")
_TEXT = Template("Hello {{ name }}, order {{ data.order_id }} is on its way.")
_HTML = Template("<p>Hello {{ name }}, order <b>{{ data.order_id }}</b> is on its way.</p>", autoescape=True)
_HEADERS = {"Authorization": f"Bearer {os.environ['SENDGRID_API_KEY']}", "Content-Type": "application/json"}
_RECORD = """
WITH sent AS (SELECT * FROM json_to_recordset(%s) AS (id uuid, message_id text)),
     noted AS (INSERT INTO baseline.attempts SELECT id, now(), message_id FROM sent)
UPDATE baseline.notifications n SET state = 'sent', updated_at = now() FROM sent WHERE n.id = sent.id
"""


class _Clients:
    """One set for each process, made after any fork."""

    def __init__(self) -> None:
        self.redis = redis.Redis.from_url(os.environ["POSTBELL_REDIS_URL"], max_connections=2000)
        self.http = urllib3.connection_from_url(os.environ["SENDGRID_URL"], maxsize=1000)
        options = {"autocommit": True, "prepare_threshold": None}
        self.database = ConnectionPool(
            os.environ["POSTBELL_DATABASE_URL"], kwargs=options, min_size=1, max_size=10, open=True
        )
        self.unrecorded: queue.SimpleQueue[dict] = queue.SimpleQueue()
        threading.Thread(target=self._record_in_batches, daemon=True).start()

    def record(self, rows: list[dict]) -> None:
        with self.database.connection() as connection:
            connection.execute(_RECORD, [json.dumps(rows)])

    def _record_in_batches(self) -> None:
        while first := self.unrecorded.get():
            time.sleep(0.1)
            self.record([first, *(self.unrecorded.get() for _ in range(self.unrecorded.qsize()))])


_clients, _making = cache(_Clients), threading.Lock()


@app.task(name="send")
def send(notification_id: str, name: str, email: str, data: dict) -> None:
    with _making:
        clients = _clients()
    if not clients.redis.set(f"{NAMESPACE}:sent:{notification_id}", 1, nx=True, ex=86400):
        return
    body = {
        "personalizations": [{"to": [{"email": email, "name": name}]}],
        "from": {"email": "hello@example.com", "name": "Example Shop"},
        "subject": _SUBJECT.render(data=data),
        "content": [
            {"type": "text/plain", "value": _TEXT.render(name=name, data=data)},
            {"type": "text/html", "value": _HTML.render(name=name, data=data)},
        ],
    }
    reply = clients.http.urlopen("POST", "/v3/mail/send", json.dumps(body), _HEADERS, retries=False)
    row = {"id": notification_id, "message_id": reply.headers["X-Message-Id"]}
    if os.environ["BATCHED"]:
        clients.unrecorded.put(row)
    else:
        clients.record([row])
