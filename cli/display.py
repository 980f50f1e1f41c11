"""Prints timelines and tables. What came from users is printed as text, never as markup or escapes."""

import os
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    from ..operations.explain import Explanation

console = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)

_COLOURS = {
    word: colour
    for colour, words in {
        "green": "routed sent delivered accepted closed",
        "yellow": "no_rule scheduled retrying suppressed expired cancelled digested",
        "red": "rejected dead failed bounced unknown open",
    }.items()
    for word in words.split()
}


def plain(value: object) -> str:
    if isinstance(value, datetime):
        return value.strftime("%Y-%m-%d %H:%M:%S.%f")[:-3] + "Z"
    text = "" if value is None else f"{value:,}" if type(value) is int else str(value)
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def coloured(word: object) -> Text:
    return Text(plain(word), _COLOURS.get(str(word), ""))


def outcome(state: object, reason: object, detail: object = None) -> Text:
    return Text.assemble(
        coloured(state), f" ({plain(reason)})" if reason else "", f": {plain(detail)}" if detail else ""
    )


def line(indent: int, *pieces: Text | str) -> None:
    console.print(
        Text.assemble("  " * indent, *(plain(one) if isinstance(one, str) else one for one in pieces))
    )


def table(title: str, rows: Sequence[Mapping[str, Any]]) -> None:
    console.print(Text(f"\n{title}", "bold"))
    if not rows:
        console.print("  none")
        return
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for column, sample in rows[0].items():
        grid.add_column(column, justify="right" if type(sample) is int else "left", overflow="fold")
    for row in rows:
        grid.add_row(*map(coloured, row.values()))
    # A file or a pipe has no edge, and a value that is folded there cannot be searched for.
    has_edge = console.is_terminal or "COLUMNS" in os.environ
    (console if has_edge else Console(width=10_000)).print(grid, soft_wrap=False)


def timeline(event: Mapping[str, Any]) -> None:
    name = " ".join(plain(event[key]) for key in ("event_source_id", "event_type") if event[key])
    line(
        0,
        Text(f"Event {name or event['event_id']}", "bold"),
        f" for {event['recipient_id']}" if event["recipient_id"] else "",
    )
    line(1, Text(plain(f"id {event['event_id']}, correlation {event['correlation_id']}"), "dim"))
    position = f"{event['topic']}, partition {event['kafka_partition']}, offset {event['kafka_offset']}"
    line(1, f"{plain(event['occurred_at'])}  written to {position}")
    line(1, f"{plain(event['received_at'])}  ", outcome(event["outcome"], event["reason"], event["detail"]))
    for notification in event["notifications"]:
        address = f" at {notification['address']}" if notification["address"] else ""
        line(
            1,
            Text(
                plain(f"{notification['channel']} to {notification['recipient_id'] or 'nobody'}{address}: "),
                "bold",
            ),
            outcome(notification["delivery_state"], notification["reason"]),
        )
        facts = (
            f"id {notification['notification_id']}, rule {notification['rule']}, {notification['priority']}"
        )
        line(2, Text(plain(facts), "dim"))
        history = notification["history"]
        if not history or history[0]["at"] != notification["created_at"]:
            line(2, f"{plain(notification['created_at'])}  queued")
        for step in history:
            _step(step)
        message(notification.get("message", {}), indent=2)
    console.print()


def _step(step: Mapping[str, Any]) -> None:
    pieces: list[Text | str] = [f"{plain(step['at'])}  "]
    if step["device"]:
        pieces.append(f"device {step['device']}, ")
    if step["receipt"]:
        pieces += [f"{step['provider']} reports: ", outcome(step["receipt"], step["detail"])]
    elif step["outcome"]:
        said = step["detail"] or step["message_id"]
        pieces += [
            f"attempt {step['attempt']}, {step['provider'] or 'a provider'}: ",
            outcome(step["outcome"], said),
        ]
        if step["state"]:
            pieces += [" → ", coloured(step["state"])]
    else:
        pieces.append(outcome(step["state"], step["reason"], step["detail"]))
    if step["due_at"]:
        pieces.append(f" until {plain(step['due_at'])}")
    line(2, *pieces)


def explanation(event: "Explanation") -> None:
    name = " ".join(plain(part) for part in (event.id, event.type) if part)
    line(0, Text(f"Event {name}".strip() + ": ", "bold"), outcome(event.outcome, event.reason, event.detail))
    for rule in event.rules:
        line(1, f"rule {rule.rule}: {'matches' if rule.matched else 'its condition is false'}")
        for one in event.notifications:
            if one.rule != rule.rule:
                continue
            fate = (
                outcome(one.state, one.reason, one.detail) if one.reason else Text("would be sent", "green")
            )
            until = f" until {plain(one.due_at)}" if one.due_at else ""
            line(
                2,
                Text(plain(f"{one.channel} to {one.recipient_id or 'nobody'}, {one.priority}: "), "bold"),
                fate,
                until,
            )
            marks = [
                Text(f"{'✓' if check.passed else '✗'} {check.check}", "dim" if check.passed else "red")
                for check in one.checks
            ]
            line(3, Text("  ").join(marks))
            message(one.message or {}, indent=3)
    console.print()


def message(parts: Mapping[str, str], indent: int) -> None:
    for part, text in parts.items():
        for number, row in enumerate(text.splitlines() or [""]):
            line(indent, Text(plain(f"{'' if number else part + ':':<9}"), "cyan"), row)
