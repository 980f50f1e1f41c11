"""Reads users' files row by row: CSV as spreadsheets save it, JSON Lines, or one JSON document."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, islice, repeat, starmap
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import msgspec

from ..config.columns import column_name
from ..schema.errors import PostbellError
from ..schema.event import MAX_EVENT_BYTES, Rejected, parse_json

MAX_AT_ONCE = 50_000_000  # characters of one line, or of a JSON list, which is read whole
MAX_ROW = MAX_EVENT_BYTES  # characters
_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 30  # lines: a title and notes may stand above it
_FAULTS_SHOWN = 20
_FENCES = ("", "csv", "tsv", "json", "jsonl", "text")
_TOO_MUCH = f"longer than {MAX_AT_ONCE:,} characters; write one row or one JSON object on each line"


class Row(NamedTuple):
    place: str  # "line 7" or "item 7"
    fields: Any
    fault: str | None = None
    from_table: bool = False  # every field is text
    size: int = 0  # in the file


class BadRows(PostbellError):
    """Collects the faults of one file, and keeps only the first few."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.count = 0
        self.shown: list[str] = []

    def add(self, place: str, cause: str) -> None:
        self.count += 1
        if self.count <= _FAULTS_SHOWN:
            self.shown.append(f"{self.path}, {place}: {cause}")

    def __str__(self) -> str:
        more = [f"... and {self.count - _FAULTS_SHOWN:,} more"] if self.count > _FAULTS_SHOWN else []
        return "\n".join(self.shown + more)


@contextmanager
def opened(path: Path) -> Iterator[Iterator[str]]:
    """Its lines. `-` is standard input."""
    try:
        with Path("/dev/stdin" if str(path) == "-" else path).open(encoding="utf-8-sig", newline="") as file:
            yield _lines(path, file)
    except UnicodeDecodeError:
        raise PostbellError(f'{path}: not UTF-8 text. Save it as UTF-8 (in Excel, "CSV UTF-8").') from None
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise PostbellError(f"{path}: {error.strerror}") from None


def _lines(path: Path, file: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_AT_ONCE + 1), ""), start=1):
        if len(line) > MAX_AT_ONCE:
            raise PostbellError(f"{path}, line {number}: {_TOO_MUCH}")
        # A Markdown fence, pasted with the text. In a list of ids it would pass for one.
        yield "\n" if line.startswith("```") and line[3:].strip().lower() in _FENCES else line


def read_bodies(path: Path) -> Iterator[tuple[str, bytes]]:
    """The place and the unparsed text of each JSON value."""
    with opened(path) as file:
        yield from _json_bodies(path, file)


def read_rows(path: Path, aliases: Mapping[str, str], key: str) -> Iterator[Row]:
    """CSV or JSON, by how the file starts. `aliases` rename columns; `key` is one that must be there."""
    with opened(path) as file:
        head = []
        for line in islice(file, _HEADER_WITHIN):
            head.append(line)
            if len(line) > MAX_ROW:
                break
        if re.match(r"\s*(\{|\[\s*[{\]])", "".join(head)):
            yield from starmap(_parsed, _json_bodies(path, chain(head, file)))
        else:
            yield from _table_rows(path, head, file, aliases, key)


def _json_bodies(path: Path, lines: Iterator[str]) -> Iterator[tuple[str, bytes]]:
    filled = ((number, line) for number, line in enumerate(lines, start=1) if line.strip())
    head = list(islice(filled, 2))
    # In JSON Lines each line is a whole object, so one of the first two is, even beside a bad one.
    if not any(line.startswith("{") and line.rstrip().endswith("}") for _, line in head) or (
        head[0][1].lstrip().startswith("[")
    ):
        yield from _document_bodies(path, _whole(path, (line for _, line in chain(head, filled))))
        return
    for number, line in chain(head, filled):
        yield f"line {number}", line.strip().encode()


def _whole(path: Path, lines: Iterable[str]) -> str:
    text = io.StringIO()
    for line in lines:
        if text.tell() + len(line) > MAX_AT_ONCE:
            raise PostbellError(f"{path}: a JSON document {_TOO_MUCH}")
        text.write(line)
    return text.getvalue()


def _document_bodies(path: Path, text: str) -> Iterator[tuple[str, bytes]]:
    if not text:
        raise PostbellError(f"{path}: the file is empty")
    try:
        items = msgspec.json.decode(text, type=list[msgspec.Raw]) if text.lstrip().startswith("[") else None
    except (msgspec.MsgspecError, RecursionError) as error:
        raise PostbellError(f"{path}: not a JSON list: {error}") from None
    if items is None:
        yield "line 1", text.encode()
    for number, item in enumerate(items or (), start=1):
        yield f"item {number}", bytes(item)


def _parsed(place: str, body: bytes) -> Row:
    try:
        return Row(place, parse_json(body), size=len(body))
    except Rejected as error:
        return Row(place, None, str(error))


class _RowLines:
    """Counts what the CSV reader takes for one row, which quoted line breaks can spread over any lines."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._lines = lines
        self.size = 0

    def __iter__(self) -> Iterator[str]:
        for line in self._lines:
            self.size += len(line)
            if self.size > MAX_ROW:
                raise csv.Error(f"the row is longer than {MAX_ROW:,} characters")
            yield line


def _unreadable(path: Path, place: str, error: csv.Error) -> PostbellError:
    cause = str(error)
    if cause.startswith("field larger"):
        cause = f"a cell is longer than {csv.field_size_limit():,} characters, or its quotes do not pair up"
    elif not cause.startswith("the row"):
        cause = f"its quotes do not pair up ({cause})"
    return PostbellError(f"{path}, {place}: {cause}")


def _table_rows(
    path: Path, head: list[str], rest: Iterator[str], aliases: Mapping[str, str], key: str
) -> Iterator[Row]:
    above, separator, columns = _find_header(path, head, aliases, key)
    lines = _RowLines(chain(head[above:], rest))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    headings = None
    while True:
        place, lines.size = f"line {above + reader.line_num + 1}", 0
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            # After a stray quote no later row can be trusted, so this cannot be skipped.
            raise _unreadable(path, place, error) from None
        headings = headings or cells
        if cells == headings or not (cells := [cell.strip() for cell in cells]) or not any(cells):
            continue
        if any(cells[len(columns) :]):
            yield Row(
                place,
                None,
                f"{len(cells)} cells under {len(columns)} headings; quote a cell that holds {separator!r}",
            )
        elif len(cells) == 1 < len(columns):
            yield Row(place, None, f"one cell under {len(columns)} headings; is it a note, or cut short?")
        else:
            fields = {
                column: cell
                for column, cell in zip(columns, chain(cells, repeat("")), strict=False)
                if column
            }
            yield _table_row(place, fields)._replace(size=lines.size + len(columns))


def _table_row(place: str, fields: dict[str, str]) -> Row:
    """Spreadsheets and data frames rewrite numeric ids, which would then belong to nobody."""
    if re.fullmatch(r"\d[.,]\d+E\+\d+", fields.get("id", ""), re.IGNORECASE):
        return Row(
            place, None, "id: a spreadsheet has rounded it; format the column as text and export again"
        )
    if re.fullmatch(r"\d{1,3}([,\xa0\u202f]\d{3})+(\.00?)?", fields.get("id", "")):
        return Row(place, None, "id: has thousands separators; format the column as text and export again")
    if whole := re.fullmatch(r"(\d+)[.,]00?", fields.get("id", "")):
        fields["id"] = whole[1]
    return Row(place, fields, from_table=True)


def _find_header(
    path: Path, head: list[str], aliases: Mapping[str, str], key: str
) -> tuple[int, str, list[str]]:
    for index, line in enumerate(head):
        separator = max(_SEPARATORS, key=line.count)
        try:
            headings = next(csv.reader(_RowLines([line]), delimiter=separator, skipinitialspace=True), [])
        except csv.Error as error:
            raise _unreadable(path, f"line {index + 1}", error) from None
        columns = [aliases.get(name, name) for name in map(column_name, headings)]
        if key in columns:
            if twice := [column for column, times in Counter(columns).items() if column and times > 1]:
                first, second, *_ = (at for at, column in enumerate(columns, start=1) if column == twice[0])
                raise PostbellError(
                    f"{path}, line {index + 1}: two columns mean {twice[0]}; keep column {first} or {second}"
                )
            return index, separator, columns
    if not "".join(head).strip():
        raise PostbellError(f"{path}: the file is empty")
    others = ", ".join(sorted(alias for alias, column in aliases.items() if column == key))
    raise PostbellError(
        f"{path}: no header with a column {key} in the first {_HEADER_WITHIN} lines. It may also be: {others}"
    )
