"""Our own references as they come back in receipts. Others who use the account can put anything there."""

import re


def read_id(value: object) -> str | None:
    text = str(value).lower()
    return text if re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", text) else None


def read_attempt(value: object) -> int | None:
    return int(str(value)) if re.fullmatch(r"[0-9]{1,4}", str(value)) else None
