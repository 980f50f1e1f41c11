"""Three failed logins in five minutes give one security alert. Run it with: python agent.py worker

The topic must be keyed by user, so that one worker sees all of a user's logins.
"""

import os
from collections.abc import Iterator
from typing import Any, TypedDict

from postbell.operations.streams import PostbellApp, Record
from postbell.schema.event import parse_event

TOPIC = os.environ.get("LOGINS_TOPIC", "auth.logins")
PARTITIONS = int(os.environ.get("LOGINS_PARTITIONS", "4"))  # Faust needs the table to match the topic
FAILURES = 3
WINDOW = 5 * 60
ALERTS_KEPT = 100


class Account(TypedDict):
    offset: int  # of the last failure that was counted
    failures: dict[str, float]  # the times of the latest ones, by event id
    in_burst: bool  # alerted, and not quiet for a whole window since
    alerts: list[int]  # the offsets of the failures that raised one


NEW = Account(offset=-1, failures={}, in_burst=False, alerts=[])

app = PostbellApp("failed-logins")
accounts = app.Table("accounts", partitions=PARTITIONS)


def alerts(value: Any, record: Record) -> Iterator[dict[str, Any]]:
    login = parse_event(value)
    if login.type != "auth.login_failed" or not login.user_id:
        return
    account = accounts.get(login.user_id, NEW)
    # After a crash the table may be ahead of the offsets. A record that is read again must not count twice,
    # and must yield its alert again: that may not have been routed, and Postbell drops it if it was.
    if record.offset > account["offset"]:
        account = accounts[login.user_id] = counted(account, login.id or f"@{record.offset}", record)
    if record.offset in account["alerts"]:
        yield {
            "id": login.id,
            "type": "security.failed_logins",
            "user_id": login.user_id,
            "correlation_id": login.correlation_id,
            "data": {"failures": FAILURES, "minutes": WINDOW // 60},
        }


def counted(account: Account, failure: str, record: Record) -> Account:
    earlier = account["failures"]
    in_burst = account["in_burst"] and record.timestamp - max(earlier.values()) <= WINDOW
    latest = dict(sorted(({failure: record.timestamp} | earlier).items(), key=lambda one: one[1])[-FAILURES:])
    alert = not in_burst and len(latest) == FAILURES and max(latest.values()) - min(latest.values()) <= WINDOW
    return Account(
        offset=record.offset,
        failures=latest,
        in_burst=in_burst or alert,
        alerts=[*account["alerts"], record.offset][-ALERTS_KEPT:] if alert else account["alerts"],
    )


app.forward(TOPIC, alerts)

if __name__ == "__main__":
    app.main()
