"""The console's users and their sessions. Only hashes of passwords and tokens are stored."""

import asyncio
import hashlib
import hmac
import secrets
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, NamedTuple

from ..config.units import HOUR, MINUTE
from ..schema.errors import PostbellError
from ..store import actions
from ..store.database import Sql, queries
from .keys import key_hash

_SQL = queries("users")
Role = Literal["viewer", "operator", "auditor"]
SESSION_LIFE = 12 * HOUR
LINK_LIFE = 15 * MINUTE
SHORTEST_PASSWORD = 12
_TRIES, _TRIES_SPAN = 10, 15 * MINUTE
_COSTS = "32768 8 3"  # scrypt's N, r and p
_HASHING = ThreadPoolExecutor(2)  # each hash takes 32 MB


class User(NamedTuple):
    name: str
    role: Role

    @property
    def actor(self) -> str:
        return f"console:{self.name}"


async def _hashed(password: str, recipe: str) -> str:
    """A recipe is the costs and a salt."""
    *costs, salt = recipe.split()
    n, r, p = map(int, costs)
    digest = await asyncio.get_running_loop().run_in_executor(
        _HASHING,
        lambda: hashlib.scrypt(
            password.encode(errors="replace"), salt=salt.encode(), n=n, r=r, p=p, maxmem=2**27
        ),
    )
    return f"{recipe} {digest.hex()}"


async def save_user(sql: Sql, name: str, role: Role, password: str, actor: str) -> None:
    if len(password) < SHORTEST_PASSWORD:
        raise PostbellError(f"A password has at least {SHORTEST_PASSWORD} characters.")
    hashed = await _hashed(password, f"{_COSTS} {secrets.token_hex(16)}")
    await actions.record(sql, actor, "set user", name=name.lower(), role=role)
    await sql.rows(_SQL["save"], name=name.lower(), role=role, password=hashed)


async def remove_user(sql: Sql, name: str, actor: str) -> None:
    if not await sql.rows(_SQL["remove"], name=name.lower()):
        raise PostbellError(f"There is no user {name!r}.")
    await actions.record(sql, actor, "remove user", name=name.lower())


async def list_users(sql: Sql) -> list[dict[str, Any]]:
    return await sql.dicts(_SQL["list"])


async def sign_in(sql: Sql, name: str, password: str) -> str | None:
    """A session's token. An unknown name, a wrong password and too many tries all look and take the same."""
    found = await sql.rows(_SQL["count_try"], name=name.lower(), span=_TRIES_SPAN)
    stored, tries = found[0] if found else (f"{_COSTS} nobody -", 0)
    is_right = hmac.compare_digest(await _hashed(password, stored.rpartition(" ")[0]), stored)
    return await _start_session(sql, name.lower(), "password") if is_right and tries <= _TRIES else None


async def make_link(sql: Sql, name: str, life: float = LINK_LIFE, uses: int = 1) -> str:
    """A token that starts a session without the password."""
    if not (token := await _issue(sql, name.lower(), life, uses)):
        raise PostbellError(f"There is no user {name!r}.")
    return token


async def follow_link(sql: Sql, token: str) -> str | None:
    name = await sql.value(_SQL["use_link"], hash=key_hash(token))
    return await _start_session(sql, name, "link") if name else None


async def user_of(sql: Sql, token: str) -> User | None:
    return next((User(*row) for row in await sql.rows(_SQL["session"], hash=key_hash(token))), None)


async def sign_out(sql: Sql, token: str) -> None:
    await sql.rows(_SQL["end_session"], hash=key_hash(token))


async def _start_session(sql: Sql, name: str, by: str) -> str | None:
    await actions.record(sql, f"console:{name}", "sign in", by=by)
    return await _issue(sql, name, SESSION_LIFE, None)


async def _issue(sql: Sql, name: str, life: float, uses: int | None) -> str | None:
    token = secrets.token_urlsafe(32)
    issued = await sql.rows(_SQL["add_session"], hash=key_hash(token), name=name, life=life, uses=uses)
    return token if issued else None
