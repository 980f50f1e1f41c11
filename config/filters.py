"""Template filters for dates, numbers, money and plurals, in the recipient's locale and zone."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal, InvalidOperation
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

from babel import Locale, UnknownLocaleError, dates, numbers
from jinja2 import pass_context
from jinja2.runtime import Context

from .jinja import EvaluationError

TEXT_LOCALE = "_text_locale"  # the variable that holds the template's own locale


@lru_cache(maxsize=1024)
def _nearest_locale(*tags: str | None) -> Locale:
    for tag in tags:
        while tag:
            with suppress(UnknownLocaleError, ValueError):
                return Locale.parse(tag, sep="-")
            tag = tag.rpartition("-")[0]
    return Locale("en")


def _locale(context: Context) -> Locale:
    return _nearest_locale(context["recipient"]["locale"], context[TEXT_LOCALE])


def _moment(context: Context, value: object) -> date:
    """A date, or a time without an offset, is shown as it is. Any other moves to the recipient's zone."""
    try:
        if isinstance(value, int | float):
            value = datetime.fromtimestamp(value / 1000 if value > 1e11 else value, UTC)
        if not isinstance(value, date):
            text = str(value)  # a missing value raises here, naming itself
            value = (
                date.fromisoformat(text) if len(text) == len("2027-01-31") else datetime.fromisoformat(text)
            )
    except (ValueError, OverflowError):
        raise EvaluationError("a date or time is neither ISO 8601 nor Unix time") from None
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(ZoneInfo(context["recipient"]["timezone"] or "UTC"))
    return value


def _decimal(value: object) -> Decimal:
    with suppress(InvalidOperation):
        if (number := Decimal(str(value))).is_finite() and -400 < number.adjusted() < 100:
            return number
    raise EvaluationError("a value is not a number")


def _time_filter(formatter: Callable[..., str], default: str) -> Callable[..., str]:
    @pass_context
    def format_moment(context: Context, value: object, style: str = default) -> str:
        return formatter(_moment(context, value), style, locale=_locale(context))

    return format_moment


@pass_context
def _number(context: Context, value: object, pattern: str | None = None) -> str:
    return numbers.format_decimal(
        _decimal(value), pattern, _locale(context), decimal_quantization=bool(pattern)
    )


@pass_context
def _money(context: Context, value: object, currency: object, minor: bool = False) -> str:
    """With `minor`, the value counts cents, or whatever the currency's smallest unit is."""
    code, amount = str(currency).upper(), _decimal(value)
    if not numbers.is_currency(code):
        raise EvaluationError("a currency is not an ISO 4217 code")
    if minor:
        amount = amount.scaleb(-numbers.get_currency_precision(code))
    return numbers.format_currency(amount, code, locale=_locale(context))


@pass_context
def _plural(context: Context, value: object, *, other: str, **forms: str) -> str:
    # The words are in the template's language, so its rules choose between them.
    count = _decimal(len(value) if isinstance(value, list) else value)
    form = _nearest_locale(context[TEXT_LOCALE]).plural_form(count)
    return forms.get("zero" if count == 0 and "zero" in forms else form, other).replace(
        "#", _number(context, count)
    )


FILTERS: dict[str, Callable[..., Any]] = {
    "date": _time_filter(dates.format_date, "medium"),
    "time": _time_filter(dates.format_time, "short"),
    "datetime": _time_filter(dates.format_datetime, "short"),
    "number": _number,
    "money": _money,
    "plural": _plural,
}
