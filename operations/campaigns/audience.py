"""Streams a campaign's audience, a page at a time, from the replica if there is one."""

from collections.abc import AsyncIterator, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ...config.columns import ID_ALIASES
from ...config.expressions import Expression
from ...config.jinja import EvaluationError
from ...config.variables import recipient_variables
from ...schema.errors import InvalidField, PostbellError, summary
from ...store import topics
from ...store.database import Sql
from ..files import BadRows, read_rows
from ..imports import id_in, named_fields
from .model import SQL

_PAGE = 5000
_ANY_TIME = 2**40


@dataclass
class Audience:
    """Exactly one of the three."""

    ids: Iterable[str] | None = None
    topic: str | None = None
    filter: str | None = None
    unjudged: int = 0  # the recipients for whom the filter raised, such as those who lack an attribute

    async def pages(self, sql: Sql) -> AsyncIterator[dict[str, str | None]]:
        """Members with their time zones. A page may be empty."""
        if self.filter:
            async for zones in self._filtered(sql, self.filter):
                yield zones
            return
        ids, after = iter(self.ids or ()), ""
        while (
            page := (await topics.subscribers(sql, [(self.topic, after, _ANY_TIME)], _PAGE))[0]
            if self.topic
            else list(islice(ids, _PAGE))
        ):
            yield dict.fromkeys(page) | dict(await sql.rows(SQL["zones"], ids=page))
            after = page[-1]

    async def _filtered(self, sql: Sql, source: str) -> AsyncIterator[dict[str, str | None]]:
        try:
            condition = Expression("filter", source, ("recipient",))
        except ValueError as error:
            raise InvalidField("filter", str(error)) from None
        after = ""
        while profiles := await sql.decode(list[dict[str, Any]], SQL["profiles"], after=after, limit=_PAGE):
            yield {
                profile["id"]: profile["timezone"] for profile in profiles if self._holds(condition, profile)
            }
            after = profiles[-1]["id"]

    def _holds(self, condition: Expression, profile: dict[str, Any]) -> bool:
        try:
            return bool(condition(recipient_variables(profile)))
        except EvaluationError:
            self.unjudged += 1
            return False


def ids_in_file(path: Path) -> Iterator[str]:
    """Ends with an error if any row is bad."""
    bad = BadRows(path)
    for row in read_rows(path, ID_ALIASES, "id"):
        if row.fault or not isinstance(row.fields, dict):
            bad.add(row.place, row.fault or "should be a JSON object")
            continue
        try:
            yield id_in(named_fields(row, ID_ALIASES))
        except ValidationError as error:
            bad.add(row.place, summary(error))
    if bad.count:
        raise PostbellError(f"{bad}\nThe campaign was not stored.")
