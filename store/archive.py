"""The archive: parts of gzipped JSON, in the database or in files. docs/retention.md gives the format."""

import asyncio
import gzip
import hashlib
import os
from collections.abc import Iterable
from datetime import date, datetime
from pathlib import Path
from typing import Any, Literal

import msgspec

from ..schema.errors import PostbellError
from .address_key import AddressKey
from .database import Sql, queries
from .runtime import Runtime

_SQL = queries("archive")
FORMAT = 1
Kind = Literal["notifications", "events"]
Row = dict[str, Any]


class Part(msgspec.Struct):
    """Rows of the audit views by the view's name, and under `stored` what the views leave out."""

    format: int
    kind: Kind
    day: date
    first_id: str
    views: dict[str, list[Row]]
    stored: dict[str, list[Row]]

    def subjects(self) -> set[str]:
        rows = self.stored[self.kind]
        return {
            one
            for row in rows
            for one in (row["recipient_id"], row.get("address"), *(row.get("named") or ()))
            if one
        }


class Archive:
    def __init__(self, directory: Path | None, key: AddressKey) -> None:
        self._directory = directory
        self._key = key

    @classmethod
    async def open(cls, runtime: Runtime) -> "Archive":
        directory = runtime.project.settings.retention.archive
        return cls(
            runtime.project.path.parent / directory if directory else None, await runtime.address_key()
        )

    async def add(self, sql: Sql, part: Part, earliest: datetime, latest: datetime) -> None:
        """Return once it has been read back and found equal."""
        about = {
            "kind": part.kind,
            "day": part.day,
            "first_id": part.first_id,
            "rows": len(part.views[part.kind]),
        }
        part_id = await sql.value(
            _SQL["add_part"], **about, earliest=earliest, latest=latest, **await self._put(part)
        )
        await self._verify(sql, part_id, part)

    async def replace(self, sql: Sql, part_id: int, part: Part) -> None:
        """Its old file stays until `drop_old_files`, which belongs after the commit."""
        await sql.rows(_SQL["replace_part"], id=part_id, **await self._put(part))
        await self._verify(sql, part_id, part)

    async def drop_old_files(self, sql: Sql, part_id: int) -> None:
        await sql.rows(_SQL["lock_part"], id=part_id)
        ((kind, day, first_id, _, file, _),) = await sql.rows(_SQL["read_part"], id=part_id)
        for other in self._root().glob(f"{day}/{kind}-{first_id}-*") if file else ():
            if other != self._root() / file:
                other.unlink()

    async def find(
        self,
        sql: Sql,
        kind: Kind | None = None,
        subjects: Iterable[str] | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> list[int]:
        """The parts that may hold such rows, the oldest first."""
        wanted = subjects and "{" + ",".join(map(str, self._hashes(subjects))) + "}"
        return [
            row[0]
            for row in await sql.rows(
                _SQL["find_parts"], kind=kind, subjects=wanted, since=since, until=until
            )
        ]

    async def read(self, sql: Sql, part_id: int, *, lock: bool = False) -> Part:
        if lock:
            await sql.rows(_SQL["lock_part"], id=part_id)
        ((_, day, _, sha256, file, content),) = await sql.rows(_SQL["read_part"], id=part_id)
        if file:
            try:
                content = await asyncio.to_thread((self._root() / file).read_bytes)
            except OSError as error:
                raise PostbellError(f"The archive file {file} cannot be read: {error.strerror}") from None
        if hashlib.sha256(content).hexdigest() != sha256:
            raise PostbellError(
                f"Part {file or part_id} of the archive, for {day}, does not match its checksum."
            )
        return msgspec.json.decode(await asyncio.to_thread(gzip.decompress, content), type=Part)

    async def _verify(self, sql: Sql, part_id: int, part: Part) -> None:
        if await self.read(sql, part_id) != part:
            raise PostbellError(f"A part of the archive for {part.day} did not read back as it was written.")

    async def _put(self, part: Part) -> dict[str, object]:
        content = await asyncio.to_thread(gzip.compress, msgspec.json.encode(part), 4, mtime=0)
        sha256 = hashlib.sha256(content).hexdigest()
        columns: dict[str, object] = {
            "sha256": sha256,
            "subjects": self._hashes(part.subjects()),
            "file": None,
            "content": content,
        }
        if not self._directory:
            return columns
        file = f"{part.day}/{part.kind}-{part.first_id}-{sha256[:16]}.json.gz"
        try:
            await asyncio.to_thread(_write_durably, self._directory / file, content)
        except OSError as error:
            raise PostbellError(
                f"The archive in {self._directory} cannot be written: {error.strerror}"
            ) from None
        return columns | {"file": file, "content": None}

    def _hashes(self, subjects: Iterable[str]) -> list[int]:
        return sorted({int(self._key.hash(subject)[:8], 16) - 2**31 for subject in subjects})

    def _root(self) -> Path:
        if not self._directory:
            raise PostbellError(
                "Parts of the archive are in files, so set retention.archive to their directory."
            )
        return self._directory


def _write_durably(path: Path, content: bytes) -> None:
    path.parent.mkdir(mode=0o750, exist_ok=True)  # but not the archive itself, which may be a missing mount
    draft = path.with_suffix(".draft")
    draft.write_bytes(content)
    draft.chmod(0o640)
    _sync(draft)
    draft.replace(path)
    _sync(path.parent)
    _sync(path.parent.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
