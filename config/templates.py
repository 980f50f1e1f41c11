"""Templates: one YAML file for each name and locale, with the parts of a message by channel."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
from jinja2 import Template, Undefined
from pydantic import TypeAdapter

from ..schema.ids import digest
from ..schema.notification import Notification, Verdict
from ..schema.recipient import canonical_locale
from ..schema.states import Reason, State
from .document import ConfigError, Document
from .jinja import (
    EvaluationError,
    Missing,
    MissingVariable,
    Sandbox,
    check_variables,
    compiled,
    explain_failure,
)
from .variables import event_variables, recipient_variables

MAX_PART_LENGTH = 2_000_000
_HEADER_PARTS = ("subject", "title")
_FILE = TypeAdapter(dict[str, dict[str, str]])


def _printable(value: object) -> object:
    if value is None:
        raise MissingVariable("a printed value is null")
    if callable(value) and not isinstance(value, Undefined):
        raise EvaluationError("a method is printed instead of called")
    return value


_TEXT = Sandbox(undefined=Missing, finalize=_printable, trim_blocks=True, lstrip_blocks=True)
_HTML = Sandbox(undefined=Missing, finalize=_printable, trim_blocks=True, lstrip_blocks=True, autoescape=True)


class TemplateSource(msgspec.Struct, frozen=True):
    """One channel's part of one file. It is stored by its version, so a retry renders the same."""

    name: str
    locale: str
    channel: str
    parts: dict[str, str]


class MessageTemplate:
    def __init__(self, source: TemplateSource) -> None:
        self.source = source
        self.version = digest(msgspec.json.encode(source, order="sorted").decode())[:16]
        self._parts = {part: _compile(part, text) for part, text in source.parts.items()}

    def render(self, context: Mapping[str, object]) -> dict[str, str]:
        """Every part, whole, or an EvaluationError."""
        message = {}
        for part, template in self._parts.items():
            try:
                text = template.render(context)
                if len(text) > MAX_PART_LENGTH:
                    raise EvaluationError(f"longer than {MAX_PART_LENGTH:,} characters")
            except Exception as error:
                failure = explain_failure(error, self.source.parts[part], context)
                raise type(failure)(f"{self.source.name} {self.source.channel}.{part}: {failure}") from None
            message[part] = " ".join(text.splitlines()).strip() if part in _HEADER_PARTS else text
        return message

    def fill(self, notification: Notification, data: dict[str, Any]) -> dict[str, str] | Verdict:
        """The notification's message, or the verdict on one that cannot be rendered."""
        profile = msgspec.json.decode(notification.profile)
        try:
            return self.render(event_variables(notification.event, data) | recipient_variables(profile))
        except EvaluationError as error:
            reason = Reason.MISSING_VARIABLE if isinstance(error, MissingVariable) else Reason.TEMPLATE_ERROR
            return Verdict(State.DEAD, reason, str(error))


def _compile(part: str, text: str) -> Template:
    template: Template = compiled((_HTML if part == "html" else _TEXT).from_string, text)
    return template


class Templates:
    """A project's templates, found by name, channel and the nearest locale."""

    def __init__(self, directory: Path, default_locale: str) -> None:
        self.directory = directory
        self._default_locale = default_locale
        self._found: dict[tuple[str, str, str], MessageTemplate] = {}
        self.versions: dict[str, MessageTemplate] = {}
        self.files: dict[str, Document] = {}  # by version
        faults: list[str] = []
        for path in sorted(directory.glob("[!.]*")):
            if path.suffix.lower() in (".yaml", ".yml"):
                try:
                    self._read(path)
                except ConfigError as error:
                    faults += error.faults
        if faults:
            raise ConfigError(faults)

    def __iter__(self) -> Iterator[MessageTemplate]:
        return iter(self._found.values())

    def find(self, name: str, channel: str, locale: str | None = None) -> MessageTemplate | None:
        """For de-AT: de-AT, de, the default locale, then the file without a locale."""
        for tag in (locale, self._default_locale):
            while tag:
                if template := self._found.get((name, channel, tag)):
                    return template
                tag = tag.rpartition("-")[0]
        return self._found.get((name, channel, ""))

    def _read(self, path: Path) -> None:
        document = Document(path)
        name, _, tag = path.stem.partition(".")
        try:
            locale = tag and canonical_locale(tag)
        except ValueError as error:
            raise ConfigError([f"{path}: the name should be NAME.LOCALE.yaml, but {tag} {error}"]) from None
        for channel, parts in document.validate(_FILE.validate_python).items():
            for part, text in parts.items():
                try:
                    _compile(part, text)
                    check_variables(_TEXT, text, ("data", "event", "recipient"))
                except ValueError as error:
                    document.fault((channel, part), str(error))
            if (name, channel, locale) in self._found:
                document.fault((channel,), "another file has the same name and locale")
            document.raise_faults()
            template = MessageTemplate(TemplateSource(name, locale, channel, parts))
            self._found[name, channel, locale] = template
            self.versions[template.version] = template
            self.files[template.version] = document
