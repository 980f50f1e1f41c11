"""Reads a YAML file and reports its faults by file, line and key.

Every scalar is read as text, and the settings decide its type. YAML's own guesses would turn the
country NO into false, the time 22:00 into 1320 and +12025550100 into a number.
"""

import os
import re
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import ValidationError

from ..schema.errors import UNKNOWN_KEY, Location, PostbellError, dotted, problems

T = TypeVar("T")
MAX_VALUES, MAX_CHARACTERS = 100_000, 10_000_000  # with each alias written out
_JSON_LITERAL = re.compile(r"true|false|-?(0|[1-9][0-9]*)(\.[0-9]+)?")
_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")


class Bare(str):
    """A number or a boolean that was written without quotes."""

    __slots__ = ()


class ConfigError(PostbellError):
    def __init__(self, faults: list[str]) -> None:
        super().__init__("\n".join(faults))
        self.faults = faults


def suggest(word: str, known: Iterable[str]) -> str:
    close = get_close_matches(word.lower(), list(known), n=1)
    return f"; did you mean {close[0]}?" if close else ""


class Document:
    def __init__(self, path: Path, *, expand_variables: bool = False) -> None:
        self.path = path
        self.unset: dict[Location, str] = {}  # environment variables that are named but not set
        self._expand_variables = expand_variables
        self._lines: dict[Location, int] = {}
        self._faults: list[str] = []
        self._values = self._characters = 0
        try:
            root = yaml.compose(path.read_bytes(), yaml.SafeLoader)
            self.content = (root and self._build(root, ())) or {}
        except OSError as error:
            raise ConfigError([f"{path}: {error.strerror}"]) from None
        except yaml.MarkedYAMLError as error:
            # Not str(error): that quotes the line, which may hold a secret.
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise ConfigError([f"{path}:{line}: not valid YAML: {error.problem}"]) from None
        except yaml.YAMLError:
            raise ConfigError([f"{path}: not UTF-8 text; save it as UTF-8"]) from None
        except RecursionError:
            raise ConfigError([f"{path}: an anchor holds itself, or it is nested too deeply"]) from None
        self.raise_faults()

    def describe(self, where: Location, cause: str) -> str:
        nearest = next((where[:end] for end in range(len(where), 0, -1) if where[:end] in self._lines), ())
        key = f" {dotted(where)}:" if where else ""
        return f"{self.path}:{self._lines.get(nearest, 1)}:{key} {cause}"

    def fault(self, where: Location, cause: str) -> None:
        self._faults.append(self.describe(where, cause))

    def raise_faults(self) -> None:
        if faults := self._faults:
            self._faults = []
            raise ConfigError(faults)

    def validate(self, validator: Callable[[Any], T], at: Location = (), keys: Iterable[str] = ()) -> T:
        """Validate the part at a location. `keys` are offered in place of a misspelt one."""
        part = self.content
        for step in at:
            part = part[step]
        try:
            return validator(part)
        except ValidationError as error:
            faults = [
                self.describe(
                    at + where, cause + (suggest(str(where[-1]), keys) if cause == UNKNOWN_KEY else "")
                )
                for where, cause in problems(error)
            ]
            raise ConfigError(faults) from None

    def _count(self, node: yaml.Node) -> None:
        self._values += 1
        self._characters += len(node.value) if isinstance(node, yaml.ScalarNode) else 0
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            limits = f"{MAX_VALUES:,} keys and values, or {MAX_CHARACTERS:,} characters"
            raise ConfigError([f"{self.path}: with its aliases written out, it has more than {limits}"])

    def _build(self, node: yaml.Node, where: Location) -> Any:
        self._count(node)
        self._lines.setdefault(where, node.start_mark.line + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self._build(item, (*where, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._build_mapping(node, where)
        if node.tag.endswith(":null"):
            return None
        if not self._expand_variables:
            return (
                Bare(node.value)
                if not getattr(node, "style", None) and _JSON_LITERAL.fullmatch(node.value)
                else node.value
            )
        return _VARIABLE.sub(lambda match: self._variable(match[1], match[2], where), node.value)

    def _build_mapping(self, node: yaml.MappingNode, where: Location) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            self._count(key)
            if not isinstance(key, yaml.ScalarNode):
                self.fault(where, "a value that starts with { needs quotes around it")
            elif key.value == "<<" and isinstance(value, yaml.MappingNode):
                merged |= self._build_mapping(value, where)
            else:
                self._lines[(*where, key.value)] = key.start_mark.line + 1
                if key.value in own:
                    self.fault((*where, key.value), "is given twice")
                own[key.value] = self._build(value, (*where, key.value))
        if where in (("categories",), ("variables",), ("priorities",)):  # here a bare name is an entry
            return {key: value or {} for key, value in (merged | own).items()}
        return {key: value for key, value in (merged | own).items() if value is not None}

    def _variable(self, name: str, default: str | None, where: Location) -> str:
        value = os.environ.get(name) or default
        if value is None:
            self.unset[where] = f"the environment variable {name} is not set"
        return value or ""
