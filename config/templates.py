"""A project's template files: one for each name and locale, with a section for each channel."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from jinja2 import nodes
from msgspec.structs import replace
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from ..schema.recipient import canonical_locale
from .document import ConfigError, Document, suggest
from .jinja import check_variables
from .message import TEXT, MessageTemplate, TemplateSource, Variable, compile_part
from .sections import Section, shorthand
from .structured import as_json_template

T = TypeVar("T")
_VARIABLES = ("data", "event", "recipient", "digest", "unsubscribe_url", "preferences_url")
_FROM_TEXT: dict[str | None, TypeAdapter[Any]] = {
    "number": TypeAdapter(int | float),
    "boolean": TypeAdapter(bool),
}


_Part = Annotated[
    str, BeforeValidator(lambda part: str(part) if isinstance(part, str) else as_json_template(part))
]


class _Declared(Section):
    type: Literal["text", "number", "boolean", "list", "object"] | None = None
    required: bool = True
    default: Any = None
    example: Any = None

    def typed(self, value: object) -> Any:
        """YAML scalars are read as text."""
        convert = _FROM_TEXT.get(self.type)
        return (
            convert.validate_python(value)
            if convert and value is not None
            else str(value)
            if isinstance(value, str)
            else value
        )

    @model_validator(mode="after")
    def _fits_its_type(self) -> Self:
        try:
            self.typed(self.default), self.typed(self.example)
        except ValidationError:
            raise ValueError(f"its default and example should be of type {self.type}") from None
        return self


class _Content(BaseModel):
    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, dict[str, _Part]] = Field(init=False)  # the channels

    layout: str | None = None
    variables: Annotated[
        dict[str, Annotated[_Declared, shorthand("type", _Declared | str)]] | None,
        BeforeValidator(
            lambda names: {str(name): {} for name in names} if isinstance(names, list) else names
        ),
    ] = None


class Templates:
    def __init__(self, directory: Path, default_locale: str) -> None:
        self.directory = directory
        self._default_locale = default_locale
        self._found: dict[tuple[str, str, str], MessageTemplate] = {}
        self.versions: dict[str, MessageTemplate] = {}
        self.files: dict[str, Document] = {}  # by version
        self.examples: dict[str, dict[str, Any]] = {}  # by version
        layouts = _read_all(directory / "layouts", (*_VARIABLES, "content"))
        self._layouts = {
            (name, channel, locale): parts
            for (name, locale), (_, content) in layouts.items()
            for channel, parts in content.__pydantic_extra__.items()
        }
        files = _read_all(directory, _VARIABLES)
        for (name, locale), (document, content) in files.items():
            # A translation without its own layout or variables takes the default locale's.
            base = (files.get((name, default_locale)) or files.get((name, "")) or (document, content))[1]
            layout = content.layout or base.layout
            if layout and layout not in (known := {name for name, _ in layouts}):
                document.fault(("layout",), f"there is no layouts/{layout}.yaml{suggest(layout, known)}")
            declared = base.variables if content.variables is None else content.variables
            for channel, parts in content.__pydantic_extra__.items():
                self._add(
                    document,
                    TemplateSource(name, locale or default_locale, channel, parts),
                    locale,
                    layout,
                    declared,
                )
            document.raise_faults()

    def __iter__(self) -> Iterator[MessageTemplate]:
        return iter(self._found.values())

    def find(self, name: str, channel: str, locale: str | None = None) -> MessageTemplate | None:
        return self._nearest(self._found, name, channel, locale)

    def _nearest(
        self, among: Mapping[tuple[str, str, str], T], name: str, channel: str, locale: str | None
    ) -> T | None:
        """For de-AT: de-AT, de, the default locale, then the file without a locale."""
        for tag in (locale, self._default_locale):
            while tag:
                if found := among.get((name, channel, tag)):
                    return found
                tag = tag.rpartition("-")[0]
        return among.get((name, channel, ""))

    def _add(
        self,
        document: Document,
        source: TemplateSource,
        file_locale: str,
        layout: str | None,
        declared: dict[str, _Declared] | None,
    ) -> None:
        for part, text in source.parts.items() if declared is not None else ():
            for name in sorted(_data_fields(text) - set(declared or ())):
                document.fault(
                    (source.channel, part), f"data.{name} is not declared{suggest(name, declared or ())}"
                )
        declared = declared or {}
        template = MessageTemplate(
            replace(
                source,
                layout=self._nearest(self._layouts, layout or "", source.channel, source.locale) or {},
                variables={
                    name: Variable(one.type, one.required, one.typed(one.default))
                    for name, one in declared.items()
                },
            )
        )
        self._found[source.name, source.channel, file_locale] = self.versions[template.version] = template
        self.files[template.version] = document
        self.examples[template.version] = {name: one.typed(one.example) for name, one in declared.items()}


def _data_fields(text: str) -> set[str]:
    tree = TEXT.parse(text)
    methods = {id(call.node) for call in tree.find_all(nodes.Call)}
    reads = (read for read in tree.find_all(nodes.Getattr) if id(read) not in methods)
    return {read.attr for read in reads if isinstance(read.node, nodes.Name) and read.node.name == "data"}


def _read_all(
    directory: Path, variables: tuple[str, ...]
) -> dict[tuple[str, str], tuple[Document, _Content]]:
    """By name and locale."""
    files: dict[tuple[str, str], tuple[Document, _Content]] = {}
    faults: list[str] = []
    for path in sorted(directory.glob("[!.]*")):
        if path.suffix.lower() not in (".yaml", ".yml"):
            continue
        name, _, tag = path.stem.partition(".")
        try:
            key = name, tag and canonical_locale(tag)
            if key in files:
                faults.append(f"{path}: {files[key][0].path.name} has the same name and locale")
            files[key] = _read(path, variables)
        except ValueError as error:
            faults.append(f"{path}: the name should be NAME.LOCALE.yaml, but {tag} {error}")
        except ConfigError as error:
            faults += error.faults
    if faults:
        raise ConfigError(faults)
    return files


def _read(path: Path, variables: tuple[str, ...]) -> tuple[Document, _Content]:
    document = Document(path)
    content = document.validate(_Content.model_validate)
    for channel, parts in content.__pydantic_extra__.items():
        for part, text in parts.items():
            try:
                compile_part(part, text)
                if "content" not in check_variables(TEXT, text, variables) and "content" in variables:
                    raise ValueError("a layout needs {{ content }}")
            except ValueError as error:
                document.fault((channel, part), str(error))
    document.raise_faults()
    return document, content
