"""A template part may be a YAML mapping or list. It becomes one template that gives JSON.

Each value is encoded as it is filled in, so users' text cannot break out of its string.
"""

import json
import re

from jinja2 import nodes

from .document import Bare
from .jinja import compiled
from .message import TEXT


def as_json_template(value: object) -> str:
    if isinstance(value, dict):
        pairs = (f"{_text(key)}: {as_json_template(member)}" for key, member in value.items())
        return "{ " + ", ".join(pairs) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(as_json_template, value)) + "]"
    if value is None or isinstance(value, Bare):
        return value or "null"
    # A value that is one expression keeps its type.
    whole = re.fullmatch(r"\{\{(.*)\}\}", str(value), re.DOTALL)
    if whole and [len(one.nodes) for one in compiled(TEXT.parse, str(value)).find_all(nodes.Output)] == [1]:
        return "{{ (" + whole[1] + ")|tojson }}"
    return _text(str(value))


def _text(template: str) -> str:
    # The + keeps the white space next to the tags, which trim_blocks would take.
    return (
        "{%+ filter tojson +%}" + template + "{%+ endfilter +%}" if "{" in template else json.dumps(template)
    )
