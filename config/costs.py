"""Charges Jinja's operators, filters and methods to the budget, before they build what would not fit."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import wraps
from typing import Any

from jinja2 import Environment
from jinja2.sandbox import SandboxedFormatter

from .budget import BUDGET, MEMBER, OverBudget, length_as_text

MAX_DIGITS = 4000  # Python prints no number much longer
OPERATORS = frozenset(("+", "*", "**", "%"))
_PERCENT_FIELD = re.compile(r"%(\([^)]{0,200}\))?[-+ #0]*(\*|\d*)(?:\.(\*|\d*))?[hlL]?(.?)", re.DOTALL)
_SEQUENCES = (str, bytes, list, tuple)


def charge_operator(operator: str, left: Any, right: Any) -> None:
    if isinstance(left, int) and isinstance(right, int):
        if operator == "*":
            _check_digits((left.bit_length() + right.bit_length()) * math.log10(2))
        elif operator == "**" and abs(left) > 1 and right > 0:
            _check_digits(min(right, 10 * MAX_DIGITS) * math.log10(abs(left)))
    elif operator == "*":
        for repeated, times in ((left, right), (right, left)):
            if isinstance(repeated, _SEQUENCES) and isinstance(times, int):
                BUDGET.spend(length_as_text(repeated) * times)
    elif operator == "+":
        BUDGET.spend(_own_length(left) + _own_length(right))
    elif operator == "%" and isinstance(left, str | bytes):
        BUDGET.spend(_percent(left if isinstance(left, str) else left.decode("latin-1"), right))


def charged_filter(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    estimate = _FILTERS.get(name)
    at = int(hasattr(function, "jinja_pass_arg"))  # Jinja passes some filters a context before the value

    @wraps(function)
    def charged(*arguments: Any, **keywords: Any) -> Any:
        value = arguments[at]
        if name in ("join", "sum"):
            items = list(value) if name == "join" else BUDGET.each(value)
            arguments = (*arguments[:at], items, *arguments[at + 1 :])
        if estimate:
            BUDGET.spend(estimate(*arguments[at:], **keywords))
        result = function(*arguments, **keywords)
        BUDGET.spend(0 if estimate or result is value else _own_length(result))
        return result

    return charged


def charged_call(
    environment: Environment,
    call: Callable[..., Any],
    function: Any,
    arguments: Sequence[Any],
    keywords: dict[str, Any],
) -> Any:
    """`call` is what calls the function."""
    method = getattr(function, "__wrapped__", function)  # the sandbox wraps str.format
    owner, name = getattr(method, "__self__", None), getattr(method, "__name__", "")
    if isinstance(owner, str | bytes | int):
        # In a loop or a block, Jinja adds keywords of its own.
        given = {key: value for key, value in keywords.items() if key not in ("_loop_vars", "_block_vars")}
        if name == "join":  # a lazy filter gives its items only once
            arguments = [list(one) for one in arguments]
        if name == "format" and isinstance(owner, str):
            _Widths(environment).vformat(owner, arguments, given)
        elif name == "format_map" and isinstance(owner, str):
            _Widths(environment).vformat(owner, (), *arguments)
        elif name in _METHODS:
            BUDGET.spend(_METHODS[name](owner, *arguments, **given))
    result = call(function, *arguments, **keywords)
    BUDGET.spend(_own_length(result))
    return result


class _Widths(SandboxedFormatter):
    """A trial run, since only the formatter knows the width that a nested field gives."""

    def format_field(self, value: Any, format_spec: str) -> Any:
        BUDGET.spend(length_as_text(value) + sum(map(float, re.findall(r"\d+", format_spec))))
        return super().format_field(value, format_spec)


def _check_digits(digits: float) -> None:
    if digits > MAX_DIGITS:
        raise OverBudget(f"computes a number of more than {MAX_DIGITS:,} digits")


def _own_length(value: object) -> int:
    if isinstance(value, str | bytes):
        return len(value)
    return MEMBER * len(value) if isinstance(value, list | tuple) else 0


def _count(value: object) -> int:
    """Anything else than a whole number is left for the operation itself to refuse."""
    return abs(value) if isinstance(value, int) else 0


def _percent(text: str, values: Any) -> float:
    remaining = iter(values if isinstance(values, tuple) else (values,))
    by_name = length_as_text(values) if isinstance(values, Mapping) else 0
    total: float = len(text)
    for field in _PERCENT_FIELD.finditer(text):
        for width in (field[2], field[3]):
            total += min(_count(next(remaining, 0)), 2**63) if width == "*" else float(width or 0)
        if field[4] != "%":
            total += by_name or length_as_text(next(remaining, ""))
    return total


def _padded(value: Any, /, width: Any = 80, *_: Any) -> int:
    return max(_count(width), length_as_text(value))


def _indented(s: Any, /, width: Any = 4, *_: Any, **__: Any) -> int:
    text = str(s)
    return len(text) + (len(text.splitlines()) + 1) * (_count(width) or _own_length(width))


def _replaced(text: Any, /, old: Any, new: Any, count: Any = None) -> int:
    if not isinstance(text, bytes):
        text, old, new = str(text), str(old), str(new)
    found: int = text.count(old)
    return len(text) + (min(found, count) if isinstance(count, int) and count >= 0 else found) * len(new)


def _joined(items: Iterable[Any], /, d: Any = "", attribute: Any = None) -> int:
    members = list(items)
    return length_as_text(members) + len(members) * length_as_text(d)


def _wrapped(
    s: Any, /, width: Any = 79, break_long_words: Any = True, wrapstring: Any = None, *_: Any, **__: Any
) -> int:
    text = str(s)
    lines = 2 * len(text) // max(_count(width), 1) + text.count("\n")
    # Each cut copies the rest of a long word.
    longest = max(map(len, text.split()), default=0)
    return len(text) + lines * (_own_length(wrapstring) + longest // 100)


def _linked(value: Any, /, *_: Any, **__: Any) -> int:
    """Its search for a link's end tries each start in a run of punctuation."""
    text = str(value)
    return len(text) + sum(len(run) ** 2 for run in re.findall(r"(?:[)>.,]|&gt;)+", text))


def _rounded(value: Any, /, precision: Any = 0, *_: Any, **__: Any) -> int:
    _check_digits(_count(precision))
    return 0


_FILTERS: dict[str, Callable[..., float]] = {
    "batch": lambda value, linecount, fill_with=None: (
        0 if fill_with is None else _count(linecount) * (MEMBER + length_as_text(fill_with))
    ),
    "center": _padded,
    "format": lambda value, /, *values, **named: _percent(str(value), named or values),
    "indent": _indented,
    "join": _joined,
    "replace": _replaced,
    "round": _rounded,
    "slice": lambda value, slices, fill_with=None: _count(slices) * (MEMBER**2 + length_as_text(fill_with)),
    "tojson": lambda value, indent=None: length_as_text(value, _count(indent) or _own_length(indent)),
    "urlize": _linked,
    "wordwrap": _wrapped,
}
_METHODS: dict[str, Callable[..., float]] = {
    **dict.fromkeys(("center", "ljust", "rjust", "zfill"), _padded),
    "expandtabs": lambda text, tabsize=8: (
        text.count("\t" if isinstance(text, str) else b"\t") * _count(tabsize)
    ),
    "join": lambda separator, items: _joined(items, separator),
    "replace": _replaced,
    "to_bytes": lambda number, length=1, *_, **__: _count(length),
    "translate": lambda text, table, *_, **__: (
        len(text) * max(map(_own_length, table.values() if isinstance(table, dict) else table), default=1)
    ),
}
