"""One channel's template, compiled, and the message that it makes of a notification."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import msgspec
from jinja2 import Template, Undefined
from jinja2.runtime import Context
from markupsafe import Markup

from ..schema.ids import digest
from .budget import BUDGET
from .filters import FILTERS, TEXT_LOCALE
from .jinja import (
    EvaluationError,
    Missing,
    MissingVariable,
    Sandbox,
    charged_as_text,
    compiled,
    explain_failure,
    joined,
)

HEADER_PARTS = ("subject", "title")
TYPES: dict[str, tuple[type, ...]] = {
    "text": (str,),
    "number": (int, float),
    "boolean": (bool,),
    "list": (list,),
    "object": (dict,),
}


def _printable(value: object) -> object:
    if type(value) is str:  # as nearly every one is
        BUDGET.spend(len(value))
        return value
    if value is None:
        raise MissingVariable("a printed value is null")
    if callable(value) and not isinstance(value, Undefined):
        raise EvaluationError("a method is printed instead of called")
    return charged_as_text(value)


def _sandbox(*, autoescape: bool) -> Sandbox:
    return Sandbox(
        FILTERS,
        undefined=Missing,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=True,
        autoescape=autoescape,
    )


TEXT, _HTML = _sandbox(autoescape=False), _sandbox(autoescape=True)


@lru_cache(4096)  # a layout is in many templates, and a reload changes few
def compile_part(part: str, text: str) -> Template:
    template: Template = compiled((_HTML if part == "html" else TEXT).from_string, text)
    return template


class Variable(msgspec.Struct, frozen=True, omit_defaults=True):
    type: str | None = None
    required: bool = True
    default: Any = None


class TemplateSource(msgspec.Struct, frozen=True, omit_defaults=True):
    """All that a message is rendered from. It is stored by its hash, so that it can be rendered again."""

    name: str
    locale: str
    channel: str
    parts: dict[str, str]
    layout: dict[str, str] = {}
    variables: dict[str, Variable] = {}


class MessageTemplate:
    def __init__(self, source: TemplateSource) -> None:
        self.source = source
        self.version = digest(msgspec.json.encode(source, order="sorted").decode())[:16]
        self._parts = {part: compile_part(part, text) for part, text in source.parts.items()}
        self._layout = {part: compile_part(part, text) for part, text in source.layout.items()}

    def render(self, variables: Mapping[str, Any]) -> dict[str, str]:
        """Every part, whole, or an EvaluationError."""
        return self.frame(self.render_content(variables), variables)

    def render_content(self, variables: Mapping[str, Any]) -> dict[str, str]:
        context = self._context(variables)
        return {part: self._fill(part, template, context) for part, template in self._parts.items()}

    def frame(self, content: dict[str, str], variables: Mapping[str, Any]) -> dict[str, str]:
        """Put each part into the layout."""
        for part, template in self._layout.items():
            if part in content:
                inner = Markup(content[part]) if part == "html" else content[part]
                content[part] = self._fill(part, template, self._context(variables) | {"content": inner})
        return content

    def _context(self, variables: Mapping[str, Any]) -> dict[str, Any]:
        context = {**TEXT.globals, **variables, TEXT_LOCALE: self.source.locale}
        for name, declared in self.source.variables.items():
            value = context["data"].get(name)
            if value is None and declared.default is not None:
                context["data"] = context["data"] | {name: declared.default}
            elif value is None and declared.required:
                raise MissingVariable(f"{self.source.name}: data.{name} is missing or null")
            elif value is not None and declared.type and type(value) not in TYPES[declared.type]:
                raise EvaluationError(f"{self.source.name}: data.{name} should be of type {declared.type}")
        return context

    def _fill(self, part: str, template: Template, context: dict[str, Any]) -> str:
        BUDGET.renew()
        try:  # not `template.render`, which copies the variables
            text = joined(
                template.root_render_func(Context(template.environment, context, None, template.blocks))
            )
        except Exception as error:
            source = self.source
            failure = explain_failure(error, source.parts[part] + source.layout.get(part, ""), context)
            raise type(failure)(f"{source.name} {source.channel}.{part}: {failure}") from None
        return " ".join(text.splitlines()).strip() if part in HEADER_PARTS else text
