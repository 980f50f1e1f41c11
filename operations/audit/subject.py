"""One person's messages, with the consent that stood at each, from the trail and the archive."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple, TypedDict

from ...schema.errors import InvalidField
from ...schema.preferences import About, Preference, choice_for
from ...schema.recipient import as_address
from ...store.archive import Archive, Row
from ...store.database import Sql, queries, uuids
from ...store.recipients import load_recipient, recipients_with
from ...store.runtime import Runtime
from .export import is_within
from .retention import SQL as RETENTION

SQL = queries("subjects")
_Rows = dict[str, list[Row]]


class Subject(NamedTuple):
    """Everything for this recipient, and everything that was addressed to this address."""

    recipient_id: str
    address: str | None  # in lower case

    def owns(self, stored: Row) -> bool:
        address = stored.get("address")
        return stored["recipient_id"] == self.recipient_id or bool(
            address and address.lower() == self.address
        )

    def keys(self) -> list[str]:
        return [key for key in self if key]


class Report(TypedDict):
    recipient_id: str
    messages: list[Row]  # each with its consent, suppressions, attempts, changes and receipts
    consent: list[Row]  # every change up to the period's end
    suppressions: list[Row]


async def find_subject(sql: Sql, wanted: str) -> Subject:
    """An address also stands for the one recipient who has it now."""
    address = as_address(wanted)
    if not address or await load_recipient(sql, wanted):
        return Subject(wanted, None)
    owners = await recipients_with(sql, address)
    if len(owners) > 1:
        raise InvalidField("address", f"several recipients have it, so ask by id: {', '.join(owners)}")
    return Subject(owners[0] if owners else wanted, address)


async def report_on(runtime: Runtime, wanted: str, since: datetime | None, until: datetime | None) -> Report:
    archive, key = await Archive.open(runtime), await runtime.address_key()
    async with runtime.database.snapshot() as sql:
        subject = await find_subject(sql, wanted)
        online = await sql.rows(SQL["notifications"], id=subject.recipient_id, address=subject.address)
        sources = [
            await sql.decode(
                tuple[_Rows, _Rows], RETENTION["notifications"], ids=uuids(row[0] for row in online)
            )
        ]
        messages: list[Row] = [one | {"archived": False} for one in _messages(subject, *sources[0])]
        for part_id in await archive.find(sql, "notifications", subject.keys(), since, until):
            part = await archive.read(runtime.database, part_id)
            messages += [one | {"archived": True} for one in _messages(subject, part.views, part.stored)]
        # One that was made before the period and sent within it belongs to it.
        messages = [
            one
            for one in messages
            if any(at and is_within(at, since, until) for at in (one["created_at"], one["sent_at"]))
        ]
        profile = await load_recipient(sql, subject.recipient_id) or {}
        addresses = {
            subject.address,
            profile.get("email"),
            profile.get("phone"),
            *(one["to"] for one in messages),
        }
        ids = {subject.recipient_id, *(one["recipient_id"] for one in messages)}
        consent = await sql.decode(list[Row], SQL["consent"], ids=list(ids))
        listed = await sql.decode(
            list[Row], SQL["suppressions"], hashes=[key.hash(one) for one in addresses if one]
        )
    for message in messages:
        moment, address = (
            datetime.fromisoformat(message["sent_at"] or message["updated_at"]),
            message.pop("to"),
        )
        message["consent"] = _consent_at(moment, message, consent)
        message["suppressed_as"] = _listed_at(moment, key.hash(address), listed) if address else None
    return Report(
        recipient_id=subject.recipient_id,
        messages=sorted(
            messages, key=lambda one: (datetime.fromisoformat(one["created_at"]), one["channel"])
        ),
        consent=[one for one in consent if is_within(one["changed_at"], None, until)],
        suppressions=[one for one in listed if is_within(one["changed_at"], None, until)],
    )


def _messages(subject: Subject, views: _Rows, stored: _Rows) -> Iterator[Row]:
    own = {row["id"]: row for row in stored["notifications"] if subject.owns(row)}
    steps: defaultdict[tuple[str, str], list[Row]] = defaultdict(list)
    for view in ("attempts", "changes", "receipts"):
        for row in views[view]:
            if row["notification_id"] in own:
                steps[view, row.pop("notification_id")].append(row)
    for row in views["notifications"]:
        if private := own.get(row["notification_id"]):
            is_mandatory = bool((private["terms"] or {}).get("mandatory"))
            related = {
                view: steps[view, row["notification_id"]] for view in ("attempts", "changes", "receipts")
            }
            yield row | related | {"mandatory": is_mandatory, "to": private["address"]}


def _consent_at(moment: datetime, message: Row, changes: list[Row]) -> Row | None:
    """The choice that counted for the message when it was sent or last decided on. None: the default did."""
    in_force = {
        (one["channel"] or "", one["category"] or "", one["event_type"] or ""): one
        for one in changes
        if one["recipient_id"] == message["recipient_id"]
        and one["setting"] == "enabled"
        and is_within(one["changed_at"], None, moment)
    }
    preferences = [
        Preference(
            "", "enabled", one["enabled"], *scope, datetime.fromisoformat(one["changed_at"]).timestamp()
        )
        for scope, one in in_force.items()
        if one["enabled"] is not None
    ]
    choice = choice_for(
        About(message["channel"], message["category"], message["event_type"]), "enabled", preferences
    )
    if not choice:
        return None
    row = in_force[choice.channel, choice.category, choice.type]
    return {"scope": choice.scope()} | {
        name: row[name] for name in ("enabled", "changed_at", "origin", "recorded_at")
    }


def _listed_at(moment: datetime, address_hash: str, changes: list[Row]) -> list[str]:
    active = {
        one["kind"]: one["active"]
        for one in changes
        if one["address_hash"] == address_hash and is_within(one["changed_at"], None, moment)
    }
    return sorted(kind for kind, is_active in active.items() if is_active)
