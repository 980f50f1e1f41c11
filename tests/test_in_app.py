"""The in-app inbox: numbered without a gap, live, and private."""

import asyncio
import json
import socket

import aiohttp
import pytest

from postbell.cli.serve import Roles
from postbell.store import feeds
from postbell.store.feeds import NewItem
from postbell.telemetry import metrics

from .harness import eventually, note


@pytest.fixture
async def shop(shop):
    shop.template("note", in_app={"title": "{{ data.title }}"}, sms={"text": "{{ data.title }}"})
    shop.add_rule("note", "note", channels=["in_app"], template="note")
    return shop


async def inbox_of(shop, api, user="1001"):
    token = (await api(f"POST /api/recipients/{user}/inbox-token", expect=201))["token"]
    return shop.client(token)


async def messages(connection, count):
    found = []
    while len(found) < count:
        frame = await connection.receive_json(timeout=30)
        found += [frame["message"]] if frame["type"] == "message" else []
    return found


async def test_messages_from_three_workers_arrive_live_in_sequence_on_every_gateway_and_mark_all_reads_them(
    shop,
):
    shop.configure(router={"batch": 3})
    gateways = [await inbox_of(shop, await shop.serve_api()) for _ in range(2)]
    for roles in (Roles(router=True), *[Roles(worker=True, channels=["in_app"])] * 3):
        await shop.start(roles)
    sockets = [await gateway.session.ws_connect("/inbox/socket?after=0") for gateway in gateways]
    await shop.emit(*(note(str(n)) for n in range(150)), note("private", "1002"))
    for connection in sockets:
        received = await messages(connection, 150)
        assert [one["seq"] for one in received] == list(range(1, 151))
        assert sorted(int(one["content"]["title"]) for one in received) == list(range(150))

    assert (await gateways[0]("POST /inbox/marks", {"mark": "read", "up_to": 150}))["unread"] == 0
    assert await sockets[1].receive_json(timeout=30) == {"type": "counts", "unread": 0, "last_seq": 150}
    assert shop.count("delivery_state = 'delivered' AND read_at IS NOT NULL") == 150


async def test_the_sequence_has_no_gap_and_no_repeat_when_workers_race_with_the_same_items(shop):
    await shop.open()
    items = [NewItem(f"u{n % 3}", f"00000000-0000-7000-8000-{n:012}", {}) for n in range(60)]
    databases = [shop.new_runtime().database for _ in range(3)]
    await asyncio.gather(
        *(
            shop.runtime.patiently(
                lambda database=database, start=start: feeds.append(database, items[start : start + 10])
            )
            for start in range(0, 60, 5)
            for database in databases
        )
    )
    rows = shop.sql(
        "SELECT array_agg(seq ORDER BY seq) AS numbers FROM postbell.feed_items GROUP BY recipient_id"
    )
    assert [row["numbers"] for row in rows] == [list(range(1, 21))] * 3


async def test_an_ack_makes_it_delivered_and_a_client_that_reconnects_misses_and_repeats_nothing(shop):
    inbox = await inbox_of(shop, await shop.serve_api())
    await shop.start()
    async with inbox.session.ws_connect("/inbox/socket") as connection:
        assert await connection.receive_json() == {"type": "counts", "unread": 0, "last_seq": 0}
        await shop.emit(note("a"))
        await messages(connection, 1)
        await connection.send_str("nonsense")
        await connection.send_json({"ack": 999})  # more than it was sent
        await eventually(lambda: shop.count("delivery_state = 'delivered'"))
    await shop.emit(*map(note, "bcd"))
    assert [fate[2] for fate in await shop.settled(4)] == ["delivered", "sent", "sent", "sent"]
    async with inbox.session.ws_connect("/inbox/socket?after=1") as connection:
        assert [one["seq"] for one in await messages(connection, 3)] == [2, 3, 4]

    async with inbox.session.get("/inbox/events?after=0", headers={"Last-Event-ID": "3"}) as stream:
        await shop.emit(note("e"))
        lines = []
        while len(lines) < 4:
            line = (await stream.content.readline()).decode()
            lines += [line.strip()] if line.startswith(("id:", "data:")) else []
    assert lines[::2] == ["id: 4", "id: 5"]
    assert json.loads(lines[3].removeprefix("data:"))["message"]["content"] == {"title": "e", "type": "note"}


async def test_a_client_catches_up_on_what_came_while_its_gateway_was_cut_off_from_the_database(shop):
    inbox = await inbox_of(shop, await shop.serve_api())
    async with inbox.session.ws_connect("/inbox/socket?after=0") as connection:
        await connection.receive_json()
        listening = (
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
            " WHERE query LIKE 'LISTEN%' AND datname = current_database()"
        )
        await eventually(lambda: shop.sql(listening))
        await feeds.append(
            shop.runtime.database, [NewItem("1001", "00000000-0000-7000-8000-000000000001", {})]
        )
        assert [one["seq"] for one in await messages(connection, 1)] == [1]


async def test_paging_seen_read_and_archive(shop):
    inbox = await inbox_of(shop, await shop.serve_api())
    await shop.start()
    await shop.emit(*map(note, "abcde"))
    await shop.settled(5)

    async def listed(query=""):
        page = await inbox(f"GET /inbox/messages?{query}")
        return page["unread"], [(one["seq"], one["seen"], one["read"]) for one in page["messages"]]

    for mark, items in (
        ("seen", {"up_to": 2}),
        ("read", {"seqs": [3, 4]}),
        ("unread", {"seqs": [4]}),
        ("archive", {"seqs": [5]}),
    ):
        await inbox("POST /inbox/marks", {"mark": mark} | items)
    assert await listed("limit=2") == (3, [(4, True, False), (3, True, True)])
    assert await listed("before=3") == (3, [(2, True, False), (1, True, False)])
    assert await listed("archived=true") == (3, [(5, False, False)])


async def test_a_token_opens_one_inbox_for_a_short_while_and_nothing_else(shop):
    shop.configure(gateway={"token_life": "3s"})
    shop.change_rule("note", secret="title")
    api = await shop.serve_api()
    await shop.start()
    await shop.emit(note("top-secret"))
    await shop.settled(1)
    own, other = await inbox_of(shop, api), await inbox_of(shop, api, "1002")
    assert (await own("GET /inbox/messages"))["messages"][0]["content"]["title"] == "[secret]"
    assert (await other("POST /inbox/marks", {"mark": "read", "up_to": 9}))["last_seq"] == 0
    assert (await own("GET /inbox/messages"))["unread"] == 1
    await own("GET /api/recipients/1001", expect=401)
    await api("GET /inbox/messages", expect=401)
    async with own.session.ws_connect("/inbox/socket") as connection:
        async for _ in connection:
            pass
    assert connection.close_code == 4401
    assert "expired" in (await own("GET /inbox/messages", expect=401))["detail"]


async def test_only_reading_calls_off_a_fallback_that_asks_for_it(shop):
    shop.change_rule("note", fallback={"channel": "sms", "after": "3s", "unless": "read"})
    api = await shop.serve_api()
    await shop.start()
    await shop.emit(note("read"), note("only delivered", "1002"))
    await eventually(lambda: shop.count("delivery_state = 'sent'") == 2)
    await (await inbox_of(shop, api))("POST /inbox/marks", {"mark": "read", "up_to": 1})
    await (await inbox_of(shop, api, "1002"))("POST /inbox/marks", {"mark": "ack", "up_to": 1})
    assert [fate[2] for fate in await shop.settled(2)] == ["delivered", "sent", "delivered", "cancelled"]


@pytest.mark.parametrize("limit", [{"connections": 5}, {"accept_rate": 5}])
async def test_a_storm_of_connections_is_let_in_only_as_far_as_the_limits_allow(shop, limit):
    shop.configure(gateway=limit)
    inbox = await inbox_of(shop, await shop.serve_api())
    answers = await asyncio.gather(
        *(inbox.session.ws_connect("/inbox/socket") for _ in range(40)), return_exceptions=True
    )
    refused = [one for one in answers if isinstance(one, aiohttp.WSServerHandshakeError)]
    assert 20 <= len(refused) <= 35
    assert {(one.status, one.headers["Retry-After"].isdecimal()) for one in refused} == {(503, True)}


async def test_a_client_that_reads_nothing_is_cut_off(shop):
    shop.configure(gateway={"send_timeout": "500ms"})
    api = await shop.serve_api()
    token = (await api("POST /api/recipients/1001/inbox-token", expect=201))["token"]
    items = [NewItem("1001", f"00000000-0000-7000-8000-{n:012}", {"body": "x" * 15_000}) for n in range(1500)]
    await feeds.append(shop.runtime.database, items)
    with socket.create_connection(("127.0.0.1", int(shop.api_url.rpartition(":")[2]))) as slow:
        before = metrics.LIVE_CLIENTS._value.get()
        slow.sendall(f"GET /inbox/events?after=0&token={token} HTTP/1.1\r\nHost: x\r\n\r\n".encode())
        await eventually(lambda: metrics.LIVE_CLIENTS._value.get() == before + 1)
        await eventually(lambda: metrics.LIVE_CLIENTS._value.get() == before)
    await api("GET /health/live")
