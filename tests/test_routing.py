"""From Kafka to a decision: identity, sources, rules and bad input."""

import json
import time
from collections import defaultdict
from datetime import UTC, datetime, timedelta

from postbell.cli.serve import Roles
from postbell.router import batch
from postbell.router.consumer import group_of
from postbell.router.router import Router
from postbell.store.recipients import Choice, save_choices

from .harness import eventually, shipped

SENT = ("sent", None)


def events(shop):
    rows = shop.sql("SELECT * FROM audit.events ORDER BY kafka_partition, kafka_offset")
    return [(row["event_source_id"], row["outcome"], row["reason"]) for row in rows]


async def test_a_repeat_sends_nothing_even_when_redis_has_forgotten_it(shop):
    await shop.start()
    await shop.emit(shipped("7"))
    await shop.settled(1)
    await shop.emit(shipped("7", user=1001) | {"id": 7, "correlation_id": "a later try"}, shipped("after"))
    await shop.settled(2)
    await shop.empty_redis()
    await shop.emit(shipped("7"), shipped("last"))
    await shop.settled(3)
    assert shop.count(view="events") == 3
    assert await shop.simulator.count("sendgrid") == 3


async def test_identity_is_source_type_id_and_user(shop):
    await shop.start()
    await shop.emit(
        shipped("1"), shipped("1", user="1002"), shipped("1", source="other"), shipped("1", type="x")
    )
    await shop.settled(4)
    assert shop.count("outcome = 'rejected'", "events") == 0
    assert await shop.simulator.count("sendgrid") == 3


async def test_events_without_an_id_are_each_sent(shop):
    await shop.start()
    await shop.emit(*[shipped("1") | {"id": None}] * 2)
    assert await shop.settled(2) == [(None, "email", *SENT)] * 2


async def test_the_same_id_with_other_content_is_rejected_once(shop):
    await shop.start()
    changed = shipped("1", data={"order_id": "other"})
    await shop.emit(shipped("1"), changed)
    await shop.settled(2)
    await shop.emit(changed, shipped("2"))
    await shop.settled(3)
    assert events(shop) == [("1", "routed", None), ("1", "rejected", "id_conflict"), ("2", "routed", None)]
    assert await shop.simulator.count("sendgrid") == 2


async def test_a_repeat_is_still_a_repeat_after_the_key_is_rotated(shop):
    await shop.start(Roles(router=True))
    login = {"id": "1", "type": "auth.login_code", "user_id": "1001", "data": {"code": "271828"}}
    await shop.emit(login)
    await shop.routed(1)
    await shop.stop()
    await shop.start(POSTBELL_SECRET_KEY="n" * 32, POSTBELL_OLD_SECRET_KEYS=shop.env["POSTBELL_SECRET_KEY"])
    await shop.emit(login, shipped("2"))
    await shop.settled(2)
    assert events(shop) == [("1", "routed", None), ("2", "routed", None)]
    assert [call["text"] for call in await shop.simulator.calls("twilio")] == [
        "Your Example Shop code is 271828"
    ]


async def test_a_new_source_skips_its_history_but_not_what_follows_registration(shop):
    shop.runtime = shop.new_runtime()
    await shop.emit(shipped("history"))
    await shop.open()
    await shop.emit_at(time.time() - 60, shipped("slow clock"))
    await shop.emit(shipped("new"))
    await shop.start()
    assert await shop.settled(2) == [("new", "email", *SENT), ("slow clock", "email", *SENT)]


async def test_a_source_can_start_at_its_beginning_or_at_a_time(shop):
    other = f"{shop.topic}.other"
    an_hour_ago = (datetime.now(UTC) - timedelta(hours=1)).isoformat()
    shop.configure(
        sources=[{"topic": shop.topic, "start": an_hour_ago}, {"topic": other, "start": "earliest"}]
    )
    shop.runtime = shop.new_runtime()
    await shop.emit_at(time.time() - 7200, shipped("before"))
    await shop.emit_at(time.time() - 1800, shipped("after"))
    await shop.emit(shipped("earliest"), topic=other)
    await shop.open()
    await shop.start()
    assert await shop.settled(2) == [("after", "email", *SENT), ("earliest", "email", *SENT)]


async def test_expiry_counts_from_the_records_timestamp(shop):
    await shop.start()
    await shop.emit_at(time.time() - 25 * 3600, shipped("stale"))
    await shop.emit(shipped("own", expires_at="2020-01-01T00:00:00Z"))
    assert await shop.settled(2) == [
        ("own", "email", "expired", "expired"),
        ("stale", "email", "expired", "expired"),
    ]


async def test_a_source_maps_a_foreign_shape(shop):
    mapping = {"id": "value.change_id", "type": "'invoice.' ~ value.status", "data": "value.invoice"}
    shop.configure(sources=[{"topic": shop.topic, "user_id": "value.invoice.customer_id"} | mapping])
    await shop.start()
    invoice = {"customer_id": 1001, "number": "R-1", "total": 1000}
    await shop.emit(
        {"change_id": 1, "status": "overdue", "invoice": invoice, "source": {"db": "billing"}},
        {"change_id": 2, "status": "overdue", "invoice": invoice | {"total": 5}},
        {"change_id": 3, "status": None, "invoice": invoice},
    )
    assert await shop.settled(3) == [("1", "email", *SENT), ("1", "chat", *SENT), ("2", "email", *SENT)]
    assert [row["detail"] for row in shop.sql("SELECT detail FROM audit.events ORDER BY kafka_offset")] == [
        None,
        "the condition was false: tell-finance",
        "type: value.status is missing or null",
    ]


async def test_bad_records_are_rejected_with_position_and_cause_and_their_neighbours_go_on(shop):
    await shop.start()
    bad = [
        (b"not json", "invalid_json"),
        (b"", "invalid_json"),
        (b"[1]", "invalid_event"),
        (b'{"id": "untyped"}', "invalid_event"),
        (b'{"type": "a", "data": {"x": "\\u0000"}}', "invalid_text"),
        (b'{"type": "a", "data": {"x": "\\ud800"}}', "invalid_text"),
        (b'{"type": "a", "data": {"x": "\xff"}}', "invalid_text"),
        (b'{"type": "a", "data": {"x": "%s"}}' % (b"x" * 1024 * 1024), "too_large"),
        (b'{"type": "a", "data": {"x": %s}}' % (b"[" * 40 + b"]" * 40), "too_deep"),
        (b"[" * 200_000, "too_deep"),
    ]
    await shop.emit(
        json.dumps(shipped("a")).encode(), *(body for body, _ in bad), json.dumps(shipped("z")).encode()
    )
    assert await shop.settled(len(bad) + 2) == [("a", "email", *SENT), ("z", "email", *SENT)]
    rows = shop.sql("SELECT * FROM audit.events WHERE outcome = 'rejected' ORDER BY kafka_offset")
    assert [(row["kafka_offset"], row["reason"]) for row in rows] == [
        (offset, reason) for offset, (_, reason) in enumerate(bad, start=1)
    ]
    assert (rows[3]["event_source_id"], rows[3]["detail"]) == ("untyped", "type: is required")


async def test_a_record_that_trips_a_fault_of_ours_holds_up_no_other(shop, monkeypatch):
    match = batch.match
    monkeypatch.setattr(batch, "match", lambda rule, it: 1 / 0 if it.event.id == "2" else match(rule, it))
    await shop.open()
    await shop.emit(shipped("1"), shipped("2"), shipped("3"))
    await shop.start()
    assert await shop.settled(3) == [("1", "email", *SENT), ("3", "email", *SENT)]
    assert shop.count("reason = 'internal_error'", "events") == 1


async def test_a_rule_that_raises_is_recorded_and_the_others_go_on(shop):
    await shop.start()
    data = {"number": "R-1", "total": "lots", "customer_id": 1}
    await shop.emit({"id": "1", "type": "invoice.overdue", "user_id": "1001", "data": data})
    assert await shop.settled(1) == [("1", "chat", "dead", "rule_error"), ("1", "email", *SENT)]
    assert shop.notifications()[0]["detail"].startswith("when: TypeError: '>=' not supported")


async def test_every_decision_to_send_nothing_has_its_reason(shop):
    await shop.start()
    await save_choices(shop.runtime.database, [Choice("1002", "enabled", False, "email", origin="test")])
    shop.write("more.csv", "id,email,phone,active\ngone,g@example.com,,no\nfr,,+33612345678,yes\n")
    await shop.cli("recipients", "import", "more.csv")
    await shop.emit(
        shipped("a", user=None),
        shipped("b", user="1002"),
        shipped("c", user="gone"),
        shipped("d", user="fr"),
        shipped("e", user="fr", channels=["sms"]),
    )
    assert [reason for *_, reason in await shop.settled(5)] == [
        "no_recipient",
        "opted_out",
        "inactive_recipient",
        "no_address",
        "country_not_allowed",
    ]
    assert shop.count("reason = 'channel_not_requested'") == 5
    assert await shop.simulator.calls() == []


async def test_an_event_sets_its_priority_and_template_only_where_the_rule_allows(shop):
    shop.add_rule(
        "open", "open", priority="marketing", event_priorities="critical", event_templates="order_shipped"
    )
    await shop.start()
    wishes = {
        "priority": "critical",
        "templateId": "order_shipped",
        "data": {"title": "Sale", "order_id": "1"},
    }
    await shop.emit(shipped("a", type="open", **wishes), shipped("b", user="1003", type="promo.x", **wishes))
    await shop.settled(2)
    assert [row["priority"] for row in shop.notifications()] == ["critical", "marketing"]
    subjects = {call["to"]: call["subject"] for call in await shop.simulator.calls()}
    assert subjects == {"ada@example.com": "Order 1 has shipped", "priya@example.com": "Sale"}


async def test_marketing_over_its_limit_is_suppressed_and_leaves_other_tiers_alone(shop):
    await shop.start()
    await shop.emit(
        *(shipped(f"p{n:02}", type="promo.x", data={"title": "Sale"}) for n in range(12)), shipped("z")
    )
    fates = [fate[2:] for fate in await shop.settled(13)]
    assert fates == [SENT] * 10 + [("suppressed", "rate_limited")] * 2 + [SENT]


async def test_other_tiers_over_their_limit_wait_until_they_fit_or_expire(shop):
    shop.configure(channels={"email": {"limits": {"transactional": "2/1s"}}})
    await shop.start()
    soon = (datetime.now(UTC) + timedelta(seconds=0.9)).isoformat()
    await shop.emit(*(shipped(str(n)) for n in range(5)), shipped("9", expires_at=soon))
    assert [fate[2] for fate in await shop.settled(6)] == ["sent"] * 5 + ["expired"]
    holds = shop.sql("SELECT due_at FROM audit.changes WHERE reason = 'rate_limited'")
    assert len(holds) >= 3
    first = min(row["created_at"] for row in shop.notifications())
    assert max(row["sent_at"] or first for row in shop.notifications()) - first >= timedelta(seconds=2)


async def test_secrets_are_encrypted_in_the_queue_and_the_database_and_purged_when_done(shop):
    await shop.start(Roles(router=True))
    await shop.emit(
        {"id": "1", "type": "auth.login_code", "user_id": "1001", "data": {"code": "top-secret"}},
        {"id": "2", "type": "no.rule", "data": {"password": "top-secret"}},
        b'{"password": "top-secret"',
    )
    await shop.routed(3)
    async with await shop.runtime.broker.connect() as connection:
        queue = await (await connection.channel()).get_queue(f"{shop.namespace}.sms.priority")
        message = await eventually(lambda: queue.get(fail=False))
        assert (message.routing_key, message.priority) == ("sms.critical", 9)
        assert b"top-secret" not in message.body
    for table in ("events", "sealed", "notifications", "history"):
        assert "top-secret" not in str(shop.sql(f"SELECT * FROM postbell.{table}"))

    await shop.start(Roles(worker=True))
    assert await shop.settled(3) == [("1", "sms", *SENT)]
    await shop.start(Roles(scheduler=True))
    await eventually(lambda: len(shop.sql("SELECT FROM postbell.sealed")) == 2)
    assert shop.sql("SELECT FROM postbell.sealed WHERE keep_until IS NULL") == []


async def test_of_repeats_in_one_batch_the_first_is_the_one_in_the_trail(shop):
    await shop.open()
    await shop.emit(shipped("e1"), shipped("e1"))
    await shop.start()
    await shop.settled(1)
    assert shop.sql("SELECT kafka_offset FROM audit.events") == [{"kafka_offset": 0}]


async def test_partitions_are_routed_at_once_and_each_in_its_own_order(shop, monkeypatch):
    shop.configure(router={"batch": 7})
    await shop.open(partitions=4)
    await shop.emit(*(shipped(f"e{n}", f"u{n}") for n in range(400)))
    route, in_hand, overlaps, offsets = Router.route, set(), [], defaultdict(list)

    async def watched(router, records, source):
        partitions = {record.partition for record in records}
        overlaps.append("same" if partitions & in_hand else "other" if in_hand else "none")
        in_hand.update(partitions)
        await route(router, records, source)
        in_hand.difference_update(partitions)
        for record in records:
            offsets[record.partition].append(record.offset)

    monkeypatch.setattr(Router, "route", watched)
    await shop.start(Roles(router=True))
    await shop.routed(400)
    await shop.stop()
    assert set(overlaps) == {"none", "other"}
    ends = await shop.runtime.kafka.end_offsets(shop.topic)
    assert offsets == {partition: list(range(end)) for partition, end in ends.items()}
    assert await shop.runtime.kafka.lag(shop.topic, group_of(shop.runtime, shop.topic), lambda _: 0) == 0
