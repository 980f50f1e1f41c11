"""Metrics, health and tracing, from real processes."""

import json
import time
import urllib.error
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from postbell.telemetry import health

from .harness import eventually, free_port, shipped

TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


def get(port, path):
    try:
        with urllib.request.urlopen(f"http://127.0.0.1:{port}{path}", timeout=5) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except urllib.error.URLError:
        return None, ""


def metric(port, name, **labels):
    families = text_string_to_metric_families(get(port, "/metrics")[1])
    samples = [
        sample for family in families for sample in family.samples if sample.name == f"postbell_{name}"
    ]
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


async def test_every_role_reports_its_part_of_the_funnel(shop):
    await shop.open()
    ports = {role: free_port() for role in ("router", "scheduler", "worker")}

    def spawn(role):
        return shop.spawn(role, POSTBELL_METRICS_PORT=str(ports[role]))

    router, _ = spawn("router"), spawn("scheduler")
    await shop.emit_at(time.time() - 100, shipped("slow"))
    await shop.emit(shipped("1"), b"junk", headers=(("traceparent", TRACE.encode()),))
    await shop.routed(3)
    await shop.emit(shipped("1"))
    await eventually(lambda: metric(ports["router"], "dedup_hits_total") == 1)
    assert metric(ports["router"], "events_total", outcome="rejected") == 1
    assert (
        metric(ports["router"], "notifications_total", tier="transactional", channel="email", state="queued")
        == 2
    )
    await eventually(
        lambda: metric(ports["scheduler"], "lane_oldest_seconds", channel="email", lane="priority") > 0
    )

    worker = spawn("worker")
    await shop.settled(3)
    await eventually(
        lambda: metric(ports["worker"], "provider_calls_total", provider="sendgrid", outcome="accepted") == 2
    )
    assert (
        metric(ports["worker"], "delivery_seconds_bucket", le="60.0") == 1
    )  # timed from the event's creation
    await eventually(lambda: metric(ports["scheduler"], "lane_oldest_seconds") == 0)
    for port in ports.values():
        await eventually(
            lambda port=port: get(port, "/health/ready") == get(port, "/health/live") == (200, "ok")
        )
    for process in (router, worker):
        assert await shop.terminate(process) == 0
        lines = map(json.loads, process.log.read_text().splitlines())
        assert {line["traceparent"] for line in lines if line.get("correlation_id") == "1"} == {TRACE}
    assert shop.notifications()[0]["traceparent"] == TRACE


async def test_a_router_without_redis_is_live_but_not_ready_and_its_lag_grows(shop):
    await shop.open()
    port = free_port()
    shop.spawn(
        "router", POSTBELL_METRICS_PORT=str(port), POSTBELL_REDIS_URL=f"redis://127.0.0.1:{free_port()}"
    )
    await shop.emit(*(shipped(str(n)) for n in range(30)))
    await eventually(lambda: get(port, "/health/ready") == (503, "waiting for Redis"))
    await eventually(lambda: metric(port, "kafka_lag", topic=shop.topic) == 30)
    assert get(port, "/health/live") == (200, "ok")


async def test_liveness_notices_a_blocked_event_loop_and_a_stuck_step(shop, monkeypatch):
    port = free_port()
    runtime = await shop.start(POSTBELL_METRICS_PORT=str(port))
    await eventually(lambda: get(port, "/health/ready")[0] == 200)

    monkeypatch.setattr(health, "LOOP_STUCK_AFTER", 1.5)
    deadline = time.monotonic() + 20
    while (answer := get(port, "/health/live"))[0] == 200 and time.monotonic() < deadline:
        pass  # this blocks the loop that the roles run on
    assert answer == (503, "the event loop is stuck")
    await eventually(lambda: get(port, "/health/live")[0] == 200)

    monkeypatch.setattr(health, "WORK_STUCK_AFTER", 1)
    shop.sql("BEGIN; LOCK postbell.timers")
    await eventually(lambda: get(port, "/health/live") == (503, "a step of a role's loop is stuck"))
    shop.sql("ROLLBACK")
    await eventually(lambda: not runtime.health.not_live())
