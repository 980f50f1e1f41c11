"""API keys. Only a hash is stored; a key is random, so a fast hash is enough."""

import hashlib
import secrets
from collections.abc import Collection
from typing import Any, NamedTuple

from ..schema.errors import PostbellError
from ..store.database import Sql, queries

_SQL = queries("keys")
SCOPES = {
    "send": "send events",
    "read": "read the trail of an event or a notification",
    "explain": "dry runs, which show recipients' data in rendered messages",
    "recipients": "read and change recipients and their preferences",
    "deliver": "claim and report the notifications of external channels",
    "inbox": "make tokens for recipients' in-app inboxes",
    "campaigns": "start and control campaigns",
    "operate": "pause, resume, cancel and replay",
}


class Key(NamedTuple):
    name: str
    scopes: list[str]


def key_hash(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


async def create_key(sql: Sql, name: str, scopes: Collection[str]) -> str:
    if not scopes or not SCOPES.keys() >= set(scopes):
        known = "".join(f"\n  {scope:<12}{purpose}" for scope, purpose in SCOPES.items())
        raise PostbellError(f"Give --scope once or more, from these:{known}")
    token = f"pb_{secrets.token_urlsafe(32)}"
    if not await sql.rows(_SQL["create"], hash=key_hash(token), name=name, scopes=sorted(set(scopes))):
        raise PostbellError(f"There is already a key named {name!r}. Revoke it, or choose another name.")
    return token


async def revoke_key(sql: Sql, name: str) -> None:
    if not await sql.rows(_SQL["revoke"], name=name):
        raise PostbellError(f"There is no key named {name!r} in force.")


async def list_keys(sql: Sql) -> list[dict[str, Any]]:
    return await sql.dicts(_SQL["list"])


async def keys_in_force(sql: Sql) -> dict[str, Key]:
    """By hash."""
    return {digest: Key(*key) for digest, *key in await sql.rows(_SQL["in_force"])}
